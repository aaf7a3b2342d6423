"""What .sm86 text lowers to: both spellings, contracts, expansion, and the examples of the manual."""

import re
from pathlib import Path

import pytest

from certify import programs, spec
from certify.diagnostics.assumptions import assumptions
from certify.diagnostics.errors import InputError
from certify.front.loader import LoadOptions, load
from certify.front.sm86.program import DEFINITIONS
from certify.report.contracts import lines
from certify.spec import ir
from certify.spec.evaluate import evaluate
from certify.spec.types import F16X2, F32, I32, U8

MANUAL = Path(spec.__file__).with_name("manual.md").read_text()
HEAD_TO_TOKEN = Path(programs.__file__).with_name("head_to_token.sm86").read_text()
CONTRACT = "(grid 1) (block 32) (in x (f32 64)) (in h (f16 64)) (in b (u8 64)) (out y (f32 64)) (scalar i32 n)"
COPY = re.search(r"```text\n(.*?)```", MANUAL, re.S)[1]
COPY_CONTRACT = 'grid = [1]\nblock = [32]\n[params]\nx = "in f32[32]"\ny = "out f32[32]"\n'


@pytest.fixture
def read(tmp_path):
    def kernel(text, **values):
        (tmp_path / "k.sm86").write_text(text)
        return load(tmp_path / "k.sm86", LoadOptions(values=values))[0]

    return kernel


@pytest.fixture
def body(read):
    return lambda text, top="", **values: read(f"{top}\n(kernel k {CONTRACT} (program\n{text}))", **values).body


def constants(statements):
    return [s.args[0].value for s in statements]


def shape(kernel):
    return [(type(s), getattr(s, "op", None), ir.reads(s), ir.writes(s), s.waits, s.signal) for s in kernel.body]


def test_the_manual_names_every_instruction():
    assert set(DEFINITIONS) <= {*re.findall(r"\w+", MANUAL), *re.findall(r"[\w.]+", MANUAL)}


def test_a_pair_occupies_two_slots_and_a_load_is_typed_by_its_buffer(read):
    first, second = (s for s in read(HEAD_TO_TOKEN).body if isinstance(s, ir.Load))
    assert (first.address.slots, first.dsts[0].slots, first.type, second.offset) == ((10, 11), (12,), F32, 4)


def test_the_prologue_is_listed_as_an_assumption(read):
    assert "inferred" in read(HEAD_TO_TOKEN).assumptions[0]


def test_only_a_manual_schedule_has_signals_and_waits(read):
    assert not any(s.signal or s.waits for s in read(HEAD_TO_TOKEN).body)
    kernel = read(HEAD_TO_TOKEN.replace("(program", "(schedule manual) (program"))
    assert kernel.manual
    assert [s.signal for s in kernel.body if s.signal] == ["loads", "loads", "stores"]
    assert [(s.op.type, s.waits) for s in kernel.body if s.waits] == [(F16X2, {"loads"})]


def test_case_number_bases_and_type_names_change_nothing(read):
    text = HEAD_TO_TOKEN.lower().replace("65536", "0x1_0000").replace("512", "5_12").replace("f32", "float")
    assert shape(read(text)) == shape(read(HEAD_TO_TOKEN))


@pytest.mark.parametrize("prefix", ["x", "", "sm86", "attentionSM86"])
def test_the_nested_spelling_is_the_flat_one_with_a_manual_schedule(read, tmp_path, prefix):
    (tmp_path / "k.toml").write_text(COPY_CONTRACT)
    flat = """(kernel copy (schedule manual) (program (Prologue 5 31) (Wide R10 R0 R4 x) (Load R12 R10 0)
        (Wide R14 R0 R4 y) (Store R14 R12 0 (wait loads)) (Exit)))"""
    nested = read(re.sub(r"\bx(?=[A-Z])", prefix, COPY))
    assert (nested.name, nested.manual, shape(nested)) == ("copy", True, shape(read(flat)))


def test_a_nested_program_may_be_deeper_than_the_stack(read, tmp_path):
    (tmp_path / "k.toml").write_text(COPY_CONTRACT)
    steps = "(xNext (xIMAD (byte 7) (byte 7) xU1 (byte 4))\n" * 2000
    assert len(read(f"def k: (family SM86Program) = (xPrologue (byte 5) xU31 {steps} xEnd{')' * 2001}").body) == 2007


