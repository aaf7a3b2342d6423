"""Builds an extension with no GPU: its kernels to PTX, and its host code against stand-ins for PyTorch and CUDA."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from certify.capture.extensions.rewriting import with_symbolic_numbers
from certify.front.source import read_source
from certify.front.toolchain import running, toolkit

INCLUDE = Path(__file__).with_name("include")
_SECONDS = 900
_INCLUDED = re.compile(r'#\s*include\s*[<"]([\w./]+)[>"]')
_STOOD_IN = re.compile(r"(torch|ATen|c10|pybind11|THC)/(?!util/(Half|BFloat16)|macros/|headeronly/).*\.h|Python\.h")
_LEFT_EMPTY = re.compile(r"cublas\w*\.h|cudnn\w*\.h")
"""Often included and seldom used. certify could not follow a call into either."""
_HALVES = re.compile(r"(?i)half|float16")
_TARGET = re.compile(r"(?:sm|compute)_(\d+)([af]?)")
_NOT_PASSED = re.compile(
    r"-O\d|-g|-l.*|-L.*|--?(gencode|arch|code|generate-code|gpu-architecture)(=.*)?|(arch=compute|sm)_.*"
)
_OF_CUDA = re.compile(r"undefined reference to .(cuda\w+)'")
_STUB = 'extern "C" void {0}() {{ throw std::runtime_error("it calls {0}, for which certify has no stand-in"); }}\n'


class BuildError(Exception):
    """Its argument is what the compiler said."""


class Recipe(NamedTuple):
    name: str
    sources: Sequence[str]
    host_flags: Sequence[str]
    device_flags: Sequence[str]
    includes: Sequence[str]


class Built(NamedTuple):
    library: Path
    modules: list[str]
    """The PTX of each CUDA file."""
    settings: list[str]


def flags_of(given: Sequence[str] | None) -> list[str]:
    """PyTorch joins them into a line for a shell."""
    return shlex.split(" ".join(given or ()))


def build(recipe: Recipe, arch: str, folder: Path, dynamic: bool) -> Built:
    """Raises BuildError."""
    if not (nvcc := toolkit.nvcc_path()):
        raise BuildError("nvcc is not on PATH")
    texts = [read_source(Path(file)).text for file in recipe.sources]
    headers = [
        read_source(file).text for own in _folders(recipe) for file in own.glob("*h") if file.suffix in (".h", ".cuh")
    ]
    _write_stand_ins(folder / "include", [*texts, *headers])
    common = [f"-I{own}" for own in (folder / "include", INCLUDE, *_folders(recipe), *recipe.includes)]
    common += [f"-DTORCH_EXTENSION_NAME={recipe.name}", "-w", "-Xcompiler", "-fPIC", *["-DCERTIFY_DYNAMIC"] * dynamic]
    common += ["-DCERTIFY_HALVES"] * any(map(_HALVES.search, [*texts, *headers]))
    named = [(int(number), suffix) for number, suffix in _TARGET.findall(" ".join(recipe.device_flags))]
    number = "".join(map(str, max(named))) if named else arch.removeprefix("sm_")
    settings = [flag for flag in recipe.device_flags if not _NOT_PASSED.fullmatch(flag)]
    device = [*settings, f"-gencode=arch=compute_{number},code=compute_{number}", "-lineinfo", "-keep"]
    host = [flag for flag in recipe.host_flags if flag.startswith(("-D", "-I", "-U", "-std="))]
    commands = [[nvcc, "-std=c++17", *common, "-c", str(INCLUDE / "runtime.cpp")]]
    for at, (file, text) in enumerate(zip(recipe.sources, texts, strict=True)):
        is_cuda = file.endswith((".cu", ".cuh"))
        unit, flags = folder / f"unit{at}{'.cu' if is_cuda else '.cpp'}", device if is_cuda else host
        try:
            text = with_symbolic_numbers(text) if dynamic else text
        except (ValueError, StopIteration) as error:
            raise BuildError(str(error)) from None
        unit.write_text(f'#include "certify_bridge.h"\n{line_directive(1, file)}{text}', encoding="utf-8")
        standard = [] if any("-std=" in flag for flag in flags) else ["-std=c++17"]
        commands.insert(0, [nvcc, *standard, *common, *flags, "-c", unit.name])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda command: _run(command, folder), commands))
    _link(folder)
    modules = [file.read_text(encoding="utf-8", errors="replace") for file in sorted(folder.glob("*.ptx"))]
    return Built(folder / "extension.so", modules, [f"-arch=sm_{number}", *settings])


def _link(folder: Path) -> None:
    """A part of CUDA that has no stand-in raises an error if it is called."""
    objects = sorted(file.name for file in folder.glob("*.o"))
    # The loader would share the statics of inline functions among all the extensions that export them.
    (folder / "exports").write_text("{ global: certify_start; local: *; };", encoding="utf-8")
    linking = "-Wl,--no-undefined,--version-script=exports"
    command = [os.environ.get("CXX", "c++"), "-shared", linking, *objects, "-o", "extension.so"]
    try:
        _run(command, folder)
    except BuildError as error:
        stubs = map(_STUB.format, sorted(set(_OF_CUDA.findall(str(error)))))
        (folder / "stubs.cpp").write_text("#include <stdexcept>\n" + "".join(stubs), encoding="utf-8")
        _run([*command, "-fPIC", "stubs.cpp"], folder)


def line_directive(line: int, file: str) -> str:
    return f"#line {line} {json.dumps(file, ensure_ascii=False)}\n"


def _folders(recipe: Recipe) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.abspath(file)).parent for file in recipe.sources))


def _write_stand_ins(folder: Path, texts: Sequence[str]) -> None:
    for name in {name for text in texts for name in _INCLUDED.findall(text) if ".." not in name}:
        if (is_torch := _STOOD_IN.fullmatch(name)) or _LEFT_EMPTY.fullmatch(name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text('#include "certify_torch.h"\n' if is_torch else "")


def _run(command: Sequence[str], folder: Path) -> None:
    try:
        done = running.run(command, folder, _SECONDS, {"LC_ALL": "C", "TMPDIR": str(folder)})
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror or 'it took too long'}") from None
    if done.returncode:
        raise BuildError((done.stderr + done.stdout).decode(errors="replace"))
