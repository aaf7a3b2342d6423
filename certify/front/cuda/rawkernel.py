"""Compiles a `cupy.RawKernel` as CuPy does: with its compiler, its options and its headers.

CuPy keeps no PTX. The options are those of the user's own program, which hands them to the same compiler, so unlike a
contract's flags they are all passed on.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from certify.diagnostics.errors import InputError
from certify.front import inputs
from certify.front.cuda import compilers
from certify.front.cuda.compilers import Attempt
from certify.front.cuda.reader import Compiled, rejection, shipping
from certify.front.source import Source
from certify.front.toolchain import toolkit
from certify.front.toolchain.build import Build
from certify.spec.span import Span

_COMPLEX = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<[ \t]*cuComplex\.h[ \t]*>.*", re.MULTILINE)
_WITH_COMPLEX = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
_CCCL = ("cub", "thrust", "libcudacxx")
_RELOCATABLE = ("-dc", "--device-c")
_VERSION = "14.2"
"""Whose rules hold where CuPy itself is not installed."""


def compile_raw(raw: Any, name: str, build: Build, target: str) -> Compiled:
    """`name` is that of the code in reports, and `build` is added to the kernel's options. Raises InputError."""
    try:
        cupy = None if hasattr(own := import_module("cupy"), "is_stand_in") else own
    except ImportError:
        cupy = None
    # Some of a kernel's settings show only in the state that it is pickled with.
    state: Mapping[str, Any] = raw.__getstate__() or {}
    instances = tuple(state.get("name_expressions") or ())
    jitify = bool(state.get("jitify")) or "-DCUPY_USE_JITIFY" in raw.options
    settings = _settings(raw, build, cupy.__version__ if cupy else _VERSION, jitify)
    code = _code(raw.code, Path(name).name, bool(state.get("translate_cucomplex")), jitify)
    with TemporaryDirectory(prefix="certify-") as scratch:
        unit = Path(scratch, Path(name).name)
        unit.write_text(code, encoding="utf-8")
        if raw.backend == "nvrtc":
            compiler, attempt = "NVRTC", _nvrtc(cupy, unit, code, settings, target, instances, jitify)
        elif raw.backend == "nvcc" and not jitify:
            compiler, attempt = "nvcc", _nvcc(cupy, unit, settings, target)
        else:
            raise InputError(f"CuPy has no backend `{raw.backend}`{' with Jitify' * jitify}", hint="use nvrtc")
    if attempt.ptx is None:
        log = re.sub(rf"(?m)^(?:{re.escape(scratch + os.sep)})?{re.escape(unit.name)}(?=[(:])", name, attempt.log)
        with inputs.watching({name: raw.code.encode()}):
            hint = "name the header's folder with -I in the kernel's options"
            raise rejection(compiler, log, Path(name), dict.fromkeys(instances, Span(name)), hint)
    if not attempt.ptx.strip():
        raise InputError(f"{compiler} makes no PTX with the options {' '.join(raw.options)}", Span(name))
    ptx = attempt.ptx.replace(unit.as_posix(), unit.name)
    assumption = shipping(compiler, ptx, [*settings, f"-arch={target}"])
    return Compiled(Source(f"{name} (PTX)", ptx), dict(zip(instances, attempt.symbols, strict=True)), (assumption,))


def _settings(raw: Any, build: Build, release: str, jitify: bool) -> list[str]:
    """The user's options, and those that this release of CuPy adds, apart from folders of headers."""
    version = tuple(map(int, release.split(".")[:2]))
    settings = [*(f"-I{os.path.abspath(folder)}" for folder in build.includes), *raw.options]
    settings += [f"-D{name}={value}" for name, value in build.macros.items()]
    if version >= (13, 0) and not any("-std=" in option for option in raw.options):
        settings.append("--std=c++11" if version < (14, 0) else "--std=c++17")
    settings.append("-ftz=true")
    if getattr(raw, "enable_cooperative_groups", False) and version < (14, 2):
        settings.append("--device-c")
    if os.environ.get("CUPY_CUDA_COMPILE_WITH_DEBUG", "").strip() == "1":
        settings.append("--device-debug")
    if jitify:
        settings.append("-DCUPY_USE_JITIFY")
    elif raw.backend == "nvrtc":
        settings.append("--device-as-default-execution-space")
    return settings


