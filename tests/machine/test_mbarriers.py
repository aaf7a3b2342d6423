"""Phases, counts and bytes of mbarriers, and what they order."""

import pytest
from support.orders import PROXY, SYNC, arrive, expect, fetch, init, keep, outcome, put, story, verdict, wait, when

WRITE, READ = "st.shared.u32 [%s], 7;", keep("%s")
ONE = init(1) + SYNC


@pytest.mark.parametrize(
    ("release", "acquire", "expected"),
    [
        (arrive(), wait(0), ""),
        (arrive(), "", "race"),
        (arrive(how=".relaxed.cta"), wait(0), "race"),
        (arrive(), wait(0, how=".relaxed.cta"), "race"),
        ("fence.acq_rel.cta;" + arrive(how=".relaxed.cta"), wait(0, how=".relaxed.cta") + "fence.acq_rel.cta;", ""),
    ],
)
def test_a_phase_orders_a_release_before_an_acquire(release, acquire, expected):
    assert verdict(ONE + when("%p0", WRITE + release) + when("%p1", acquire + READ)) == expected


def test_a_phase_does_not_order_what_follows_the_arrival():
    assert verdict(ONE + when("%p0", arrive() + WRITE) + when("%p1", wait(0) + READ)) == "race"


def test_a_fresh_barrier_lets_parity_1_pass_and_need_not_complete():
    assert verdict(init(2) + SYNC + wait(1) + when("%p0", arrive())) == ""


def test_a_token_stands_for_the_phase_of_its_arrival():
    meet = "mbarrier.arrive.shared.b64 %d2, [%m]; { L: mbarrier.test_wait.shared.b64 %p4, [%m], %d2; @!%p4 bra L; }"
    assert verdict(init(64) + SYNC + when("%p0", WRITE) + meet + READ + meet + when("%p1", WRITE)) == ""


def test_a_wait_for_missing_arrivals_tells_who_is_missing():
    assert story(init(64) + SYNC + when("%p2", arrive() + wait(0))) == (
        "thread 0 of block 0 waits for phase 0 of bar[0], which has 32 of its 64 arrivals: thread 32 has exited"
    )


@pytest.mark.parametrize(("size", "has"), [(1024, "512 of its 1024 bytes"), (256, "512 bytes where it expects 256")])
def test_a_wait_for_wrong_bytes_counts_them(size, has):
    assert story(ONE + when("%p1", expect(size) + fetch(512)) + when("%p0", wait(0))) == (
        f"thread 0 of block 0 waits for phase 0 of bar[0], which has {has}: thread 32 has exited"
    )


def test_a_circle_of_waits_names_both_barriers():
    body = init(1) + init(1, 1) + SYNC + when("%p0", wait(0) + arrive(1)) + when("%p1", wait(0, 1) + arrive())
    assert "thread 32 waits for phase 0 of bar[1]" in story(body)


def test_a_wait_that_a_block_barrier_keeps_from_ending_is_told():
    assert story(ONE + when("%p2", wait(0)) + SYNC + when("%p1", arrive())).endswith(
        "thread 32 waits at a barrier of its block"
    )


def test_more_arrivals_than_the_count():
    assert "makes 64 arrivals in a phase that counts 32" in story(init(32) + SYNC + arrive())


@pytest.mark.parametrize(("between", "expected"), [("", "barrier"), (wait(0), "")])
def test_an_arrival_must_follow_the_phase_before(between, expected):
    assert verdict(ONE + when("%p0", arrive()) + when("%p1", between + arrive())) == expected


def test_all_the_arrivals_tell_that_a_phase_is_over_unless_it_has_copies():
    assert verdict(ONE + when("%p0", arrive()) + SYNC + when("%p1", arrive())) == ""
    assert verdict(ONE + when("%p0", expect(16) + fetch(16)) + SYNC + when("%p1", arrive())) == "barrier"


LAPPED = ONE + when("%p0", arrive()) + when("%p2", wait(0) + "MEET") + when("%p0", arrive())


def test_a_wait_may_be_lapped():
    assert story(LAPPED.replace("MEET", "")).startswith(
        "thread 1 of block 0 waits for phase 0 of bar[0], but phase 1 may be complete before it looks"
    )


@pytest.mark.parametrize("meeting", ["bar.warp.sync -1;", "shfl.sync.idx.b32 %r1, %t, 0, 31, -1;"])
def test_lanes_that_have_met_are_not_lapped(meeting):
    assert verdict(LAPPED.replace("MEET", meeting)) == ""


