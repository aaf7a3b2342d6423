"""Traces of real runs."""

import pytest
from support.traces import messages, verdicts

pytestmark = [pytest.mark.gpu, pytest.mark.torch]


def test_triton_and_torch_compile_are_captured_with_the_values_of_their_tensors(trace):
    done, kernels = trace("with_values.py")
    assert "exit status 0" in done.stderr
    assert verdicts(kernels[:6]) == ["proved", "refuted"] * 3
    compiled = {(kernel["name"].split()[0].startswith("triton_"), kernel["verdict"]) for kernel in kernels[6:]}
    assert compiled >= {(True, "proved"), (False, "proved"), (False, "refuted")}
    assert "unknown" not in verdicts(kernels) and "reads x[700]" in messages(kernels)


def test_cupy_is_captured(trace):
    assert verdicts(trace("raw.py")[1]) == ["proved", "refuted"] * 2


@pytest.mark.nvcc
def test_an_extension_is_captured(trace):
    assert verdicts(trace("extension.py")[1]) == ["proved", "refuted", "proved"]