def test_every_part_of_a_contract_is_read(read):
    kernel = read("""(kernel k (target sm_90) (large-shared) (size vocab) (scalar i32 n ld) (scalar f32 a)
        (requires (<= 1 n ld 100) (in vocab 4 (<< 1 3))) (grid n 2 (- ld n 1)) (block 8 4 2)
        (in x (f32 n n) (strides ld 1) (align 4) (present (> n 1))) (in ids (i32 n) (values 0 vocab) distinct)
        (inout z (u32 4) zeroed) (out y (f32 n n) rewrite (written (i j) (<= j i)))
        (shared fixed (f16 4 8)) (shared sized (f32 n 3) dynamic (align 128))
        (term (scaled i j) (* a (x i j))) (ensures (y i j) ~= (- (scaled i j)) (where (> n 1)))
        (ensures (z i) (sum k n (ids k))) (program))""")
    contract, sizes = kernel.contract, {"n": 5, "ld": 9}
    x, ids, z, y = contract.buffers.values()
    assert (kernel.target, contract.large_shared, contract.size_names) == ("sm_90", True, ("vocab", "n", "ld"))
    assert [evaluate(e, sizes) for e in (*contract.grid, contract.shared, *x.strides)] == [5, 2, 3, 60, 9, 1]
    assert (x.align, evaluate(x.present, sizes), ids.distinct, ids.values[1].name) == (4, 1, True, "vocab")
    assert (z.zeroed, y.rewrite, y.written.names) == (True, True, ("i", "j"))
    assert [(f.real, f.where is not None) for f in contract.ensures] == [(True, True), (False, False)]
    assert [(array.size, array.align) for array in kernel.arrays] == [(64, 16), (None, 128)]
    assert evaluate(contract.requires[1], {"vocab": 8})


def test_set_overrides_a_constant_and_what_follows_from_it(body):
    assert constants(body("(MOV R0 B)", "(const A 2) (const B (* A 3))", A=5)) == [15]


def test_set_leaves_the_constants_of_a_macro_alone(body):
    assert constants(body("(M) (MOV R0 A)", "(const A 2) (macro (M) (const A 7) (MOV R0 A))", A=5)) == [7, 5]


def test_repeat_and_when_choose_by_constants(body):
    text = "(repeat (i 6 0 -2) (when (== i 4) (MOV R0 100) (else (MOV R0 (** i 2)))))"
    assert constants(body(text)) == [36, 100, 4]


def test_a_macro_does_not_capture_its_arguments(body):
    swap = "(macro (Swap a b) (reg i32 t) (MOV t a) (MOV a b) (MOV b t))"
    t, _, save, _, restore = body("(reg i32 t u) (MOV t 1) (MOV u 2) (Swap u t)", swap)
    assert save.dst != t.dst and (restore.dst, restore.args) == (t.dst, (save.dst,))


def test_macros_take_instructions_and_may_recur(body):
    top = "(macro (Twice all...) all... all...) (macro (Down k) (when k (MOV R0 k) (Down (- k 1))))"
    assert constants(body("(Twice (Down 2) (MOV R0 9))", top)) == [2, 1, 9, 2, 1, 9]


def test_a_register_may_be_named_like_an_operator_or_an_option(body):
    *_, most, shuffle = body(
        "(reg i32 max mask) (MOV mask -1) (MOV max (max mask 3)) (Shuffle.UP max max 1 (mask mask))"
    )
    assert (most.op.name, shuffle.mask.name) == ("max", "mask")


def test_a_statement_remembers_the_calls_that_made_it(body):
    (statement,) = body("(repeat (i 1)\n(M))", "(macro (M) (MOV R0 1))")
    assert (statement.span.line, statement.span.via.line, statement.span.via.via.line) == (1, 4, 3)


def test_an_include_beside_the_file_comes_first_and_is_read_once(body, tmp_path):
    assert constants(body("(MOV R0 WARP)", '(include "common.inc")')) == [32]
    (tmp_path / "common.inc").write_text("(const WARP 64)")
    assert constants(body("(MOV R0 WARP)", '(include "common.inc") (include "common.inc")')) == [64]


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("(MOV R0 -1)", 0xFFFFFFFF),
        ("(MOV R0 1.0)", 0x3F800000),
        ("(MOV.F32 R0 2)", 0x40000000),
        ("(MOV R0 -0.0)", 0x80000000),
        ("(MOV R0 -inf)", 0xFF800000),
        ("(MOV.F16X2 R0 1)", 0x3C003C00),
        ("(MOV R0 (f64 0.1))", 0x3FB999999999999A),
        ("(MOV R0 (/ 1.0 4))", 0x3E800000),
        ("(MOV R0 (/ -7 2))", 0xFFFFFFFC),
    ],
)
def test_a_literal_takes_the_type_of_its_place(body, text, bits):
    assert constants(body(text)) == [bits]