def _code(code: str, name: str, translates_complex: bool, jitify: bool) -> str:
    headers = ["cuda_workaround.h"] * jitify + [*_WITH_COMPLEX] * translates_complex
    if translates_complex:
        code = _COMPLEX.sub("#include <cupy/cuComplex_bridge.h>", code)
    return "".join(
        [*(f"#include <cupy/{header}>\n" for header in headers), f'#line 1 "{name}"\n' * bool(headers), code]
    )


def _with_headers(cupy: Any, settings: Sequence[str]) -> list[str]:
    """CuPy's own copy of CCCL is searched before the user's folders, and its other headers and CUDA's after them."""
    if not cupy:
        return [*settings, *(f"-I{folder}" for folder in compilers.toolkit_headers())]
    own, home = Path(cupy.__file__).parent / "_core" / "include", cupy.cuda.get_cuda_path()
    cuda = compilers.toolkit_headers(("cudart", "nvcc")) or ([os.path.join(home, "include")] if home else [])
    first = (own / "cupy" / "_cccl" / library for library in _CCCL)
    return [*(f"-I{folder}" for folder in first), *settings, *(f"-I{folder}" for folder in (own, *cuda))]


def _nvcc(cupy: Any, unit: Path, settings: Sequence[str], target: str) -> Attempt:
    named = os.environ.get("NVCC")
    found = cupy.cuda.get_nvcc_path() if cupy else toolkit.nvcc_path()
    if not (command := named.split() if named else [found] if found else []):
        hint = "install the CUDA toolkit, or name nvcc in the variable NVCC; NVRTC may compile the code differently"
        raise InputError("CuPy compiles this kernel with nvcc, which is not here", hint=hint)
    architecture = f"-gencode=arch={target.replace('sm', 'compute')},code={target}"
    # `-dc` also asks for an object file, in place of PTX.
    settings = ["-rdc=true" if option in _RELOCATABLE else option for option in settings]
    return compilers.run_nvcc([*command, architecture, *_with_headers(cupy, settings)], unit)


def _nvrtc(
    cupy: Any, unit: Path, code: str, settings: Sequence[str], target: str, instances: Sequence[str], jitify: bool
) -> Attempt:
    if not cupy and jitify:
        raise InputError("this kernel needs the Jitify that comes with CuPy, which is not here")
    if not cupy and not compilers.has_nvrtc():
        hint = "install CuPy, or certify's `cuda` extra; nvcc may compile the code differently"
        raise InputError("CuPy compiles this kernel with NVRTC, which is not here", hint=hint)
    options = [*_with_headers(cupy, settings), f"-arch={target}"]
    if not cupy:
        return compilers.run_nvrtc(options, unit, instances)
    try:
        return compilers.limited_nvrtc(partial(_own_nvrtc, str(unit), code, (*options, "-lineinfo"), instances, jitify))
    except (RuntimeError, OSError) as error:
        raise InputError(f"CuPy cannot run NVRTC: {str(error).strip()}") from None


def _own_nvrtc(path: str, code: str, options: Sequence[str], instances: Sequence[str], jitify: bool) -> Attempt:
    """Through CuPy's binding, since another may load another release of NVRTC."""
    nvrtc, compiler = import_module("cupy.cuda").nvrtc, import_module("cupy.cuda.compiler")
    try:
        options, headers, names = compiler._jitify_prep(code, options, path) if jitify else (options, (), ())
    except compiler.JitifyException as error:
        return Attempt(None, str(error))
    program = nvrtc.createProgram(code, path, headers, names)
    try:
        for instance in instances:
            nvrtc.addNameExpression(program, instance)
        nvrtc.compileProgram(program, options)
        symbols = tuple(nvrtc.getLoweredName(program, instance) for instance in instances)
        return Attempt(nvrtc.getPTX(program).decode(errors="replace"), "", symbols)
    except nvrtc.NVRTCError as error:
        return Attempt(None, nvrtc.getProgramLog(program) or str(error))
    finally:
        nvrtc.destroyProgram(program)
