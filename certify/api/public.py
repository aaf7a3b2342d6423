"""The Python API, which `certify` exports."""

from __future__ import annotations

import json
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import click

from certify.api import objects
from certify.api.checks.dispatch import check_all
from certify.api.checks.sources import Source
from certify.api.checks.tasks import Task, free_last_proof, make_task, prove_task, read_source
from certify.diagnostics.errors import InputError, TimeLimitError
from certify.diagnostics.verdicts import worst
from certify.front.loader import LoadOptions
from certify.front.source import find_type
from certify.front.targets import checked_target
from certify.front.toolchain.build import Build, checked_define
from certify.report import model
from certify.report.excerpts import draw_error
from certify.spec.span import Span

if TYPE_CHECKING:
    from certify.runtime.calls import Caller

__all__ = ["InputError", "Kernel", "NotProvedError", "Report", "assert_proved", "check", "check_call", "equiv", "load"]


class CallOptions(TypedDict, total=False):
    """Each is as on the command line."""

    kernel: str | None
    arch: str | None
    timeout: float
    cache: bool
    z3: bool
    suggest: bool


class Options(CallOptions, total=False):
    """What the functions that read a file share."""

    contract: str | os.PathLike[str] | Mapping[str, object] | None
    """A path, TOML text of several lines, or a dict with the same keys."""
    sizes: Mapping[str, int | str]
    include: Sequence[str | os.PathLike[str]]
    define: Mapping[str, object]


class Report:
    """What `check` found. It is true only if every input was read and every kernel proved."""

    def __init__(self, report: model.Report) -> None:
        self._report = report

    @property
    def verdict(self) -> Literal["proved", "refuted", "unknown", "invalid"]:
        """The worst of all. It is `invalid` if there are `errors`."""
        return "invalid" if self.errors else worst(entry.result.verdict for entry in self._report.entries)

    @property
    def kernels(self) -> list[dict[str, Any]]:
        """As in the JSON report, in the order of the inputs."""
        return list(json.loads(self.render("json"))["kernels"])

    @property
    def errors(self) -> tuple[InputError, ...]:
        """The files of a list or a folder that could not be checked."""
        return self._report.errors

    def render(self, format: Literal["text", "json", "markdown", "sarif"] = "text") -> str:
        if format not in ("text", "json", "markdown", "sarif"):
            raise InputError(f"there is no format {format!r}", hint="the formats are text, json, markdown and sarif")
        text: str = import_module(f"certify.report.{format}").render(self._report)
        errors = "".join(f"{draw_error(error)}\n\n" for error in self.errors)
        return click.unstyle(errors + text) if format == "text" else text

    def __bool__(self) -> bool:
        return self.verdict == "proved"

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        return f"<certify.Report: {self._report.summary}>"


class NotProvedError(AssertionError):
    """A kernel is refuted or unknown where a proof was wanted."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.report.verdict}\n\n{self.report}"


class Kernel:
    """What `load` returns."""

    def __init__(self, name: str, report: Report | None, caller: Caller) -> None:
        self.name = name
        self.report = report
        """None if it was loaded `unchecked`."""
        self._caller = caller

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Queues a launch on the current stream, or raises InputError if the contract does not allow it.

        The arguments are the contract's, in order or by name. Sizes that the shapes settle and `out` buffers may be
        left out. Returns the `out` and `inout` buffers: the one, or a tuple of them.
        """
        try:
            return self._caller.call(args, kwargs)
        except InputError as error:
            raise _explained(error) from None

    def __repr__(self) -> str:
        return f"<certify.Kernel {self.name}({', '.join(self._caller.order)})>"


