"""A call is proved equal to its reference through all its launches, and a near twin of each is not."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import certify

torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
pytestmark = pytest.mark.torch
k = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("samples") / "kernels.py")))
X = torch.zeros(4, 96)


def check(function, reference, *args, **options):
    return certify.check_call(function, *(args or [X]), reference=reference, timeout=600, **options)


def findings(report):
    return [f for kernel in report.kernels for own in kernel["properties"] for f in own["findings"]]


def says(report, words):
    return any(words in finding["message"] for finding in findings(report))


def assumes(report, words):
    return any(words in text for kernel in report.kernels for text in kernel["assumptions"])


@pytest.mark.parametrize(("factor", "verdict"), [(1 / 3, "proved"), (0.3334, "refuted")])
def test_a_constant_stands_for_the_references_that_rounds_to_it(factor, verdict):
    assert check(lambda x: k.scale(x, factor), lambda x: x / 3).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(2.0, "proved"), (-2.0, "refuted")])
def test_values_are_followed_through_launches_and_pytorchs_operations(factor, verdict):
    report = check(lambda x: k.scale(k.scale(x, factor).tanh(), 0.5).t(), lambda x: (x + x).tanh().t() / 2)
    assert report.verdict == verdict and assumes(report, "which here come to tanh")


@pytest.mark.parametrize(
    ("padding", "dynamic", "verdict"), [(-math.inf, True, "proved"), (0.0, False, "proved"), (0.0, True, "refuted")]
)
def test_dynamic_sizes_show_the_padding_of_a_row(padding, dynamic, verdict):
    report = check(lambda x: k.softmax(x, padding), lambda x: x.softmax(1), torch.zeros(4, 8), dynamic=dynamic)
    assert report.verdict == verdict


@pytest.mark.parametrize(("n", "verdict"), [(384, "proved"), (383, "refuted")])
@pytest.mark.parametrize("atomic", [False, True])
def test_a_sum_is_gathered_from_its_parts(atomic, n, verdict):
    report = check(lambda x: k.squares(x, x.new_zeros(3), atomic, n).sum().sqrt(), torch.linalg.norm)
    assert report.verdict == verdict


@pytest.mark.parametrize(("slope", "verdict"), [(0.01, "proved"), (0.02, "refuted")])
def test_a_product_keeps_its_activation(slope, verdict):
    def reference(x, w):
        return torch.nn.functional.leaky_relu(x @ w.t())

    report = check(lambda x, w: k.leaky_linear(x, w, slope), reference, torch.zeros(16, 16), torch.zeros(16, 16))
    assert report.verdict == verdict


@pytest.mark.parametrize(("used", "verdict"), [(3, "proved"), (4, "refuted")])
def test_a_workspace_may_have_room_that_nothing_reads(used, verdict):
    assert check(lambda x: k.squares(x, x.new_empty(8))[:used].sum(), lambda x: (x * x).sum()).verdict == verdict


@pytest.mark.parametrize(("second", "verdict"), [(2, "proved"), (3, "unknown")])
def test_several_launches_may_fill_one_result(second, verdict):
    def halves(x):
        y = torch.empty_like(x)
        k.scale(x[:2], 2.0, y[:2]), k.scale(x[second:], 2.0, y[second:])
        return y

    assert check(halves, lambda x: 2 * x).verdict == verdict


def test_memory_that_was_never_written_is_not_cleared_by_a_zero():
    assert check(lambda x: k.scale(x, 2.0) + 0 * torch.empty_like(x), lambda x: 2 * x).verdict == "unknown"


@pytest.mark.parametrize(("mask", "verdict"), [(-1, "proved"), (15, "refuted")])
def test_indices_range_over_the_axis_that_they_pick_from_and_not_only_over_those_seen(mask, verdict):
    report = check(lambda t, ids: k.rows(t, ids, mask), lambda t, ids: t[ids], torch.zeros(50, 32), torch.arange(8))
    assert report.verdict == verdict and assumes(report, "`ids` are from 0 to below 50")


@pytest.mark.parametrize(("shift", "verdict"), [(0, "proved"), (1, "unknown")])
def test_the_range_of_computed_indices_is_proved_and_not_assumed(shift, verdict):
    def solution(table, ids):
        return k.rows(table, (ids + shift).int())

    def reference(table, ids):
        return table[ids] + 0 * table[ids + shift] if not shift else table[ids].roll(0) * 0 + table[(ids + 1) % 50]

    report = check(solution, reference, torch.zeros(50, 32), torch.arange(8))
    assert report.verdict == verdict and says(report, "could not show that the cells of `ids`") == bool(shift)


def test_a_shape_that_is_right_only_in_the_example_is_refuted():
    def solution(x):
        return k.scale(x.t().contiguous(), 2.0, torch.empty_like(x))

    assert check(solution, lambda x: 2 * x.t(), torch.zeros(8, 8)).verdict == "proved"
    report = check(solution, lambda x: 2 * x.t(), torch.zeros(8, 8), dynamic=True)
    assert report.verdict == "refuted" and says(report, "has the shape")


def test_the_root_of_a_size_does_not_fix_it():
    report = check(lambda x: k.scale(x, 0.125), lambda x: x / math.sqrt(x.shape[1]), torch.zeros(4, 64), dynamic=True)
    assert report.verdict == "refuted"


def test_an_accumulator_that_is_kept_between_calls_is_not_proved():
    kept = {}

    def solution(x):
        return k.squares(x, kept.setdefault("total", x.new_zeros(1)), atomic=True)[0]

    report = check(solution, lambda x: (x * x).sum())
    assert report.verdict == "unknown" and says(report, "a second call")


@pytest.mark.parametrize(("factor", "verdict"), [(2.0, "unknown"), (3.0, "refuted")])
def test_state_that_is_kept_leaves_the_launches_safe_and_the_first_call_open_to_refutation(factor, verdict):
    kept = {}

    def solution(x):
        kept["factor"] = kept.get("factor", x.new_ones(1))
        result = k.scale(x * kept["factor"], factor)
        kept["factor"] = kept["factor"] + 1
        return result

    report = check(solution, lambda x: 2 * x)
    assert report.verdict == verdict and len(report.kernels) == 1


def test_an_argument_that_only_the_solution_overwrites_is_listed():
    assert assumes(check(lambda x: k.scale(x, 2.0, x), lambda x: 2 * x), "no more use for `x`")
    assert not assumes(check(lambda x: k.scale(x, 2.0), lambda x: 2 * x), "no more use")
    assert check(lambda x: k.scale(x, 2.0), lambda x: x.mul_(2)).verdict == "refuted"


@pytest.mark.parametrize(("restored", "verdict"), [(["y"], "proved"), (None, "unknown")])
def test_a_tuner_must_restore_what_its_kernel_updates(restored, verdict):
    assert check(lambda x: k.tuned_in_place(x, restore_value=restored), lambda x: 2 * x).verdict == verdict


def test_code_whose_result_is_all_pytorchs_is_not_proved():
    assert check(lambda x: x + x, lambda x: 2 * x).verdict == "unknown"
    assert check(lambda x: (k.scale(x, 2.0), x + x)[1], lambda x: 2 * x).verdict == "unknown"


def test_a_literal_never_stands_for_a_constant_that_is_made_of_itself():
    report = check(lambda x: k.scale(x, 0.0), lambda x: (x.double() * (1 + 2e-8) - x.double()).float() * 1e8)
    assert report.verdict != "proved" and not says(report, "internal error")


def test_the_python_of_a_refutation_makes_its_inputs():
    (witness,) = [own["witness"] for own in findings(check(lambda x: k.scale(x, 2.0), lambda x: 3 * x))]
    printed = []
    names = {"reference": lambda x: 3 * x, "function": lambda x: 2 * x, "print": printed.append}
    exec(witness["python"].replace('"cuda"', '"cpu"'), names)
    assert printed == pytest.approx([float(witness["expected"]), float(witness["computed"])])


def test_a_launch_with_no_part_in_the_result_hides_no_refutation_of_its_twin():
    assert check(lambda x: (k.scale(x, 2.0), k.scale(x, 2.0))[0], lambda x: 3 * x).verdict == "refuted"


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (torch.tanh, "proved"),
        (torch.log, "unknown"),
        (lambda x: x.masked_fill(x < 0, -math.inf), "refuted"),
        (lambda x: x.new_empty(96, 4).t().contiguous(), "unknown"),
    ],
)
def test_a_zero_clears_only_what_is_finite(other, verdict):
    assert check(lambda x: k.blend(x, other(x), 0.0), lambda x: 2 * x).verdict == verdict


@pytest.mark.parametrize(("middle", "verdict"), [(4.0, "proved"), (5.0, "refuted")])
def test_each_configuration_has_its_own_floats(middle, verdict):
    assert check(lambda x: k.tuned_scale(x, [4.0, middle, 4.0]) / 2, lambda x: 2 * x).verdict == verdict


def test_what_the_hook_of_one_configuration_changes_is_not_known():
    def solution(x):
        return k.tuned_scale(own := x.clone(), [0.0, 0.0], pre_hook=lambda given: given["x"].zero_()) + own

    assert check(solution, torch.clone).verdict != "proved"


def test_two_views_of_one_tensor_share_its_range():
    edges = torch.arange(16).view(2, 8)
    report = check(lambda t, a, b: k.rows(t, b, 7), lambda t, a, b: t[b + 0], torch.zeros(50, 32), *edges)
    assert report.verdict == "refuted"


def test_computed_indices_may_have_a_smaller_range_than_what_they_come_from():
    report = check(
        lambda t, ids: k.rows(t, ids // 2), lambda t, ids: t[ids // 2], torch.zeros(25, 32), torch.arange(50)
    )
    assert report.verdict == "proved"


def test_rounding_that_only_one_side_does_is_no_difference():
    def reference(x):
        return (x / 3).half().float(), (x / 3).half()

    assert check(lambda x: (k.scale(x, 1 / 3), (x / 3).half()), reference).verdict == "proved"


class Weighted(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.weight, self.forward = torch.nn.Parameter(X.clone()), lambda x: forward(x, self.weight)


@pytest.mark.parametrize(("in_place", "verdict"), [(False, "proved"), (True, "unknown")])
def test_a_kernel_may_read_a_parameter_but_not_change_it(in_place, verdict):
    solution = Weighted(lambda x, weight: k.scale(weight, 2.0, weight if in_place else None) + x)
    assert check(solution, Weighted(lambda x, weight: 2 * weight + x)).verdict == verdict
