"""Makes the variants of a kernel, proves them side by side, and sorts them by what they compute."""

from __future__ import annotations

import math
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from operator import attrgetter

from certify.api.checks.checking import check_kernel, failed, load_kernel
from certify.api.checks.machine_code import assembled
from certify.api.checks.sources import Source
from certify.api.checks.tasks import Task, make_task, prove_task, read_task
from certify.api.checks.workers import Died, as_finished, cores
from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Finding
from certify.emit.ptx import emit_ptx
from certify.front.loader import LoadOptions
from certify.front.sm86.parse import parse
from certify.front.sm86.syntax import Form, Node, Number, Symbol
from certify.front.source import read_source
from certify.front.toolchain.build import Build, checked_define
from certify.report.model import Report
from certify.runtime.admission import Launch, is_present
from certify.runtime.workload import bare_launch
from certify.spec.contract import Contract
from certify.spec.evaluate import layout
from certify.spec.expr import Name, walk
from certify.spec.ir import Kernel
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span

MOST_VARIANTS = 4096
Settings = Mapping[str, int | str]


@record
class Variant:
    settings: Settings
    status: str
    """A verdict, `invalid` if it cannot be built or does not allow the sizes, `duplicate`, or `wrong` on the GPU."""
    finding: Finding | None = None
    """Why it is not timed."""
    entrant: tuple[Kernel, Launch] | None = None
    fingerprint: Hashable = None
    """Equal for variants that launch the same code in the same way."""


@record
class Sweep:
    source: Source
    options: LoadOptions
    """Its values are those that the user fixed."""
    sizes: frozenset[str]
    """The names of the contract's sizes."""

    def is_macro(self) -> bool:
        return self.source.path.suffix.lower() in (".cu", ".cuh")

    def options_for(self, settings: Settings) -> LoadOptions:
        """In CUDA a setting is a macro. Where the contract has a size of that name, it fixes the size as well."""
        values = {name: value for name, value in settings.items() if name in self.sizes or not self.is_macro()}
        macros = tuple(checked_define(f"{name}={value}") for name, value in settings.items() if self.is_macro())
        options = self.options
        return replace(options, values={**options.values, **values}, build=options.build + Build(defines=macros))

    def flags(self, settings: Settings, fixed: bool = False) -> str:
        """What selects this variant on a command line, with the constants that the user `fixed` if so wished."""
        values = self.options_for(settings).values
        shown = {name: v for name, v in values.items() if name in settings or (fixed and name not in self.sizes)}
        words = [f"-D {name}={value}" for name, value in settings.items() if self.is_macro()]
        return " ".join([*words, *(f"--set {name}={value}" for name, value in shown.items())])


@record
class _Job:
    settings: Settings
    task: Task
    values: Mapping[str, float]
    via: str


def combinations(tries: Mapping[str, Sequence[int | str]]) -> list[Settings]:
    if (count := math.prod(map(len, tries.values()))) > MOST_VARIANTS:
        raise InputError(f"these are {count:,} variants, and the most is {MOST_VARIANTS:,}", hint="sweep in stages")
    return [dict(zip(tries, values, strict=True)) for values in product(*tries.values())]


