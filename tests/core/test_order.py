"""Order by named barriers: against an oracle, from PTX, and with tactics that lie."""

import pytest
from cases import Case, internal_errors, read_all, summary
from randomised import protocols
from support import corruption
from support.machine import kernel
from support.ptx import contract, lower, module, read

from certify.core.analysis import analyse
from certify.core.events import Sync
from certify.core.model.context import Context
from certify.core.model.sizes import symbolic_sizes
from certify.core.order.proposals import Relay
from certify.core.properties import barrier, race
from certify.diagnostics.errors import InputError
from certify.emit.ptx import emit_ptx
from certify.emit.sass.compiler import compile_kernel
from certify.front.loader import load
from certify.prove.driver import prove
from certify.smt.solver import Solver
from certify.smt.terms import ZERO, const
from certify.spec import ir
from certify.tactics import order
from certify.tactics.standard import TACTICS

CASES = read_all()
FULL, EMPTY = Sync("named", 1), Sync("named", 2)


def verdicts(result):
    return {p.name: p.verdict for p in result.properties}


def proved_without_search(text, name, tmp_path):
    """Whether a property's own obligations hold, whatever a run would show."""
    (path := tmp_path / "k.sm86").write_text(text)
    (loaded,), solver = load(path), Solver(600)
    analysis = analyse(Context(loaded, symbolic_sizes(loaded.contract, solver), solver, TACTICS))
    return all(o.scope.proves(o.goal) for o in {"race": race, "barrier": barrier}[name].obligations(analysis))


@pytest.mark.parametrize("seed", range(24))
def test_a_random_protocol_gets_the_verdict_of_all_its_interleavings(seed, tmp_path):
    roles = protocols.generate(seed)
    result, faults = Case("", protocols.source(roles), "").prove(tmp_path), protocols.faults(roles)
    assert result.verdict == ("refuted" if faults else "proved"), summary(result)
    assert verdicts(result)["barrier" if "barrier" in faults else "race"] != ("proved" if faults else "refuted")


def _foreign_counter(own):
    """An edge that holds of the consumer's iteration, which another instance's would replace."""
    (counter,) = own.trace.arrivals[EMPTY][-1].point.counters
    return [Relay(FULL, EMPTY, 64, counter.poly + 1)]


@pytest.mark.parametrize(
    "lie",
    [
        lambda own: [Relay(FULL, EMPTY, 64, own.phase.poly + 2)],
        lambda own: [Relay(FULL, EMPTY, t, const(10**6)) for t in (-1, 128, 4096)],
        lambda own: [Relay(FULL, Sync("named", 9), 64, const(10**6))],
        _foreign_counter,
    ],
)
def test_a_false_edge_is_not_kept(lie, monkeypatch, tmp_path):
    kept = []

    def relays(own):
        yield from lie(own)
        kept.extend(own.relays)

    monkeypatch.setattr(order, "relays", relays)
    assert verdicts(CASES["handoff/producers_run_two_ahead"].prove(tmp_path))["barrier"] == "refuted"
    assert not kept


def test_an_edge_through_a_thread_that_does_not_arrive_orders_nothing(monkeypatch, tmp_path):
    case = CASES["three_roles/middle_passes_on_too_soon"]
    monkeypatch.setattr(order, "relays", lambda own: [Relay(s, EMPTY, 64, const(10**6)) for s in own.barriers])
    assert not proved_without_search(case.text, "race", tmp_path)


@pytest.mark.parametrize("form", [lambda t: t.poly, lambda t: t.poly - 1, lambda t: ZERO])
def test_a_false_count_of_arrivals_is_not_used(form, monkeypatch, tmp_path):
    monkeypatch.setattr(order, "counts", lambda step, counter, scope: [form(counter)])
    assert not proved_without_search(CASES["handoff/producers_run_two_ahead"].text, "barrier", tmp_path)


def test_accesses_in_different_phases_are_never_paired(monkeypatch, tmp_path):
    pairs = []
    monkeypatch.setattr(race, "_pair", lambda *pair: pairs.append(pair))
    rounds = "(Store (at s tid.x) v) (Barrier) (Load v (at s (^ tid.x 1))) (Barrier)" * 30
    program = f"(reg i32 v) (MOV v 0) (If (>= tid.x 32) (Exit)) {rounds}"
    text = f"(kernel k (grid 1) (block 64) (shared s (i32 32)) (program {program}))"
    assert proved_without_search(text, "race", tmp_path)
    assert len(pairs) == 30


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("bar.sync 1, 64;", (1, 64, False, True, "")),
        ("bar.cta.arrive 15, 32;", (15, 32, True, True, "")),
        ("barrier.sync 3;", (3, None, False, False, "")),
        ("barrier.cta.arrive.aligned 2, 96;", (2, 96, True, True, "")),
        ("barrier.red.popc.u32 %r0, 4, 64, %p0;", (4, 64, False, False, "popc")),
        ("bar.red.and.pred %p1, 5, %p0;", (5, None, False, True, "and")),
    ],
)
def test_a_barrier_is_read_from_ptx(code, expected):
    (s,) = (s for s in lower(code).body if isinstance(s, ir.Barrier))
    assert (s.number.value, s.count and s.count.value, s.arrive, s.aligned, s.reduce) == expected


