"""Turns the expressions of a contract into terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial, reduce
from math import inf, prod

from certify.core.model.binders import Binders, Reduction
from certify.core.model.floats import UNROUNDED, Floats, as_choice, is_constant
from certify.core.model.regions import Region
from certify.smt.bits import Bitwise, bitwise
from certify.smt.digits import div, mod
from certify.smt.logic import both, choose, eq, implies, ite, le, lt, maximum, minimum, ne, negate, some, within
from certify.smt.rewrite import table
from certify.smt.sums import tidy, wrap
from certify.smt.terms import OPAQUE, TRUE, ZERO, Bool, Poly, const, total, variable
from certify.spec.expr import MOST_SHIFT, Call, Element, Expr, Name, Number, Reduce, walk
from certify.spec.floats import infinity, to_bits
from certify.spec.ops import Op
from certify.spec.span import Span
from certify.spec.types import I64, TYPES, Type

_FLOAT_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
MOST_WRITTEN_OUT, _MOST_COPIES = 128, 1024
_LIBRARY = ("exp", "log", "rsqrt", "tanh", "erf", "sin", "cos")
_ROUNDINGS = {"rint": "", "floor": "rm"}
_BITWISE: dict[str, Bitwise] = {"&": "and", "|": "or", "^": "xor"}
_MODES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "neu"}


class ReductionError(Exception):
    """A `sum` or a `maximum` stands where it could reach the solver."""


@dataclass(slots=True)
class Translator:
    names: Mapping[str, Poly]
    floats: Floats = field(default_factory=Floats)
    regions: Mapping[str, Region] = field(default_factory=dict)
    binders: Binders | None = None
    """Without them, a reduction must be short."""
    written_out: int = MOST_WRITTEN_OUT
    """A reduction of at most so many terms is written term by term."""
    copies: int = 1
    """How often the reductions around this place write it out."""
    flat: bool = False
    """A reduction of a reduction is one, whose index is split into both of theirs."""
    needs: list[tuple[Bool, str, Span]] = field(default_factory=list)
    """What must hold for the expressions so far to have a value, and what it means when it does not."""
    real: bool = False
    """The expressions are meant over the reals."""

    def term(self, expr: Expr, path: Bool = TRUE) -> Poly:
        """An integer's value, or a float's bits."""
        match expr:
            case Number(value=value):
                return const(to_bits(Fraction(value), expr.type) if expr.type else int(value))
            case Name():
                return self.names[expr.name]
            case Call(op="inf") if expr.type:
                return const(infinity(expr.type))
            case Element():
                region, index = self.regions[expr.buffer], [self.term(i, path) for i in expr.index]
                self.needs.append((implies(path, region.has(index)), f"reads outside `{region.name}`", expr.span))
                return region.cell(tidy(region.offset(index)) if self.flat else region.offset(index))
            case Reduce():
                return self._reduction(expr, path)
            case Call(op="if", args=(test, yes, no)):
                c = self.condition(test, path)
                return ite(c, self.term(yes, both(path, c)), self.term(no, both(path, negate(c))))
        args = [self.term(arg, path) for arg in expr.args]
        source = expr.args[0].type
        if target := TYPES.get(expr.op):
            if target.is_integer and source is None:
                return wrap(args[0], target.bits, target.signed)
            if source is None:
                self.needs.append((implies(path, eq(args[0], wrap(args[0], 64, True))), "overflows", expr.span))
            op = Op("convert", target, source or I64, "rz" if target.is_integer else "")
            return args[0] if source == target else self._float(op, args)
        if expr.type and expr.op in _ROUNDINGS:
            return self._float(Op("round", expr.type, mode=_ROUNDINGS[expr.op]), args)
        if expr.type:
            # The exact functions get names of their own, so that no instruction's result is ever taken for one.
            name = f"exact {expr.op}" if expr.op in _LIBRARY else _FLOAT_NAMES.get(expr.op, expr.op)
            return self._float(Op(name, expr.type), args)
        if expr.op in ("/", "%", "cdiv"):
            self.needs.append((implies(path, ne(args[1], 0)), "divides by zero", expr.span))
        if expr.op in ("<<", ">>"):
            self.needs.append((implies(path, within(args[1], 0, MOST_SHIFT)), "shifts too far", expr.span))
            power = table([1 << k for k in range(MOST_SHIFT + 1)], args[1])
            return args[0] * power if expr.op == "<<" else div(args[0], power)
        if expr.op in _BITWISE:
            a, b = sorted(args, key=lambda p: (p.value is not None, -_width(p)))
            if _width(b) == inf:
                self.needs.append(
                    (implies(path, within(b, -(2**MOST_SHIFT), 2**MOST_SHIFT - 1)), "overflows", expr.span)
                )
            return _bitwise(_BITWISE[expr.op], a, b)
        return _integer(expr.op, args[0], args[-1])

    def _float(self, op: Op, args: Sequence[Poly]) -> Poly:
        """Over the reals, arithmetic on constants rounds nothing."""
        exact = self.real and op.type.is_float and all(map(is_constant, args))
        return self.floats.apply(replace(op, flags=UNROUNDED) if exact else op, args)

    def _reduction(self, expr: Reduce, path: Bool) -> Poly:
        count = self.term(expr.count, path)
        if expr.op != "sum":
            self.needs.append((implies(path, lt(0, count)), f"takes the {expr.op} of nothing", expr.span))

        copies = self.copies * (count.value or 0)
        if count.value and 0 < count.value <= self.written_out and (copies <= _MOST_COPIES or self.binders is None):
            each = (replace(self, names={**self.names, expr.name: const(k)}, copies=copies) for k in range(count.value))
            terms = [own.term(expr.term, path) for own in each]
            if expr.type is None:
                return total(terms) if expr.op == "sum" else reduce(partial(_integer, expr.op[:3]), terms)
            op = Op("add" if expr.op == "sum" else expr.op[:3], expr.type)
            return reduce(lambda a, b: self._float(op, (a, b)), terms)
        if self.binders is None:
            raise ReductionError
        index, inner = variable(expr.name, 0), self._directly_inside(expr, path) if self.flat else []
        domain, names, rest = lt(index.poly, prod((own for _, own in inner), start=count)), {}, index.poly
        for own, extent in reversed(inner):
            names[own.name], rest = mod(rest, extent), div(rest, extent)
        innermost = inner[-1][0].term if inner else expr.term
        body = replace(self, names={**self.names, **names, expr.name: rest}).term(innermost, both(path, domain))
        # Terms that are 0 by their index alone are left out of the domain.
        while expr.op == "sum" and (choice := as_choice(body)) and ZERO in choice[1:] and not choice[0].marks & OPAQUE:
            condition, body = (choice[0], choice[1]) if choice[2] is ZERO else (negate(choice[0]), choice[2])
            domain = both(domain, condition)
        if expr.op == "minimum":
            top = self.binders.bind(Reduction("maximum", expr.type, index, domain, self._negated(body, expr.type)))
            return self._negated(top, expr.type)
        return self.binders.bind(Reduction(expr.op, expr.type, index, domain, body))

    def _directly_inside(self, expr: Reduce, path: Bool) -> list[tuple[Reduce, Poly]]:
        """The reductions of its kind that are all of its term, with their counts, which are fixed and positive."""
        found, names = list[tuple[Reduce, Poly]](), {expr.name}
        while isinstance(own := found[-1][0].term if found else expr.term, Reduce) and own.op == expr.op:
            if own.name in names or any(isinstance(node, Name) and node.name in names for node in walk(own.count)):
                break
            if (count := self.term(own.count, path)).lo < 1 or count.marks & OPAQUE:
                break
            found, names = [*found, (own, count)], names | {own.name}
        return found

    def _negated(self, p: Poly, type_: Type | None) -> Poly:
        return self.floats.apply(Op("neg", type_, flags=UNROUNDED), [p]) if type_ else -p

    def condition(self, expr: Expr, path: Bool = TRUE) -> Bool:
        assert isinstance(expr, Call)
        match expr.op:
            case "not":
                return negate(self.condition(expr.args[0], path))
            case "and" | "or":
                undecided = TRUE
                for arg in expr.args:
                    part = self.condition(arg, both(path, undecided))
                    undecided = both(undecided, part if expr.op == "and" else negate(part))
                return undecided if expr.op == "and" else negate(undecided)
            case "if":
                c = self.condition(expr.args[0], path)
                yes, no = (
                    self.condition(expr.args[1], both(path, c)),
                    self.condition(expr.args[2], both(path, negate(c))),
                )
                return choose(c, yes, no)
        a, b, *more = [self.term(arg, path) for arg in expr.args]
        if type_ := expr.args[0].type:
            return self.floats.compare(Op("cmp", type_, mode=_MODES[expr.op]), a, b)
        if expr.op == "in":
            return some(eq(a, choice) for choice in (b, *more))
        if expr.op in (">", ">="):
            a, b = b, a
        return {"<": lt, ">": lt, "<=": le, ">=": le, "==": eq, "!=": ne}[expr.op](a, b)


def _bitwise(kind: Bitwise, a: Poly, b: Poly) -> Poly:
    """Above its width, `b` is all zeros or all ones. One that has no bound must fit in 64 bits and a sign."""
    if max(_width(a), _width(b)) < inf:
        signed = min(a.lo, b.lo) < 0 and not (kind == "and" and max(a.lo, b.lo) >= 0)
        bits = int(max(_width(a), _width(b))) + (min(a.lo, b.lo) < 0)
        return wrap(bitwise(kind, a, b, bits), bits, signed)
    bits = MOST_SHIFT if _width(b) == inf else int(_width(b))
    common = mod(bitwise("and", a, b, bits), 1 << bits) + ite(lt(b, 0), div(a, 1 << bits), ZERO) * (1 << bits)
    return common if kind == "and" else a + b - common * (1 if kind == "or" else 2)


def _width(p: Poly) -> float:
    """The bits that it has apart from a sign."""
    most = max(p.hi, -p.lo - 1, 1)
    return inf if most == inf else int(most).bit_length()


def _integer(op: str, a: Poly, b: Poly) -> Poly:
    match op:
        case "+":
            return tidy(a + b)
        case "-":
            return tidy(a - b)
        case "*":
            return a * b
        case "/":
            return div(a, b)
        case "%":
            return mod(a, b)
        case "cdiv":
            return ite(lt(0, b), div(a + b - 1, b), -div(-a, b))
        case "neg":
            return -a
        case "abs":
            return maximum(a, -a)
    return {"min": minimum, "max": maximum}[op](a, b)
