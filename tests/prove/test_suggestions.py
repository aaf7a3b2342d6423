"""`check --suggest` gives the conditions on its sizes under which a refuted kernel is proved."""

import json
from html import unescape
from pathlib import Path

import pytest
from click.testing import CliRunner

import certify
from certify.cli import main
from certify.diagnostics.verdicts import KernelResult, PropertyResult
from certify.front.loader import LoadOptions, load
from certify.prove.driver import prove
from certify.prove.suggestions import suggested

KERNEL = """(kernel fill
  (out y (f32 {cells}))
  {scalars}
  (requires {requires})
  (grid {grid}) (block 64)
  (program
    (reg i32 i)
    (IMAD i ctaid.x 64 tid.x)
    {body}))
"""
STORE = "(Store (at y i) 1.0)"
GUARDED = f"(If (< i n) {STORE})"

PTX = """.version 8.0
.target sm_86
.address_size 64
.visible .entry fill(.param .u64 y, .param .u32 rows, .param .u32 cols) {{
  .reg .b32 %r<6>; .reg .b64 %d<4>; .reg .pred %p;
  ld.param.u64 %d0, [y]; ld.param.u32 %r0, [rows]; ld.param.u32 %r1, [cols];
  mov.u32 %r2, %ctaid.x; mov.u32 %r3, %tid.x;
  {index}
  mul.wide.s32 %d1, %r4, 4; add.s64 %d2, %d0, %d1;
  st.global.f32 [%d2], 0f3F800000;
  END: ret;
}}
"""
FLAT = "mad.lo.s32 %r4, %r2, 64, %r3;"
BY_ROWS = "setp.ge.s32 %p, %r3, %r1; @%p bra END; mad.lo.s32 %r4, %r2, %r1, %r3;"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def line(body=STORE, grid="(cdiv n 64)", requires="(<= 1 n 100000)", scalars="(scalar i32 n)", cells="n"):
    with open("fill.sm86", "w") as file:
        file.write(KERNEL.format(body=body, grid=grid, requires=requires, scalars=scalars, cells=cells))
    return "fill.sm86"


def table(index, grid, *requires):
    with open("fill.ptx", "w") as file:
        file.write(PTX.format(index=index))
    params = {"y": "out f32[rows, cols]", "rows": "i32", "cols": "i32"}
    return {"grid": grid, "block": 64, "requires": list(requires), "params": params}


def suggestions(*args, **options):
    (kernel,) = certify.check(*args, suggest=True, **options).kernels
    assert kernel["verdict"] == "refuted" and not kernel["warnings"]
    return kernel.get("suggestions", [])


def run(*args):
    return CliRunner().invoke(main, ["check", "--jobs", "1", *args])


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ({}, ["n % 64 == 0"]),
        ({"requires": "(<= 0 n 100000)"}, ["n % 64 == 0 and n >= 1"]),
        ({"requires": "(<= 1 n 100)"}, ["n == 64"]),
        ({"body": GUARDED, "grid": "3"}, ["n <= 192"]),
        ({"grid": "3"}, ["n == 192"]),
        ({"body": f"(If (!= n 777) {GUARDED})"}, ["n != 777"]),
        ({"body": f"(If (>= n 100) {GUARDED})"}, ["n >= 100"]),
        ({"body": f"(If (<= n 640) {STORE})"}, ["n % 64 == 0 and n <= 703"]),
    ],
    ids=["tail", "tail or empty", "one multiple", "short grid", "one size", "one bad size", "least", "two kinds"],
)
def test_the_weakest_condition_is_found(kernel, expected):
    assert suggestions(line(**kernel)) == expected


def test_two_sizes_are_related():
    requires = "(<= 1 n 100000) (<= 1 m 100000)"
    path = line(f"(If (< i m) {STORE})", "(cdiv m 64)", requires, "(scalar i32 n) (scalar i32 m)")
    assert suggestions(path) in (["n == m"], ["m == n"])


@pytest.mark.parametrize(
    ("index", "grid", "requires", "expected"),
    [
        (FLAT, "cdiv(rows * cols, 64)", ["1 <= rows <= 1000", "1 <= cols <= 1000"], "rows * cols % 64 == 0"),
        (BY_ROWS, "rows", ["1 <= rows <= 100000000", "1 <= cols <= 64"], "rows * cols <= 2**31"),
        (BY_ROWS, "min(rows, 100)", ["1 <= rows <= 1000", "1 <= cols <= 1000"], "rows <= 100 and cols <= 64"),
    ],
    ids=["flat tail", "overflow", "two limits"],
)
def test_a_condition_on_two_sizes_is_ready_for_requires(index, grid, requires, expected):
    assert suggestions("fill.ptx", contract=table(index, grid, *requires))[0] == expected
    assert certify.check("fill.ptx", contract=table(index, grid, *requires, expected)).verdict == "proved"


def test_a_kernel_that_is_right_only_on_empty_buffers_gets_none():
    path = line("(If (< i n) (Store (at y n) 1.0))", "(+ 1 (cdiv n 64))", "(<= 0 n 1000)")
    assert suggestions(path) == []
    assert "no condition on the sizes was found" in run(path, "--suggest").output


def test_fixed_sizes_are_said_to_leave_nothing_to_suggest():
    assert "every size is fixed" in run(line(), "--suggest", "--set", "n=100").output


def test_a_proved_kernel_gets_none():
    (kernel,) = certify.check(line(GUARDED), suggest=True).kernels
    assert kernel["verdict"] == "proved" and "suggestions" not in kernel


@pytest.mark.parametrize("form", ["text", "json", "markdown", "sarif", "html"])
def test_each_format_shows_them_and_the_verdict_stays_refuted(form):
    result = run(line(), "--suggest", "--format", form)
    assert result.exit_code == 1
    assert "n % 64 == 0" in unescape(result.stdout)


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_the_cache_keeps_results_with_and_without_them_apart(order):
    path = line()
    for is_cached in (False, True):
        for suggests in order:
            (kernel,) = json.loads(run(path, "--format", "json", *["--suggest"] * suggests).stdout)["kernels"]
            assert kernel.get("cached", False) == is_cached
            assert kernel.get("suggestions") == (["n % 64 == 0"] if suggests else None)


def test_a_condition_that_is_only_not_refuted_is_not_shown():
    (kernel,) = load(Path(line()), LoadOptions())
    refuted, undecided = prove(kernel), KernelResult("fill", "", (PropertyResult("bounds", "unknown", ""),))
    assert suggested(kernel, refuted, 60, prove).suggestions == ("n % 64 == 0",)
    assert suggested(kernel, refuted, 60, lambda *_: undecided).suggestions == ()


def test_a_search_that_fails_keeps_the_refutation(monkeypatch):
    monkeypatch.setattr("certify.prove.suggestions.suggested", lambda *_: 1 / 0)
    result = run(line(), "--suggest")
    assert result.exit_code == 1 and "internal error" in result.output
