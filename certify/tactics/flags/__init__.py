"""Guesses how a kernel uses its counters, flags and locks."""

from certify.tactics.flags.labels import maker, numberings
from certify.tactics.flags.waiting import around, ranks, targets

__all__ = ["around", "maker", "numberings", "ranks", "targets"]
