"""Tensor-core instructions and asynchronous copies: their types, and their meaning in the rest of the core."""
