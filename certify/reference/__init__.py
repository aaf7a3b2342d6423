"""Compares what a captured program computes with what its reference in PyTorch does."""
