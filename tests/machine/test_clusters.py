"""Clusters, their shared memory and their barrier, and the barrier of a grid."""

from dataclasses import replace

import pytest
from support.orders import CLUSTER, PROXY, SYNC, expect, init, keep, kernel, outcome, put, story, verdict, wait, when

from certify.machine.replay import replay
from certify.machine.scenario import Scenario
from certify.spec import ir

PAIR = {"grid": 4, "head": "cluster = [2]"}
OTHER = "mov.u32 %r4, %cluster_ctarank; xor.b32 %r4, %r4, 1; mapa.shared::cluster.u32 %r5, %s, %r4;"
OTHER += "mapa.shared::cluster.u32 %r6, %m, %r4;"
WRITE, READ = "@%p0 st.shared.u32 [%s], %b;", OTHER + keep("%r5", "shared::cluster")
RELAXED = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
SWAPPED = {"grid": 4, "head": 'cluster = [2]\nensures = ["y[i] = (i / 64) ^ 1"]', "y": "out u32[256]"}


@pytest.mark.parametrize("blocks", [None, ((3, 0, 0),)])
def test_a_block_reads_its_peer_which_runs_even_if_not_named(blocks):
    assert verdict(WRITE + CLUSTER + READ + CLUSTER, blocks=blocks, **SWAPPED) == ""
    assert verdict(WRITE + CLUSTER + keep("%s"), blocks=blocks, **SWAPPED) == "ensures"


def test_a_generic_address_reaches_a_peer():
    read = OTHER + "cvta.shared.u64 %d2, tile; mapa.u64 %d2, %d2, %r4; ld.u32 %r1, [%d2];" + put("%r1")
    assert verdict(WRITE + CLUSTER + read + CLUSTER, **SWAPPED) == ""


def test_ranks_run_along_x_first():
    write = "mov.u32 %r7, %cluster_ctarank; @%p0 st.shared.u32 [%s], %r7;"
    check = OTHER + "ld.shared::cluster.u32 %r1, [%r5]; setp.ne.u32 %p4, %r1, %r4; @%p4 trap;"
    assert verdict(write + CLUSTER + check + CLUSTER, grid=[4, 4], head="cluster = [2, 2]") == ""


@pytest.mark.parametrize(
    ("first", "expected"), [(RELAXED, "race"), ("fence.acq_rel.cluster;" + RELAXED, ""), (SYNC, "race")]
)
def test_a_relaxed_arrival_releases_only_after_a_fence(first, expected):
    assert verdict(WRITE + first + READ + CLUSTER, **PAIR) == expected


def test_a_peer_must_have_started_and_not_exited():
    assert story(OTHER + "@%p0 st.shared::cluster.u32 [%r5], 1;" + CLUSTER, **PAIR).endswith("may not have started")
    assert story(WRITE + CLUSTER + READ, **PAIR) == (
        "thread 0 of block 1 reads tile[0] of block 0, but block 0 may have exited by then"
    )


def test_a_rank_outside_the_cluster_is_out_of_bounds():
    body = CLUSTER + "mapa.shared::cluster.u32 %r5, %s, 2; st.shared::cluster.u32 [%r5], 1;" + CLUSTER
    assert story(body, **PAIR) == "thread 0 of block 0 writes the shared memory of rank 2, but its cluster has 2 blocks"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("barrier.cluster.wait;", "barrier"),
        ("barrier.cluster.arrive; barrier.cluster.arrive;", "barrier"),
        (when("%p3", CLUSTER), ""),
        (when("%p0", CLUSTER) + when("!%p0", CLUSTER), ""),
        (when("%p0", "barrier.cluster.arrive.aligned;") + when("!%p0", "barrier.cluster.arrive.aligned;"), "barrier"),
        (when("%p2", CLUSTER) + SYNC, "barrier"),
    ],
)
def test_threads_arrive_and_wait_in_turn_or_exit(body, expected):
    assert verdict(body, **PAIR) == expected


def remote(scope=".release.cluster"):
    return f"mbarrier.arrive{scope}.shared::cluster.b64 _, [%r6];"


@pytest.mark.parametrize(
    ("start", "expected"),
    [(CLUSTER, ""), ("fence.mbarrier_init.release.cluster;" + RELAXED, ""), (SYNC + RELAXED, "barrier")],
)
def test_a_peer_signals_only_after_the_setup(start, expected):
    assert verdict(init(1) + start + OTHER + when("%p1", remote()) + wait(0), **PAIR) == expected


@pytest.mark.parametrize(
    ("release", "acquire", "expected"),
    [(".release.cluster", ".acquire.cluster", ""), ("", ".acquire.cluster", "race"), (".release.cluster", "", "race")],
)
def test_the_scopes_of_a_phase_cover_both_blocks(release, acquire, expected):
    send = when("%p0", "st.shared::cluster.u32 [%r5], 1;" + remote(release))
    assert verdict(init(1) + CLUSTER + OTHER + send + wait(0, how=acquire) + keep("%s"), **PAIR) == expected


def multicast(mask):
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
    send = when("%p3", f"mov.u16 %h1, {mask}; {copy} [%s], [%x], 16, [%m], %h1;")
    return init(1) + CLUSTER + when("%p0", expect(16) + send) + wait(0) + keep("%s + 4")


@pytest.mark.parametrize(("mask", "expected"), [(3, ""), (1, "barrier"), (7, "bounds")])
def test_a_multicast_reaches_the_blocks_of_its_mask(mask, expected):
    assert (
        verdict(multicast(mask), grid=2, head='cluster = [2]\nensures = ["y[i] = x[1]"]', y="out u32[128]") == expected
    )


@pytest.mark.parametrize(
    ("barrier", "end", "expected"), [("%r6", CLUSTER, ""), ("%r6", "", "race"), ("%m", CLUSTER, "barrier")]
)
def test_a_copy_between_blocks_needs_both_to_stay(barrier, end, expected):
    copy = f"cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r5 + 16], [%s], 16, [{barrier}];"
    body = init(1) + WRITE + PROXY + CLUSTER + OTHER + when("%p0", expect(16) + copy) + wait(0) + keep("%s + 16")
    assert verdict(body + end, **SWAPPED) == expected


def with_grid_barrier(grid):
    """Each block reads what the next has written before the barrier."""
    body = f"{put('%b')} {CLUSTER} add.u32 %r1, %b, 1; rem.u32 %r1, %r1, {grid}; mad.wide.u32 %d2, %r1, 256, %y;"
    own = kernel(
        body + "ld.global.u32 %r1, [%d2]; @%p0 st.shared.u32 [%s], %r1;",
        grid=grid,
        head="cooperative = true",
        y=f"out u32[{64 * grid}]",
    )
    return own, replace(
        own, body=tuple(replace(s, scope="grid") if isinstance(s, ir.WideBarrier) else s for s in own.body)
    )


def test_a_small_grid_is_run_whole_for_its_barrier():
    without, whole = with_grid_barrier(3)
    assert [fault.property for fault in replay(without, Scenario({})).faults] == ["race"]
    result = replay(whole, Scenario({}, ((1, 0, 0),)))
    assert result.finished and not result.faults and not result.doubts


def test_part_of_a_large_grid_stops_at_its_barrier_without_a_fault():
    result = replay(with_grid_barrier(1000)[1], Scenario({}, ((1, 0, 0),)))
    assert not result.finished and not result.faults and result.doubts


def test_a_grid_of_no_whole_clusters_is_not_launched():
    result = outcome(CLUSTER, grid=3, head="cluster = [2]")
    assert not result.finished and not result.faults
