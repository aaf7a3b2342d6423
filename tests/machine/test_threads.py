"""Replays of races, divergent barriers, endless loops, hazards and traps."""

import pytest
from support.machine import doubts, faults, only, outcome

BLOCK = "(shared s (i32 64)) (shared kept (i32 64)) (grid 2) (block 64)"
WRITE = "(reg i32 v) (Store (at s tid.x) tid.x)\n"
USE = "(Store (at kept tid.x) v)"


def read(partner):
    return f"\n(Load v (at s (^ tid.x {partner}))) {USE}"


@pytest.mark.parametrize(
    ("between", "partner", "expected"),
    [
        ("", 0, set()),
        ("", 1, {"race"}),
        ("(Barrier)", 32, set()),
        ("(WarpBarrier)", 1, set()),
        ("(WarpBarrier)", 32, {"race"}),
        ("(Shuffle.BFLY v tid.x 1)", 1, {"race"}),
        ("(WarpBarrier (mask (<< 0xffff (& tid.x 16))))", 1, set()),
        ("(WarpBarrier (mask (<< 0xffff (& tid.x 16))))", 16, {"race"}),
        ("(If (< laneid 16) (WarpBarrier) (Else (WarpBarrier)))", 16, set()),
        ("(WarpBarrier (mask (<< 3 (& tid.x 30)))) (WarpBarrier (mask (<< 5 (& tid.x 29))))", 3, set()),
        ("(If (>= tid.x 32) (Exit)) (Barrier)", 1, set()),
        ("(If (>= tid.x 32) (Exit)) (Barrier)", 32, {"race"}),
        ("(WarpBarrier) (If (== tid.x 33) (Exit)) (Barrier)", 32, set()),
    ],
)
def test_a_barrier_orders_only_the_threads_that_execute_it(between, partner, expected):
    assert faults(BLOCK, WRITE + between + read(partner)) == expected


def test_a_race_names_both_accesses():
    finding = only(outcome(BLOCK, WRITE + read(1)), "race")
    assert [thread.thread[0] for thread in finding.witness.threads] == [0, 1]
    assert "Load" in finding.span.text
    assert "Store" in finding.notes[0].span.text
    assert "lock step" in finding.hint


def test_a_reader_that_exits_among_others_is_not_ordered():
    program = f"(reg i32 v) (Load v s) {USE} (If (== tid.x {{}}) (Exit)) (Barrier) (If (== tid.x 0) (Store s 1))"
    assert faults(BLOCK, program.format(5)) == {"race"}
    assert not faults(BLOCK, program.format(64))


@pytest.mark.parametrize(("last", "expected"), [("(Barrier)", set()), ("", {"race"})])
def test_one_pass_of_a_loop_races_with_the_next(last, expected):
    assert faults(BLOCK, f"(reg i32 v) (For (k 0 2) (Store (at s tid.x) k) (Barrier) {read(63)} {last})") == expected


CELL = "(inout y (i32 2)) (shared kept (i32 32)) (grid 2) (block 32)"


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("(Store y 7)", set()),
        ("(Store y tid.x)", {"race"}),
        ("(Store y ctaid.x)", {"race"}),
        ("(If (== (+ ctaid.x tid.x) 0) (Store y 1) (Store y 2)) (Store y 2)", {"race"}),
        ("(Atomic.ADD _ y 1)", set()),
        ("(Atomic.ADD.BLOCK _ y 1)", {"race"}),
        ("(Atomic.ADD.BLOCK _ (at y ctaid.x) 1)", set()),
        (f"(reg i32 v) (Atomic.ADD _ y 1) (Barrier) (Load v y) {USE}", {"race"}),
        ("(reg i32 v) (If (== tid.x 0) (Load v (at y ctaid.x)) (Store (at y ctaid.x) 1))", set()),
        ("(reg i32 v) (If (== tid.x 0) (Load.NC v (at y ctaid.x)) (Store (at y ctaid.x) v))", {"race"}),
        ("(reg i32 v) (Load v (at y ctaid.x)) (If (== tid.x 0) (Store (at y ctaid.x) v))", set()),
    ],
)
def test_races_in_global_memory(program, expected):
    assert faults(CELL, program) == expected


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("", set()),
        ("(If (== tid.x 17) (Store (at y 1) v))", {"race"}),
        ("(If (== tid.x 17) (Store (at y 1) (if (== tid.x 3) v 0)))", set()),
        ("(Shuffle.IDX w v 17) (If (== tid.x 3) (Store (at y 1) w))", {"race"}),
        ("(Shuffle.IDX w v 0) (If (== tid.x 3) (Store (at y 1) w))", set()),
        ("(Shuffle.IDX w v 17) (IADD v v w)", set()),
        ("(Vote.BALLOT w (> v 0)) (IADD v v w)", set()),
        ("(Vote.BALLOT w (> v 0)) (If (== tid.x 3) (Store (at y 1) w))", {"race"}),
    ],
)
def test_a_load_races_only_in_lanes_whose_value_goes_elsewhere_than_the_store(between, expected):
    program = f"(reg i32 v w) (Load v y) {between} (If (== tid.x 0) (Store y v))"
    assert faults("(inout y (i32 2)) (grid 1) (block 32)", program) == expected


