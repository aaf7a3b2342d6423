"""The contents that the oracle gives to buffers of data."""

import math
import random
from dataclasses import dataclass
from fractions import Fraction

from randomised.arithmetic import fit
from randomised.floats import rounded

_EDGES = (0.0, -0.0, 1.0, -1.0, 2.0, 0.5, math.inf, -math.inf, math.nan, 2.0**-149, -(2.0**-126), 2.0**127, 65520.0)


@dataclass(frozen=True)
class Filling:
    style: str
    """`plain`, `zero`, `low` (all far below zero), or `edges` (ties, zeros and, bit for bit, what is not finite)."""
    seed: int = 0
    raised: frozenset = frozenset()
    """Cells of these magnitudes are made the largest of all."""
    given: tuple = ()
    """Triples of a buffer, an index and a value."""


class Data(dict):
    """Arbitrary cells, the same whenever they are read."""

    def __init__(self, name, kind, real, filling):
        self.name, self.kind, self.real, self.filling = name, kind, real, filling

    def __missing__(self, at):
        rng, style = random.Random(f"{self.name} {self.filling.seed} {at}"), self.filling.style
        if style == "zero":
            value = 0 if self.kind == "i32" else Fraction(0) if self.real else 0.0
        elif self.kind == "i32":
            value = rng.randint(-2, 2) if style == "edges" else fit(rng.getrandbits(32), "i32")
            value = value | -(2**31) if style == "low" else value
        elif not self.real:
            value = rng.choice(_EDGES) if style == "edges" and rng.random() < 0.7 else rounded(rng.gauss(0, 3))
        elif style == "edges":
            value = Fraction(rng.randint(-4, 4), 2)
        else:
            value = Fraction(rng.randint(-(2**22), 2**22), 2**20)
            value = (value - 8) * 1024 if style == "low" else value
        self[at] = abs(value) + 2**16 if abs(value) in self.filling.raised else value
        return self[at]
