"""The bundled library of kernels."""