def test_blocks_far_apart_race():
    program = "(If (and (== tid.x 0) (== (& ctaid.x 127) 0)) (Store y ctaid.x))"
    assert faults("(inout y (i32 1)) (grid 129) (block 1024)", program) == {"race"}


FLAGGED = "(inout y (i32 1)) (inout flag (i32 1)) (shared kept (i32 32)) (grid 2) (block 32)"
PUBLISH, SIGNAL = "(If (== (+ ctaid.x tid.x) 0) (Store y 1))", "(Atomic.ADD v flag 1)"


def test_a_flag_that_nobody_waits_for_hides_no_race():
    assert faults(FLAGGED, f"(reg i32 v) {PUBLISH} (Fence) {SIGNAL} (Fence) (Load v y) {USE}") == {"race"}


@pytest.mark.parametrize(
    "program",
    [
        f"{PUBLISH} (Fence) (Load v y)",
        f"(Fence) {PUBLISH} {SIGNAL} (Load v y)",
        f"{SIGNAL} {PUBLISH} (Fence) (Load v y)",
        f"{PUBLISH} {SIGNAL} (Load v y) (Fence)",
        f"{PUBLISH} (If (== ctaid.x 1) (Fence)) {SIGNAL} (If (== ctaid.x 1) (Load v y))",
    ],
)
def test_a_fence_that_pairs_with_nothing_hides_no_race(program):
    assert faults(FLAGGED, f"(reg i32 v) {program} {USE}") == {"race"}


def test_a_deadlock_says_who_waits_for_whom():
    program = "(If (< tid.x 32)\n(Barrier 1 64) (Barrier.ARRIVE 2 64)\n(Else (Barrier 2 64) (Barrier.ARRIVE 1 64)))"
    finding = only(outcome(BLOCK, program), "barrier")
    story = "thread 0 of block 0 waits at barrier 1 for 64 threads, but only 32 arrive: thread 32 waits at barrier 2"
    assert finding.message == story
    assert [thread.thread[0] for thread in finding.witness.threads] == [0, 32]
    assert finding.notes[0].span.line == finding.span.line + 1


@pytest.mark.parametrize(("threads", "expected"), [(64, set()), (96, {"barrier"})])
def test_an_exit_releases_only_a_barrier_that_counts_the_whole_block(threads, expected):
    assert faults(f"(grid 2) (block {threads})", "(If (< tid.x 32) (Barrier 1 64))") == expected


@pytest.mark.parametrize(("count", "expected"), [(32, set()), (0, set()), (40, {"barrier"}), (2048, {"barrier"})])
def test_a_count_in_a_register_is_of_whole_warps(count, expected):
    assert faults("(grid 1) (block 32)", f"(reg i32 c) (MOV c {count}) (Barrier 1 c)") == expected


def test_a_group_combines_only_its_own_predicates():
    clauses = "(out y (i32 128)) (grid 1) (block 128) (ensures (y i) (if (< i 64) 50 0))"
    program = "(reg i32 c) (Barrier.POPC c (< tid.x 50) (+ 1 (>> tid.x 6)) 64) (Store (at y tid.x) c)"
    assert faults(clauses, program) == set()


