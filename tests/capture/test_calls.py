"""`check_call` with no reference and no GPU: the contract that each launch gets."""

import math
import threading
from contextlib import suppress

import pytest
from support.traces import assumed, messages, verdicts

import certify
from certify import check_call

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(("slack", "verdict"), [(0, "proved"), (1, "refuted")])
def test_a_launch_is_checked_against_the_shapes_of_its_tensors(torch, tritons, slack, verdict):
    report = check_call(tritons.copied, torch.ones(1000), slack)
    assert verdicts(report) == [verdict]
    assert ("reads x[1000]" in messages(report)) == bool(slack)


@pytest.mark.parametrize(("n", "expected"), [(512, ["proved", "proved"]), (384, ["proved", "refuted"])])
def test_every_configuration_of_a_tuned_kernel_is_checked(torch, tritons, n, expected):
    assert verdicts(check_call(tritons.copied_with_tuning, torch.ones(n))) == expected


def test_the_gaps_of_a_view_are_out_of_bounds(torch, tritons):
    assert check_call(lambda x: tritons.copied(x[:100]), torch.ones(200))
    assert check_call(lambda x: tritons.copied(x[::2]), torch.ones(200)).verdict == "refuted"


@pytest.mark.parametrize(("start", "verdict"), [(1000, "proved"), (16, "refuted")])
def test_two_views_of_one_tensor_may_race(torch, tritons, start, verdict):
    def shifted(x):
        tritons.copy[tritons.blocks(1000)](x[:1000], x[start : start + 1000], 1000, 0, 128)

    assert check_call(shifted, torch.ones(2000)).verdict == verdict


def test_a_repeated_launch_is_proved_once(torch, tritons):
    assert verdicts(check_call(lambda x: [tritons.copied(x) for _ in range(5)], torch.ones(1000))) == ["proved"]


@pytest.mark.parametrize(("last", "verdict"), [(1000, "proved"), (1008, "refuted")])
def test_launches_that_differ_only_in_their_numbers_are_proved_together(torch, tritons, last, verdict):
    def steps(y):
        for step, n in enumerate([1000] * 7 + [last - 1]):
            tritons.fill[(8,)](y, 0.5 * step, n)

    report = check_call(steps, torch.ones(1000))
    assert report.verdict == verdict
    assert verdict == "refuted" or len(report.kernels) == 1


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan, 1e300, 1e-60, -0.0])
def test_any_float_can_be_an_argument(torch, tritons, value):
    assert check_call(lambda y: tritons.fill[(8,)](y, value, 1000), torch.ones(1000))


@pytest.mark.parametrize(("make", "verdict"), [("zeros", "proved"), ("empty", "refuted")])
def test_memory_from_empty_is_undefined(torch, tritons, make, verdict):
    report = check_call(lambda: tritons.copied(getattr(torch, make)(1000, device="cuda")))
    assert report.verdict == verdict
    assert "no thread writes" not in messages(report)


@pytest.mark.parametrize(
    ("then", "verdict"),
    [
        (lambda y, tritons: y[1000:].zero_(), "proved"),
        (lambda y, tritons: tritons.fill[(1,)](y[1000:], 0.0, 24), "proved"),
        (lambda y, tritons: None, "refuted"),
        (lambda y, tritons: y.mul_(2), "refuted"),
        (lambda y, tritons: tritons.fill[(8,)](y, 1.0, 1000), "refuted"),
    ],
)
def test_an_output_may_be_left_unfinished_only_for_a_later_write(torch, tritons, then, verdict):
    def partly():
        tritons.fill[(8,)](y := torch.empty(1024, device="cuda"), 1.0, 1000)
        then(y, tritons)

    assert check_call(partly).verdict == verdict


@pytest.mark.parametrize(("greatest", "verdict"), [(49, "proved"), (50, "refuted")])
def test_the_range_of_an_index_tensor_is_assumed_and_checked_against_its_cells(torch, tritons, greatest, verdict):
    report = check_call(tritons.gathered, torch.ones(50, 32), torch.tensor([3, 0, greatest]))
    assert report.verdict == verdict
    assert "from 0 to below 50" in assumed(report)
    assert ("those that were seen are" in assumed(report)) == (verdict == "proved")


def test_indices_that_a_kernel_wrote_are_not_taken_for_those_seen_before(torch, tritons):
    def overwritten(table, rows):
        tritons.fill[(1,)](rows, 77, 3)
        tritons.gathered(table, rows)

    assert "no values to check that against" in assumed(check_call(overwritten, torch.ones(50, 32), torch.arange(3)))


