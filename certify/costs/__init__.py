"""Estimates what a kernel costs. Nothing here is trusted: no verdict rests on it.

`estimate` leads: `sizes` picks a launch, `instructions` prepares the kernel for the prover's executor, `sampling`
evaluates its accesses for some warps with `lanes`, `hardware` prices them, and `advice` words the result.
"""