def test_threads_at_different_barriers_are_at_fault():
    finding = only(outcome(BLOCK, "(If (< tid.x 40)\n(Barrier)\n(Else (Barrier)))"), "barrier")
    assert [thread.thread[0] for thread in finding.witness.threads] == [0, 40]
    assert finding.span.line != finding.notes[0].span.line


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("(For (k 0 2) (If (== k (& tid.x 1)) (Barrier))) (Barrier)", set()),
        ("(For (k 0 (+ 1 (& tid.x 1))) (Barrier))", set()),
        ("(For (k 0 (+ 1 (& tid.x 1))) (Barrier)) (Barrier)", {"barrier"}),
        ("(If (< laneid 16) (Shuffle.BFLY v tid.x 1))", set()),
        ("(If (< laneid 16) (Shuffle.BFLY v tid.x 1)) (Barrier)", {"barrier"}),
        ("(If (< laneid 16) (Shuffle.BFLY v tid.x 1 (mask 0xffff))) (Barrier)", set()),
        ("(Shuffle.BFLY v tid.x 1 (mask 0xffff))", {"barrier"}),
        ("(If (< laneid 16) (WarpBarrier) (Else (Shuffle.BFLY v tid.x 1)))", {"barrier"}),
        ("(If (< laneid 16) (WarpBarrier) (Else (WarpBarrier (mask 0xffff0001))))", {"barrier"}),
    ],
)
def test_threads_must_meet_or_exit(program, expected):
    assert faults(BLOCK, f"(reg i32 v) {program}") == expected


LANES = "(out y (i32 32)) (grid 1) (block 32)"


def test_lanes_exchange_values_across_two_shuffles():
    program = "(reg i32 v) (If (< tid.x 16) (Shuffle.BFLY v tid.x 16) (Else (Shuffle.BFLY v (+ tid.x 100) 16)))"
    formula = "(ensures (y j) (if (< j 16) (+ j 116) (- j 16)))"
    assert not faults(f"{LANES} {formula}", f"{program} (Store (at y tid.x) v)")


def test_an_absent_lanes_value_is_undefined():
    program = "(reg i32 v) (Shuffle.DOWN v tid.x 1) (Store (at y tid.x) v)"
    assert "shuffle" in only(outcome("(out y (i32 20)) (grid 1) (block 20)", program), "init").notes[0].message


def test_votes_count_only_lanes_that_have_not_exited():
    program = """(reg i32 b c) (If (>= tid.x 8) (Exit))
        (Vote.BALLOT b (> tid.x 3)) (Barrier.POPC c (> tid.x 4)) (Store (at y tid.x) (+ b c))"""
    assert not faults("(out y (i32 8)) (grid 1) (block 32) (ensures (y j) 243)", program)


def test_what_rests_on_the_active_mask_is_a_doubt():
    program = "(reg i32 m) (ActiveMask m) (Store (at y tid.x) m)"
    assert doubts(outcome(f"{LANES} (ensures (y j) 0)", program)) == {"ensures"}


ONE = "(scalar i32 n) (shared s (i32 1)) (grid 1) (block 32)"


@pytest.mark.parametrize(
    ("loop", "ends", "endless"),
    [
        ("(While (!= k n) (AND k (+ k 4) 255) (FADD t t 1.0))", 8, 2),
        ("(While (!= k n) (IADD k k 0x80000))", 0x7FF80000, 1),
        ("(While (!= k n) (IADD k k 2))", 4000, 4001),
        ("(While (<= k n) (IADD k k 1))", 2000, 2**31 - 1),
        ("(While (< k n) (IADD k k 4))", 8001, 2**31 - 3),
    ],
)
def test_a_loop_whose_counter_repeats_never_ends(loop, ends, endless):
    program = f"(reg i32 k) (reg f32 t) (MOV k 0) (MOV t 0.0) {loop}"
    assert not faults(ONE, program, {"n": ends})
    assert faults(ONE, program, {"n": endless}, steps=100_000) == {"termination"}


