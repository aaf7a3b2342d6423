"""The PTX front end: what nvcc, NVRTC and Triton write, lowered to the core IR."""