def check(source: object, /, *, jobs: int = 1, scheduler: str | None = None, **options: Unpack[Options]) -> Report:
    """Proves a file, a folder, a bundled kernel, a cupy.RawKernel, a compiled Triton kernel, or a list of them.

    Bad input raises InputError, unless it is one of a list or a folder: then it is among the report's `errors`.
    """
    workers = _jobs(jobs)
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given:
        raise InputError("there is nothing to check")
    tasks, errors = _tasks(given, options)
    with closing(check_all(tasks, workers, scheduler)) as finished:
        reports = dict(finished)
    report = model.joined([model.Report(errors=tuple(errors)), *(reports[i] for i in range(len(tasks)))])
    if report.errors and given[0] is source and not (isinstance(source, str | os.PathLike) and os.path.isdir(source)):
        raise _explained(report.errors[0])
    return Report(report)


def assert_proved(source: object, /, *, jobs: int = 1, **options: Unpack[Options]) -> None:
    """The body of a test. Unless `check` proves everything, raises NotProvedError, which shows the report."""
    __tracebackhide__ = True
    if not (report := check(source, jobs=jobs, **options)):
        raise NotProvedError(report)


def check_call(
    function: Callable[..., Any],
    /,
    *args: Any,
    reference: Callable[..., Any] | None = None,
    dynamic: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    contracts: str | os.PathLike[str] | None = None,
    **options: Unpack[CallOptions],
) -> Report:
    """Calls a function or a module, and proves each kernel that it launches. This needs no GPU.

    With a `reference`, it also proves that the two give the same results. `dynamic` is for every size that takes the
    same path, and `contracts` is a folder for the PTX and the contract of each launch.
    """
    from certify.api.captured import calls, captures, proving, reports

    _refuse_others(options, CallOptions)
    if not callable(function) or not (reference is None or callable(reference)):
        raise InputError("check_call takes a function or a module, and `reference` must be one too")
    timeout, cache = _timeout(options.get("timeout", 60.0)), options.get("cache", True)
    flags = bool(options.get("z3")), bool(options.get("suggest"))
    chosen = proving.Options(timeout, cache, _jobs(jobs), scheduler, *flags, options.get("kernel"))
    arch = options.get("arch") and checked_target(str(options["arch"])) and options["arch"]
    with captures.scratch_settings(arch, dynamic, cache) as settings:
        capture = calls.called(function, args, reference, settings)
        found = reports.checked(capture, proving.Prover(chosen), getattr(function, "__name__", type(function).__name__))
    if found.prover.interrupted:
        raise KeyboardInterrupt
    if contracts is not None:
        reports.save_contracts(found, Path(contracts))
    return Report(found.report)


def equiv(
    a: object,
    b: object,
    /,
    *,
    outputs: str | Sequence[str] | None = None,
    exact: bool = False,
    contract_b: str | os.PathLike[str] | Mapping[str, object] | None = None,
    kernel_b: str | None = None,
    **options: Unpack[Options],
) -> Report:
    """Proves that two kernels leave the same values in `a`'s `outputs`, by default in all. Raises InputError.

    `exact` accepts only equality bit for bit. `contract` and `kernel` are for both, unless `b` is given its own.
    """
    from certify.api.checks.checking import failed
    from certify.api.equivalence import equivalence

    chosen = [outputs] if isinstance(outputs, str) else list(outputs or ())
    if outputs is not None and not (chosen and all(isinstance(name, str) for name in chosen)):
        raise InputError(f"outputs must name one buffer or more, not {outputs!r}")
    if unused := [name for name in ("z3", "suggest") if options.get(name)]:
        raise TypeError(f"equiv has no option {unused[0]!r}")
    second: Options = {**options, "contract": contract_b or options.get("contract")}
    second["kernel"] = kernel_b or options.get("kernel")
    try:
        tasks = _sole_task(a, options), _sole_task(b, second)
        sources, sides = [task.source for task in tasks], [task.options for task in tasks]
        return Report(equivalence(sources, sides, tasks[0].timeout, exact, chosen))
    except TimeLimitError as error:
        return Report(failed(Source(Path(error.span.file)), None, error))
    except InputError as error:
        raise _explained(error) from None
    finally:
        free_last_proof()


