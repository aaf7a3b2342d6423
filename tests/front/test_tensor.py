"""How tensor-core instructions and copies are read: from PTX, and from the language with its mistakes."""

from pathlib import Path

import pytest
from cases import Case, summary
from support.ptx import contract, module, read, statements

from certify import programs
from certify.diagnostics.errors import InputError
from certify.emit.ptx import emit_ptx
from certify.emit.sass.compiler import compile_kernel
from certify.front.contracts.reader import ContractFile
from certify.front.loader import load
from certify.front.ptx.reader import read_kernels
from certify.front.source import Source
from certify.prove.driver import prove
from certify.spec import ir

LIBRARY = Path(programs.__file__).parent
TILE = "sync.aligned.row.m16n16k16.global.f16"
LOAD, STORE = (
    f"wmma.load.c.{TILE} {{%r0, %r1, %r2, %r3}}, [%d0];",
    f"wmma.store.d.{TILE} [%d0], {{%r0, %r1, %r2, %r3}};",
)


def from_ptx(body):
    text = module(f"ld.param.u64 %d0, [y]; {body}", ".shared .align 16 .b8 s[512];\n")
    (kernel,) = read(text, contract({"y": "inout f16[256]"}, 32))
    return kernel


def each(text):
    return " ".join(text.replace("%x", f"%r{k}") for k in range(4))


def from_language(body, folder, clauses=""):
    (path := folder / "k.sm86").write_text(f"""(kernel k (grid 1) (block 32) {clauses}
      (scalar i32 n) (inout x (f16 256)) (inout y (f32 256)) (shared s (f16 256))
      (program (reg (fragment matrix_a 16 16 16 f16 row_major) left) (reg (fragment matrix_b 16 8 16 f16) right)
        (reg (fragment accumulator 16 16 16 f32) total) {body}))""")
    (kernel,) = load(path)
    return kernel


@pytest.mark.parametrize(
    "change",
    [
        each("add.f16x2 %x, %x, %x;"),
        each("mov.b32 {%h0, %h1}, %x; neg.f16 %h0, %h0; neg.f16 %h1, %h1; mov.b32 %x, {%h0, %h1};"),
        each("mov.b32 %x, 0x3c003c00;"),
        "mov.u32 %r5, 0; L: "
        + each("mul.f16x2 %x, %x, %x;")
        + "add.u32 %r5, %r5, 1; setp.lt.u32 %p0, %r5, 99; @%p0 bra L;",
    ],
)
def test_a_fragment_may_be_changed_element_by_element(change):
    result = prove(from_ptx(LOAD + change + STORE))
    assert result.verdict == "proved", summary(result)


SPILL = (
    ".local .align 16 .b8 kept[32]; mov.u64 %d1, kept; st.local.v4.b32 [%d1], {%r0, %r1, %r2, %r3};"
    "st.local.v2.b32 [%d1+16], {%r0, %r1}; st.local.v2.b32 [%d1+24], {%r2, %r3};"
    "mov.u32 %r5, %ctaid.x; mad.wide.u32 %d2, %r5, 16, %d1;"
    "ld.local.v2.b32 {%r0, %r1}, [%d2]; ld.local.v2.b32 {%r2, %r3}, [%d2+8];"
)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("", "", "proved"),
        ("[%d1+24], {%r2, %r3}", "[%d1+24], {%r3, %r2}", "unknown"),
        ("ld.local.v2.b32 {%r0, %r1}", "ld.local.v2.b32 {%r1, %r0}", "unknown"),
        ("%r5, 16, %d1;", "%r5, 16, %d1; add.u64 %d2, %d2, 8;", "unknown"),
        ("%r5, 16, %d1;", "%r5, 16, %d1; st.local.b32 [%d1+4], 0;", "unknown"),
        ("%r5, %ctaid.x;", "%r5, %tid.x; and.b32 %r5, %r5, 1;", "refuted"),
    ],
)
def test_local_memory_may_hold_whole_fragments(old, new, verdict):
    result = prove(from_ptx(LOAD + SPILL.replace(old, new) + STORE))
    assert result.verdict == verdict, summary(result)


@pytest.mark.parametrize(
    "change",
    [
        "add.f16x2 %r1, %r1, %r1;",
        "mov.b32 %r4, %r0; mov.b32 %r0, %r1; mov.b32 %r1, %r4;",
        each("mov.b32 {%h0, %h1}, %x; mov.b32 %x, {%h1, %h0};"),
        each("mov.b32 {%h0, %h1}, %x; neg.f16 %h0, %h0; mov.b32 %x, {%h0, %h1};"),
        each("mov.b32 %x, 0x3c00;"),
        each("and.b32 %x, %x, 0xffff;"),
        "mov.b32 %r4, 0x3c00;" + each("add.f16x2 %x, %x, %r4;"),
        "setp.eq.u32 %p0, %r0, 0; @%p0 ret;",
        "mov.u32 %r4, %tid.x; shl.b32 %r4, %r4, 2; mov.u32 %r5, s; add.u32 %r4, %r4, %r5; st.shared.b32 [%r4], %r0;",
        "mov.u32 %r5, 0; L: add.f16x2 %r3, %r3, %r3; add.u32 %r5, %r5, 1; setp.lt.u32 %p0, %r5, 99; @%p0 bra L;",
        "mov.u32 %r5, 0; mov.u32 %r6, 0; mov.u32 %r7, 0; L: add.f16x2 %r0, %r0, %r6; add.f16x2 %r1, %r1, %r6;"
        "add.f16x2 %r2, %r2, %r6; add.f16x2 %r3, %r3, %r7; mov.b32 %r7, 0x3c003c00;"
        "add.u32 %r5, %r5, 1; setp.lt.u32 %p0, %r5, 99; @%p0 bra L;",
    ],
)
def test_what_rests_on_the_lanes_of_a_fragment_is_unknown(change):
    result = prove(from_ptx(LOAD + change + STORE))
    assert result.verdict == "unknown"
    assert "WMMA" in summary(result)


