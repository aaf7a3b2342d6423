"""CUDA files as real projects build them: PyTorch's headers, compile_commands.json, and host code that is left out."""

import json
import sys
from pathlib import Path

import pytest
from support.api import write

from certify.diagnostics.errors import InputError
from certify.front.cuda import lean
from certify.front.cuda.settings import resolved
from certify.front.dependencies import Scanner
from certify.front.loader import LoadOptions, load
from certify.front.toolchain import pytorch
from certify.front.toolchain.build import Build
from certify.front.toolchain.names import demangle
from certify.spec.ir import Const, Store, reads, walk

FILL = "__global__ void fill(int* y) { y[threadIdx.x] = VALUE; }\n"
MUCH_HOST_CODE = "void host() {\n" + "  other<<<1, 1>>>(undeclared);\n" * 101 + "}\n"
TORCH = "env/lib/python3.12/site-packages/torch"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compiled(text, top=""):
    write({"k.cu": text, "k.toml": f'grid = 1\nblock = 32\n{top}\n[params]\ny = "out i32[32]"\n'})
    (kernel,) = load(Path("k.cu"))
    return kernel


def constants(kernel):
    return {operand.value for s in walk(kernel.body) for operand in reads(s) if isinstance(operand, Const)}


def database(command, file="src/k.cu", **files):
    entry = {"directory": str(Path("build").absolute()), "file": f"../{file}"}
    entry["command" if isinstance(command, str) else "arguments"] = command
    write({"build/compile_commands.json": json.dumps([{**entry, "file": "../other/k.cu"} | {"command": "cc"}, entry])})
    write({file: "", **{f"build/{name}.rsp": text for name, text in files.items()}})
    return resolved(Build(database=True), Path(file))


def test_a_database_gives_folders_macros_and_flags():
    write({"toolkit/cuda_runtime.h": ""})
    build = database(
        "nvcc -forward-unknown-to-host-compiler -isystem ../sys -DA=1,B -D 'C=\"x, y\"' -DGONE -UGONE "
        "-isystem=../toolkit --options-file more.rsp -O3 -std c++17 -gencode arch=compute_80,code=sm_80 "
        "-Xcompiler=-fPIC -lineinfo -MD -MF k.d -x cu -c ../src/k.cu -o k.o",
        more="-I../inc --use_fast_math",
    )
    assert [folder.resolve().name for folder in build.includes] == ["inc", "sys"]
    assert build.defines == ("A=1", "B", 'C="x, y"')
    assert (build.flags, build.unused) == (("-UGONE", "--use_fast_math", "-O3", "-std=c++17"), ())


def test_a_database_runs_no_program_and_passes_on_no_strange_flag():
    build = database(["tool", "-ccbin", "tool", "-G", "-Xcompiler", "-DHIDDEN", "-Xcicc", "-O0", "-c", "k.cu"])
    assert (build.flags, build.unused) == ((), ("-G", "-Xcompiler=-DHIDDEN", "-Xcicc=-O0"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[]", "no command here compiles"),
        ("[{}]", "has no 'directory'"),
        ("{", "no compilation database"),
        ("[1]", "no comp"),
    ],
)
def test_a_bad_database_is_an_error(text, words):
    write({"out/compile_commands.json": text})
    with pytest.raises(InputError, match=words):
        resolved(Build(database=Path("out")), Path("k.cu"))


def test_a_forced_header_is_an_error():
    with pytest.raises(InputError, match=r"includes first\.h"):
        database("nvcc -include first.h")


@pytest.mark.nvrtc
def test_a_contract_overrides_its_database_and_a_change_finds_both(without_nvcc):
    write({"inc/a.h": "#define VALUE (A + B)"})
    database("nvcc -I../inc -DA=70 -DB=1 -G", "k.cu")
    kernel = compiled(f"#include <a.h>\n{FILL}", 'compile_commands = "build"\ndefine = ["B=7"]')
    assert 77 in constants(kernel) and any(text.endswith(": -G") for text in kernel.assumptions)
    found = Scanner(LoadOptions()).dependencies(Path("k.cu"))
    assert {"compile_commands.json", "a.h"} <= {path.name for path in found.own | found.included}


