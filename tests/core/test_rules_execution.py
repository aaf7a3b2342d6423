"""Words, closed forms and trip counts against Z3, at small widths."""

import operator
from itertools import product

import pytest
import z3
from randomised import exact
from randomised.exact import Meaning, counterexample, same
from support.terms import (
    fresh_terms,  # noqa: F401
    vocabularies,
)

from certify.core.execution.trips import trip_count
from certify.core.execution.words import Word, Words
from certify.core.model.floats import Floats
from certify.smt import logic, terms
from certify.smt.scope import Scope
from certify.smt.solver import Solver
from certify.spec.ir import Reg
from certify.tactics.loops.carried import Recurrence
from certify.tactics.loops.limits import find_limits
from certify.tactics.loops.recurrences import closed_forms, prefetched

BITS = 4
OPERANDS = [("y", "s"), ("x", "-3"), ("-3", "x"), ("y + 1", "z"), ("y", "z * 3 + 16"), ("mod(x, 8) * 2 + 9", "20 * b")]


def bit(condition):
    return z3.If(condition, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1))


def widened(a, signed):
    return (z3.SignExt if signed else z3.ZeroExt)(BITS, a)


def ones(a):
    return sum(z3.ZeroExt(31, z3.Extract(k, k, a)) for k in range(BITS))


def low(d, a):
    return d.resize(a, 1, False)


