"""Proves GPU kernels correct for every size and thread, or shows a counterexample."""

__all__ = ["__version__"]
__version__ = "0.1.0"
