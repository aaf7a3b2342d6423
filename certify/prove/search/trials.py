"""Launches worth a try without a case from the solver: small sizes, long loops, several blocks and awkward values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice, product
from math import prod
from random import Random

from certify.core.events import Trace
from certify.core.exhaustive.choices import enumerated
from certify.core.model.context import Context
from certify.core.model.regions import Region
from certify.core.order.instances import Instance
from certify.diagnostics.verdicts import Triple
from certify.machine.scenario import Scenario
from certify.prove.search.edges import at_limits, with_edges
from certify.prove.search.examples import example
from certify.smt.logic import both, eq, every, le
from certify.smt.models import Model
from certify.spec import ir
from certify.spec.evaluate import evaluate
from certify.spec.floats import FRACTION_BITS, infinity, to_bits
from certify.spec.types import Type

_SIZES = (0, 2, 5, 37, 300, 1100)
_WIDE_SIZES = (5, 300)
_TINY_SIZES, _TINY_THREADS = (37, 3), 2048
_LONG = 4_000
_MOST_FENCED_BLOCKS = 128
"""Each block may then hear of every other, so the simulator's work grows with their square."""
_AWKWARD_AT, _AWKWARD_CELLS = 37, 512
_EDGES_AT = 200
_STEPS = 5_000
_MOST_LOOPS = 4
_MOST_CORNERS, _CORNER_STATEMENTS, _MOST_NAMED, _SHUFFLED_CELLS = 80, 8_000, 6, 128
_FEW_THREADS, _RESEEDED = 32, 3
"""So few results may all round alike by chance, so they get other random data so many times."""


def threads(context: Context, model: Model) -> int:
    return prod(model[extent] for extent in (*context.grid, *context.block_shape))


def length(context: Context) -> int:
    return sum(1 for _ in ir.walk(context.kernel.body))


def _has_fences(context: Context) -> bool:
    statements = ir.walk(context.kernel.body)
    return any(isinstance(s, ir.Fence) or getattr(s, "order", "") not in ("", "relaxed") for s in statements)


def trials(context: Context, most_threads: int) -> Iterator[tuple[Scenario, Model]]:
    sizes = replace(context.sizes, allowed=context.launches.hypothesis)
    for least in _SIZES if sizes.variables else (_AWKWARD_AT,):
        if (model := example(context.solver, sizes, least)) is None:
            continue
        plain = _launch(context, model, most_threads, rounds=2)
        yield plain, model
        for pattern in range(5) if least == _AWKWARD_AT else ():
            regions = enumerate(context.regions.values())
            cells = {region.name: own for k, region in regions if (own := _awkward(context, region, plain, pattern, k))}
            if cells:
                yield replace(plain, blocks=_corners(context, model), cells=cells), model


