"""Captures one call in this process."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from certify.api.captured.captures import INSTALL, Capture
from certify.capture import spool
from certify.capture.session import Session, Settings, current, users_line
from certify.diagnostics.errors import InputError
from certify.spec.captures import Record

_STOPPED = ("NeedsValuesError", "NotBuiltError")
_UNSEEN = "Cannot access data pointer"


def called(
    function: Callable[..., Any], args: Sequence[Any], reference: Callable[..., Any] | None, settings: Settings
) -> Capture:
    """What the function itself raises is passed on."""
    if not find_spec("torch"):
        raise InputError("check_call needs PyTorch and Triton, which are not here", hint=INSTALL)
    if current():
        raise InputError(
            "check_call cannot run inside another capture", hint="leave out `--certify`, or `certify trace`"
        )
    import torch

    from certify.capture.flow import tensors_in
    from certify.capture.programs import Run, names_of

    records: list[Record] = []
    is_real = (reference is None and any(own.is_cuda for own in tensors_in(args))) or any(
        hasattr(own, "__cuda_array_interface__") and not isinstance(own, torch.Tensor) for own in args
    )
    with Session(records.append, settings, pretends=not is_real) as session:
        try:
            if not session.recorder.arch:
                function(*args)
            else:
                run = Run(session, follows=reference is not None)
                afresh = run.arguments(args, names_of(reference or function, len(args)))
                theirs, own = run.parameters(reference, function)
                records.append(run.compare(theirs, own, afresh)) if reference else own(*afresh())
        except RuntimeError as error:
            if _UNSEEN in str(error):
                hint = "call `load` or `load_inline` inside the function, or use `certify trace`"
                session.recorder.gap(
                    "compiled code that was built before this call is given a tensor",
                    hint,
                    users_line(error.__traceback__),
                )
            elif not {type(error).__name__, type(error.__cause__).__name__} & {*_STOPPED}:
                raise
            elif type(error).__name__ != _STOPPED[1] and reference:
                session.recorder.gap(
                    str(error), "give it tensors on a GPU, and no reference", users_line(error.__traceback__)
                )
        session.recorder.close()
        writer = spool.Spool(file := io.BytesIO())
        for record in session.recorder.finished(records):
            writer.write(record)
    return Capture().add(spool.read(io.BytesIO(file.getvalue())))
