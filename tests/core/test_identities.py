"""Two formulas are proved identical only where NumPy finds them equal, and in the ways that solutions often differ."""

from dataclasses import replace

import numpy as np
import pytest

from certify.core.identities import are_identical
from certify.core.theorems import Case
from certify.front.loader import LoadOptions, load
from certify.machine.contracts.expressions import Arguments, Scope, value_of
from certify.prove.session import session
from certify.tactics.standard import TACTICS

PTX = """.version 8.0
.target sm_86
.address_size 64
.visible .entry k(.param .u64 x, .param .u64 y, .param .u64 z) { ret; }
"""
CONTRACT = """grid = [1]
block = [1]
ensures = ["y[i] ~= {}", "z[i] ~= {}"]
[params]
x = "in f32[600]"
y = "out f32[3]"
z = "out f32[3]"
"""
RISING = ["{} + 2.0", "3.0 * {}", "max({}, 0.0)", "min({}, 1.0)", "min(max({}, -1.0), 1.0)", "tanh({})", "erf({})"]
RISING += ["({0} if {0} > 0.0 else 0.25 * {0})", "max({} - x[i], 0.0)"]
OTHERS = ["-{}", "abs({})", "max(-{}, 0.0)", "{0} * {0}", "({0} if {0} > 0.0 else -0.25 * {0})", "-tanh({})"]
OTHERS += ["{0} - 2.0 * max({0}, 0.0)", "{} * x[i]", "{0} - 2.0 * tanh({0})", "cos({})"]
TOTAL = "sum(j, 200, exp(x[j]))"
MASKED = "(x[{0}] if x[{0} + 200] < 0.5 else -inf)"
PAIRS = {
    "clamp": ("erf(min(max(x[i], -2.0), 2.0))", "erf(max(min(x[i], 2.0), -2.0))"),
    "magnitude_squared": ("abs(x[i]) * abs(x[i])", "x[i] * x[i]"),
    "ramps_multiplied": ("max(x[i], 0.0) * max(x[i], 0.0) * x[4]", "max(x[i], 0.0) * x[i] * x[4]"),
    "leaky": ("(x[i] if x[i] >= 0.0 else 0.25 * x[i])", "(x[i] * 0.25 if x[i] <= 0.0 else x[i])"),
    "order_of_maxima": ("exp(max(max(x[0], x[4]), max(x[2], x[3])))", "exp(max(x[3], max(x[0], max(x[2], x[4]))))"),
    "shifted_maxima": (
        "exp(max(max(x[0], x[4]), x[2]) + x[5])",
        "exp(max(x[2] + x[5], max(x[4] + x[5], x[0] + x[5])))",
    ),
    "power_of_logarithm": (f"exp(x[i] - log({TOTAL}))", f"exp(x[i]) / {TOTAL}"),
    "logarithm_of_quotient": (f"log(exp(x[i]) / {TOTAL})", f"x[i] - log({TOTAL})"),
    "two_divisors": ("x[i] / (x[3] * x[4])", "x[i] / x[3] / x[4]"),
    "root_of_two": ("erf(x[i] / 1.4142135)", "erf(x[i] * 0.7071067811865476)"),
    "masked_softmax": (
        f"exp({MASKED.format('i')} - maximum(m, 200, {MASKED.format('m')}))"
        f" / sum(j, 200, exp({MASKED.format('j')} - maximum(m, 200, {MASKED.format('m')})))",
        f"exp({MASKED.format('i')}) / sum(j, 200, exp({MASKED.format('j')}))",
    ),
    "empty_sum": ("sum(j, i, x[j])", "(sum(j, i, x[j]) if i > 0 else 0.0)"),
    "flat": ("sum(a, 3, sum(b, 200, x[a * 200 + b]))", "sum(j, 600, x[j])"),
    "transposed": ("sum(b, 200, sum(a, 3, x[a * 200 + b]))", "sum(j, 600, x[j])"),
    "padded": ("sum(a, 3, sum(b, 256, x[a * 256 + b] if a * 256 + b < 600 else 0.0) / 2.0)", "sum(j, 600, x[j]) / 2.0"),
    "mean_inside": (
        "sum(a, 3, sum(b, 200, abs(x[a * 200 + b] - sum(c, 3, sum(d, 200, x[c * 200 + d])))))",
        "sum(j, 600, abs(x[j] - sum(c, 600, x[c])))",
    ),
}
SLIPS = {
    "clamp": ("min(x[i], 2.0), -2.0", "min(x[i], 2.0), -1.0"),
    "magnitude_squared": ("x[i] * x[i]", "x[i] * abs(x[i])"),
    "ramps_multiplied": ("max(x[i], 0.0)", "x[i]"),
    "leaky": ("<= 0.0", "<= 1.0"),
    "order_of_maxima": ("max(x[2], x[4])", "min(x[2], x[4])"),
    "shifted_maxima": ("x[0] + x[5]", "x[0]"),
    "power_of_logarithm": ("200", "199"),
    "logarithm_of_quotient": ("- log", "+ log"),
    "two_divisors": ("/ x[4]", "/ x[3]"),
    "root_of_two": ("0.7071067811865476", "0.7072"),
    "masked_softmax": ("x[j + 200] <", "x[j + 201] <"),
    "empty_sum": ("i > 0", "i > 1"),
    "flat": ("600", "599"),
    "transposed": ("x[j]", "x[j / 2]"),
    "padded": ("600", "512"),
    "mean_inside": ("x[c]", "x[j]"),
}