def test_a_wait_that_skips_a_phase_may_pass_early():
    assert "may pass too early" in story(ONE + when("%p0", arrive() + arrive()) + when("%p1", wait(1)))


def test_bytes_may_land_before_they_are_expected():
    assert verdict(ONE + when("%p0", fetch(16)) + when("%p1", expect(16)) + wait(0) + READ) == ""


@pytest.mark.parametrize(("last", "expected"), [("%p0", ""), ("%p1", "barrier")])
def test_an_expectation_must_come_before_the_last_arrival(last, expected):
    alone = "mbarrier.expect_tx.shared.b64 [%m], 16;"
    assert verdict(ONE + when("%p0", alone + fetch(16)) + when(last, arrive()) + wait(0)) == expected


@pytest.mark.parametrize("count", [0, 1 << 20])
def test_a_count_has_a_range(count):
    assert verdict(init(count)) == "barrier"


def test_a_use_must_follow_the_setup():
    assert "nothing has set it up" in story(init(1, 1) + SYNC + when("%p1", arrive()))
    assert "nothing orders that after the `mbarrier.init` by thread 0" in story(init(1) + when("%p1", arrive()))


@pytest.mark.parametrize("end", ["@%p0 mbarrier.inval.shared.b64 [%m];", "@%p0 st.shared.u32 [%m], 0;"])
def test_the_end_of_a_barrier_must_follow_every_use(end):
    used = ONE + when("%p1", arrive()) + wait(0)
    assert verdict(used + SYNC + end) == ""
    assert "may still be using" in story(used + end)
    assert "invalidated or overwritten" in story(ONE + end + SYNC + when("%p1", arrive()))


def test_a_barrier_is_aligned_and_in_bounds_and_holds_no_value():
    assert verdict("@%p0 mbarrier.init.shared.b64 [%m + 4], 1;") == "alignment"
    assert verdict(init(1, 4)) == "bounds"
    assert verdict(ONE + keep("%m")) == "init"


PEEK = "mbarrier.test_wait.parity.shared.b64 %p4, [%m], 0;"


@pytest.mark.parametrize(("rest", "expected"), [(when("!%p4", wait(0)), {""}), ("", {"race", "init"})])
def test_a_test_orders_only_if_it_passes(rest, expected):
    assert verdict(ONE + when("%p0", WRITE + arrive()) + when("%p1", PEEK + rest + READ)) in expected


def test_a_loop_that_counts_its_tests_waits_too():
    poll = when("%p1", f"mov.u32 %r3, 0; L: add.u32 %r3, %r3, 1; {PEEK} @!%p4 bra L; {READ} {put('%r3')}")
    assert verdict(ONE + poll + when("%p0", WRITE + arrive())) == ""
    assert verdict(ONE + poll) == "termination"


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        ("cp.async.mbarrier.arrive.noinc.shared.b64 [%m];", ""),
        ("cp.async.mbarrier.arrive.shared.b64 [%m];" + arrive(), ""),
        (arrive() + "cp.async.mbarrier.arrive.shared.b64 [%m];", "race"),
        (arrive(), "race"),
    ],
)
def test_an_arrival_after_copies_releases_them(signal, expected):
    copy = "cp.async.ca.shared.global [%s], [%x], 4;"
    assert verdict(ONE + when("%p0", copy + signal) + when("%p1", wait(0) + READ)) == expected


def test_a_phase_orders_the_arrivals_at_a_named_barrier():
    body = when("%p2", "bar.sync 1, 32;" + when("%p0", arrive())) + when("!%p2", "WAIT bar.sync 1, 32;")
    assert verdict(ONE + body.replace("WAIT", wait(0))) == ""
    assert verdict(ONE + body.replace("WAIT", "")) == "barrier"


def test_a_stage_is_refilled_only_after_it_was_handed_back():
    def ring(hand_back):
        fill = expect(16) + fetch(16)
        reader = wait(0) + hand_back + wait(1) + READ
        return outcome(
            init(1) + init(1, 1) + PROXY + SYNC + when("%p0", fill + wait(0, 1) + fill) + when("%p1", reader)
        )

    assert not ring(READ + arrive(1)).faults
    assert [fault.property for fault in ring(arrive(1) + READ).faults] == ["race"]
