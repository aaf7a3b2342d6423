"""Each rewrite rule and shortcut of certify.smt against Z3, for all values of variables of a few bits.

A rule is an expression that is built twice, by certify's constructors and for Z3. `K` takes each of the numbers beside
it, which lie on both sides of the rule's condition.
"""

import numpy as np
import pytest
import z3
from randomised import exact
from randomised.exact import counterexample, same
from support.terms import Doubter, fresh_terms, vocabularies  # noqa: F401

from certify.smt import bits, digits, logic, products, rewrite, sums, terms
from certify.smt.hints import factors
from certify.smt.models import Model, pivots
from certify.smt.ranges import Ranges
from certify.smt.scope import Scope
from certify.smt.solver import Solver
from certify.tactics.indices.preimages import preimages

KINDS = ("and", "or", "xor")
RULES = {
    # Quotients and remainders by constants.
    "div(s, K) + mod(s, K) * 32": (0, 1, -1, -3, 3, 8),
    "div(y + K, 16) + mod(y + K, 16) * 4": (-1, 0, 1, 16),
    "div(div(s, 2) + K, 3)": (0, 1, -1),
    "div(div(x, 2) * K + y * 6, 3)": (1, 2, -1),
    "div(div(h * 17, 32768) + y * K, 4)": (1, 4),
    "div(b * K + 2, 4) + mod(b * K + 2, 4) * 8": (3, -3, 7),
    "div(-b * K + 2, 4) + mod(ite(le(y, 3), 0, -1) * K + 2, 4) * 8": (3, -3, 7),
    "div(y * 4 + z + K, 8) + mod(y * 4 + z + K, 8) * 16": (0, 1, 4, -1),
    "div(mod(s, K), 4)": (8, 12, 6),
    "mod(mod(x, K) * 2 + z, 8)": (4, 6, 12),
    "mod(x + K, 2)": (1, 2),
    "div(u * K, 2048)": (683, 682, 684, 205, 1229),
    "div(x * K, 256)": (86, 85, 52, 37, 43),
    "div((x - K) * 171, 512)": (0, 3),
    # Quotients and remainders by terms.
    "div(z * n + w + K, n + 3) + mod(z * (n + 3) + w + K, n + 3) * 8": (0, 1, -1),
    "div(z * (n + 3) + w + K, n + 3)": (0, 1, -1),
    "div(s, n * K) + mod(s, n * K) * 16": (2, -2),
    "div(s, r + K) + mod(s, r + K) * 16": (0, 2, 3),
    "div(y, r + K) + mod(y, r + K) * 16": (0, 2, -3),
    "div(div(s, m - K), n) + mod(div(s, m - K), n) * 16": (0, 1, 2),
    "div(mod(y, m * n + K), n) + mod(mod(y, m * n + K), n) * 16": (0, 1),
    # Sums of digits.
    "wrap(y + K, 4, False) + wrap(s + K, 4, True) * 16": (-1, 0, 1),
    "wrap(x + y - div(wrap(x + y, 6, False), 3) * K, 6, False)": (3, 2),
    "x - div(x, 4) * K": (4, 3, -1),
    "div(s, 4) * K + mod(s, 4)": (4, 8),
    "div(mod(x, 4) + y, 4) * K + mod(x + y, 4)": (4, 8),
    "div(s, minimum(z + 3, 6 - K) - z) + mod(s, minimum(z + 3, 6 - K) - z) * 16": (0, 2, 3, 4),
    "mod(mod(s, n + K) * 3 + y, n)": (0, 1),
    "mod(x, 2) + mod(div(x, 2), 4) * K + div(x, 8) * 8": (2, 4),
    "mod(x, 4) + mod(div(x, K), 2) * 4": (4, 2, 3),
    "div(y, n - K) * (n - K) + mod(y, n - K)": (0, 1),
    "mod(y, m) + mod(div(y, m), n - K) * m + div(y, m * n) * m * n": (0, 1),
    "mod(h, 65536) + div(h, 65536) * K + mod(h, 4) - h": (65536, 1),
    # Bitwise operations.
    "bitwise(K, x, x, 4) + bitwise(K, 5, s, 4) * 16": KINDS,
    "bitwise(K, z * 4, w, 8) + bitwise(K, z * 2, w, 8) * 256": KINDS,
    "bitwise(K, x, z * 4, 8)": KINDS,
    "bitwise(K, s, y * 3, 4) + bitwise(K, 6, 12, 4) * 16": KINDS,
    "bitwise(K, z * 4 + w, z * 4 + b * 16, 8)": KINDS,
    "bitwise(K, b * 16 + 4, y, 8)": KINDS,
    "bitwise(K, s, -4, 16) + bitwise(K, y, 31, 8)": KINDS,
    "bitwise(K, z + w, b * 4, 8) + bitwise(K, z * w - b, b * 8, 8) * 256": KINDS,
    # Conditions.
    "le(K, y * 3 + z * 6)": (0, 1, 4, 63, 64),
    "both(le(K, div(s, 3)), le(div(x, 3), K + 4))": (-1, 1),
    "le(K, ite(le(y, 3), 5, 2))": (3, 5),
    "le(mod(bitwise('or', mod(x, 16), y, 8), K), 0)": (4, 3, 16, 32),
    "le(K, mod(bitwise('or', mod(x, 16), y, 8), 4))": (1, 2),
    "le(mod(bitwise(K, mod(x, 16), y, 8), 4), 0)": KINDS,
    "le(K, div(x, 16) * 16 + mod(x, 4) - z * 16)": (4, 3, 0, 1, 13),
    "le(K, div(x, 16) * 4 + div(y, 4) - z * 4)": (4, 3, 0, 1),
    "le(0, wrap(bitwise(K, mod(s, 256), mod(y - 3, 256), 8), 8, True))": KINDS,
    "lt(wrap(bitwise('or', mod(s, 256), mod(y - 3, 256), 8), 8, True), K)": (0, 1, -1),
    "le(K, ite(le(y, 3), 0, z))": (0, 1, 2),
    "eq(y * 2 + z * 4, K)": (-1, 0, 3, 6, 42),
    "eq(y * K + z, w + 8)": (3, 4, 5),
    "eq(y * 4 + z + K, 9)": (0, 1, -3),
    "eq(ite(le(y, 3), 5, 2), K)": (3, 4),
    "eq(ite(le(y, 3), 5, 0) + K, 4)": (1, -1),
    "either(both(le(x, 9), le(y, 3)), both(le(x, 9), lt(K, y)))": (3, 4),
    "either(le(x, 9), both(lt(K, x), le(y, 3)), both(lt(3, y), le(z, 1)))": (9, 10),
    "both(either(le(x, 9), le(y, 3)), lt(9, x), lt(K, y))": (3, 2),
    "both(le(x, 9), lt(K, x))": (9, 8),
    # Choices.
    "ite(le(y + K, s), y, s) + ite(le(y + K, s), s, y) * 32": (-1, 0, 1, 2),
    "ite(le(K, z), x + 5, x) + ite(le(1, b), x, x + K) * 128": (1, 3),
    "ite(eq(s, 0), x + s * z + K, x) + ite(le(y, 0), x + y * z + K, x) * 128": (0, 1),
    "ite(le(1, y), x + y * z + K, x)": (0, 1),
    "ite(le(K, mod(x, 5)), 0, mod(x, 5) + 1)": (4, 3),
    "ite(eq(mod(s, 3), 2), y, y + mod(s, 3) * 8 + K)": (8, 9),
    "ite(ne(y, 3), x * 4 + z * 2 + K, x * 4 + w * 6 + 1)": (1, 2, -3),
    "minimum(z + K, w + 3) + maximum(s * 2 + K, z * 4 + 1) * 8": (0, 1, 6),
    # Tables.
    "table([1, 3, 5, K], z) + table([1, 3, 5, K], r) * 16 + table([9, 1, 3, 5, K], z + 1) * 256": (7, 9),
    "table([K, 2, 2], n)": (2, 0),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_constructor_keeps_the_value_and_its_bounds_hold(rule):
    ours, theirs, meaning = vocabularies()
    for number in RULES[rule]:
        built, wanted = (eval(rule, names | {"K": number}) for names in (ours, theirs))
        if isinstance(built, terms.Bool):
            claims = [meaning(built) == wanted, meaning(logic.negate(built)) != wanted]
        else:
            forms = dict.fromkeys([built, sums.tidy(built), sums.expand(built), sums.tidy(sums.expand(built))])
            claims = [*(same(meaning(form), wanted) for form in forms), meaning.bounded(built)]
            claims.append(meaning(built).at(12) & ~bits.possible_ones(built, 12) == 0)
        assert counterexample(z3.And(*claims, meaning.sound_bounds())) is None, f"K = {number} gives {built}"


@pytest.mark.parametrize(
    "rule",
    [
        "minimum(y, n) + table([3, 1, 4, 1, 5], y) * 8 + f(y) * 64",
        "ite(either(le(y, 3), eq(y, x)), div(x, y), bitwise('xor', y, x, 4))",
    ],
)
def test_substituting_and_swapping_keep_the_value(rule):
    ours, theirs, meaning = vocabularies()
    built, y = eval(rule, ours), ours["y"].atom
    for text in ("z * 4 + 1", "mod(s, 16)", "n * 0"):
        value, wanted = eval(text, ours), eval(rule, theirs | {"y": eval(text, theirs)})
        changes = rewrite.Substitution({y: value}), rewrite.Swap({y: value})
        assert counterexample(z3.And([same(meaning(change(built)), wanted) for change in changes])) is None


def test_a_bound_variable_is_not_simplified_by_what_holds_outside():
    ours, _, _ = vocabularies()
    given, body = eval("both(le(x, 7), le(y, 3)), mod(x, 8) + mod(y, 4)", ours)
    total = terms.Function("sum", 0, 99, binds=ours["x"].free)
    assert Scope(Doubter(600), given)(terms.apply(total, terms.ONE, body)) is terms.apply(
        total, terms.ONE, eval("mod(x, 8) + y", ours)
    )


def test_the_fact_of_a_function_bounds_its_applications():
    ours, _, _ = vocabularies()
    g = terms.apply(terms.Function("g", 0, 63, fact=lambda atom: logic.le(atom.poly, atom.args[0])), ours["x"])
    assert [Scope(Doubter(600)).holds(test(g, ours["x"])) for test in (logic.le, logic.lt)] == [True, False]


def test_a_divisor_that_may_be_zero_is_not_taken_for_positive():
    ours, _, _ = vocabularies()
    gap = ours["x"] - ours["y"]
    assert [Ranges([gap - least]).of_divisor(gap)[0] > 0 for least in (0, 1)] == [False, True]


def test_each_value_that_is_ruled_out_at_an_end_moves_that_end_by_one():
    ours, _, _ = vocabularies()
    for given, least in (("ne(x, 3)", 4), ("both(ne(x, 3), ne(x, 4))", 5), ("ne(x, 4)", 3)):
        scope = Scope(Doubter(600), eval(f"both(le(3, x), {given})", ours))
        assert [scope.holds(logic.le(n, ours["x"])) for n in (least, least + 1)] == [True, False]


@pytest.mark.parametrize(("scale", "shift", "rest"), [(1, 0, 0), (2, 0, 0), (1, 1, 0), (1, 0, 1)])
def test_a_product_leaves_a_remainder_only_where_the_divisor_is_known_to_divide_it(scale, shift, rest):
    a, b, c = (terms.variable(name, 0, 99).poly for name in "abc")
    scope = Scope(Doubter(600), logic.le(digits.mod(a * b * scale + shift, 4), rest))
    points = [own for own in np.ndindex(9, 9, 3) if (own[0] * own[1] * scale + shift) % 4 <= rest]
    for factor, divisor in [(1, 2), (1, 4), (1, 8), (2, 8), (3, 8), (2, 16), (1, 3)]:
        for term in (a * b * c, a * b + a, a * c):
            remainder = digits.mod(term * factor + 1, divisor)
            simple = scope(remainder)
            for point in points:
                model = Model(dict(zip((a.atom, b.atom, c.atom), point, strict=True)).copy)
                assert model[simple] == model[remainder]
    assert (scope(digits.mod(2 * a * b * c, 8)) is terms.ZERO) == ((scale, shift, rest) == (1, 0, 0))


def test_the_bounds_of_a_remainder_carry_over_to_its_quotient_and_no_further():
    x = terms.variable("x", 0, 999).poly
    rest, left = digits.mod(x, 8), x - digits.div(x, 8) * 8
    known = Ranges([rest - 2, 5 - rest])
    assert [known.nonnegative(p) for p in (left - 2, left - 3, 5 - left, 4 - left)] == [True, False, True, False]


def test_a_minimum_is_large_only_if_both_its_sides_are():
    ours, _, _ = vocabularies()
    goal, x, y, z = eval("minimum(x, y) - z, x, y, z", ours)
    assert [Ranges(facts).nonnegative(goal) for facts in ([x - z], [y - z], [x - z, y - z])] == [False, False, True]


def test_nothing_follows_from_one_of_two_open_alternatives():
    ours, _, _ = vocabularies()
    claim, x = eval("either(le(9, x), le(y, 3)), x", ours)
    assert [len(Ranges(facts)._consequences(claim)) for facts in ([], [8 - x])] == [0, 1]


def test_equal_remainders_are_joined_only_with_the_quotients_of_numbers_as_far_apart():
    n, a, b, c, d = (terms.variable(name, 1, 99).poly for name in "nabcd")
    quotients, scope = logic.eq(digits.div(a, n), digits.div(b, n)), Scope(Doubter(600))
    for low, is_joined in (((c, d), False), ((a + c, b + c), True)):
        remainders = logic.eq(*(digits.mod(p, n) for p in low))
        system = logic.both(quotients, remainders)
        assert (scope._joined(system, remainders) is not system) == is_joined


# A hypothesis and a term, which for some `K` the hypothesis simplifies.
SIMPLIFIED = {
    ("le(x, K)", "mod(x, 8) + div(x, 8) * 16"): (7, 8),
    ("le(y * 3 + z * m, K)", "minimum(y, 4) + minimum(z, 2) * 8"): (2, 3, 14, 15),
    ("both(le(2, m), le(y * m, K))", "le(y, 4)"): (9, 10),
    ("le(K, y * 3 - z)", "le(4, y)"): (9, 10),
    ("le(y, n + K)", "minimum(y, n) + maximum(y, n) * 8"): (0, 1),
    ("lt(y, n + K)", "div(z * n + y, n) + mod(z * n + y, n) * 8"): (0, 1),
    ("le(z + K, n)", "div(w * n - z - 1, n)"): (0, 1),
    ("both(le(n, y), lt(y, 2 * n + K))", "mod(y, n)"): (0, 1),
    ("le(h, K)", "wrap(h, 16, False)"): (65535, 65536),
    ("le(K, h)", "wrap(h, 16, False)"): (65535, 65536),
    ("lt(y, m * n + K)", "lt(div(y, n), m)"): (0, 1),
    ("both(lt(z, m + K), lt(w, n))", "lt(z * n + w, m * n)"): (0, 1),
    ("both(le(K, r), le(z, w))", "le(z * r, w * r)"): (-1, 0),
    ("le(K, s)", "both(le(mod(s, n), s), le(div(s, n), s), lt(mod(s, n), n))"): (-1, 0),
    ("le(x, y + K)", "both(le(div(x, 4) * 4, y), le(minimum(x, u), y), le(bitwise('and', x, y + z, 8), y))"): (0, 1),
    ("le(y, K)", "le(ite(eq(b, 0), y, z) + minimum(y, n) + div(y, n) + mod(y, n + 4), 16)"): (4, 5),
    ("both(either(le(y, 3), le(x, 9)), lt(K, y))", "le(x, 9)"): (3, 2),
    ("both(le(y, s), le(s, y + K))", "either(eq(y, s), eq(x, 5))"): (0, 1),
    ("le(y + K, x)", "both(ne(x, y), ne(y - 1, x))"): (0, 1),
    ("both(le(y, 3), le(K, y))", "eq(x, 5)"): (3, 4),
    ("le(z, K)", "both(le(x, 7), eq(mod(x + z, 8), y))"): (0, 1),
    ("le(z, K)", "ite(le(x, 7), mod(x + z, 8), ite(le(z, 0), y, ite(le(y, 3), mod(y, 4), ite(eq(b, 0), w, n))))"): (
        0,
        1,
    ),
    ("both(lt(y, n + K), lt(x, n))", "eq(z * n + y, w * n + x)"): (0, 1),
    ("le(y, K)", "eq(z * 8 + y, w * 8 + 9)"): (7, 8, 9),
    ("lt(y, n + K)", "div(z * n + y, m * n) + mod(z * n + y, m * n) * 8"): (0, 1),
    ("both(le(z + K, y), le(z + K, w))", "le(z, minimum(y, w))"): (-1, 0),
    ("le(z + K, y)", "both(le(0, mod(x, y - z)), lt(mod(x, y - z), y - z))"): (0, 1),
    ("lt(y, m * n + K)", "lt(div(div(y, 2), n) * 2, m)"): (0, 1),
    ("both(lt(y, n + K), lt(x, n))", "eq(mod(y + z, n), mod(x + z, n))"): (0, 1),
    ("le(0, z)", "eq(div(y, n) * (n + K) + mod(y, n), y)"): (0, 1),
}


@pytest.mark.parametrize(("hypothesis", "rule"), SIMPLIFIED)
def test_simplifying_keeps_the_value_where_the_hypothesis_holds(hypothesis, rule):
    ours, theirs, meaning = vocabularies()
    changed = False
    for number in SIMPLIFIED[hypothesis, rule]:
        (given, built), (assumed, wanted) = (eval(f"{hypothesis}, {rule}", v | {"K": number}) for v in (ours, theirs))
        scope = Scope(Doubter(600), given)
        claims, changed = [same(meaning(scope(built)), wanted)], changed or scope(built) is not built
        if isinstance(built, terms.Poly):
            claims.append(meaning.bounded(built, *scope.ranges.interval(built)))
        claims += [meaning(part) for part in getattr(built, "conjuncts", ()) if scope.holds(part)]
        assert counterexample(z3.And(claims), assumed) is None, f"K = {number} gives {scope(built)}"
    assert changed


# A hypothesis, and a goal that follows for `K = 0` and not for `K = 1`.
DECIDED = [
    ("either(le(y, 3), le(y + z, 4 + K))", "le(y, 4)"),
    ("ne(y, x + K * 64)", "ne(bitwise('xor', y, div(y, 4), 8), bitwise('xor', x, div(x, 4), 8))"),
    ("eq(bitwise('xor', y, div(y, 2 - K), 8), bitwise('xor', x, div(x, 2 - K), 8))", "eq(x, y)"),
    ("either(le(y, 3 + K), both(le(y, 3), eq(z, 1)), eq(y, 0))", "le(bitwise('xor', y, z, 8), 3)"),
    (
        "both(le(bitwise('or', z, b, 8), 1), le(bitwise('or', w, y, 8), 1 + K))",
        "le(bitwise('xor', bitwise('or', z, b, 8), y, 8), 1)",
    ),
    ("le(f(x), 3 + K)", "le(bitwise('or', f(x), z, 8), 3)"),
    ("le(z, 2 + K)", "le(table([3, 1, 4, 9], z) + ite(eq(w, 0), div(y, n + 7), minimum(w, b)), 5)"),
]


@pytest.mark.parametrize(("hypothesis", "goal"), DECIDED)
def test_cases_and_enumeration_prove_what_z3_does(hypothesis, goal):
    ours, theirs, _ = vocabularies()
    for number in (0, 1):
        (given, built), (assumed, wanted) = (eval(f"{hypothesis}, {goal}", v | {"K": number}) for v in (ours, theirs))
        assert Scope(Doubter(600), given).proves(built) == (counterexample(wanted, assumed) is None) == (number == 0)


@pytest.mark.parametrize("slack", [0, 1])
def test_a_quotient_that_the_solver_rules_on_is_right(slack):
    ours, _, meaning = vocabularies()
    given, built = eval(f"both(le(h, 65537), ne(h, 65536), ne(h, 65537 + {slack})), wrap(h, 16, False)", ours)
    simple = Scope(Solver(600), given)(built)
    assert (simple is ours["h"]) == (slack == 0)
    assert counterexample(same(meaning(simple), meaning(built)), meaning(given)) is None


@pytest.mark.parametrize("slack", [0, 1])
def test_an_equation_splits_at_a_stride_only_if_the_solver_shows_that_the_rest_fits(slack):
    ours, _, meaning = vocabularies()
    given, gap = eval(f"both(le(y, n), ne(y, n + {slack}), lt(x, n)), z * n + y - w * n - x", ours)
    simple = Scope(Solver(600), given).zero(gap, [ours["n"]])
    assert (simple.kind == "all") == (slack == 0)
    assert counterexample(meaning(simple) == exact.eq(meaning(gap), 0), meaning(given)) is None


@pytest.mark.parametrize("other", ["n", "m"])
def test_numbers_with_equal_quotients_and_remainders_are_equal(other):
    ours, _, meaning = vocabularies()
    gap = eval(f"(div(y, n) - div(s, {other})) * 16 + mod(y, n) - mod(s, {other})", ours)
    simple = Scope(Doubter(600)).zero(gap)
    assert (simple is logic.eq(ours["y"], ours["s"])) == (other == "n")
    assert counterexample(meaning(simple) == exact.eq(meaning(gap), 0)) is None


@pytest.mark.parametrize("radix", [20, 21])
def test_a_quotient_that_is_written_another_way_counts_only_if_it_is_the_same(radix):
    ours, _, meaning = vocabularies()
    a, b = (
        digits.div(p * 16 + low, radix) * 16 + digits.mod(p * 8 + digits.div(low, 2), 10)
        for p, low in ((ours["x"], ours["y"]), (ours["w"], digits.mod(ours["h"], 16)))
    )
    gap = a - b
    simple = Scope(Solver(600)).zero(gap)
    assert any(atom.kind == "mod" and atom.args[1].value == 10 for atom in rewrite.atoms([simple])) == (radix != 20)
    assert counterexample(meaning(simple) == exact.eq(meaning(gap), 0)) is None


@pytest.mark.parametrize(
    ("short", "most", "divides"), [(0, 1023, True), (1, 1023, True), (2, 1023, False), (0, 9999, False)]
)
def test_a_reciprocal_divides_only_where_it_is_near_enough(short, most, divides):
    x, d = terms.variable("x", 0, most), terms.variable("d", 17, 32)
    built = digits.div(x.poly * (digits.div(terms.const(2**16 - short), d.poly) + 1), 2**16)
    assert (Scope(Doubter(600))(built) is digits.div(x.poly, d.poly)) == divides
    assert (
        all(a * ((2**16 - short) // b + 1) >> 16 == a // b for a in range(most + 1) for b in range(17, 33)) == divides
    )


def test_facts_about_products_are_true():
    ours, _, meaning = vocabularies()
    polys = eval("[z * n - w * n + r * n - y, r * m * z - r * m * w + s, s * r - z * r - div(y, r), n - z - 1]", ours)
    monomials = {m: None for p in polys for m in p.terms if len(m) > 1}
    facts = [*products.by_cases(factors.strided(polys, rewrite.atoms(polys)))]
    facts += products.by_signs(pair for m in monomials for pair in factors.bounded(m))
    assert len(facts) > 40 and counterexample(z3.And([meaning(fact) for fact in facts])) is None
    for p in (*polys, ours["z"] - ours["w"], ours["s"] - ours["z"]):
        scaled = [meaning(fact) for fact in products.by_signs(factors.scaled([p], monomials), [p])]
        assert counterexample(z3.And(scaled), meaning(logic.nonnegative(p))) is None
    chosen = pivots(monomials)
    assert all(sum(atom not in chosen for atom in monomial) <= 1 for monomial in monomials)


@pytest.mark.parametrize("number", [0, 1])
def test_a_preimage_gives_its_value(number):
    ours, _, meaning = vocabularies()
    p, given = eval(f"bitwise('xor', y, div(y, 4), 4) * 2 + b * {1 - number} + 3, ne(y, 5)", ours)
    leaves = terms.variables(p.free)
    least, columns = preimages(p, given, leaves)
    back = rewrite.Substitution({v: rewrite.table(c, p - least) for v, c in zip(leaves, columns, strict=True)})
    assert counterexample(z3.And(same(meaning(back(p)), meaning(p)), meaning(back(given))), meaning(given)) is None


@pytest.mark.parametrize("divisor", [2, 4, 6, 8, 16])
def test_a_congruent_term_has_the_same_remainder(divisor):
    ours, _, meaning = vocabularies()
    for p in eval(
        "[mod(x, 4) * mod(s, 8) * 2 - y, mod(mod(x, 6) * y + s, 4) * 3, mod(x * y, 2) * mod(s, 3) * 4]", ours
    ):
        gap = meaning(digits.mod(p, divisor) - digits.mod(digits.congruent(p, divisor), divisor))
        assert counterexample(same(gap, meaning(terms.ZERO))) is None
    assert digits.congruent(eval("mod(x, 4) * mod(s, 8) * 4", ours), divisor) is eval("x * s * 4", ours) or divisor == 6


def test_products_with_one_stride_are_in_the_order_of_their_counters():
    ours, _, meaning = vocabularies()
    facts = [*products.in_order(eval("le(s * z, s * w + y)", ours), ours["z"].free | ours["w"].free)]
    assert len(facts) == 2
    assert counterexample(z3.And([meaning(fact) for fact in facts])) is None