@pytest.mark.parametrize("code", ["bar.sync 16, 64;", "bar.arrive 1;", "bar.sync 1, 64, 2;"])
def test_a_barrier_that_ptx_does_not_have_is_bad_input(code):
    with pytest.raises(InputError):
        lower(code)


def test_named_barriers_are_emitted_as_ptx_and_refused_as_machine_code():
    program = """(reg i32 c) (If (< tid.x 32) (Barrier.ARRIVE 1 64) (Else (Barrier 1 64)))
        (Barrier.POPC c (< tid.x 9) (+ 2 (>> tid.x 5)) 32) (Store (at y tid.x) c)"""
    source = kernel("(out y (u32 64)) (grid 1) (block 64)", program)
    (again,) = read(emit_ptx(source), contract({"y": "out u32[64]"}, block=64))
    barriers = [(s.arrive, s.count.value, s.reduce) for s in ir.walk(again.body) if isinstance(s, ir.Barrier)]
    assert sorted(barriers) == [(False, 32, "popc"), (False, 64, ""), (True, 64, "")]
    assert prove(again, 600).verdict == "proved"
    with pytest.raises(InputError, match="barrier with a thread count"):
        compile_kernel(source)


START = "ld.param.u64 %d0, [y]; mov.u32 %r1, %tid.x;"
RAISE = "setp.gt.u32 %p0, %r1, %r0; @%p0 red.global.max.u32 [%d0], %r1;"
# Cell 0 starts below 4, and then picks a cell to update.
INDEX = "mad.wide.u32 %d1, %r0, 4, %d0; red.global.add.u32 [%d1], 0;"


def checked(body):
    (own,) = read(module(f"{START} {body}"), contract({"y": "inout u32[4] values 0..4"}, block=64))
    return prove(own, 600)


@pytest.mark.parametrize("manner", ["volatile", "relaxed.gpu"])
def test_a_volatile_or_relaxed_load_may_meet_an_atomic(manner):
    result = checked(f"ld.{manner}.global.u32 %r0, [%d0]; {RAISE}")
    assert result.verdict == "proved", summary(result)
    assert race.UNSTEADY in result.assumptions


def test_it_may_then_read_what_a_later_atomic_leaves():
    assert verdicts(checked(f"ld.volatile.global.u32 %r0, [%d0]; {INDEX} {RAISE}"))["bounds"] != "proved"


def test_one_that_a_barrier_orders_is_followed():
    result = checked(f"ld.volatile.global.u32 %r0, [%d0]; bar.sync 0; {INDEX} {RAISE}")
    assert result.verdict == "proved", summary(result)
    assert race.UNSTEADY not in result.assumptions


@pytest.mark.parametrize(
    "body",
    [
        f"ld.global.u32 %r0, [%d0]; {RAISE}",
        "ld.volatile.global.u32 %r0, [%d0]; setp.eq.u32 %p0, %r0, %r1; @%p0 st.volatile.global.u32 [%d0], 3;",
    ],
)
def test_any_other_meeting_is_a_race_whatever_a_tactic_says(body, monkeypatch):
    monkeypatch.setattr(order, "unsteady", lambda context, trace: [access.statement for access in trace.accesses])
    assert verdicts(checked(body))["race"] == "refuted"


@pytest.mark.parametrize(("offset", "verdict"), [(8, "proved"), (4, "refuted")])
def test_atomics_of_two_widths_race_where_they_overlap(offset, verdict):
    result = checked(f"red.global.add.u64 [%d0], 1; red.global.add.u32 [%d0+{offset}], 1;")
    assert verdicts(result)["race"] == verdict and not internal_errors(result)


def test_no_deputy_signals_in_a_turn_before_the_first(tmp_path, monkeypatch):
    honest = TACTICS.pipelines.turns_after
    monkeypatch.setattr(
        TACTICS.pipelines, "turns_after", lambda *args: ((link, const(-1)) for link, _ in honest(*args))
    )
    monkeypatch.setattr(corruption.Liar, "wrap", lambda self, tactics: tactics)
    case = read_all()["store_between_two_loads/threads_store_what_they_read"]
    assert corruption.attempt(case, tmp_path, seed=0)[0] == "not proved"