# What the prover's domain is asked, and what Z3's bit-vectors give. `s` says whether the words are signed.
OPERATIONS = {
    "add": (lambda d, a, b, s: (d.sub if s else d.add)(a, b), lambda a, b, s: a - b if s else a + b),
    "mul": (lambda d, a, b, s: d.mul(d.mul(a, b), b if s else a), lambda a, b, s: a * b * (b if s else a)),
    "union": (
        lambda d, a, b, s: d.equal(
            d.bitwise("and", d.bitwise("or", a, b), d.const(6 if s else 12, BITS)), d.const(0, BITS)
        ),
        lambda a, b, s: bit((a | b) & (6 if s else 12) == 0),
    ),
    "mulhi": (Words.mulhi, lambda a, b, s: z3.Extract(2 * BITS - 1, BITS, widened(a, s) * widened(b, s))),
    "div": (Words.div, lambda a, b, s: a / b if s else z3.UDiv(a, b)),
    "rem": (Words.rem, lambda a, b, s: (z3.SRem if s else z3.URem)(a, b)),
    "shl": (lambda d, a, b, s: d.shl(b, a) if s else d.shl(a, b), lambda a, b, s: b << a if s else a << b),
    "shr": (Words.shr, lambda a, b, s: a >> b if s else z3.LShR(a, b)),
    "less": (Words.less, lambda a, b, s: bit(a < b if s else z3.ULT(a, b))),
    "equal": (lambda d, a, b, s: d.equal(a, d.const(0, BITS) if s else b), lambda a, b, s: bit(a == (0 if s else b))),
    "resize": (lambda d, a, b, s: d.resize(a, 2 * BITS, s), lambda a, b, s: widened(a, s)),
    "cut": (lambda d, a, b, s: d.resize(a, 1 + s, False), lambda a, b, s: z3.Extract(int(s), 0, a)),
    "join": (lambda d, a, b, s: d.join(*(a, b)[:: 1 - 2 * s]), lambda a, b, s: z3.Concat(*(b, a)[:: 1 - 2 * s])),
    "count": (
        lambda d, a, b, s: d.count("clz" if s else "popc", a),
        lambda a, b, s: ones(~(a | z3.LShR(a, 1) | z3.LShR(a, 2) | z3.LShR(a, 3)) if s else a),
    ),
    "select": (
        lambda d, a, b, s: d.select(d.less(a, b, True), *((low(d, a), low(d, b)) if s else (a, b))),
        lambda a, b, s: z3.Extract(0 if s else BITS - 1, 0, z3.If(a < b, a, b)),
    ),
    **{
        kind: (
            lambda d, a, b, s, kind=kind: d.bitwise(kind, *((low(d, a), low(d, b)) if s else (a, b))),
            lambda a, b, s, compute=compute: z3.Extract(0 if s else BITS - 1, 0, compute(a, b)),
        )
        for kind, compute in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items()
    },
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_word_has_the_low_bits_of_the_operation(name):
    (ours, theirs, meaning), (build, compute), words = vocabularies(), OPERATIONS[name], Words(Floats())
    for texts, signed in product(OPERANDS, (False, True)):
        a, b = (exact.exact(eval(text, theirs)).at(BITS) for text in texts)
        result = build(words, *(Word(terms.ZERO + eval(text, ours), BITS) for text in texts), signed)
        claim = meaning(result.term).at(result.bits) == compute(a, b, signed)
        assert counterexample(claim, b != 0 if name in ("div", "rem") else True) is None, (texts, signed, result)


# For registers `p` and `q` of four bits: first value, next value in iteration `t`, and whether there is a closed form.
RECURRENCES = [
    [("y", "p + n", True)],
    [("y", "mod(p + 3, 16)", True), ("z", "q + p", False)],
    [("y", "t * 2 + z", True)],
    [("z - 2", "t * 2 + z", True)],
    [("0", "p + 1", True), ("y", "div(mod(p, 16), 2)", True)],
    [("z", "mod(p + 1, 4)", True)],
    [("y", "mod(p + n, 4)", True)],
    [("y", "mod(p + 7, 6)", True)],
    [("-1", "ite(lt(2, wrap(p + 1, 4, True)), 0, p + 1)", True)],
    [("2", "ite(eq(mod(p, 16), 2), 0, p + 1)", True)],
    [("y", "q", True), ("z", "p", True)],
    [("y", "5 - p", True)],
    [("1", "p * 2", False)],
    [("0", "ite(eq(mod(p, 16), 0), 8, 0)", True)],
    [("1", "p * 3", True)],
]


@pytest.mark.parametrize("registers", RECURRENCES, ids=lambda registers: ", ".join(r[1] for r in registers))
def test_a_closed_form_is_right_by_induction(registers):
    ours, _, meaning = vocabularies()
    counter, now = terms.variable("t", 0), [terms.variable(name) for name in "pq"]
    ours |= {v.data: v.poly for v in (counter, *now)}
    recurrences = [
        Recurrence(Reg(v.data, BITS), v, *(terms.ZERO + eval(text, ours) for text in texts))
        for v, (*texts, _) in zip(now, registers, strict=False)
    ]
    closed = closed_forms(recurrences, counter, Scope(Solver(600)))
    assert [r.now in closed for r in recurrences] == [solved for *_, solved in registers]
    t = exact.call("t", 0, 63)
    first, this, following = (Meaning(meaning.known | {counter: at}) for at in (exact.Exact(0), t, t + 1))
    step = Meaning(this.known | {v: exact.unsigned(this(form).at(BITS)) for v, form in closed.items()})
    for r in (r for r in recurrences if r.now in closed):
        pairs = (first(closed[r.now]), first(r.first)), (following(closed[r.now]), step(r.following))
        assert counterexample(z3.And([a.at(BITS) == b.at(BITS) for a, b in pairs])) is None, closed


@pytest.mark.parametrize(
    "text", ["ite(lt(t + 1, n), f(t + 1), p)", "ite(eq(t, z), p, f(t * 2))", "ite(lt(t, n), f(p), p)"]
)
def test_a_prefetched_register_holds_what_the_last_iteration_left(text):
    ours, _, meaning = vocabularies()
    counter, now = terms.variable("t", 0), terms.variable("p", 0, 15)
    r = Recurrence(Reg("p", BITS), now, ours["y"], eval(text, ours | {"t": counter.poly, "p": now.poly}))
    form, t = prefetched(r, counter, now.free) or now.poly, exact.call("t", 0, 63)
    for at, value in ((exact.Exact(0), meaning(r.first)), (t + 1, Meaning({counter: t})(r.following))):
        given = {counter: at, now: value}
        assert counterexample(same(Meaning(given)(form), value)) is None, form


REPEATS = [
    "lt(t + 1, n)",
    "lt(t * 2 + z, s)",
    "le(t * m + 1, n)",
    "lt(wrap(y + t + 1, 4, False), n + 9)",
    "lt(wrap(y + t * 3 + 3, 4, False), n + 9)",
    "le(wrap(z + t + 1, 4, False), y)",
    "ne(t + 1, n)",
    "ne(t * 2 + 2, n)",
    "ne(wrap(n - t - 1, 4, False), 0)",
    "lt(0, wrap(s - t * 2, 4, True))",
    "lt(div(t + z, 2), m)",
    "lt(0, div(y - t * 3, 2))",
    "both(lt(t, n), lt(t * 2, y), le(z, 1))",
    "both(lt(t, n), ne(f(t), 0))",
    "both(lt(t, n), le(2, t + z))",
    "either(lt(t, n), eq(t, 7))",
    "lt(t * t, y)",
    "lt(t * r, n)",
    "lt(t * z, n)",
    "eq(t, y)",
    "both(lt(t, n), le(f(z), 3))",
]


@pytest.mark.parametrize("text", REPEATS)
def test_the_iterations_that_are_reached_are_among_those_found(text):
    ours, theirs, meaning = vocabularies()
    counter = terms.variable("t", 0)
    limits = find_limits(Scope(Solver(600)), counter, eval(text, ours | {"t": counter.poly}))
    plan, is_exact = limits.trips, limits.exact
    reached, claims = z3.BoolVal(True), []
    for t in map(exact.Exact, range(18)):
        at, repeats = Meaning(meaning.known | {counter: t}), eval(text, theirs | {"t": t})
        found = at(logic.every(plan.reached.values()))
        claims += [z3.Implies(reached, found), z3.Implies(z3.And(found, is_exact), reached)]
        claims += [z3.Implies(z3.And(reached, repeats), at(limit)) for limit in plan.reached]
        if plan.last:
            within = exact.le(t, meaning(plan.last))
            claims.append(within == reached if is_exact and plan.tight else z3.Implies(reached, within))
        reached = z3.And(reached, repeats)
    assert counterexample(z3.And(claims)) is None, plan


@pytest.mark.parametrize("text", [*REPEATS, "le(3, t)", "le(t * s, n)", "le(t * t, y)"])
def test_a_limit_counts_only_if_it_stays_false(text):
    ours, _, meaning = vocabularies()
    counter = terms.variable("t", 0)
    trips = trip_count(Scope(Solver(600)), counter, eval(text, ours | {"t": counter.poly}).conjuncts)
    at = Meaning(meaning.known | {counter: (t := exact.call("t", 0, 63))})
    claims = [z3.Implies(at(limit), at(reached)) for limit, reached in trips.reached.items()]
    if trips.last:
        found, within = at(logic.every(trips.reached.values())), exact.le(t, meaning(trips.last))
        claims.append(found == within if trips.tight else z3.Implies(found, within))
    assert counterexample(z3.And(claims)) is None, trips
