"""Order between threads by releases, acquires and fences, and waits between blocks."""

import pytest
from support.orders import SYNC, kernel, outcome, verdict, when

from certify.machine.replay import replay
from certify.machine.scenario import Scenario

WRITE, READ = "st.global.u32 [%y], 7;", "ld.global.u32 %r1, [%y]; st.global.u32 [%y + 4], %r1;"
SC, LIGHT = "fence.sc.gpu;", "fence.acq_rel.gpu;"
TOGETHER = {"grid": 2, "head": "cooperative = true"}


def poll(how=".acquire.gpu", value=1):
    return f"{{ L: ld{how}.global.u32 %r3, [%f]; setp.lt.u32 %p4, %r3, {value}; @%p4 bra L; }}"


def flag(how=".release.gpu"):
    return f"st{how}.global.u32 [%f], 1;"


def handoff(writer, reader):
    return when("%p3", writer) + when("!%p3", reader)


@pytest.mark.parametrize(
    ("release", "acquire", "expected"),
    [
        (flag(), poll(), ""),
        (flag(".relaxed.gpu"), poll(), "race"),
        (flag(), poll(".relaxed.gpu"), "race"),
        (LIGHT + flag(".relaxed.gpu"), poll(".relaxed.gpu") + LIGHT, ""),
        (SC + flag(".volatile"), poll(".volatile") + SC, ""),
        (flag(".volatile") + SC, poll(".volatile") + SC, "race"),
        (SC + flag(".volatile"), SC + poll(".volatile"), "race"),
        ("fence.acquire.gpu;" + flag(".relaxed.gpu"), poll(), "race"),
        (flag(), poll(".relaxed.gpu") + "fence.release.gpu;", "race"),
        (flag(".release.cta"), poll(), "race"),
        (flag(), poll(".acquire.cta"), "race"),
        ("fence.sc.cta;" + flag(".volatile"), poll(".volatile") + SC, "race"),
        ("red.release.gpu.global.add.u32 [%f], 1;", poll(), ""),
        (flag(), "ld.acquire.gpu.global.u32 %r3, [%f]; st.global.u32 [%f + 4], %r3;", "race"),
    ],
)
def test_a_flag_orders_a_release_before_an_acquire(release, acquire, expected):
    assert verdict(when("%p0", handoff(WRITE + release, acquire + READ)), **TOGETHER) == expected


@pytest.mark.parametrize(("cluster", "expected"), [(2, ""), (1, "race")])
def test_the_scope_of_a_cluster_covers_its_blocks(cluster, expected):
    body = when("%p0", handoff(WRITE + flag(".release.cluster"), poll(".acquire.cluster") + READ))
    assert verdict(body, grid=2, head=f"cluster = [{cluster}]\ncooperative = true") == expected


def test_a_flag_in_shared_memory_orders_two_warps():
    body = when("%p0", poll(".acquire.cta") + READ) + when("%p1", WRITE + flag(".release.cta"))
    body = "@%p0 st.shared.u32 [%s], 0;" + SYNC + body.replace("global.u32 %r3, [%f]", "shared.u32 %r3, [%s]")
    assert verdict(body.replace("global.u32 [%f]", "shared.u32 [%s]")) == ""


@pytest.mark.parametrize(("barrier", "expected"), [(SYNC, ""), ("", "race")])
def test_a_flag_carries_what_barriers_have_ordered(barrier, expected):
    body = handoff(when("%p1", WRITE) + barrier + when("%p0", flag()), when("%p0", poll()) + SYNC + when("%p1", READ))
    assert verdict(body, **TOGETHER) == expected


@pytest.mark.parametrize(("fence", "expected"), [(SC, ""), (LIGHT, "race?")])
def test_the_fences_of_other_threads_count_if_they_are_sc(fence, expected):
    writer = when("%p1", WRITE + fence) + SYNC + when("%p0", flag(".relaxed.gpu"))
    reader = when("%p0", poll(".relaxed.gpu")) + SYNC + when("%p1", fence + READ)
    assert verdict(handoff(writer, reader), **TOGETHER) == expected


@pytest.mark.parametrize(
    ("step", "expected"),
    [("red.relaxed.gpu.global.add.u32 [%f], 1;", ""), ("st.relaxed.gpu.global.u32 [%f], 2;", "race")],
)
def test_a_release_lasts_through_atomics_only(step, expected):
    others = when("%p0", poll(".relaxed.gpu") + step) + when("%p1", poll(".relaxed.gpu", 2) + poll(value=2) + READ)
    body = handoff(when("%p0", WRITE + flag()), others)
    assert verdict(body, **TOGETHER) == expected


