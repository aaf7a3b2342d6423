"""A process that captures a solution to a problem in KernelBench's form: `python -m` this, and its two files."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source, module_from_spec, spec_from_loader
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from certify.capture.arrays import is_pretended
from certify.capture.parameters import constants
from certify.capture.programs import Run, names_of
from certify.capture.recorder import span_at
from certify.capture.session import Session, Settings, spooled, users_line
from certify.spec.captures import Record
from certify.spec.span import Span

_FACTORIES = (torch.rand, torch.randn, torch.randint, torch.zeros, torch.ones, torch.empty, torch.full, torch.arange)
_LARGE = 1 << 16
_SOLUTION = "certify_solution"


class _InvalidError(Exception):
    """Its arguments are a message and a place."""


class _InputsOnDevice(TorchFunctionMode):
    """Only the shapes of inputs matter, and they may be vast."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **{**(kwargs or {}), **({"device": "cuda"} if function in _FACTORIES else {})})


class _Uninitialised(TorchFunctionMode):
    """A parameter may hold anything, so a large one need not be filled."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensor = (kwargs or {}).get("tensor")
        if (
            getattr(function, "__module__", "") == "torch.nn.init"
            and isinstance(tensor, torch.nn.Parameter)
            and tensor.numel() > _LARGE
        ):
            return tensor
        return function(*args, **(kwargs or {}))


def _extreme(plain: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Python's own would hold a symbolic size to one side of the other, as if the code had branched."""
    if options or not any(isinstance(own, torch.SymInt) for own in args):
        return plain(*args, **options)
    return reduce(torch.sym_min if plain is min else torch.sym_max, args)


def _load(path: str, name: str, *needed: str) -> Any:
    loader = SourceFileLoader(name, os.path.abspath(path))
    try:
        decode_source(loader.get_data(path))
    except (SyntaxError, UnicodeDecodeError):
        raise _InvalidError("Python cannot decode this file; save it as UTF-8", Span(path)) from None
    spec = spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"min": partial(_extreme, min), "max": partial(_extreme, max)}
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    loader.exec_module(module)
    for word in needed:
        if not hasattr(module, word):
            raise _InvalidError(f"this file defines no `{word}`", Span(path))
    return module


def _built(make: Callable[..., Any], problem: Any, seed: int = 0) -> Any:
    torch.manual_seed(0)
    args = problem.get_init_inputs()
    torch.manual_seed(seed)
    with _Uninitialised():
        return make(*args)


def _patched(problem: Any) -> Iterator[str]:
    """The functions of the solution's that now stand in PyTorch or in the problem."""
    modules = [own for name, own in sys.modules.items() if name == "torch" or name.startswith("torch.nn")] + [problem]
    classes = {own for module in modules for own in vars(module).values() if isinstance(own, type)}
    for owner in (*modules, *(own for own in classes if own.__module__ != _SOLUTION)):
        for name, own in vars(owner).items():
            if isinstance(own, FunctionType) and own.__globals__.get("__name__") == _SOLUTION:
                yield f"{owner.__name__}.{name}"


def _drawn(modules: tuple[Any, Any], again: Callable[[], Any]) -> str | None:
    """A constant that only the solution has, and that depends on the seed."""
    theirs, own = map(constants, modules)
    names = [name for name in own if name not in theirs]
    other = constants(again()) if names else {}
    on_host = (name for name in names if name in other and not (is_pretended(own[name]) or is_pretended(other[name])))
    return next((name for name in on_host if not torch.equal(own[name], other[name])), None)


def _capture(session: Session, write: Callable[[Record], None], files: tuple[str, str]) -> None:
    run = Run(session, follows=True)
    problem = _load(files[0], "certify_problem", "Model", "get_inputs", "get_init_inputs")
    solution = _load(files[1], _SOLUTION, "ModelNew")
    modules = _built(problem.Model, problem), _built(solution.ModelNew, problem)
    for name in _patched(problem):
        session.recorder.gap(f"the solution replaces `{name}`, which may change the reference too", span=Span(files[1]))
    if drawn := _drawn(modules, lambda: _built(solution.ModelNew, problem, seed=1)):
        run.doubt = f"`{drawn}` is worked out from the first values of the parameters, which were then changed"
    with _InputsOnDevice():
        inputs = problem.get_inputs()
    afresh = run.arguments(inputs, names_of(modules[0], len(inputs)))
    reference, own = run.parameters(*modules)
    write(replace(run.compare(reference, own, afresh), files=files))


def main(settings: Settings, files: tuple[str, str]) -> None:
    records: list[Record] = []
    with Session(records.append, settings, pretends=True) as session:
        try:
            _capture(session, records.append, files)
        except _InvalidError as error:
            message, span = error.args
            session.recorder.gap(message, "see `certify check --help` for what --reference needs", span, invalid=True)
        except (Exception, SystemExit) as error:
            _explain(session, error, files)
        write = spooled(settings)
        for record in session.recorder.finished(records):
            write(record)


def _explain(session: Session, error: BaseException, files: tuple[str, str]) -> None:
    """Only an error that no GPU or library could change is the user's for sure."""
    if sys.flags.dev_mode:
        sys.excepthook(type(error), error, error.__traceback__)
    span, kind = users_line(error.__traceback__), type(error).__name__
    if isinstance(error, SyntaxError) and error.filename:
        span = span_at(error.filename, error.lineno or 0)
    if kind != "NotBuiltError":
        words = [line for line in str(getattr(error, "msg", error)).splitlines() if line.strip()]
        reason = f"the code raises {kind}: {words[-1 if 'Compil' in kind else 0] if words else ''}"
        reason = str(error) if kind == "NeedsValuesError" else reason
        is_sure = isinstance(error, SyntaxError | NameError | ImportError) or kind == "CompilationError"
        hint = "" if is_sure else session.recorder.caveat or "if it runs on a GPU, `certify trace` there proves it safe"
        session.recorder.gap(reason, hint, span if span.file else Span(files[1]), is_sure)
