"""Integers for Z3, as bit-vectors that grow so that nothing overflows, and the meaning of a term in them.

It shares nothing with certify's own translation, and relies on no bound but those of variables and functions.
"""

import operator
from functools import reduce

import z3

from certify.smt import terms


class Exact:
    def __init__(self, value):
        self.value = value if isinstance(value, int) else None
        self.bits = value if self.value is None else z3.BitVecVal(value, value.bit_length() + 1)
        self.width = self.bits.size()

    def at(self, width):
        """Its low bits."""
        return z3.SignExt(width - self.width, self.bits) if width > self.width else z3.Extract(width - 1, 0, self.bits)

    def __add__(self, other):
        return self if exact(other).value == 0 else Exact(operator.add(*alike(self, other, 1)))

    def __sub__(self, other):
        return Exact(operator.sub(*alike(self, other, 1)))

    def __mul__(self, other):
        width = self.width + (other := exact(other)).width
        return self if other.value == 1 else Exact(self.at(width) * other.at(width))

    def __neg__(self):
        return Exact(0) - self

    def __rsub__(self, other):
        return exact(other) - self

    __radd__, __rmul__ = __add__, __mul__


def exact(value):
    return value if isinstance(value, Exact) else Exact(value)


def unsigned(bits):
    return Exact(z3.ZeroExt(1, bits))


def alike(a, b, spare=0):
    width = max(exact(a).width, exact(b).width) + spare
    return exact(a).at(width), exact(b).at(width)


def comparing(test):
    return lambda a, b: test(*alike(a, b))


le, lt, eq, ne = map(comparing, (operator.le, operator.lt, operator.eq, operator.ne))


def ite(condition, yes, no):
    return Exact(z3.If(condition, *alike(yes, no)))


def minimum(a, b):
    return ite(le(a, b), a, b)


def _shift(divisor):
    value = exact(divisor).value or 0
    return value.bit_length() - 1 if value > 1 and value.bit_count() == 1 else None


def div(a, b):
    if shift := _shift(b):
        width = max(exact(a).width, shift + 1)
        return Exact(z3.Extract(width - 1, shift, exact(a).at(width)))
    x, y = alike(a, b, 1)
    rest = z3.SRem(x, y)
    return Exact(z3.If(y == 0, y, z3.If(z3.And(rest != 0, (rest < 0) != (y < 0)), x / y - 1, x / y)))


def mod(a, b):
    if shift := _shift(b):
        return unsigned(exact(a).at(shift))
    x, y = alike(a, b, 1)
    rest = z3.SRem(x, y)
    return Exact(z3.If(y == 0, x, z3.If(z3.And(rest != 0, (rest < 0) != (y < 0)), rest + y, rest)))


def bitwise(kind, a, b):
    return Exact({"and": operator.and_, "or": operator.or_, "xor": operator.xor}[kind](*alike(a, b)))


def pick(index, options):
    """An index out of range is taken as the nearest in range."""
    return reduce(lambda rest, k: ite(le(index, k), options[k], rest), range(len(options) - 2, -1, -1), options[-1])


def call(name, lo, hi, *args):
    """A function of which only the range is known."""
    width = max((hi - lo).bit_length(), 1)
    function = z3.Function(name, *[z3.BitVecSort(80)] * len(args), z3.BitVecSort(width))
    offset = unsigned(function(*(exact(arg).at(80) for arg in args)))
    return (offset if hi - lo + 1 == 1 << width else minimum(offset, hi - lo)) + lo


class Meaning:
    """Called on a term, it gives an Exact or a condition. A variable is free within its bounds unless it is `given`."""

    def __init__(self, given=()):
        self.known, self.atoms = dict(given), []

    def __call__(self, term):
        if term not in self.known:
            self.known[term] = self._translate(term)
            self.atoms += [term] if isinstance(term, terms.Atom) and term.kind not in ("var", "apply") else []
        return self.known[term]

    def _translate(self, term):
        if isinstance(term, terms.Poly):
            parts = [reduce(operator.mul, map(self, m)) * c if m else Exact(c) for m, c in term.terms.items()]
            return reduce(operator.add, parts) if parts else Exact(0)
        if isinstance(term, terms.Bool):
            if term.kind in ("all", "any"):
                return (z3.And if term.kind == "all" else z3.Or)([self(part) for part in term.parts])
            return {"ge": le, "eq": eq, "ne": ne}[term.kind](0, self(term.poly))
        args = [self(arg) for arg in term.args]
        match term.kind:
            case "var":
                return call(f"{term.data}#{term.serial}", term.lo, term.hi)
            case "apply":
                return call(term.data.name, term.data.lo, term.data.hi, *args)
            case "ite":
                return ite(self(term.data), *args)
            case "table":
                return exact(pick(args[0], term.data))
            case "and" | "or" | "xor":
                return bitwise(term.kind, *args)
        return {"div": div, "mod": mod, "min": minimum}[term.kind](*args)

    def bounded(self, term, lo=None, hi=None):
        value, lo, hi = self(term), term.lo if lo is None else lo, term.hi if hi is None else hi
        return z3.And([le(*pair) for pair in ((lo, value), (value, hi)) if not any(isinstance(x, float) for x in pair)])

    def sound_bounds(self):
        """That each atom met so far is within its static bounds."""
        return z3.And([self.bounded(atom) for atom in self.atoms])


def same(a, b):
    return a == b if isinstance(a, z3.BoolRef) else eq(a, b)


def counterexample(claim, *given):
    """None if the claim follows. An undecided claim is an error, so no check passes by giving up."""
    solver = z3.Then("simplify", "ackermannize_bv", "qfbv").solver()
    solver.set(rlimit=200_000_000)
    solver.add(*given, z3.Not(claim))
    answer = solver.check()
    assert answer != z3.unknown
    return solver.model() if answer == z3.sat else None
