"""Mutants of the library's kernels: `edits` makes them, and `trial` holds their verdicts to the simulator."""
