"""Takes the place of the build behind `load` and `load_inline`."""

from __future__ import annotations

import inspect
import linecache
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from types import BuiltinFunctionType, FrameType
from typing import Any, NoReturn

import torch

from certify.capture.extensions import watching
from certify.capture.extensions.bridge import Bridge
from certify.capture.extensions.building import BuildError, Recipe, build, flags_of, line_directive
from certify.capture.kernels import Module
from certify.capture.patches import Patches
from certify.capture.recorder import Recorder, is_users, span_at
from certify.front.cuda.outline import outline
from certify.front.cuda.reader import shipping
from certify.front.source import read_source

_STAND_IN = "the host code does with PyTorch's headers what it does with certify's stand-ins for them"
_ERROR = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+):\d+): (?:fatal |catastrophic )?error[^:\n]*: (.*)", re.MULTILINE)
_UNDEFINED = re.compile(r"undefined reference to .(.*)'")
_ALIKE = 0.6
"""The share of a string's lines that must stand in a file as they are. Others may have escapes or fields."""


class NotBuiltError(RuntimeError):
    """The recorder has been told."""


def capture(recorder: Recorder, patches: Patches, folder: Path, module: Any) -> None:
    """`folder` takes the builds. Those for a real GPU are used again."""
    patches.wrap(module, "load_inline", partial(_inline, folder))
    patches.wrap(module, "_jit_compile", partial(_pretended if recorder.arch else _real, recorder, folder, module))


