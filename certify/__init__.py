"""Proves GPU kernels correct for every size and thread, or shows a counterexample."""
