"""Feeds mutated inputs of every kind to the loader, which must give kernels or an InputError."""
