"""The library's kernels are proved, and their faulty twins are refuted."""

import os
import runpy

import pytest
from cases import Case, summary, twins
from support import ROOT

from certify.front.loader import LoadOptions, load
from certify.prove.driver import prove

PIPELINE = (ROOT / "programs/pipeline.inc").read_text()
LIBRARY = {
    path.stem: path.read_text().replace('(include "pipeline.inc")', PIPELINE)
    for path in sorted((ROOT / "programs").glob("*.sm86"))
}
FAULTS = {
    "cast": [
        "tail_is_too_short: `(& n 7)` -> `(& n 3)`: refuted bijection",
        "input_is_on_eight_bytes: `(f32 n) (align 16)` -> `(f32 n) (align 8)`: refuted alignment",
        "second_load_repeats_the_first: `from 16)` -> `from 0)`: refuted ensures",
    ],
    "gather": [
        "id_may_equal_the_vocabulary: `(values 0 vocab)` -> `(values 0 (+ vocab 1))`: refuted bounds",
        "rows_are_on_eight_bytes: `(% width 8)` -> `(% width 4)`: refuted alignment",
    ],
    "half2_1x2x1": [
        "one_half_has_no_factor: `(Join left factor factor)` -> `(Join left (f16 (f32 t)) factor)`: refuted ensures",
        "guard_is_one_too_wide: `(>= t n)` -> `(> t n)`: refuted bounds",
    ],
    "half2_2x1x1": [
        "sum_is_rounded_twice: `(HFMA2 sum left right sum)` -> `(HMUL2 left left right) (HADD2 sum left sum)`: "
        "refuted ensures",
        "factor_is_taken_for_a_pair: `(at b t)` -> `(at b (* t 2))`: refuted bounds",
    ],
    "half2_2x2x1_col": [
        "columns_are_swapped: `Low first` -> `High first`, `High second` -> `Low second`: refuted ensures",
        "first_column_is_added_twice: `second (C 1)` -> `second (C 0)`: refuted ensures",
    ],
    "half2_2x2x1_row": [
        "first_row_is_added_twice: `right (C 1)` -> `right (C 0)`: refuted ensures",
        "rows_are_taken_from_b: `High lower left` -> `High lower right`: refuted ensures",
    ],
    "head_to_token": [
        "second_load_is_too_far: `R10 4)` -> `R10 8)`: refuted bounds",
        "halves_are_swapped: `R14 R13 R12` -> `R14 R12 R13`: refuted ensures",
        "heads_overlap: `R16 R2 64` -> `R16 R2 32`: refuted bijection",
        "store_is_on_two_bytes: `R16 R6 1` -> `R16 R3 1`: refuted alignment",
        "loads_are_not_awaited: ` (wait loads)` -> ``, `(program` -> `(schedule manual) (program`: refuted hazard",
    ],
    "head_to_token_any": [
        "offset_wraps: `ctaid.x (* HEADS WIDTH 2) tokens` -> `(* ctaid.x HEADS WIDTH) 2 tokens`: refuted bounds",
        "stride_is_fixed: `4) positions context` -> `4) 1 context`: refuted ensures",
    ],
    "head_to_token_tuned": [
        "guard_is_one_too_wide: `(>= position positions)` -> `(> position positions)`: refuted bounds",
        "pairs_are_swapped: `(Pack (packed k)` -> `(Pack (packed (- 1 k))`: refuted ensures",
    ],
    "hgemm_32x64x32": [
        "stage_never_flips: `(XOR stage stage 1)` -> ``: refuted race",
        "last_tile_is_dropped: `first (+ k 1) 32)` -> `first k 32)`: refuted ensures",
        "first_tile_is_counted_twice: `(Fetch next k)` -> `(Fetch (- next first) k)`: refuted ensures",
        "beta_is_applied_twice: `beta (others e)` -> `(* beta beta) (others e)`: refuted ensures",
        "halves_share_the_partials: `(when h (Barrier))` -> ``: refuted race",
    ],
    "histogram": [
        "clearing_is_not_awaited: `0))\n    (Barrier)` -> `0))`: refuted race",
        "bins_are_not_cleared: `(Store (at local bin) 0)` -> `(Store local 0)`: refuted init",
        "bins_outgrow_shared_memory: `12_288` -> `12_289`: refuted launch",
    ],
    "matmul": [
        "stage_never_flips: `(XOR stage stage 1)` -> ``: refuted race",
        "columns_are_not_guarded: `(< (+ col j) n)` -> `(< col n)`: refuted bounds",
        "rows_of_the_tile_are_misaligned: `(+ TILE 4)` -> `(+ TILE 1)`: refuted alignment",
    ],
    "matmul_square": [
        "wait_is_one_group_short: `(WaitGroups (- STAGES 2))\n        (Barrier)` -> "
        "`(WaitGroups (- STAGES 1)) (Barrier)`: refuted race",
        "held_step_is_dropped: `(when HELD (Multiply (- STEPS 1)))` -> ``: refuted ensures",
    ],
    "matmul_thin": [
        "wait_is_one_group_short: `(WaitGroups (- STAGES 2))\n      (Barrier)` -> "
        "`(WaitGroups (- STAGES 1)) (Barrier)`: refuted race",
        "barrier_is_missing: `(Barrier)\n        (IADD end` -> `(IADD end`: refuted race",
        "a_is_swizzled_only_when_read: `(swizzled (+ a_row (* e A_ROWS)) a_col TILE_K)` -> "
        "`(+ (* (+ a_row (* e A_ROWS)) TILE_K) a_col)`: refuted ensures",
        "last_step_is_dropped: `(>= end k)` -> `(>= (+ end 8) k)`: refuted ensures",
        "ring_is_filled_in_the_wrong_order: `(Fetch (* stage STAGE 2)` -> "
        "`(Fetch (* (- STAGES 2 stage) STAGE 2)`: refuted race",
        "ring_is_one_stage_short: `(== reading (* (- STAGES 1)` -> `(== reading (* (- STAGES 2)`: refuted race",
    ],
    "mma_matmul": [
        "copies_are_not_awaited: `(WaitGroups 1)` -> ``: refuted race",
        "fragment_is_transposed: `LoadMatrix.TRANS` -> `LoadMatrix`: refuted ensures",
        "last_tile_is_dropped: `(start 0 k 16)` -> `(start 0 (- k 8) 16)`: refuted ensures",
        "first_tile_is_counted_twice: `(+ start 16))` -> `start)`, `(start 0 k 16)` -> `(start 0 (+ k 16) 16)`: "
        "refuted ensures",
        "buffers_are_swapped: `(Fetch (^ stage 1)` -> `(Fetch stage`: refuted race",
    ],
    "rms_norm": [
        "output_skips_columns: `(Store (at to col) values)` -> `(If (< col 2048) (Store (at to col) values))`: "
        "refuted bijection",
        "block_is_short_of_a_warp: `(block THREADS)` -> `(block (- THREADS WARP))`: refuted init",
    ],
    "rms_norm_tuned": [
        "absent_cells_count_as_ones: `(MOV (kept i k) 0)` -> `(MOV (kept i k) 1)`: refuted ensures",
        "weights_are_of_the_first_run: `(at weight first) (* i STEP 2)` -> `(at weight first)`: refuted ensures",
        "rest_takes_the_first_weights: `(at weight (+ first col))` -> `(at weight first)`: refuted ensures",
    ],
    "scale_rows": [
        "barrier_is_missing: `(Barrier)` -> ``: refuted race",
        "scale_is_of_the_first_row: `(at scales tid.y)` -> `(at scales 0)`: refuted ensures",
    ],
    "scale_rows_tuned": [
        "even_rows_take_the_wide_path: `(& cols 3)` -> `(& cols 1)`: refuted alignment",
        "narrow_path_skips_cells: `(* LANES ITEMS))` -> `(* LANES (+ ITEMS 1)))`: refuted bijection",
    ],
    "scatter": [
        "slots_may_repeat: `slots) distinct ` -> `slots) `: refuted race",
        "slot_may_be_negative: `(values 0 slots)` -> `(values -1 slots)`: refuted bounds",
        "rows_stay_in_their_order: `cache slot width` -> `cache ctaid.x width`: refuted ensures",
    ],
    "softmax": [
        "reductions_share_an_array: `total sums WARPS` -> `total peaks WARPS`: refuted race",
        "first_column_is_skipped: `(Store (at to col)` -> `(If (== col 0) (Continue)) (Store (at to col)`: "
        "refuted bijection",
    ],
    "softmax_tuned": [
        "reductions_share_an_array: `total sums WARPS` -> `total peaks WARPS`: refuted race",
        "rest_is_left_out_of_the_sum: `(Rest col (Weigh value) (FADD total total value))` -> ``: refuted ensures",
    ],
    "token_to_head": [
        "positions_overlap: `R16 R1 64` -> `R16 R1 32`: refuted bijection",
        "grid_is_too_long: `(grid 1024)` -> `(grid 1025)`: refuted bounds",
    ],
    "transpose": [
        "barrier_is_missing: `(Barrier)` -> ``: refuted race",
        "tile_is_not_transposed: `(swizzled tid.x line)` -> `(swizzled line tid.x)`: refuted init",
    ],
    "transpose_tuned": [
        "barrier_is_missing: `(Barrier)` -> ``: refuted race",
        "odd_rows_take_the_wide_path: `(| rows cols)` -> `cols`: refuted alignment",
    ],
    "wmma_matmul": [
        "tiles_are_not_awaited: `n))\n      (Barrier)` -> `n))`: refuted race",
        "pitch_is_on_eight_bytes: `(+ TILE 16)` -> `(+ TILE 4)`: refuted alignment",
    ],
}
TWINS = {
    case.name: case
    for name, faults in FAULTS.items()
    for case in twins(name, LIBRARY[name], (f"; twin {fault}" for fault in faults))
}


