"""Front ends: text in, kernels out. Private."""