@pytest.fixture
def small_torch(monkeypatch):
    """Its host headers cannot be compiled, and importing it fails."""
    headers = {
        "c10/macros/Macros.h": "#pragma once\n#define C10_HOST_DEVICE __host__ __device__\n",
        "c10/util/Pick.h": "#pragma once\nC10_HOST_DEVICE inline int pick(int) { return 70; }\n",
        "c10/util/Host.h": "#include <c10/util/Pick.h>\n#error for the host\n",
        "torch/csrc/api/include/torch/all.h": "#include <c10/util/Host.h>\n#include <torch/version.h>\n",
        "torch/csrc/api/include/torch/version.h": "#define TORCH_VERSION_MAJOR 2\n",
    }
    write({f"{TORCH}/__init__.py": "raise SystemExit", **{f"{TORCH}/include/{n}": t for n, t in headers.items()}})
    monkeypatch.setattr(
        pytorch.PathFinder,
        "find_spec",
        lambda name, *rest, own=pytorch.PathFinder.find_spec: None if name == "torch" else own(name, *rest),
    )
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("env").absolute()))


@pytest.mark.nvcc
def test_of_pytorch_only_what_bears_on_device_code_is_compiled(small_torch):
    text = (
        "#include <torch/all.h>\n#define NEW (TORCH_VERSION_MAJOR > 1)\n__device__ int pick(long) { return 1; }\n"
        "template <int N> __global__ void fill(int* y) {\n#if NEW\n  y[threadIdx.x] = pick(0) + N;\n#endif\n}\n"
        "void run(torch::Tensor y) { fill<1><<<1, 32>>>(y.data_ptr<int>()); }\n"
    )
    before = set(sys.modules)
    kernel = compiled(text, 'torch = true\nkernel = "fill<7>"')
    assert 77 in constants(kernel) and "torch" not in sys.modules.keys() - before
    assert [(s.span.file, s.span.line) for s in walk(kernel.body) if isinstance(s, Store)] == [("k.cu", 6)]


@pytest.mark.nvcc
def test_an_instance_may_come_from_a_header_and_a_bare_name_says_what_it_lacks(small_torch):
    write({"k.cuh": "namespace ops { template <int N> __global__ void fill(int* y) { y[threadIdx.x] = N; } }"})
    text = '#include <torch/all.h>\n#include "k.cuh"\nvoid run(int* y) { ops::fill<1><<<1, 32>>>(y); }'
    write({f"{TORCH}/include/c10/util/Host.h": "#include <c10/cuda/impl/cuda_cmake_macros.h>\n"})
    assert 77 in constants(compiled(text, 'torch = true\nkernel = "fill<77>"'))
    with pytest.raises(InputError, match="needs headers that are not here"):
        compiled(text, 'torch = true\nkernel = "fill"')


def test_without_pytorch_the_error_says_so(small_torch, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV")
    with pytest.raises(InputError, match="PyTorch is not installed"):
        compiled(FILL, "torch = true")


@pytest.mark.nvrtc
def test_a_missing_header_of_pytorch_names_the_key(without_nvcc):
    with pytest.raises(InputError) as caught:
        compiled(f"#include <torch/all.h>\n{FILL}")
    assert "torch = true" in caught.value.hint


@pytest.mark.nvcc
def test_much_host_code_is_left_out_and_the_report_says_so():
    kernel = compiled(f"#define VALUE 77\nstatic {FILL}{MUCH_HOST_CODE}")
    assert 77 in constants(kernel) and any("left out" in text for text in kernel.assumptions)


@pytest.mark.nvcc
def test_a_device_function_that_looks_like_host_code_keeps_its_body():
    helper = "__attribute__((device)) int value() {\n" + "\n" * 101 + "return 77; }\n"
    kernel = compiled(f"{helper}#define VALUE value()\n{FILL}")
    assert 77 in constants(kernel) and not any("left out" in text for text in kernel.assumptions)


@pytest.mark.parametrize(
    "text",
    [
        "constexpr int f() { return 1; }",
        "auto f() { return 1; }",
        "void f() { run([] __device__ () {}); }",
        "void f() {\n#if A\n  if (a) {\n#else\n  if (b) {\n#endif\n}}\nint g; }",
        'void f() {\n#include "cases.h"\n}',
        "typedef int (*f)(int);",
    ],
)
def test_a_body_that_something_else_may_need_stays(text):
    assert lean.without_host_bodies(text, ["__device__"]) == text


def test_a_return_type_that_compares_does_not_hide_a_name():
    assert str(demangle("_ZN1n1kILi8EEENSt9enable_ifIXgtT_Li0EEvE4typeEPi")) == "n::k<8>"