def judged(folder, first, second):
    """Whether they are proved identical, and whether they agree on some samples."""
    (folder / "k.ptx").write_text(PTX)
    (folder / "k.toml").write_text(CONTRACT.format(first, second))
    (kernel,) = load(folder / "k.ptx", LoadOptions())
    formulas = [replace(own, buffer="y") for own in kernel.contract.ensures]
    kernel = replace(kernel, contract=replace(kernel.contract, ensures=tuple(formulas)))
    agree, random = True, np.random.default_rng(0)
    for shift, scale in [(0, 1), (0, 3), (-4, 1), (0, 0.1), (0.5, 0.1)] * 2:
        cells = (random.normal(shift, scale, 600)).astype(np.float32).view(np.uint32)
        scope = Scope(Arguments(kernel.contract, {}, {}, {"x": cells.__getitem__}), {"i": np.arange(3)}, 3, real=True)
        agree &= np.allclose(*(value_of(own.value, scope).value for own in formulas), rtol=1e-6)
    return session(lambda solver: are_identical(Case(kernel, solver, TACTICS).analysis), 600), agree


@pytest.mark.parametrize("function", RISING + OTHERS)
def test_only_a_rising_function_is_taken_out_of_a_maximum(tmp_path, function):
    inside, outside = f"maximum(j, 200, {function.format('x[j]')})", function.format("maximum(j, 200, x[j])")
    assert judged(tmp_path, inside, outside) == (function in RISING, function in RISING)


def test_a_falling_function_makes_a_minimum_of_a_maximum(tmp_path):
    assert judged(tmp_path, "maximum(j, 200, max(-x[j], 0.0))", "max(-minimum(j, 200, x[j]), 0.0)") == (True, True)


@pytest.mark.parametrize("name", PAIRS)
def test_two_ways_to_one_value_are_identical(tmp_path, name):
    assert judged(tmp_path, *PAIRS[name]) == (True, True)


@pytest.mark.parametrize("name", PAIRS)
def test_a_slip_in_one_of_them_is_not(tmp_path, name):
    assert judged(tmp_path, PAIRS[name][0], PAIRS[name][1].replace(*SLIPS[name])) == (False, False)


def test_a_divisor_that_the_second_lacks_is_not_excused(tmp_path):
    assert judged(tmp_path, "x[i] * x[4] / (x[3] * x[4])", "x[i] / x[3]") == (False, True)


def test_a_maximum_of_scores_that_may_all_be_masked_is_not_taken_for_a_number(tmp_path):
    top = f"maximum(m, 200, {MASKED.format('m')})"
    assert judged(tmp_path, f"x[i] + {top} - {top}", "x[i]")[0] is False
