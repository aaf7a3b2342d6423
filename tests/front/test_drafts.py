"""What `certify init` reads from host code and from CuTe's types."""

import tomllib
from pathlib import Path

import pytest
from support.api import run, write

from certify.front.cuda import cute
from certify.front.cuda.launches import Launch, launch_of
from certify.front.draft import draft
from certify.front.toolchain.build import Build


def launch(body, top=""):
    return launch_of(f"{top}\nvoid host(float* p, int count, Tensor t) {{\n{body}\n}}", "k", [None, "n"])


@pytest.mark.parametrize(
    ("top", "body", "grid", "block"),
    [
        ("", "k<<<(count + 255) / 256, 256>>>(p, count);", ["(n + 255) / 256"], ["256"]),
        (
            "#define T 64u",
            "int g = CEIL_DIV(count, 2 * T); ns::k<a<b>, 2><<<g, T, 0, s>>>(p, count);",
            ["cdiv(n, 2 * 64)"],
            ["64"],
        ),
        (
            "constexpr int W = 1 << 4;",
            "dim3 b(W, 8, 1), g((count + b.x - 1) / b.x, b.z); k<<<g, b>>>(p, count);",
            ["(n + (1 << 4) - 1) / (1 << 4)"],
            ["1 << 4", "8"],
        ),
        (
            "",
            "const dim3 b = dim3(std::min<int>((int)count, 1024)); k<<<dim3{2, 3}, b>>>(p, count);",
            ["2", "3"],
            ["min(n, 1024)"],
        ),
        (
            "",
            "k<<<t.size(0), count < 256 && count != 1 ? 32 : 64>>>(p, t.size(0));",
            ["n"],
            ["32 if count < 256 and count != 1 else 64"],
        ),
        ("#define GO(B) k<<<1, B>>>(p, count)", "GO(128);", ["1"], ["128"]),
        ("", "int b = 32; while (b < count) b *= 2; k<<<1, b>>>(p, count);", ["1"], ["b"]),
        ("", "dim3 g(1); g.y = 2; k<<<g, f(count)>>>(p, count);", ["?"], ["?"]),
        ("", "k<<<1, 32>>>(p, count); k<<<1, 64>>>(p, count);", ["1"], ["?"]),
        ("", "k<<<size<1>(t), 32>>>(p, count);", ["?"], ["32"]),
        ("", "k<<<ceil(count / 256.0), 32>>>(p, count);", ["?"], ["32"]),
    ],
)
def test_a_launch_is_put_in_the_contracts_words(top, body, grid, block):
    found = launch(body, top)
    assert (list(found.grid), list(found.block)) == (grid, block)


def test_what_the_host_alone_knows_becomes_a_size():
    body = "int rows = t.size(0), n = t.size(1); k<<<rows, n, count * sizeof(float)>>>(p, count);"
    assert launch(body) == Launch(("rows",), ("host_n",), "n * 4", ("rows", "host_n"))
    assert launch("other<<<1, 1>>>(p);") is None


@pytest.mark.nvrtc
def test_a_draft_with_its_launch_is_proved_once_its_sizes_are_given(tmp_path, monkeypatch, without_nvcc):
    monkeypatch.chdir(tmp_path)
    kernel = "__global__ void k(int* y, int n) { int i = blockIdx.x * 64 + threadIdx.x; if (i < n) y[i] = i; }"
    write({"k.cu": kernel + "\nvoid host(int* p, int m) { k<<<(m + 63) / 64, 64>>>(p, m); }"})
    assert run("init k.cu").exit_code == 0
    text = Path("k.toml").read_text()
    assert tomllib.loads(text)["block"] == [64]
    write({"k.toml": text.replace("? <= n <= ?", "1 <= n <= 9999").replace("[?]", "[n]")})
    assert run("check k.cu").exit_code == 0


def tensor(shape, stride):
    engine = "cute::ViewEngine<cute::gmem_ptr<cutlass::half_t const*> >"
    return f"cute::Tensor<{engine}, cute::Layout<cute::tuple<{shape}>, cute::tuple<{stride}> > >"


def test_a_tensor_holds_its_dynamic_extents_and_strides_and_then_its_pointer():
    found = cute.struct(tensor("cute::C<128>, int", "cute::C<1>, int"), 16)
    assert found.picture == "data o (_128,shape0):(_1,stride0)"
    assert [(f.name, str(f.element[0]), f.constant) for f in found.fields][1:] == [
        ("stride0", "i32", False),
        ("data", "f16", True),
    ]


def test_a_gap_before_an_inner_tuple_is_a_field():
    found = cute.struct(tensor("int", "int, long"), 32)
    assert [(f.name, f.count) for f in found.fields][:3] == [("shape0", 1), ("gap4", 4), ("stride0", 1)]


@pytest.mark.parametrize(("declared", "size"), [("cute::tuple<int, int>", 12), ("cute::Other<int>", 4), ("View", 8)])
def test_other_types_and_other_sizes_are_not_guessed(declared, size):
    assert cute.struct(declared, size) is None


def test_a_draft_has_the_maps_the_cluster_and_the_cooperation_that_the_code_uses(tmp_path):
    (tmp_path / "k.ptx").write_text(
        ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k(.param .align 64 .b8 m[128])"
        " .reqnctapercluster 2 { .reg .b32 r; mov.u32 r, %envreg1; ret; }"
    )
    drafted = tomllib.loads(draft(tmp_path / "k.ptx", None, Build(), "sm_90", tmp_path).text)
    assert (drafted["cluster"], drafted["cooperative"]) == ([2], True)
    assert drafted["params"] == {"arg0": "? ?[?] tensormap [?]"}
