"""Loads and proves the kernels of one file, so that whatever goes wrong ends up in its report."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from certify.api.checks import process
from certify.api.checks.sources import Source
from certify.diagnostics.errors import InputError, TimeLimitError
from certify.diagnostics.memory import memory_limit
from certify.diagnostics.verdicts import PROPERTIES, Finding, KernelResult, PropertyResult
from certify.front.loader import LoadOptions, load
from certify.report.model import Entry, Report
from certify.spec.ir import Kernel, walk
from certify.spec.span import Span

_ALWAYS_REPORTED = tuple(name for name in PROPERTIES if name not in ("ensures", "hazard", "assertion"))
_SCANT_MEMORY = 2 << 30
"""Below this limit, libraries that are refused memory raise anything, from ImportError to SystemError."""


def load_kernel(source: Source, options: LoadOptions) -> Kernel:
    kernel, *others = kernels = load(source.path, options)
    if others:
        names = ", ".join(k.name for k in kernels)
        raise InputError("this file has several kernels", Span(source.name), f"choose one with --kernel: {names}")
    return kernel


def check_kernel(
    source: Source, kernel: Kernel, timeout: float, z3_only: bool = False, suggest: bool = False
) -> Report:
    """The search for suggestions gets a time-out of its own."""
    process.raise_if_interrupted()
    try:
        result = _proved(kernel, timeout, z3_only)
    except Exception as error:
        return failed(source, kernel, error)
    if suggest and result.verdict == "refuted":
        result = with_suggestions(kernel, result, timeout, partial(_proved, z3_only=z3_only))
    result = replace(result, file=source.name)
    return Report((Entry(result, kernel.target, source.bundled, kernel.contract, kernel.unnamed),))


def _proved(kernel: Kernel, timeout: float, z3_only: bool) -> KernelResult:
    from certify.core.theorems import vouched
    from certify.prove.driver import prove

    if any(statement.stall is not None for statement in walk(kernel.body)):
        from certify.api.checks.stalls import prove_with_stalls

        return prove_with_stalls(kernel, timeout, z3_only)
    return vouched(kernel, prove(kernel, timeout, z3_only))


def with_suggestions(
    kernel: Kernel,
    result: KernelResult,
    timeout: float,
    prove: Callable[[Kernel, float], KernelResult],
    subject: str = "the kernel",
) -> KernelResult:
    """A search that fails does not cost the refutation."""
    from certify.prove.suggestions import suggested

    try:
        return suggested(kernel, result, timeout, prove, subject)
    except Exception as error:
        return replace(result, warnings=(*result.warnings, internal_error(error)))


def undecided(source: Source, kernel: Kernel | None, finding: Finding) -> Report:
    """The report of a check that did not come to its end."""
    findings = (replace(finding, span=Span(source.name)),)
    properties = tuple(PropertyResult(name, "unknown", "", findings) for name in _ALWAYS_REPORTED)
    result = KernelResult(kernel.name if kernel else source.path.stem, source.name, properties)
    if kernel is None:
        return Report((Entry(result, bundled=source.bundled),))
    return Report((Entry(result, kernel.target, source.bundled, kernel.contract, kernel.unnamed),))


def internal_error(error: Exception) -> Finding:
    """In Python's development mode, this also prints the traceback."""
    import traceback

    process.raise_if_interrupted()
    if sys.flags.dev_mode:
        traceback.print_exception(error)
    if _is_lack_of_memory(error):
        return Finding("certify ran out of memory", hint=process.memory_hint())
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Finding(
        f"internal error: {type(error).__name__}: {error} ({os.path.basename(frame.filename)}, line {frame.lineno})",
        hint="this is a bug in certify, not in the kernel; PYTHONDEVMODE=1 prints the traceback for a bug report",
    )


def _is_lack_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    return memory_limit() < _SCANT_MEMORY or any(
        words in str(error) for words in ("out of memory", "can't start new thread", "failed to map segment")
    )


def failed(source: Source, kernel: Kernel | None, error: Exception) -> Report:
    if isinstance(error, TimeLimitError):
        return undecided(source, kernel, Finding(error.message, hint=error.hint))
    if not isinstance(error, InputError):
        return undecided(source, kernel, internal_error(error))
    return Report(errors=(error if error.span.file else InputError(error.message, Span(source.name), error.hint),))
