"""Faulty twins of the operators' kernels are not proved. Most faults lie where a small launch does not reach."""

import re

import pytest
from cases import summary, twins
from support import ROOT

from certify.ops._variants import every_variant

FOLDER = ROOT / "programs/operators"
FAULTS = {
    "softmax_rows RAGGED=1": [
        "runs_start_at_any_cell: `(& cols (- WIDTH 1))))` -> `(& cols 3)))`: refuted alignment",
        "last_edge_is_one_short: `(MOV (limits 1) cols)` -> `(MOV (limits 1) (- cols 1))`: refuted bijection",
        "edges_are_not_added: ` (Add ends 2)` -> ``: refuted ensures",
    ],
    "rms_norm_rows CLUSTER=2 STREAM=1": [
        "block_leaves_too_soon: `(when (> CLUSTER 1) (ClusterBarrier.WAIT))` -> ``: refuted race",
        "first_block_counts_twice: `WARP)) rank))` -> `WARP)) 0))`: refuted ensures",
        "stream_repeats_a_run: `(For (col (* ITEMS STEP)` -> `(For (col (* (- ITEMS 1) STEP)`: refuted bijection",
    ],
    "linear_thin SPLIT=2 STAGES=3": [
        "own_sums_count_twice: `col) rank))` -> `col) ctarank))`: refuted ensures",
        "stage_is_refilled_while_read: `(WaitGroups.WGMMA 0)` -> `(WaitGroups.WGMMA 1)`: refuted race",
        "sums_are_read_too_soon: `(ClusterBarrier.UNALIGNED)` -> `(ClusterBarrier.UNALIGNED.RELAXED)`: refuted race",
    ],
    "linear_hopper GROUPS=1 TILE_N=64 STAGES=2": [
        "only_own_block_is_told: `(+ DOWN ACROSS -1)` -> `1`, `(| (my-row) (my-column))` -> `(<< 1 ctarank)`: "
        "refuted race",
        "last_stage_of_a_tile_is_kept: `(Release (- step 1))\n          (AddBias` -> `(AddBias`: refuted barrier",
        "stage_is_released_while_read: `(If (> start 0) (Release (- step 1)))` -> `(Release step)`, "
        "`(Release (- step 1))\n          (AddBias` -> `(AddBias`: refuted race",
        "shares_are_swapped: `(+ first row) start` -> `(+ first (- (/ rows shares) row)) start`: refuted ensures",
        "later_bands_repeat_the_first: `(+ (* band BAND) row)` -> `row`: refuted bijection",
    ],
    "linear_mma": [
        "bias_of_a_pair_is_swapped: `(added 1) (added 0)` -> `(added 0) (added 1)`: refuted ensures",
        "rows_of_x_are_on_eight_bytes: `(% x_pitch 8)` -> `(% x_pitch 4)`: refuted alignment",
    ],
    "attention_hopper HEAD=64 CAUSAL=1 TILE_K=32": [
        "diagonal_tile_is_not_masked: `(min keys (+ top 1))` -> `(min keys (+ top TILE_K))`: refuted ensures",
        "sums_keep_their_old_units: `(FMUL (cell sums j h e) (cell sums j h e) shrink)` -> ``: refuted ensures",
        "old_weights_shrink_at_another_rate: `highest) rate))\n    (MOV (peak` -> `highest) LOG2_E))\n    (MOV (peak`: "
        "refuted ensures",
        "heads_take_keys_in_turn: `(IDIV.U32 kv_head` -> `(IREM.U32 kv_head`: refuted ensures",
    ],
    "attention_mma HEAD=64": [
        "one_key_too_many: `(< (+ (* j 8) e) limit)` -> `(<= (+ (* j 8) e) limit)`: refuted ensures",
        "last_query_is_past_the_end: `(If (< row queries)\n        (repeat (d` -> "
        "`(If (<= row queries)\n        (repeat (d`: refuted bounds",
    ],
}


def whole(setting):
    """One text with the operators' own includes, and with the constants set."""
    name, *constants = setting.split()
    text = (FOLDER / f"{name}.sm86").read_text()
    text = re.sub(r'\(include "(rows|linear|attention)\.inc"\)', lambda m: (FOLDER / f"{m[1]}.inc").read_text(), text)
    for constant, value in (own.split("=") for own in constants):
        text, count = re.subn(rf"\(const {constant} \w+\)", f"(const {constant} {value})", text)
        assert count == 1, constant
    return text


TWINS = {
    case.name: case
    for setting, faults in FAULTS.items()
    for case in twins(setting.split()[0], whole(setting), (f"; twin {fault}" for fault in faults))
}


def test_every_kernel_has_twins():
    assert {setting.split()[0] for setting in FAULTS} == {variant.kernel for variant in every_variant()}


@pytest.mark.parametrize("name", TWINS)
def test_a_faulty_twin_is_not_proved(name, tmp_path):
    result = TWINS[name].prove(tmp_path)
    assert TWINS[name].is_met_by(result), summary(result)