@pytest.mark.parametrize("name", LIBRARY)
def test_a_library_kernel_is_proved(name, tmp_path):
    result = Case(name, LIBRARY[name], "proved").prove(tmp_path)
    assert result.verdict == "proved", summary(result)


def thin_settings():
    """All that the benchmark uses with CERTIFY_LONG=1, and else the first two."""
    rows = runpy.run_path(str(ROOT / "benchmarks/peers/rows.py"))["ROWS"]
    texts = dict.fromkeys(row.kernels["matmul_thin"] for row in rows if row.group == "thin")
    return list(texts)[: None if os.environ.get("CERTIFY_LONG") else 2]


@pytest.mark.parametrize("context", thin_settings())
def test_a_benchmarked_setting_of_the_thin_product_is_proved(context):
    values = {name: int(value) for name, value in (word.split("=") for word in context.split())}
    (kernel,) = load(ROOT / "programs/matmul_thin.sm86", LoadOptions(values=values, arch="sm_90"))
    result = prove(kernel, timeout=600)
    assert result.verdict == "proved", summary(result)


def test_every_library_kernel_has_two_faulty_twins():
    assert [name for name in LIBRARY if len(FAULTS.get(name, ())) < 2] == []


@pytest.mark.parametrize("name", TWINS)
def test_a_faulty_twin_is_refuted(name, tmp_path):
    result = TWINS[name].prove(tmp_path)
    assert TWINS[name].is_met_by(result), summary(result)


def test_z3_alone_proves_head_to_token(tmp_path):
    result = Case("head_to_token", LIBRARY["head_to_token"], "proved").prove(tmp_path, z3_only=True)
    methods = {p.name: p.method for p in result.properties}
    assert result.verdict == "proved", summary(result)
    assert {methods[name] for name in ("bounds", "bijection", "ensures")} == {"z3"}


@pytest.mark.parametrize("name", [name for name in TWINS if name.startswith("head_to_token/")])
def test_z3_alone_agrees_with_the_shortcuts(name, tmp_path):
    alone, usual = (TWINS[name].prove(tmp_path, z3_only=z3_only) for z3_only in (True, False))
    assert TWINS[name].is_met_by(alone), summary(alone)
    for mine, theirs in zip(alone.properties, usual.properties, strict=True):
        assert {mine.verdict, theirs.verdict} != {"proved", "refuted"}, mine.name