def _inline(folder: Path, load_inline: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(load_inline).bind(*args, **kwargs).arguments
    if given.get("cuda_sources"):
        for key in ("cpp_sources", "cuda_sources"):
            given[key] = [_placed(text) for text in ([given[key]] if isinstance(given[key], str) else given[key])]
        given["build_directory"] = str(_own_folder(folder, given["name"], repr(given)))
    return load_inline(**given)


def _own_folder(folder: Path, name: str, key: str) -> Path:
    own = folder / f"{re.sub('[^A-Za-z0-9_]', '_', name)}-{sha256(key.encode()).hexdigest()[:16]}"
    own.mkdir(parents=True, exist_ok=True)
    return own


def _placed(text: str) -> str:
    """Tells the compiler where a string stands in the user's Python, so that findings point there."""
    lines, frame = [line.strip() for line in text.split("\n")], sys._getframe()
    anchor = max(range(len(lines)), key=lambda at: len(lines[at]) * ("\\" not in lines[at]))
    caller: FrameType | None = frame
    while caller:
        file = os.path.abspath(caller.f_code.co_filename)
        own = [line.strip() for line in linecache.getlines(file)] if is_users(caller) else []
        starts = [at - anchor for at, line in enumerate(own) if at >= anchor and lines[anchor] in line]
        scores = {start: sum(a in b for a, b in zip(lines, own[start:], strict=False)) for start in starts}
        if scores and scores[best := max(scores, key=scores.__getitem__)] >= _ALIKE * len(lines):
            return line_directive(best + 1, file) + text
        caller = caller.f_back
    return text


def _arguments(compile_: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any] | None:
    """None for an extension with no CUDA file."""
    given = dict(inspect.signature(compile_).bind(*args, **kwargs).arguments)
    given["sources"] = [os.path.abspath(file) for file in given["sources"]]
    return given if any(file.endswith((".cu", ".cuh")) for file in given["sources"]) else None


def _modules(ptx: Sequence[str], sources: Sequence[str], settings: Sequence[str], *assumptions: str) -> list[Module]:
    texts = [read_source(Path(file)).text for file in sources]
    return [Module(text, texts, (shipping("nvcc", text, settings), *assumptions)) for text in ptx]


def _pretended(
    recorder: Recorder, folder: Path, torch_module: Any, compile_: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if (given := _arguments(compile_, args, kwargs)) is None:
        return compile_(*args, **kwargs)
    own = flags_of(given["extra_cuda_cflags"])
    includes = [
        *map(os.path.abspath, given["extra_include_paths"] or ()),
        os.path.join(os.path.dirname(torch.__file__), "include"),
    ]
    recipe = Recipe(
        given["name"],
        given["sources"],
        flags_of(given["extra_cflags"]),
        [*torch_module.COMMON_NVCC_FLAGS, *own],
        includes,
    )
    for dynamic in (True, False) if recorder.sizes else (False,):
        with tempfile.TemporaryDirectory(prefix="certify-") as scratch:
            try:
                built = build(recipe, recorder.arch or "", Path(scratch), dynamic)
            except BuildError as error:
                if not dynamic:
                    _refuse(recorder, recipe, str(error))
                continue
            if recorder.sizes and not dynamic:
                message = "certify cannot follow the sizes through this extension's host code"
                recorder.gap(message, "without --dynamic, the claim is for the shapes that were seen")
            settings = [flag for flag in built.settings if flag not in torch_module.COMMON_NVCC_FLAGS]
            modules = _modules(built.modules, recipe.sources, settings, _STAND_IN)
            return Bridge(recipe.name, str(built.library), modules).module
    raise AssertionError


def _refuse(recorder: Recorder, recipe: Recipe, log: str) -> NoReturn:
    """An error in device code is the user's own. One in host code may be for lack of PyTorch's real headers."""
    hint = "if PyTorch itself builds it, run `certify trace` on a machine with a GPU"
    if error := _ERROR.search(log):
        span = span_at(error[1], int(error[2] or error[3]))
        texts = (read_source(Path(file)).text for file in recipe.sources)
        kernels = (
            text[d.tokens[0].start() : d.tokens[-1].end()]
            for text in texts
            for d in outline(text)
            if {"__global__", "__device__"} & {*d.head}
        )
        is_sure = (
            bool(span.text.strip()) and any(span.text.strip() in code for code in kernels) and "::" not in span.text
        )
        recorder.gap(message := f"the extension does not compile: {error[4]}", hint * (not is_sure), span, is_sure)
    else:
        missing = _UNDEFINED.search(log)
        reason = f"it calls `{missing[1]}`, which is not here" if missing else log.strip().partition("\n")[0]
        recorder.gap(message := f"the extension cannot be built: {reason}", hint)
    raise NotBuiltError(message)


def _real(
    recorder: Recorder, folder: Path, _torch_module: Any, compile_: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if (given := _arguments(compile_, args, kwargs)) is None or given["is_standalone"]:
        return compile_(*args, **kwargs)
    sources, settings = given["sources"], flags_of(given["extra_cuda_cflags"])
    own = _own_folder(folder, given["name"], repr((sources, settings)))
    given |= {
        "sources": [*sources, str(watching.LISTENER)],
        "build_directory": str(own),
        "extra_cuda_cflags": [*(given["extra_cuda_cflags"] or ()), "-lineinfo", "-keep"],
        "extra_ldflags": [*(given["extra_ldflags"] or ()), *watching.linker_flags()],
    }
    loaded = compile_(**given)
    with recorder.guarded(f"the extension `{given['name']}`"):
        library = getattr(loaded, "__file__", loaded)
        watching.listen(recorder, library, _modules(_for_this_card(own), sources, settings))
        for name, function in list(vars(loaded).items()) if given["is_python_module"] else ():
            if isinstance(function, BuiltinFunctionType):
                setattr(loaded, name, watching.watched(function))
    return loaded


def _for_this_card(folder: Path) -> list[str]:
    """The kept PTX that it can run, the newest first."""
    major, minor = torch.cuda.get_device_capability()
    texts = [file.read_text(encoding="utf-8", errors="replace") for file in sorted(folder.glob("*.ptx"))]
    targets = {text: int(found[1]) for text in texts if (found := re.search(r"\.target\s+sm_(\d+)", text))}
    return sorted((text for text, own in targets.items() if own <= 10 * major + minor), key=lambda text: -targets[text])
