"""The kernels of `certify.ops`."""
