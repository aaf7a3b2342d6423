"""`wgmma` and `setmaxnreg`."""

from dataclasses import replace

import numpy as np
import pytest
from support.orders import PROXY, SYNC, arrive, init, kernel, put, story, verdict, wait, when
from support.ptx import simulate

from certify.machine.replay import replay
from certify.machine.scenario import Scenario

FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
DRAIN = "wgmma.wait_group.sync.aligned 0;"
SUMS, FACTORS = "{%r10, %r11, %r12, %r13}", "{%r14, %r15, %r16, %r17}"
FILL = """mad.lo.u32 %r3, %t, 16, %s; mad.wide.u32 %d2, %t, 16, %x;
ld.global.v4.u32 {%r14, %r15, %r16, %r17}, [%d2]; st.shared.v4.u32 [%r3], {%r14, %r15, %r16, %r17};
bfe.u32 %r4, %s, 4, 14; cvt.u64.u32 %d3, %r4; or.b64 %d3, %d3, 0x1000080000;
mov.u32 %r10, 0; mov.u32 %r11, 0; mov.u32 %r12, 0; mov.u32 %r13, 0;
"""
"""%d3 describes 64 rows of 32 bytes, in blocks of 8 rows and 16 bytes."""
READY = FILL + PROXY + SYNC
USE, OVERWRITE = put("%r10"), "st.shared.u32 [%s], 1;"


def product(left="%d3", sums=SUMS, columns=8):
    return f"wgmma.mma_async.sync.aligned.m64n{columns}k32.s32.u8.u8 {sums}, {left}, %d3, 1;"


WHOLE = FENCE + product() + COMMIT


def test_a_product_has_the_values_that_its_descriptors_name():
    x, y = np.random.default_rng(0).integers(0, 1 << 32, 1024, np.uint32), np.zeros(1024, np.uint32)
    outcome = simulate(kernel(READY + WHOLE + DRAIN + USE, block=128), x=x, y=y, f=np.zeros(4, np.uint32))
    rows = x[:512].view(np.uint8).reshape(8, 2, 8, 16).swapaxes(1, 2).reshape(64, 32).astype(int)
    t = np.arange(128)
    assert not outcome.faults and not outcome.doubts
    assert (y[:128] == (rows @ rows[:8].T)[t // 32 * 16 + t % 32 // 4, t % 4 * 2]).all()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (WHOLE + USE + DRAIN, "race"),
        (FENCE + product() + DRAIN + USE, "race"),
        (WHOLE + "wgmma.wait_group.sync.aligned 1;" + USE, "race"),
        (WHOLE + COMMIT + "wgmma.wait_group.sync.aligned 1;" + USE, ""),
        (WHOLE + "mov.u32 %r9, %r10;" + DRAIN + put("%r9"), ""),
        (WHOLE + "mov.u32 %r9, %r10;" + put("%r9") + DRAIN, "race"),
        (WHOLE + "mov.u32 %r9, %r10; mov.u32 %r10, %r9;" + product() + COMMIT + DRAIN + USE, ""),
        (WHOLE + "mov.u32 %r10, 0;" + DRAIN + USE, "race"),
        (WHOLE + FENCE + product(left=SUMS, sums=FACTORS) + COMMIT + DRAIN, "race"),
        (WHOLE + FENCE + product(sums=f"{SUMS[:-1]}, {FACTORS[1:]}", columns=16) + COMMIT + DRAIN, "race"),
        (FENCE + product(FACTORS) + COMMIT + "add.u32 %r14, %t, 1;" + DRAIN, "race"),
        (FENCE + product(FACTORS) + product(sums=FACTORS) + COMMIT + DRAIN, "race"),
        (FENCE + product(FACTORS) + COMMIT + put("%r14") + DRAIN + "add.u32 %r14, %t, 1;", ""),
    ],
)
def test_registers_are_in_flight_until_the_wait(body, expected):
    assert verdict(READY + body, block=128) == expected


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("", "race"),
        ("add.u32 %r10, %t, 1;" + FENCE, ""),
        (FENCE + "add.u32 %r10, %t, 1;", "race"),
        (FENCE + "add.u32 %r14, %t, 1;", "race"),
        (FENCE + "mov.u32 %r10, 5;", ""),
        (FENCE + "add.u32 %r9, %t, 1; mov.u32 %r10, %r9;", "race"),
    ],
)
def test_a_fence_follows_other_writes_to_the_registers(before, expected):
    assert verdict(READY + before + product(FACTORS) + COMMIT + DRAIN + USE, block=128) == expected


def test_factors_need_order_and_a_proxy_fence():
    assert story(FILL + SYNC + WHOLE + DRAIN, block=128).endswith("with no proxy fence between them")
    assert verdict(FILL + PROXY + WHOLE + DRAIN, block=128) == "race"


def test_one_thread_s_wait_ends_the_reads_of_its_warpgroup():
    assert verdict(READY + WHOLE + DRAIN + when("%p1", OVERWRITE), block=128) == ""
    assert story(READY + WHOLE + SYNC + when("%p1", OVERWRITE) + DRAIN, block=128).endswith("may still be in flight")


def test_a_wait_ends_nothing_of_another_warpgroup():
    assert verdict(READY + WHOLE + DRAIN + when("%p1", OVERWRITE), block=256) == "race"
    assert verdict(READY + WHOLE + DRAIN + SYNC + when("%p1", OVERWRITE), block=256) == ""


def test_a_product_orders_no_plain_access():
    body = "@%p0 st.global.u32 [%f], 1;" + WHOLE + DRAIN + "@%p1 st.global.u32 [%f], 2;"
    assert verdict(READY + body, block=128) == "race"


@pytest.mark.parametrize(("end", "expected"), [(DRAIN, ""), ("", "barrier")])
def test_a_finished_product_keeps_its_warpgroup_from_being_lapped(end, expected):
    body = init(1) + READY + when("%p0", arrive()) + wait(0) + WHOLE + end + when("%p0", arrive())
    assert verdict(body + DRAIN, block=128) == expected


@pytest.mark.parametrize(
    ("body", "block", "told"),
    [
        (WHOLE, 96, "its warpgroup has only 96 threads"),
        (when("%p2", WHOLE + DRAIN) + SYNC, 128, "thread 32 of its warpgroup exits without doing so"),
        ("@%p2 add.u64 %d3, %d3, 16;" + WHOLE, 128, "differ in an operand of this `wgmma`"),
        (when("%p2", "setmaxnreg.dec.sync.aligned.u32 24;"), 128, "exits without doing so"),
    ],
)
def test_the_whole_warpgroup_takes_part(body, block, told):
    assert story(READY + body + DRAIN, block=block).endswith(told)


def test_the_warps_need_not_come_at_one_time():
    body = when("!%p2", "bar.sync 1, 128;") + WHOLE + when("%p2", "bar.arrive 1, 128;") + DRAIN + USE
    assert verdict(READY + body, block=128) == ""


@pytest.mark.parametrize(
    ("registers", "given", "wanted", "fits"), [(None, 40, 232, True), (None, 40, 240, False), (160, 40, 232, False)]
)
def test_warpgroups_take_only_the_registers_that_others_give(registers, given, wanted, fits):
    body = f"@%p4 setmaxnreg.inc.sync.aligned.u32 {wanted}; @!%p4 setmaxnreg.dec.sync.aligned.u32 {given};"
    own = replace(kernel("setp.lt.u32 %p4, %t, 256;" + body, block=384), registers=registers)
    result = replay(own, Scenario({}))
    assert result.finished == fits
    assert [f"waits for {wanted} registers" in fault.finding.message for fault in result.faults] == [True] * (not fits)
