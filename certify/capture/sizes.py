"""Symbolic sizes: makes them, and writes them and PyTorch's guards on them as expressions of a contract."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from certify.spec.captures import Path, Size
from certify.spec.expr import Call, Expr, Name, Number
from certify.spec.types import F32, PRED

_INTEGER = {"Add": "+", "Mul": "*", "FloorDiv": "/", "CleanDiv": "/", "Mod": "%", "PythonMod": "%", "Max": "max"}
_INTEGER |= {"Min": "min", "BitwiseFn_bitwise_and": "&", "BitwiseFn_bitwise_or": "|"}
_FLOAT = {"Add": "+", "Mul": "*", "IntTrueDiv": "/", "FloatTrueDiv": "/", "Max": "max", "Min": "min"}


class Sizes:
    """The sizes of one capture."""

    def __init__(self) -> None:
        self._shapes = ShapeEnv(duck_shape=False)
        self.mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=self._shapes)
        self.example: dict[str, int] = {}
        self._symbols: dict[str, Any] = {}
        self._long = self._shapes.certify_long = set[Any]()
        self._names = self._shapes.certify_names = dict[Any, str]()

    def new(self, name: str, value: int) -> Any:
        """PyTorch's own code takes a size of 0 or 1 for another path, so those stay as they are."""
        if value > 1 and name not in self._symbols:
            source = ConstantSource(name)
            symbol = self._shapes.create_symbol(value, source, DimDynamic.DYNAMIC)
            self._names[symbol], self.example[name] = name, value
            self._symbols[name] = self._shapes.create_symintnode(symbol, hint=value, source=source)
        return self._symbols.get(name, value)

    def note(self, shape: Sequence[Any]) -> None:
        """Of a new tensor. Its extents are held above 1, as those of the inputs are."""
        for extent in shape:
            if isinstance(extent, torch.SymInt) and extent.node.expr not in self._long and extent.node.hint > 1:
                self._long.add(extent.node.expr)
                bool(extent >= 2)

    def fix(self, values: set[int]) -> None:
        for name, size in self._symbols.items():
            if self.example[name] in values:
                int(size)

    def path(self) -> Path:
        """A guard that no contract can state fixes the sizes that it names."""
        printer, requires = _Printer(self._shapes), list[Expr]()
        for name, size in self._symbols.items():
            own = printer.integer(size.node.expr)
            requires.append(_test("<=", Number(2), own) if own == Name(name) else _test("==", Name(name), own))
        for guard in self._shapes.guards:
            # A guard may be the very reason for a replacement, which is stated above.
            if (test := guard.expr.xreplace(self._replacements())) is not sympy.true:
                try:
                    requires.append(printer.condition(test))
                except ValueError:
                    names = sorted(map(printer.name, test.free_symbols))
                    requires += (_test("==", Name(name), Number(self.example[name])) for name in names)
        return Path(dict(self.example), tuple(dict.fromkeys(requires)))

    def _replacements(self) -> dict[Any, Any]:
        return {size.node._expr: size.node.expr for size in self._symbols.values()}


def plain(value: Any) -> Size | float:
    """A float that no contract can state is a NaN."""
    term, printer = value.node.expr, _Printer(value.node.shape_env)
    if not term.free_symbols:
        return float(term) if isinstance(value, torch.SymFloat) else int(bool(term) if term.is_Boolean else term)
    if isinstance(value, torch.SymInt):
        return printer.integer(term)
    if isinstance(value, torch.SymBool):
        return Call("if", (printer.condition(term), Number(1), Number(0)))
    try:
        return printer.real(term)
    except ValueError:
        return float("nan")


def _test(op: str, *args: Expr) -> Expr:
    return Call(op, args, type=PRED)


class _Printer:
    """Raises ValueError for what a contract cannot say."""

    def __init__(self, shapes: Any) -> None:
        self._shapes = shapes
        self._long = {*shapes.certify_long, *map(shapes.replace, shapes.certify_long)}

    def name(self, symbol: Any) -> str:
        if (name := self._shapes.certify_names.get(symbol)) is None:
            raise ValueError("a size depends on the values in a tensor")
        return str(name)

    def integer(self, term: Any) -> Expr:
        kind = type(term).__name__
        if term.is_Integer:
            return Number(int(term))
        if term.is_Symbol:
            return Name(self.name(term))
        if kind == "Max" and term.args[0] == 1 and len(term.args) == 2 and term.args[1] in self._long:
            return self.integer(term.args[1])  # PyTorch's strides allow for an extent of 0.
        if kind == "Add":
            first, *rest = sorted(term.as_ordered_terms(), key=lambda part: part.could_extract_minus_sign())
            return reduce(self._plus, rest, self.integer(first))
        if kind in _INTEGER:
            args = term.as_ordered_factors() if kind == "Mul" else term.args
            return reduce(lambda a, b: Call(_INTEGER[kind], (a, b)), map(self.integer, args))
        if kind in ("Pow", "PowByNatural") and term.args[1].is_Integer and 0 < term.args[1] < 9:
            return reduce(lambda a, b: Call("*", (a, b)), [self.integer(term.args[0])] * int(term.args[1]))
        if kind == "Identity":
            return self.integer(term.args[0])
        if kind in ("FloorToInt", "CeilToInt") and type(term.args[0]).__name__ == "IntTrueDiv":
            # Sizes are far too small for a double to round their quotient to a whole number.
            return Call("/" if kind == "FloorToInt" else "cdiv", tuple(map(self.integer, term.args[0].args)))
        raise ValueError(f"a size is computed as {term}")

    def _plus(self, total: Expr, term: Any) -> Expr:
        op, term = ("-", -term) if term.could_extract_minus_sign() else ("+", term)
        return Call(op, (total, self.integer(term)))

    def condition(self, term: Any) -> Expr:
        if term.is_Relational:
            sides = self.integer(term.lhs), self.integer(term.rhs)
            return _test(term.rel_op, *sides)
        if (kind := type(term).__name__) in ("And", "Or", "Not"):
            return _test(kind.lower(), *map(self.condition, term.args))
        raise ValueError(f"the host tests {term}")

    def real(self, term: Any) -> Expr:
        kind = type(term).__name__
        if term.is_Number:
            return Number(Fraction(float(term)), type=F32)
        if kind == "ToFloat":
            return self.real(term.args[0])
        if term.is_integer:
            return Call("f32", (self.integer(term),), type=F32)
        if kind in _FLOAT:
            return reduce(lambda a, b: Call(_FLOAT[kind], (a, b), type=F32), map(self.real, term.args))
        power = float(term.args[1]) if kind == "FloatPow" and term.args[1].is_Number else None
        if kind == "OpaqueUnaryFn_sqrt" or power in (0.5, -0.5):
            return Call("rsqrt" if power == -0.5 else "sqrt", (self.real(term.args[0]),), type=F32)
        raise ValueError(f"a float is computed as {term}")