@pytest.mark.parametrize(("least", "verdict"), [(1, "proved"), (0, "refuted")])
def test_indices_may_count_from_one(torch, tritons, least, verdict):
    assert check_call(tritons.gathered, torch.ones(50, 32), torch.tensor([least, 50]), 1).verdict == verdict


def test_dynamic_sizes_show_a_fault_that_this_size_hides(torch, tritons):
    def whole_blocks(x, is_asserted):
        assert not is_asserted or x.numel() % 128 == 0
        tritons.unmasked[tritons.blocks(x.numel())](x, torch.empty_like(x), 128)

    assert check_call(whole_blocks, torch.ones(512), False)
    assert check_call(whole_blocks, torch.ones(512), False, dynamic=True).verdict == "refuted"
    assert check_call(whole_blocks, torch.ones(512), True, dynamic=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_check_gives_the_saved_contracts_the_same_verdicts(torch, tritons, tmp_path, dynamic):
    def program(x, table, rows):
        return tritons.copied(x), tritons.copied(x, 1), tritons.gathered(table, rows)

    given = torch.ones(1000), torch.ones(50, 32), torch.arange(7)
    report = check_call(program, *given, dynamic=dynamic, contracts=tmp_path)
    assert sorted(verdicts(report)) == sorted(verdicts(certify.check(tmp_path))) == ["proved", "proved", "refuted"]


@pytest.mark.parametrize(("slack", "verdict"), [(0, "proved"), (1, "refuted")])
def test_the_backward_pass_and_other_threads_are_captured(torch, tritons, slack, verdict):
    def backward(x):
        (y := x * 2).register_hook(lambda gradient: tritons.copied(gradient.contiguous(), slack))
        y.sum().backward()

    def in_a_thread():
        thread = threading.Thread(target=lambda: tritons.copied(torch.ones(1000).cuda(), slack))
        thread.start()
        thread.join()

    assert verdicts(check_call(backward, torch.ones(1000, requires_grad=True))) == [verdict]
    assert verdicts(check_call(in_a_thread)) == [verdict]


def test_code_that_launches_nothing_is_unknown(torch):
    report = check_call(torch.sin, torch.ones(4))
    assert report.verdict == "unknown"
    assert "launches no kernel" in messages(report)


@pytest.mark.parametrize("caught", [(), RuntimeError])
def test_a_branch_on_values_is_unknown_even_if_the_program_catches_the_error(torch, tritons, caught):
    def branches(x):
        with suppress(caught):
            if tritons.copied(x).sum() > 0:
                tritons.copied(x, 1)

    report = check_call(branches, torch.ones(1000))
    assert verdicts(report) == ["proved", "unknown"]
    assert "needs the values of a tensor" in messages(report)


def test_a_launch_that_cannot_be_captured_names_a_release_of_triton_that_is_not_supported(torch, tritons, monkeypatch):
    monkeypatch.setattr("triton.__version__", "9.1.0")
    monkeypatch.delattr("triton.next_power_of_2")
    report = check_call(torch.sin, torch.ones(4))
    assert report.verdict == "unknown"
    assert "Triton 9.1.0 is not among" in str(report)


def test_pytorch_is_left_as_it_was(torch, tritons):
    before = dict(vars(torch.cuda))
    with pytest.raises(ZeroDivisionError):
        check_call(lambda x: (tritons.copied(x), 1 / 0), torch.ones(1000))
    assert all(vars(torch.cuda)[name] is before[name] for name in ("is_available", "Stream", "synchronize"))
    assert not torch.ones(1, device="meta").is_cuda


@pytest.mark.parametrize(("slack", "verdict"), [(0, "proved"), (1, "refuted")])
def test_the_kernel_of_a_custom_operator_is_captured(torch, tritons, slack, verdict):
    schema = "(Tensor x) -> Tensor"
    operator = torch.library.custom_op(f"samples::copy{slack}", mutates_args=(), schema=schema)
    report = check_call(operator(lambda x: tritons.copied(x, slack)), torch.ones(1000))
    assert verdicts(report) == [verdict] and "out f32[1000]" in assumed(report)


def test_a_checkpoint_with_no_values_does_not_replace_a_real_one(torch, tritons, tmp_path):
    torch.save({"x": torch.ones(3)}, path := tmp_path / "model.pt")
    assert check_call(lambda x: torch.save({"x": tritons.copied(x)}, path), torch.ones(1000))
    assert torch.load(path)["x"].tolist() == [1, 1, 1]
