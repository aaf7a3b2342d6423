"""Launches kernels on the simulator or on a GPU. Private."""
