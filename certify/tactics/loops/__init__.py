"""Guesses how to execute a loop."""

from certify.tactics.loops.liveness import liveness
from certify.tactics.loops.planning import plan
from certify.tactics.loops.stages import respelt

__all__ = ["liveness", "plan", "respelt"]
