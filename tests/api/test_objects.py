"""CuPy's and Triton's kernels are proved as those libraries compile and launch them."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.api import SCALE_CONTRACT, SCALE_CUDA, SCALE_PTX, SCALE_TOML, write

import certify

BACKENDS = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("nvrtc", "nvcc")]
RIGHT = "#define EXTRA 0\n" + SCALE_CUDA
TEMPLATE = SCALE_CUDA.replace('extern "C"', "template <int EXTRA>")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class RawKernel:
    """As with CuPy's, some settings are no attributes."""

    def __init__(self, code, options=(), backend="nvrtc", name="scale", **hidden):
        self.code, self.name, self.options, self.backend = code, name, options, backend
        self.__getstate__ = lambda: hidden


def check(raw, **options):
    return certify.check(raw, contract=SCALE_CONTRACT, **options)


def right_only_if(condition):
    return f"#if {condition}\n#define EXTRA 0\n#else\n#define EXTRA 1\n#endif\n{SCALE_CUDA}"


@pytest.mark.nvcc
@pytest.mark.nvrtc
@pytest.mark.parametrize(("backend", "verdict"), [("nvrtc", "refuted"), ("nvcc", "proved")])
def test_the_backend_chooses_the_compiler(backend, verdict):
    report = check(RawKernel(right_only_if("!defined(__CUDACC_RTC__)"), backend=backend))
    assert report.verdict == verdict
    assert f"the PTX of {backend}".lower() in str(report).lower()


@pytest.mark.parametrize(
    ("backend", "missing"), [("nvrtc", "cuda.compilers.has_nvrtc"), ("nvcc", "toolchain.toolkit.nvcc_path")]
)
def test_a_missing_compiler_is_not_replaced_by_the_other(backend, missing, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delenv("NVCC", raising=False)
    monkeypatch.setattr(f"certify.front.{missing}", lambda: None)
    with pytest.raises(certify.InputError, match=f"(?i)with {backend}, which is not here"):
        check(RawKernel(RIGHT, backend=backend))


@pytest.mark.nvrtc
def test_a_function_without_a_qualifier_is_device_code():
    helper = "constexpr int zero() { return 0; }\nint extra() { return zero() + MORE; }\n#define EXTRA extra()\n"
    verdicts = [check(RawKernel(helper + SCALE_CUDA, (f"-DMORE={more}",))).verdict for more in (0, 1)]
    assert verdicts == ["proved", "refuted"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_any_option_of_the_compiler_is_passed_on(backend):
    write({"my headers/a.h": "#define A 1"})
    options = (
        "-D", "B=2", "-I", str(Path("my headers").resolve()), "--std=c++14", "-Xptxas", "-v", "-dc", "-lineinfo",
        "--use_fast_math", "--maxrregcount=64", "--diag-suppress=177", "-arch=sm_86",
    )  # fmt: skip
    code = "#include <a.h>\n" + right_only_if("A + B == 3 && __cplusplus == 201402L")
    assert check(RawKernel(code, options, backend), arch="sm_86")


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_error_points_at_the_kernels_code(backend):
    with pytest.raises(certify.InputError, match=r"<cupy>/scale\.cu:3.*EXTRA") as caught:
        check(RawKernel(SCALE_CUDA, backend=backend))
    assert "if (i < n + EXTRA)" in caught.value.span.text


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (RawKernel("#include <vector>\n" + RIGHT), "cannot open source file"),
        (RawKernel(RIGHT, ("--no-such-option",)), "no-such-option"),
        (RawKernel(RIGHT, ("-dlto",)), "makes no PTX"),
        (RawKernel(RIGHT, backend="clang"), "no backend `clang`"),
        (RawKernel(TEMPLATE, name="scale<X>", name_expressions=("scale<X>",)), "cannot make `scale<X>`"),
    ],
)
def test_what_cupy_cannot_compile_is_an_error(raw, message):
    with pytest.raises(certify.InputError, match=message):
        check(raw)


@pytest.mark.nvrtc
def test_an_instance_of_a_template_is_found_by_its_mangled_name():
    instances = ("scale<0>", "scale<1>")
    raws = [RawKernel(TEMPLATE, name=f"_Z5scaleILi{i}EEvPKfPffi", name_expressions=instances) for i in (0, 1)]
    assert [kernel["verdict"] for kernel in check(raws).kernels] == ["proved", "refuted"]


@pytest.mark.nvrtc
def test_the_target_is_the_card_that_cupy_would_compile_for(monkeypatch):
    monkeypatch.setattr("certify.runtime.device.gpu_problem", lambda: None)
    monkeypatch.setattr("certify.runtime.device.gpu_arch", lambda: "sm_90")
    raw = RawKernel(right_only_if("__CUDA_ARCH__ < 900"))
    assert (check(raw).verdict, check(raw, arch="sm_86").verdict) == ("refuted", "proved")


