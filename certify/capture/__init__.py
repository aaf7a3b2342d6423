"""Runs inside the user's program, and records its launches. Only this package uses PyTorch's and Triton's insides."""