@pytest.mark.parametrize(
    "body",
    [
        "wmma.load.a.sync.aligned.row.m16n16k8.tf32 {%r0, %r1, %r2, %r3}, [%d0];",
        "mma.sync.aligned.m16n8k8.col.col.f16.f16.f16.f16 {%r0, %r1}, {%r0, %r1}, {%r0}, {%r0, %r1};",
        "tcgen05.wait::ld.sync.aligned;",
    ],
)
def test_other_forms_are_kept_as_not_modelled(body):
    assert len(statements(from_ptx(body), ir.Unmodelled)) == 1


def test_wait_all_takes_in_the_copies_that_were_not_committed():
    copy = "mov.u32 %r0, %tid.x; setp.ne.u32 %p0, %r0, 0; @%p0 ret; cp.async.ca.shared.global [s], [%d0], 4, %p0;"
    verdicts = [
        prove(from_ptx(f"{copy} cp.async.{wait}; ld.shared.u32 %r1, [s]; st.global.u32 [%d0], %r1;")).verdict
        for wait in ("wait_all", "wait_group 0")
    ]
    assert verdicts == ["proved", "refuted"]


@pytest.mark.parametrize("name", ["wmma_matmul", "mma_matmul"])
def test_emitted_ptx_reads_back_as_the_same_instructions(name):
    (kernel,) = load(LIBRARY / f"{name}.sm86")
    (again,) = read_kernels(Source("k.ptx", emit_ptx(kernel)), [ContractFile(None, kernel.contract)], None)
    fields = ("fragment", "fragments", "layout", "transposed", "size", "cache", "pending")
    ours, theirs = (
        [[getattr(s, field, None) for field in fields] for s in statements(k, ir.Compound | ir.Commit | ir.Wait)]
        for k in (kernel, again)
    )
    assert ours == theirs != []


@pytest.mark.parametrize(("stride", "warning"), [(16, None), (24, "a multiple of 16"), (0, "at least 16")])
def test_a_stride_that_only_the_ptx_manual_forbids_gets_a_warning(stride, warning, tmp_path):
    text = f"""(kernel k (grid 1) (block 32) (in x (f16 512))
      (program (reg (fragment matrix_a 16 16 16 f16 row_major) f) (LoadTile f x {stride})))"""
    result = Case("k", text, "proved").prove(tmp_path)
    assert result.verdict == "proved"
    assert [warning in found.message for found in result.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("(reg (fragment matrix_c 16 16 16 f32) f)", "not the role"),
        ("(reg (fragment accumulator 16 16 4 f32) f)", "no product has the shape"),
        ("(reg (fragment matrix_a 16 16 16 f16) f)", "`row_major` or `col_major`"),
        ("(reg (fragment matrix_a 16 16 16 f32 row_major) f)", "there is no (fragment"),
        ("(LoadTile left y 16)", "this moves f16"),
        ("(LoadTile.COL left x 16)", "cannot be loaded with .COL"),
        ("(LoadTile total y 16)", "no layout of its own"),
        ("(LoadTile right x 16)", "WMMA has no"),
        ("(Fill (total 0) 1)", "is no fragment"),
        ("(Fill left 0) (StoreTile x left 16)", "only an accumulator"),
        ("(StoreTile.ROW y total 16)", "read before any write"),
        ("(MMA total left right total)", "there is no `MMA`"),
        ("(LoadMatrix right x)", "a shared address is needed"),
        ("(LoadMatrix left s)", "1, 2 or 4"),
        ("(CopyAsync.CG s x 8)", "cannot move 8 bytes"),
        ("(CopyAsync s x 8 9)", "cannot read 9"),
        ("(WaitGroups n)", "groups left pending"),
    ],
)
def test_a_mistake_is_an_input_error(body, words, tmp_path):
    with pytest.raises(InputError) as caught:
        from_language(body, tmp_path)
    assert words in caught.value.message and caught.value.span.line == 4


def test_a_manual_schedule_has_no_copies(tmp_path):
    with pytest.raises(InputError, match="manual schedule"):
        from_language("(CommitGroup)", tmp_path, "(schedule manual)")


def test_a_partial_copy_has_no_machine_code(tmp_path):
    with pytest.raises(InputError, match="only part of its bytes has no encoding"):
        compile_kernel(from_language("(CopyAsync s x 16 n)", tmp_path))