@pytest.mark.nvcc
@pytest.mark.parametrize(("release", "standard"), [("13.6.0", "201103L"), ("14.0.0rc1", "201703L")])
def test_the_standard_and_the_headers_are_those_of_the_installed_cupy(release, standard, monkeypatch):
    write({"cupy/_core/include/cupy/own.h": "", "cupy/_core/include/cupy/_cccl/cub/cub/cub.cuh": "#define BUNDLED 1"})
    cuda = SimpleNamespace(get_nvcc_path=lambda: "nvcc", get_cuda_path=lambda: None)
    cupy = SimpleNamespace(__version__=release, __file__=Path("cupy/__init__.py").resolve(), cuda=cuda)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    code = "#include <cupy/own.h>\n#include <cub/cub.cuh>\n" + right_only_if(f"BUNDLED && __cplusplus == {standard}")
    assert check(RawKernel(code, backend="nvcc"), arch="sm_86")


@pytest.mark.nvrtc
def test_load_runs_the_code_that_was_proved():
    code = "#ifdef __CUDACC_RTC__\n#define TWICE 2 *\n#else\n#define TWICE\n#endif\n" + RIGHT.replace(
        "x[i]", "TWICE x[i]"
    )
    scale = certify.load(RawKernel(code), contract=SCALE_CONTRACT)
    assert list(scale(np.array([1, 1e-40], np.float32), gain=3)) == [6, 0]


@pytest.mark.parametrize("flag", ["-ccbin=./tool", "-Xptxas", "--keep", "--options-file=more"])
def test_a_contract_still_cannot_pass_any_flag(flag):
    with pytest.raises(certify.InputError, match="not a flag that certify passes"):
        certify.check(triton(), contract=SCALE_CONTRACT | {"flags": [flag]})


def triton(num_warps=4):
    metadata = SimpleNamespace(name="scale", num_warps=num_warps, shared=0)
    return SimpleNamespace(asm={"ptx": SCALE_PTX}, metadata=metadata)


@pytest.mark.parametrize("contract", [SCALE_CONTRACT, SCALE_TOML, "scale.toml", Path("scale.toml")])
def test_a_block_that_contradicts_num_warps_is_an_error(contract):
    write({"scale.toml": SCALE_TOML})
    assert certify.check(triton(), contract=contract)
    with pytest.raises(certify.InputError, match=r"blocks of 64 threads along x \(num_warps=2\)"):
        certify.check(triton(2), contract=contract)


@pytest.mark.parametrize("block", [[64, 2], [128, 2], "bs"])
def test_triton_launches_no_other_shape_and_no_choice_of_blocks(block):
    contract = SCALE_CONTRACT | {"block": block, "sizes": ["bs"], "requires": ["1 <= n <= 99", "bs in (128, 256)"]}
    with pytest.raises(certify.InputError, match="blocks of 128 threads"):
        certify.check(triton(), contract=contract)


@pytest.mark.parametrize(("condition", "sizes"), [("warps == 4", {}), ("warps in (4, 8)", {"warps": 4})])
def test_the_block_may_be_an_expression_with_one_value(condition, sizes):
    more = {"block": ["32 * warps", 1], "sizes": ["warps"], "requires": ["1 <= n <= 999", condition]}
    assert certify.check(triton(), contract=SCALE_CONTRACT | more, sizes=sizes)


def test_the_contracts_of_other_kernels_may_have_other_blocks():
    contract = {"kernels": [SCALE_CONTRACT | {"kernel": "scale"}, SCALE_CONTRACT | {"kernel": "other", "block": 32}]}
    assert certify.check(triton(), contract=contract, kernel="scale")


LLVM = "// Generated by LLVM NVPTX Back-End\n"
SPACED = SCALE_PTX.replace("[%rd2]", "[ %rd2 + 0 ]")


@pytest.mark.parametrize(
    ("ptx", "directive", "smaller"),
    [
        (SCALE_PTX, ".reqntid", "refuted"),
        (LLVM + SPACED, ".maxntid", "refuted"),
        (LLVM + SCALE_PTX + ".extern .shared .align 1 .b8 global_smem[];", ".maxntid", "refuted"),
        (SPACED + '.file 1 "/home/ada/kernels.py"', ".maxntid", "refuted"),
        (LLVM + SCALE_PTX, ".maxntid", "proved"),
    ],
    ids=["required", "addresses", "shared", "python", "clang"],
)
def test_saved_triton_ptx_is_proved_for_its_own_block_alone(ptx, directive, smaller):
    write({"saved.ptx": ptx.replace(".u32 n)", f".u32 n) {directive} 128, 1, 1")})
    contract = SCALE_CONTRACT | {"requires": ["1 <= n <= 64"]}
    verdicts = [certify.check("saved.ptx", contract=contract | {"block": block}).verdict for block in (128, 64)]
    assert verdicts == ["proved", smaller]


@pytest.mark.parametrize(
    ("metadata", "more", "message"),
    [({"num_ctas": 2}, {"cluster": [1]}, r"clusters of \[2, 1, 1]"), ({}, {"cooperative": True}, "is not cooperative")],
)
def test_the_cluster_and_the_manner_of_a_launch_must_be_tritons(metadata, more, message):
    compiled = triton()
    vars(compiled.metadata).update(metadata)
    with pytest.raises(certify.InputError, match=message):
        certify.check(compiled, contract=SCALE_CONTRACT | more)
