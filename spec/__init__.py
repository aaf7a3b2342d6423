"""What kernels are and what they mean: types, contracts, the core IR and the targets. Private."""
