"""The prover against brute force, on random kernels.

CERTIFY_RANDOM=START:STOP runs those seeds in place of the few that CI does, here and in test_terms_random.py.
"""

from collections import Counter

import pytest
from randomised import seeds
from randomised.generator import generate
from randomised.oracle import examine
from randomised.trees import parse, show
from randomised.trial import judge, shrink

DECIDED = 0.85
"""The least share that the prover must decide, of the correct kernels and of the faulty ones."""


def shrunk(tree, error, folder, z3_only):
    return show(shrink(tree, lambda smaller: error in judge(smaller, folder, z3_only=z3_only).errors))


def tally(numbers, folder, z3_only=False):
    counts = Counter()
    for seed in numbers:
        tree = generate(seed)
        trial = judge(tree, folder, z3_only=z3_only)
        for error in trial.errors:
            pytest.fail(f"seed {seed}: {error}\n{shrunk(tree, error, folder, z3_only)}", pytrace=False)
        if trial.truth and (trial.truth.faults or trial.truth.complete):
            kind = "faulty" if trial.truth.faults else "correct"
            counts.update([kind, (kind, trial.verdict)])
    return counts


def test_verdicts_agree_with_brute_force(tmp_path):
    numbers = seeds(120)
    counts = tally(numbers, tmp_path)
    assert min(counts["correct"], counts["faulty"]) >= len(numbers) / 4, counts
    assert counts["correct", "proved"] >= DECIDED * counts["correct"], counts
    assert counts["faulty", "refuted"] >= DECIDED * counts["faulty"], counts


def test_verdicts_without_shortcuts_agree_with_brute_force(tmp_path):
    numbers = seeds(120)[::8]
    counts = tally(numbers, tmp_path, z3_only=True)
    assert counts["correct", "proved"] + counts["faulty", "refuted"] >= len(numbers) / 2, counts


def small(program):
    return parse(f"""(kernel small (scalar i32 n) (in x (i32 4)) (out y (i32 4)) (shared s (i32 4))
        (requires (<= 1 n 3)) (grid 1) (block 4) (ensures (y i) (x i))
        (program (reg i32 v w i) (Load v (at x tid.x)) {program}))""")


STORE = "(Store (at y tid.x) v)"


@pytest.mark.parametrize(
    ("program", "faults"),
    [
        (STORE, set()),
        (f"(Load w (at x (+ n 1))) {STORE}", {"bounds"}),
        (f"(Load (vec w i) (at x (- n 1))) {STORE}", {"alignment"}),
        (f"(For (i 0 n 1) {STORE})", {"bijection"}),
        (f"(If (!= tid.x n) {STORE})", {"bijection"}),
        (f"(If (== n 3) (MOV v 0)) {STORE}", {"ensures"}),
        (f"(Store (at s 0) tid.x) {STORE}", {"race"}),
        (f"(Store (at s 0) n) {STORE}", set()),
        (f"(Store (at s tid.x) v) (Barrier) (Load w (at s 3)) {STORE}", set()),
        (f"(Store (at s tid.x) v) {STORE} (If (== tid.x 3) (Exit)) (Barrier) (Load w (at s 3))", {"race"}),
        (f"(If (< tid.x n) (Barrier) (Else (Barrier))) {STORE}", {"barrier"}),
        (f"(Shuffle.DOWN w v 1) {STORE}", set()),
        (f"(Shuffle.DOWN w v 1) (If (> w 0) (MOV w 0)) {STORE}", {"init"}),
        (f"(For (i 0 3 (- n 1)) (MOV w i)) {STORE}", {"termination"}),
        (f"(Assert (> (+ n 2147483645) 0)) {STORE}", {"assertion"}),
    ],
)
def test_the_oracle_sees_each_kind_of_fault_and_no_other(program, faults):
    assert set(examine(small(program)).faults) == faults