def tiny_trials(*contexts: Context) -> Iterator[list[Scenario]]:
    """A block or two of kernels that are known to be safe, on the same inputs. The most telling launch comes first.

    Its buffers start with awkward values and end with random ones, and in the second it is the other way round. A very
    long kernel gets only the smallest sizes, and so does one whose blocks may wait for each other.
    """
    first = contexts[0]
    sizes = replace(first.sizes, allowed=first.launches.hypothesis)
    is_costly = _has_fences(first) or max(map(length, contexts)) > _LONG
    leasts = _TINY_SIZES[1:] if is_costly or not sizes.variables else _TINY_SIZES
    for seed, least in enumerate(leasts):
        if (model := example(first.solver, sizes, least)) is None:
            continue
        plain, cells = [_tiny_launch(context, model, seed) for context in contexts], {}
        for k, region in enumerate(first.regions.values()):
            # Of a buffer with one cell, the first launch has a random value and the second an awkward one.
            count = model[region.count]
            part = (count // 2, count) if seed else (count // 2,)
            if own := dict(islice(_awkward(first, region, plain[0], 0, k).items(), *part)):
                cells[region.name] = own
        yield [replace(scenario, cells=cells) for scenario in plain]


def _tiny_launch(context: Context, model: Model, seed: int) -> Scenario:
    scenario = replace(_launch(context, model, _TINY_THREADS, rounds=1), seed=seed, apart=True)
    return replace(scenario, blocks=scenario.blocks and (scenario.blocks[0], scenario.blocks[-1]))


def long_trials(context: Context, trace: Trace, most_threads: int) -> Iterator[tuple[Scenario, Model]]:
    """Sizes that take each loop into its third iteration, and then any ring of stages round twice."""
    stages = 2 + max([0, *(-wait.ahead for wait in trace.waits), *(ring.stages - 1 for ring in trace.rings.values())])
    loops = {access.point.loops[-1]: access.point for access in reversed(trace.accesses) if access.point.loops}
    for rounds, (counter, point) in product((2, 2 * stages + 1), list(loops.items())[:_MOST_LOOPS]):
        late = both(context.launches.hypothesis, Instance(context, point).facts, le(rounds, counter.poly))
        if model := example(context.solver, replace(context.sizes, allowed=late), _AWKWARD_AT):
            yield _launch(context, model, most_threads, rounds), model


def wide_trials(context: Context, most_threads: int) -> Iterator[tuple[Scenario, Model]]:
    """Sizes that give a second block along each axis that can have one, and are otherwise small."""
    several = both(context.launches.hypothesis, every(le(2, extent) for extent in context.grid if extent.hi >= 2))
    for least in _WIDE_SIZES if context.sizes.variables else ():
        if model := example(context.solver, replace(context.sizes, allowed=several), least):
            yield _launch(context, model, most_threads, rounds=2), model


def corner_trials(context: Context, most_threads: int) -> Iterator[tuple[Scenario, Model]]:
    """A last resort: every size if there are few, sizes and blocks that it tests for, and data for rare slips."""
    sizes = replace(context.sizes, allowed=context.launches.hypothesis)
    tests = (s for s in ir.walk(context.kernel.body) if isinstance(s, ir.Assign) and s.op.mode in ("eq", "ne"))
    numbers = sorted({arg.value for s in tests for arg in s.args if isinstance(arg, ir.Const)}, reverse=True)
    wishes = [eq(size, n) for n in numbers for size in sizes.terms.values() if 0 < n <= min(size.hi, _SIZES[-1])]

    def models() -> Iterator[Model | None]:
        for wish in wishes[:_MOST_NAMED]:
            yield example(context.solver, replace(sizes, allowed=both(sizes.allowed, wish)), 2)
        yield example(context.solver, sizes, 1)
        yield from [example(context.solver, sizes, _AWKWARD_AT)] * 4

    def launches() -> Iterator[tuple[Scenario, Model]]:
        random = Random(0)
        for choice in enumerated(sizes, _MOST_CORNERS // 2):
            model = Model(choice.copy)
            yield _launch(context, model, most_threads, rounds=2), model
        for model in filter(None, models()):
            plain = _launch(context, model, most_threads, rounds=2)
            for style in ("rising", "falling", "mixed", "mixed"):
                cells = {name: _drawn(context, region, style, random) for name, region in context.regions.items()}
                yield replace(plain, cells={name: own for name, own in cells.items() if own}), model
            for _ in range(_RESEEDED if threads(context, model) < _FEW_THREADS else 0):
                yield replace(plain, seed=random.getrandbits(30)), model

    most = min(_MOST_CORNERS, _CORNER_STATEMENTS // max(length(context), 1))
    named = islice(_named_blocks(context, numbers), min(most, _MOST_NAMED))
    return chain(islice(launches(), most), islice(_edge_trials(context), most // 2 + 1), named)


def _named_blocks(context: Context, numbers: Sequence[int]) -> Iterator[tuple[Scenario, Model]]:
    for number, (axis, extent) in product(numbers, enumerate(context.grid)):
        sizes = replace(context.sizes, allowed=both(context.launches.hypothesis, le(number + 1, extent)))
        if 1 < number < extent.hi and (model := example(context.solver, sizes, 2)):
            x, y, z = (number * (own == axis) for own in range(3))
            yield replace(_launch(context, model, 0, rounds=2), blocks=((x, y, z),)), model


def _edge_trials(context: Context) -> Iterator[tuple[Scenario, Model]]:
    """Halfway cases matter only bit for bit, as two kernels are compared even with no formula."""
    sizes, formulas = replace(context.sizes, allowed=context.launches.hypothesis), context.contract.ensures
    if model := example(context.solver, sizes, _EDGES_AT):
        plain, is_exact = _launch(context, model, _TINY_THREADS, rounds=2), not all(f.real for f in formulas)
        counts = {name: model[region.count] for name, region in context.regions.items()}
        edges = with_edges(context.kernel, plain, counts) if is_exact or not formulas else ()
        yield from ((scenario, model) for scenario in chain(edges, at_limits(context.kernel, plain)))


def _drawn(context: Context, region: Region, style: str, random: Random) -> dict[int, int]:
    """Floats that rise, that fall from far below zero, or that often tie."""
    buffer, type_ = region.buffer, region.element
    if buffer is None or region.cells is None or buffer.zeroed or buffer.direction == "out" or not type_.is_float:
        return {}
    if style != "mixed":
        first = to_bits(Fraction(1 if style == "rising" else -2048), type_)
        step = 1 << max(FRACTION_BITS[type_.name] - 7, 0)
        last = first & 1 << type_.bits - 1 | infinity(type_) - 1  # An 8-bit float has few values to go through.
        return {at: min(first + at * step, last) for at in range(_SHUFFLED_CELLS)}
    values = [to_bits(Fraction(halves, 2), type_) for halves in range(-2, 3)]
    values = random.sample(values + _awkward_floats(context, type_), 3)
    return {at: random.choice(values) for at in range(_SHUFFLED_CELLS)}


def _awkward_floats(context: Context, type_: Type) -> list[int]:
    sign, normal, endless = 1 << type_.bits - 1, 1 << FRACTION_BITS[type_.name], infinity(type_)
    if any(formula.real for formula in context.contract.ensures):
        return [0, sign, to_bits(Fraction(-1), type_)]
    return [endless | normal >> 1, 0, sign, endless, sign | endless, 1, sign | normal - 1, normal, endless - 1]


def _launch(context: Context, model: Model, most_threads: int, rounds: int) -> Scenario:
    many = prod(model[extent] for extent in context.grid) > _MOST_FENCED_BLOCKS and _has_fences(context)
    blocks = _corners(context, model) if many or threads(context, model) > most_threads else None
    return Scenario(context.sizes.values(model), blocks, steps=max(_STEPS, 2 * (rounds + 1) * length(context)))


def _corners(context: Context, model: Model) -> tuple[Triple, ...]:
    corners = product(*({0, min(1, model[extent] - 1), model[extent] - 1} for extent in context.grid))
    return tuple((x, y, z) for x, y, z in sorted(corners))


def _awkward(context: Context, region: Region, scenario: Scenario, pattern: int, place: int) -> dict[int, int]:
    """Two patterns mix the awkward values, differently in each buffer, and the others repeat one of them."""
    buffer, type_ = region.buffer, region.element
    if buffer is None or region.cells is None or buffer.zeroed or buffer.distinct or (buffer.sorted and pattern < 2):
        return {}
    if type_.is_float:
        values = _awkward_floats(context, type_)
    else:
        lo, hi = (
            (evaluate(end, scenario.sizes) for end in buffer.values)
            if buffer.values
            else (type_.least, type_.greatest + 1)
        )
        lo, hi = max(lo, type_.least), min(hi, type_.greatest + 1)
        values = [value for value in dict.fromkeys((0, hi - 1, lo, 1, -1, 2, 3)) if lo <= value < hi]
        values[1:1] = [evaluate(value, scenario.sizes) for value in buffer.sentinels]
    count = len(values)
    if not count or pattern >= 2:
        return dict.fromkeys(range(_AWKWARD_CELLS if count else 0), values[(pattern - 2) % count] if count else 0)
    return {at: values[(at + place * (at // count + pattern)) % count] for at in range(_AWKWARD_CELLS)}
