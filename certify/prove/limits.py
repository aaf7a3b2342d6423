"""Says up to which size a kernel that overflows is safe."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from certify.diagnostics.verdicts import Finding
from certify.prove.analysis import analyse
from certify.prove.decide import decide
from certify.prove.marks import READ, SHUFFLED, VOTED
from certify.prove.model.setting import Setting
from certify.prove.model.sizes import narrowed, symbolic_sizes
from certify.prove.properties import bounds
from certify.smt.solver import OutOfTimeError, Solver
from certify.spec.ir import Kernel


def safe_limit(kernel: Kernel, solver: Solver, overflow: Finding) -> str | None:
    """The witness has the smallest sizes that were found to fail. This proves `bounds` below each, where it can."""
    for name, value in overflow.witness.sizes.items() if overflow.witness else ():
        contract = narrowed(kernel.contract, "<", {name: value})
        with suppress(OutOfTimeError):
            if (sizes := symbolic_sizes(contract, solver)) and solver.check(sizes.allowed).model:
                analysis = analyse(Setting(replace(kernel, contract=contract), sizes, solver))
                plain = not analysis.steered & (READ | SHUFFLED | VOTED) and not analysis.trace.unmodelled
                if plain and decide("bounds", bounds.obligations(analysis), None).verdict == "proved":
                    return f"every access is in bounds while {name} <= {value - 1}"
    return None