def last_block(before, after, count=3):
    ticket = f"atom.global.add.u32 %r3, [%f], 1; setp.eq.u32 %p4, %r3, {count - 1};"
    return when("%p0", before + ticket + when("%p4", after))


def test_the_last_block_may_reset_the_counter_without_a_fence():
    assert verdict(last_block("", "st.global.u32 [%f], 0;"), grid=3) == ""
    assert verdict(last_block("", "st.global.u32 [%f], 0;", count=2), grid=3) == "race"


@pytest.mark.parametrize(("before", "after", "expected"), [(SC, SC, ""), ("", SC, "race"), (SC, "", "race")])
def test_the_last_block_needs_fences_for_other_cells(before, after, expected):
    assert verdict(last_block("red.global.add.u32 [%y], 1;" + before, after + READ), grid=3) == expected


def test_a_ticket_orders_blocks_of_different_batches():
    assert verdict(last_block("red.global.add.u32 [%y], 1;" + SC, SC + READ, 20), grid=20, block=1024) == ""


@pytest.mark.parametrize(("count", "expected"), [(3, ""), (2, "race")])
def test_a_wait_for_too_few_arrivals_is_found(count, expected):
    own = "mad.wide.u32 %d2, %b, 4, %y; st.global.u32 [%d2 + 8], 1; red.release.gpu.global.add.u32 [%f], 1;"
    read = "ld.global.v2.u32 {%r1, %r2}, [%y + 8]; ld.global.u32 %r4, [%y + 16]; mad.lo.u32 %r1, %r1, %r2, %r4;"
    body = when("%p0", own + poll(value=count) + read + "st.shared.u32 [%s], %r1;")
    assert verdict(body, grid=3, head="cooperative = true") == expected


def locked(take=".acquire", give=".release"):
    spin = f"{{ L: atom{take}.gpu.global.cas.b32 %r3, [%f], 0, 1; setp.ne.u32 %p4, %r3, 0; @%p4 bra L; }}"
    add = "ld.global.u32 %r1, [%y]; add.u32 %r1, %r1, 1; st.global.u32 [%y], %r1;"
    return when("%p0", f"{spin} {add} atom{give}.gpu.global.exch.b32 %r3, [%f], 0;")


COUNTED = {"grid": 3, "head": 'ensures = ["y[i] = 3"]', "y": "inout u32[1] zeroed"}


@pytest.mark.parametrize(
    ("body", "expected"), [(locked(), ""), (locked(take=".relaxed"), "race"), (locked(give=".relaxed"), "race")]
)
def test_a_lock_orders_its_holders(body, expected):
    assert verdict(body, **COUNTED) == expected


def test_a_cell_under_a_lock_is_not_final_while_other_blocks_are_left():
    own = kernel(locked(), **{**COUNTED, "grid": 1000, "head": 'ensures = ["y[i] = 1000"]'})
    result = replay(own, Scenario({}, ((0, 0, 0), (5, 0, 0)), apart=True))
    assert result.finished and not result.faults


SEMAPHORE = when("%p0", poll(value="%b") + "st.global.u32 [%y], %b; red.release.gpu.global.add.u32 [%f], 1;")


@pytest.mark.parametrize(
    ("head", "expected"), [("", "termination?"), ("in_order = true", ""), ("cooperative = true", "")]
)
def test_a_wait_for_another_block_needs_a_promise_that_it_starts(head, expected):
    assert verdict(SEMAPHORE, grid=3, head=head) == expected


@pytest.mark.parametrize(("grid", "expected"), [(3, ""), (1000, "termination?")])
def test_a_wait_for_a_block_that_is_left_out_is_no_fault(grid, expected):
    assert verdict(SEMAPHORE + SYNC, grid=grid, head="in_order = true", blocks=((2, 0, 0),)) == expected


def test_a_wait_that_no_block_ends_is_a_fault():
    result = outcome(
        when("%p0", "red.release.gpu.global.add.u32 [%f], 1;" + poll(value=4)), grid=3, blocks=((0, 0, 0),)
    )
    assert [fault.property for fault in result.faults] == ["termination"]