def load(
    source: object, /, *, unchecked: bool = False, trust_cells: bool = False, **options: Unpack[Options]
) -> Kernel:
    """Proves one kernel, by default for this machine's GPU, and makes it callable. Raises NotProvedError.

    `unchecked` skips the proof. `trust_cells` skips reading arrays to check `values`, `distinct` and `zeroed`.
    """
    from certify.runtime.calls import Caller
    from certify.runtime.device import gpu_arch, gpu_problem

    try:
        task = _sole_task(source, options, None if gpu_problem() else gpu_arch())
        kernels, seen = read_source(task.source, task.options)
        if len(kernels) > 1:
            hint = f"choose one with kernel=: {', '.join(kernel.name for kernel in kernels)}"
            raise InputError("this file has several kernels", Span(task.source.name), hint)
        caller = Caller(kernels[0], trust_cells)
    except InputError as error:
        raise _explained(error) from None
    if unchecked:
        return Kernel(kernels[0].name, None, caller)
    cached = task.slot.get(seen.facts) if task.slot and seen.complete else None
    report = Report(cached or prove_task(task, kernels, seen))
    free_last_proof()
    if not report:
        raise _explained(report.errors[0]) if report.errors else NotProvedError(report)
    return Kernel(kernels[0].name, report, caller)


def _sole_task(source: object, options: Options, card: str | None = None) -> Task:
    tasks, errors = _tasks([source], options, card)
    if errors or len(tasks) > 1:
        raise errors[0] if errors else InputError("this folder has several kernel files", Span(str(source)))
    return tasks[0]


def _tasks(given: Sequence[object], options: Options, card: str | None = None) -> tuple[list[Task], list[InputError]]:
    _refuse_others(options, Options)
    timeout, shared = _timeout(options.get("timeout", 60.0)), replace(_load_options(options), card=card)
    if "timeout" in options:
        shared = replace(shared, timeout=timeout)
    tasks, errors, cache, z3_only = [], [], options.get("cache", True), bool(options.get("z3"))
    for each in given:
        subjects, wrong = objects.subjects(each, options.get("contract"), shared)
        tasks += [
            make_task(*subject, timeout, cache, z3_only=z3_only, suggest=bool(options.get("suggest")))
            for subject in subjects
        ]
        errors += wrong
    return tasks, errors


def _refuse_others(options: Mapping[str, object], known: type) -> None:
    if strange := options.keys() - known.__annotations__.keys():
        raise TypeError(f"there is no option {min(strange)!r}; the options are {', '.join(known.__annotations__)}")


def _timeout(seconds: object) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise InputError(f"timeout must be a finite number above 0, not {seconds!r}")
    return float(seconds)


def _jobs(jobs: object) -> int:
    """One job is done in this process."""
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError(f"jobs must be 1 or more, not {jobs!r}")
    return 0 if jobs == 1 else jobs


def _load_options(options: Options) -> LoadOptions:
    sizes, folders, macros = options.get("sizes", {}), options.get("include", ()), options.get("define", {})
    if not isinstance(sizes, Mapping) or not all(map(_is_constant, sizes.values())):
        raise InputError(f"sizes must be a dict of integers or names of types, not {sizes!r}")
    if not isinstance(macros, Mapping):
        raise InputError(f"define must be a dict, not {macros!r}")
    if (arch := options.get("arch")) is not None:
        checked_target(str(arch))
    includes = tuple(map(Path, [folders] if isinstance(folders, str | os.PathLike) else folders))
    defines = (checked_define(f"{name}={int(v) if isinstance(v, bool) else v}") for name, v in macros.items())
    values = {name: value if isinstance(value, str) else int(value) for name, value in sizes.items()}
    return LoadOptions(None, options.get("kernel"), values, options.get("arch"), Build(includes, tuple(defines)))


def _is_constant(value: object) -> bool:
    return find_type(value) is not None if isinstance(value, str) else isinstance(value, numbers.Integral)


def _explained(error: InputError) -> InputError:
    """A traceback then shows the source line and the hint, as the command line would."""
    for line in filter(None, (error.span.text.strip(), error.hint and f"hint: {error.hint}")):
        error.add_note(f"  {line}")
    return error
