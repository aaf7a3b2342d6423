"""Bulk copies: what they move, when they are over, and the fences that they need."""

import numpy as np
import pytest
from support.orders import PROXY, SYNC, expect, fetch, init, keep, kernel, put, story, verdict, wait, when
from support.ptx import simulate

ONE = init(1) + SYNC
OWN = "mad.lo.u32 %r3, %t, 4, %s;"
FILL = OWN + "st.shared.u32 [%r3], %t;"
STORE = "cp.async.bulk.global.shared::cta.bulk_group [%y], [%s], 256;"
COMMIT, DRAIN, READS = "cp.async.bulk.commit_group;", "cp.async.bulk.wait_group 0;", "cp.async.bulk.wait_group.read 0;"


def result(kernel_, x=None, shape=1024):
    x, y = np.arange(1024, dtype=np.uint32) if x is None else x, np.zeros(shape, np.uint32)
    outcome = simulate(kernel_, x=x, y=y, f=np.zeros(4, np.uint32))
    assert outcome.finished and not outcome.faults and not outcome.doubts
    return y


def test_a_copy_moves_its_bytes():
    y = result(kernel(ONE + when("%p0", expect(256) + fetch(256, source="%x + 32")) + wait(0) + OWN + keep("%r3")))
    assert y[:64].tolist() == list(range(8, 72))


def test_a_copy_is_in_flight_for_its_own_thread():
    assert story(ONE + when("%p0", expect(16) + fetch(16) + keep("%s") + wait(0))) == (
        "thread 0 of block 0 reads tile[0] and a bulk copy by thread 0 writes it, and that copy may still be in flight"
    )


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (PROXY + SYNC, ""),
        (SYNC + when("%p0", PROXY), ""),
        (SYNC + when("%p1", PROXY) + SYNC, ""),
        (SYNC + when("%p1", PROXY), "race"),
        (when("%p0", PROXY) + SYNC, "race"),
        ("fence.proxy.async.global;" + SYNC, "race"),
        (PROXY, "race"),
        (SYNC, "race"),
    ],
)
def test_a_proxy_fence_lies_between_a_store_and_a_copy(between, expected):
    assert verdict(FILL + between + when("%p0", STORE + COMMIT + DRAIN)) == expected


@pytest.mark.parametrize(("fence", "expected"), [(PROXY, ""), ("fence.proxy.async.shared::cta;", "race")])
def test_global_memory_needs_its_own_proxy_fence(fence, expected):
    assert verdict(ONE + put(1) + fence + SYNC + when("%p0", expect(16) + fetch(16, source="%y")) + wait(0)) == expected


def test_what_cp_async_wrote_needs_no_proxy_fence():
    copy = OWN + "cp.async.ca.shared.global [%r3], [%x], 4; cp.async.wait_all;"
    assert verdict(copy + SYNC + when("%p0", STORE + COMMIT + DRAIN)) == ""


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (COMMIT + READS, ""),
        (COMMIT + READS + FILL, ""),
        (COMMIT + READS + "ld.global.u32 %r1, [%y]; st.global.u32 [%f], %r1;", "race"),
        (COMMIT + DRAIN + "ld.global.u32 %r1, [%y]; st.global.u32 [%f], %r1;", ""),
        (COMMIT + FILL + DRAIN, "race"),
        (COMMIT + COMMIT + "cp.async.bulk.wait_group 1;", ""),
        (COMMIT + "cp.async.bulk.wait_group 1;", "race"),
        (COMMIT + "cp.async.wait_all;", "race"),
        (DRAIN, "race"),
    ],
)
def test_a_group_ends_the_reads_or_all(after, expected):
    assert verdict(FILL + PROXY + SYNC + when("%p0", STORE + after)) == expected


def test_a_block_outlasts_its_copies():
    assert story(ONE + when("%p0", expect(16) + fetch(16))) == (
        "thread 0 of block 0 writes tile[0] by a bulk copy, but block 0 may have exited by then"
    )


def test_a_copy_keeps_undefined_values_out_of_global_memory():
    assert verdict(when("%p0", STORE + COMMIT + DRAIN)) == "init"


def test_reductions_are_atomic():
    add = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%y], [%s], 256;"
    body = FILL + PROXY + SYNC + when("%p0", "COPY" + COMMIT + READS)
    assert result(kernel(body.replace("COPY", add), grid=3))[:64].tolist() == list(range(0, 192, 3))
    assert verdict(body.replace("COPY", STORE), grid=3) == "race"


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        (fetch(24), "alignment"),
        (fetch(16, to="%s + 8"), "alignment"),
        (fetch(16, source="%x + 4"), "alignment"),
        (fetch(32, to="%s + 4080"), "bounds"),
        (fetch(32, source="%x + 4080"), "bounds"),
    ],
)
def test_a_copy_is_aligned_and_in_bounds(copy, expected):
    assert verdict(ONE + when("%p0", copy)) == expected


def load_box(corner, size, to="%s"):
    copy = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    return ONE + when("%p0", f"{expect(size)} {copy} [{to}], [%x, {{{', '.join(map(str, corner))}}}], [%m];") + wait(0)


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_a_box_is_swizzled_and_has_zeros_outside(swizzle):
    columns, x = (swizzle or 16) // 4, np.arange(1, 6 * 40 + 1, dtype=np.uint32).reshape(6, 40)
    spelling = f"in u32[6, 40] tensormap [8, {columns}]" + f" swizzle {swizzle}" * bool(swizzle)
    y = result(kernel(load_box((36, -1), 32 * columns) + OWN + keep("%r3"), block=8 * columns, x=spelling), x)
    cells = np.arange(8 * columns)
    places = cells ^ cells // 32 % max(swizzle // 16, 1) * 4
    assert y[places].tolist() == np.pad(x, ((1, 1), (0, 32)))[:, 36 : 36 + columns].ravel().tolist()


def test_a_box_has_up_to_five_axes():
    x = np.arange(3 * 3 * 3 * 3 * 8, dtype=np.uint32).reshape(3, 3, 3, 3, 8)
    spelling = "in u32[3, 3, 3, 3, 8] tensormap [2, 2, 2, 2, 4]"
    y = result(kernel(load_box((4, 0, 1, 0, 1), 256) + OWN + keep("%r3"), x=spelling), x)
    assert y[:64].tolist() == x[1:, :2, 1:, :2, 4:].ravel().tolist()


def store_box(column, row):
    copy = f"cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%y, {{{column}, {row}}}], [%s];"
    return FILL + PROXY + SYNC + when("%p0", copy + COMMIT + DRAIN)


def test_a_box_is_stored_only_inside_and_from_0_on():
    spelling = "inout u32[5, 12] tensormap [8, 8]"
    y, expected = result(kernel(store_box(8, 3), y=spelling), shape=(5, 12)), np.zeros((5, 12))
    expected[3:, 8:] = np.arange(64).reshape(8, 8)[:2, :4]
    assert (y == expected).all()
    assert verdict(store_box(0, -1), y=spelling) == "bounds"


@pytest.mark.parametrize(
    ("column", "to", "expected"), [(4, "%s + 128", ""), (2, "%s", "alignment"), (0, "%s + 64", "alignment")]
)
def test_a_box_is_aligned(column, to, expected):
    assert verdict(load_box((column, 0), 256, to), x="in u32[8, 16] tensormap [8, 8]") == expected