def neighbours(source: Source, kernel: str | None, fixed: Iterable[str]) -> list[Settings]:
    """The file as it is, and each constant that it gives as a plain integer halved and doubled. 0 becomes 1."""
    nodes = parse(read_source(source.path)) if source.path.suffix.lower() == ".sm86" else []
    constants = {name: value for name, value in _constants(nodes, kernel) if name not in fixed}
    if not constants:
        hint = "name what to vary, as in --try BLOCK=64,128,256"
        raise InputError("this file has no `(const NAME integer)` left to vary", Span(source.name), hint)
    return [{}, *({name: new} for name, old in constants.items() for new in ((old // 2, old * 2) if old else (1,)))]


def _constants(nodes: Sequence[Node], kernel: str | None) -> Iterator[tuple[str, int]]:
    for form in (node for node in nodes if isinstance(node, Form)):
        match form.head, form.args:
            case "const", (Symbol(text=name), Number(value=int(value))):
                yield name, value
            case "kernel", (Symbol(text=name), *clauses) if kernel in (None, name):
                yield from _constants(clauses, kernel)
            case "program", statements:
                yield from _constants(statements, kernel)


def first_kernel(sweep: Sweep, variants: Iterable[Settings]) -> Kernel:
    """The first of these variants that can be read. If none can, the first error."""
    errors = []
    for settings in variants:
        try:
            return load_kernel(sweep.source, sweep.options_for(settings))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def prove_all(
    sweep: Sweep,
    variants: Sequence[Settings],
    values: Mapping[str, float],
    via: str,
    timeout: float,
    jobs: int | None,
    cache: bool,
) -> Generator[tuple[int, Variant]]:
    """As they finish, each with its position. Only a proved one has an `entrant`: the very kernel proved."""
    work = {
        position: _Job(settings, make_task(sweep.source, sweep.options_for(settings), timeout, cache), values, via)
        for position, settings in enumerate(variants)
    }
    with closing(as_finished(_variant, work, jobs or cores())) as finished:
        for position, result in finished:
            if isinstance(result, Died):
                finding = Finding(f"the process that was checking it died ({result.how})")
                yield position, Variant(variants[position], "unknown", finding)
            else:
                yield position, result


def _variant(job: _Job) -> Variant:
    try:
        return _proved(job)
    except Exception as error:
        return _refused(job.settings, failed(job.task.source, None, error))


def _proved(job: _Job) -> Variant:
    task = job.task
    if isinstance(read := read_task(task), Report):
        return _refused(job.settings, read)
    (kernel,), seen = read
    launch = bare_launch(kernel, {**job.values, **task.options.numbers})
    report = (task.slot and task.slot.get(seen.facts)) or prove_task(task, [kernel], seen)
    if report.status:
        return _refused(job.settings, report)
    if job.via == "sass" and task.source.path.suffix.lower() != ".cubin":
        compiled, code = assembled(kernel)
        if (report := check_kernel(task.source, code, task.timeout)).status:
            return _refused(job.settings, report, "in its machine code, ")
        kernel = replace(kernel, native=compiled.native)
    text = kernel.native.text if kernel.native else emit_ptx(kernel)
    manner = kernel.contract.cluster, *((b.box, b.swizzle) for b in kernel.contract.buffers.values())
    fingerprint = text, launch.grid, launch.block, launch.shared, manner, tuple(launch.sizes.items())
    return Variant(job.settings, "proved", None, (kernel, launch), fingerprint)


def _refused(settings: Settings, report: Report, where: str = "") -> Variant:
    if report.errors:
        error = report.errors[0]
        return Variant(settings, "invalid", Finding(error.message, error.span, hint=error.hint))
    result = report.entries[0].result
    worst = next(p for p in result.properties if p.verdict == result.verdict)
    finding = worst.findings[0] if worst.findings else Finding(result.verdict)
    return Variant(settings, result.verdict, replace(finding, message=f"{where}{worst.name}: {finding.message}"))


def sorted_out(sweep: Sweep, variants: Sequence[Variant]) -> tuple[list[list[Variant]], list[Variant]]:
    """The variants to time, in groups that compute the same thing; and the others."""
    groups: dict[Hashable, list[Variant]] = {}
    others = []
    for variant in variants:
        if variant.entrant is None:
            others.append(variant)
            continue
        group = groups.setdefault(_task(variant.entrant[0].contract, variant.entrant[1]), [])
        if twin := next((other for other in group if other.fingerprint == variant.fingerprint), None):
            finding = Finding(f"it has the code and the launch of {sweep.flags(twin.settings) or 'the defaults'}")
            others.append(Variant(variant.settings, "duplicate", finding))
        else:
            group.append(variant)
    return list(groups.values()), others


_CELLS = ("values", "sentinels", "distinct", "sorted", "zeroed")


def _task(contract: Contract, launch: Launch) -> Hashable:
    """The buffers and the formulas, without what only concerns the schedule."""
    sizes = launch.sizes
    buffers = tuple(
        (b.name, b.direction, b.type, layout(b, sizes), max(b.align, 256), b.written, *attrgetter(*_CELLS)(b))
        for b in contract.buffers.values()
        if is_present(b, sizes)
    )
    formulas = tuple(replace(formula, span=NOWHERE) for formula in contract.ensures)
    parts = [part for formula in formulas for part in (formula.value, formula.where) if part]
    parts += [part for f in formulas if f.place for part in (*f.place.index, *f.place.extents)]
    parts += [part for b in contract.buffers.values() for part in b.values or ()]
    parts += [b.written.condition for b in contract.buffers.values() if b.written]
    named = {node.name for part in parts for node in walk(part) if isinstance(node, Name)}
    values = tuple(sorted((name, value) for name, value in (sizes | launch.scalars).items() if name in named))
    return buffers, formulas, values