@pytest.mark.parametrize(
    ("text", "type_", "count"),
    [
        ("(Load R0 h)", F16X2, 1),
        ("(Load.128 R4 x)", F32, 4),
        ("(Load.8 R0 b)", U8, 1),
        ("(reg f32 (v 2 2)) (Load (v 1) x)", F32, 2),
        ("(reg f16x2 p q) (Load (vec q p) h)", F16X2, 2),
        ("(reg i32 i) (Load.RAW i x)", I32, 1),
    ],
)
def test_the_width_of_a_load(body, text, type_, count):
    (statement,) = body(text)
    assert (statement.type, len(statement.dsts)) == (type_, count)


def test_one_instruction_under_a_condition_is_predicated(body):
    test, first, second = body("(ISETP.LT P0 tid.x n) (@!P0 MOV R0 1) (If P0 (MOV R0 2))")
    assert (first.guard, second.guard) == (ir.Guard(test.dst, negated=True), ir.Guard(test.dst))


def test_a_counted_loop_has_the_plain_shape(body):
    start, block = body("(For (i 0 n 4) (invariant (<= 0 i (+ n 3))) (MOV R0 i))")
    (loop,) = block.body
    test, out, _, step, back = loop.body
    assert (out.label, out.guard, back.label, back.guard) == (block.label, ir.Guard(test.dst, True), loop.label, None)
    assert (test.op.mode, step.args) == ("lt", (start.dst, ir.Const(4, 32)))
    assert loop.invariants[0].operands == (("i", start.dst, I32),)


def test_a_register_may_change_type_in_a_loop_that_writes_it_first(body):
    *_, after = body("(MOV R0 1) (While (< tid.x n) (MOV R0 1.0) (FADD R1 R0 R0) (MOV R0 2)) (IADD R2 R0 1)")
    assert after.op.type == I32


def test_the_report_states_how_the_blocks_are_launched(read):
    clauses = "(cluster (+ 1 1)) (cooperative) (in-order) (in m (f16 8 64) (tensormap 8 64) (swizzle 128))"
    kernel = read(f"(kernel k (target sm_90) (grid 2) (block 1) {clauses} (program))")
    launch, buffer = lines(kernel.contract)
    assert launch.endswith("cluster [2], cooperative, in_order")
    assert buffer.endswith("in f16[8, 64] tensormap [8, 64] swizzle 128")
    stated = " ".join(assumptions(kernel))
    assert all(words in stated for words in ("clusters of [2, 1, 1]", "is cooperative", "lower numbers", "tensor map"))


TYPED = """(const T bf16) (const ALIGN (* 2 (bytes T))) (const U (if (== (bytes T) 2) f32 f64))
(kernel k (grid 1) (block 1) (in x (T 8) (align ALIGN)) (out y (U 1))
  (program (reg (packed T) word) (Load word x)))"""


@pytest.mark.parametrize(
    ("given", "expected"), [(None, "bf16 4 f32"), ("f16", "f16 4 f32"), ("f32", "f32 8 f64")], ids=str
)
def test_a_constant_names_a_type(given, expected, read):
    kernel = read(TYPED, **({"T": given} if given else {}))
    x, y = kernel.contract.buffers.values()
    assert f"{x.type} {x.align} {y.type}" == expected
    assert [reg.bits for s in kernel.body if isinstance(s, ir.Load) for reg in s.dsts] == [32]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"T": 2}, "`T` is a type"),
        ({"T": "f17"}, "f17"),
        ({"N": "f16"}, "`N` is a number"),
        ({"n": "f16"}, "a size is"),
    ],
)
def test_types_and_numbers_do_not_stand_for_each_other(values, message, read):
    with pytest.raises(InputError, match=message):
        read(f"(const T f16) (const N 1) (kernel k {CONTRACT} (program))", **values)
