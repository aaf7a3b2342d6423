"""Derives a certificate again, compares it with the one on disk, and has a second solver check its steps."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from certify.api.certificates.writing import MANIFEST, SCHEMA, Certificate, Manifest, derive, heading, resolve
from certify.api.checks.sources import Source
from certify.api.checks.tasks import Task, read_source
from certify.api.checks.workers import Died, as_finished, cores
from certify.diagnostics.errors import InputError
from certify.front.inputs import digest, observe
from certify.front.loader import LoadOptions
from certify.front.source import read_bytes
from certify.front.toolchain.build import Build, checked_define
from certify.smt import second
from certify.spec.records import record
from certify.spec.span import Span

T = TypeVar("T")
Outcome = Literal["verified", "stale", "edited", "contradicted", "undecided"]
_HASHES = {"kernel": "the kernel's file", "contract": "the contract", "code": "the emitted code"}
_PROVED_AGAIN = "another certify or z3 wrote it, so the kernel was proved again, and the new steps were checked"
_OTHER_CODE = "this certify emits other code for the kernel than the one that wrote the certificate"


@record
class Verification:
    kernel: str
    outcome: Outcome
    reasons: tuple[str, ...] = ()
    manifest: Manifest | None = None
    """As it was derived again, if cvc5 was asked."""
    answers: Mapping[str, second.Status] = field(default_factory=dict)
    """By script."""


def find_certificates(top: Path) -> list[Path]:
    if not top.is_dir():
        raise InputError("there is no such folder", Span(str(top)), "name the one given to `check --certificate`")
    # A folder that has lost its manifest must not pass unnoticed.
    marks = [path for pattern in (MANIFEST, "*.smt2") for depth in ("", "*/") for path in top.glob(depth + pattern)]
    if not marks:
        raise InputError("this folder has no certificates", Span(str(top)), "`check --certificate` writes them")
    return sorted({path.parent for path in marks})


def verify(folder: Path, timeout: float, jobs: int | None) -> Verification:
    """`timeout` is for each proof and each script. Raises InputError."""
    stored, task = _read(folder, timeout)
    name = stored["kernel"]
    if reasons := tuple(_changed_inputs(stored, folder)):
        return Verification(name, "stale", reasons)
    kernels, seen = read_source(task.source, task.options)
    if not 0 <= stored["position"] < len(kernels):
        return Verification(name, "stale", (f"{task.source.name} has no such kernel",))
    kernel = kernels[stored["position"]]
    head = heading(task, stored["position"], kernel, seen, folder)
    is_own = stored.get("made_by") == head["made_by"]
    differing = [key for key in _HASHES if head["hashes"][key] != stored["hashes"].get(key)]
    # Each release holds a contract in its own form, and may emit other code, though no file has changed.
    excused = () if is_own else ("contract",) if kernel.native else ("contract", "code")
    if changed := [_HASHES[key] for key in differing if key not in excused]:
        return Verification(name, "stale", tuple(f"{what} does not have the recorded hash" for what in changed))
    fresh = derive(task, kernel, head, stored["direct"]) or (None if is_own else derive(task, kernel, head))
    if fresh is None:
        reason = "the proof could not be repeated; `certify check` says why, unless it needs a longer --timeout"
        return Verification(name, "undecided", (reason,))
    if not (reasons := tuple(_differences(folder, stored, fresh))):
        return _ask_cvc5(name, fresh, timeout, jobs)
    if is_own or (reasons := tuple(_damage(folder, stored, fresh))):
        return Verification(name, "edited", reasons)
    result = _ask_cvc5(name, fresh, timeout, jobs)
    more = (
        f"this proof also assumes: {text}"
        for text in fresh.manifest["assumptions"]
        if text not in stored["assumptions"]
    )
    return replace(result, reasons=(_PROVED_AGAIN, *[_OTHER_CODE] * ("code" in differing), *result.reasons, *more))


def _read(folder: Path, timeout: float) -> tuple[Manifest, Task]:
    path = folder / MANIFEST
    try:
        stored = _typed(json.loads(read_bytes(path)), dict)
        if stored["schema"] != SCHEMA:
            raise InputError(f"this certify reads schema {SCHEMA} of certificates alone", Span(str(path)))
        for key, type_ in {"kernel": str, "position": int, "direct": int, "hashes": dict, "inputs": dict}.items():
            _typed(stored[key], type_)
        _typed(stored["assumptions"], list)
        for step in _typed(stored["steps"], list):
            _typed(_typed(step, dict)["script"] or "", str)
        for name in stored["inputs"]:
            resolve(name, folder)
        given = stored["options"]
        options = LoadOptions(
            None if given["contract"] is None else resolve(_typed(given["contract"], str), folder),
            None if given["kernel"] is None else _typed(given["kernel"], str),
            {
                name: value if isinstance(value, str) else _typed(value, int)
                for name, value in _typed(given["set"], dict).items()
            },
            None if given["arch"] is None else _typed(given["arch"], str),
            Build(
                tuple(resolve(_typed(name, str), folder) for name in _typed(given["include"], list)),
                tuple(checked_define(define, Span(str(path))) for define in _typed(given["define"], list)),
            ),
        )
        file = _typed(stored["file"], str)
        return stored, Task(Source(resolve(file, folder), file.startswith("bundled:")), options, timeout)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"this is no certificate: {reason}", Span(str(path)), "write it again") from None


def _typed(value: Any, type_: type[T]) -> T:
    if not isinstance(value, type_):
        raise TypeError(f"{value!r:.40} is no {type_.__name__}")
    return value


def _changed_inputs(stored: Manifest, folder: Path) -> Iterator[str]:
    for name, recorded in stored["inputs"].items():
        path = resolve(name, folder)
        if observe("content", str(path)) != recorded:
            yield f"{path} {'has changed' if os.path.isfile(path) else 'is gone'}"


def _differences(folder: Path, stored: Manifest, fresh: Certificate) -> Iterator[str]:
    for key in sorted((stored.keys() | fresh.manifest.keys()) - {"made_by"}):
        if stored.get(key) != fresh.manifest.get(key):
            yield f"`{key}` in {MANIFEST} is not what was derived"
    present = {path.name for path in folder.glob("*.smt2")}
    for name in sorted(present | fresh.scripts.keys()):
        if name not in fresh.scripts:
            yield f"{name} is no step of the proof"
        elif name not in present:
            yield f"{name} is missing"
        elif read_bytes(folder / name).replace(b"\r\n", b"\n") != fresh.scripts[name].encode():
            yield f"{name} is not what was derived"


def _damage(folder: Path, stored: Manifest, fresh: Certificate) -> Iterator[str]:
    """Another release's steps cannot be derived again, but what they claim can, and their files have hashes."""
    for key in ("kernel", "properties"):
        if stored.get(key) != fresh.manifest[key]:
            yield f"`{key}` in {MANIFEST} is not what was derived"
    hashes = {step["script"]: step.get("sha256") for step in stored["steps"] if step["script"]}
    present = {path.name for path in folder.glob("*.smt2")}
    for name in sorted(present | hashes.keys()):
        if name not in present or name not in hashes:
            yield f"{name} is {'missing' if name in hashes else 'no step of the proof'}"
        elif digest(read_bytes(folder / name).replace(b"\r\n", b"\n")) != hashes[name]:
            yield f"{name} does not have the recorded hash"


def _ask_cvc5(name: str, certificate: Certificate, timeout: float, jobs: int | None) -> Verification:
    """In workers, since cvc5 hears no Ctrl-C."""
    second.version()
    files, scripts = list(certificate.scripts), dict(enumerate(certificate.scripts.values()))
    with closing(as_finished(partial(second.solve, seconds=timeout), scripts, jobs or cores())) as finished:
        answers: dict[str, second.Status] = {
            files[i]: "unknown" if isinstance(answer, Died) else answer for i, answer in finished
        }
    wrong = [f"cvc5 finds a model of {file}, which is a bug in certify" for file in files if answers[file] == "sat"]
    open_ = [f"cvc5 did not decide {file}" for file in files if answers[file] == "unknown"]
    outcome: Outcome = "contradicted" if wrong else "undecided" if open_ else "verified"
    return Verification(name, outcome, (*wrong, *open_), certificate.manifest, answers)
