"""Cost notes of kernels with bulk copies and mbarriers."""

from support.orders import SYNC, expect, fetch, init, keep, kernel, wait, when

from certify.costs.estimate import estimate


def test_only_the_accesses_of_warps_have_costs():
    body = init(1) + SYNC + when("%p0", expect(512) + fetch(512)) + wait(0) + "mad.lo.u32 %r3, %t, 8, %s;" + keep("%r3")
    costs = estimate(kernel(body))
    assert not costs.problem
    assert [(row.kind, row.cost) for row in costs.accesses] == [("load", 2), ("store", 4)]
