"""`suggest` on a captured call: for each launch alone, or with a reference for the whole program."""

import pytest

import certify

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.torch


@triton.jit
def double_kernel(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at) * 2)


def double(x):
    y = torch.empty_like(x)
    double_kernel[(triton.cdiv(x.numel(), 128),)](x, y, 128)
    return y


def suggestions(**options):
    report = certify.check_call(double, torch.zeros(200), dynamic=True, suggest=True, **options)
    assert report.verdict == "refuted" and not any(own["warnings"] for own in report.kernels)
    return [text for own in report.kernels for text in own.get("suggestions", [])]


def test_a_launch_is_safe_under_its_suggestion():
    assert suggestions() == ["x_dim0 % 128 == 0"]


def test_a_program_equals_its_reference_under_its_suggestion():
    assert suggestions(reference=lambda x: x + x) == ["x_dim0 % 128 == 0"]


def test_a_condition_that_makes_it_safe_but_not_equal_is_not_shown():
    assert suggestions(reference=lambda x: x * 3) == []
