"""Compares two kernels."""