def test_a_long_loop_that_ends_is_no_fault():
    result = outcome(ONE, "(For (k 0 n))", {"n": 2**31 - 1}, steps=12_000)
    assert (result.faults, result.finished) == ((), False)


@pytest.mark.parametrize(("n", "wrapped"), [(2**31 - 256, []), (2**31 - 255, [True])])
def test_a_counter_wraps_after_more_passes_than_can_be_run(n, wrapped):
    program = "(reg f32 v t) (MOV t 0.0) (For (i tid.x n 256) (Load v (at x i)) (FADD t t v)) (Store (at y tid.x) t)"
    clauses = "(scalar i32 n) (in x (f32 n)) (out y (f32 256)) (grid 1) (block 256) (ensures (y j) 0.0)"
    result = outcome(clauses, program, {"n": n})
    assert [fault.wrapped for fault in result.faults] == wrapped
    assert all(fault.finding.witness.index == (-(2**31),) for fault in result.faults)


@pytest.mark.parametrize(("index", "expected"), [("(& k 255)", "termination"), ("k", "bounds"), ("(>> k 1)", "bounds")])
def test_a_loop_is_not_endless_if_an_access_aborts_it(index, expected):
    program = f"(reg i32 k v) (MOV k 0) (While (<= k n) (Load v (at x {index})) (IADD k k 1))"
    assert faults("(scalar i32 n) (in x (i32 n)) (grid 1) (block 1)", program, {"n": 2**31 - 1}) == {expected}


FLAG = "(reg i32 v k) (MOV k 0) (If (== tid.x 0) (Store s 0)) (Barrier)"
POLL = "(Atomic.ADD v s 0) (If (!= v 0) (Break))"


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (f"(Loop {POLL})", {"termination"}),
        (f"(If (!= tid.x 9) (Loop {POLL})) (Atomic.OR _ s 1)", set()),
        (f"(Loop {POLL} (IADD k k 1) (If (== k 100) (Atomic.OR _ s 1)))", set()),
        ("(Loop (Atomic.CAS v s 0 1) (If (== v 0) (Break))) (Atomic.EXCH _ s 0)", set()),
    ],
)
def test_waiting_for_a_flag_ends_if_any_thread_sets_it(program, expected):
    assert faults(ONE, f"{FLAG} {program}", {"n": 0}) == expected


def test_waiting_for_a_block_that_was_not_run_is_a_doubt():
    program = "(reg i32 v) (If (== ctaid.x 1) (Atomic.OR _ y 1)) (Loop (Atomic.ADD v y 0) (If (!= v 0) (Break)))"
    clauses = "(inout y (i32 1) zeroed) (grid 2) (block 1)"
    assert not faults(clauses, program)
    assert doubts(outcome(clauses, program, blocks=((0, 0, 0),))) == {"termination"}


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("(Load R2 x) (Store y R2 (wait loads))", set()),
        ("(Load R2 x) (Store y R2)", {"hazard"}),
        ("(Load.64 R2 x) (MOV R3 1.0) (Store y R3)", {"hazard"}),
        ("(MOV R2 1.0) (Store y R2) (MOV R2 2.0)", {"hazard"}),
        ("(MOV R2 1.0) (Store y R2) (MOV R2 2.0 (wait stores))", set()),
        ("(MOV R2 1.0) (If (> tid.x 0) (Load R2 x)) (Store y R2)", set()),
    ],
)
def test_a_register_in_flight_must_be_left_alone(program, expected):
    assert faults("(in x (f32 2)) (out y (f32 1)) (grid 1) (block 1) (schedule manual)", program) == expected


def test_a_failed_assertion_hides_what_would_follow_it():
    finding = only(outcome(LANES, '(Assert (< tid.x 31) "too far") (Barrier) (Store (at y tid.x) 1)'), "assertion")
    assert finding.message == "thread 31 of block 0 fails an assertion: too far"


def test_a_replay_stops_at_its_deadline():
    result = outcome(BLOCK, WRITE + read(1), deadline=0.0)
    assert (result.faults, result.finished) == ((), False)
