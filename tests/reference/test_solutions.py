"""`certify check solution.py --reference problem.py`, whose files run in a process of their own."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import ROOT

from certify.cli import main

pytestmark = pytest.mark.torch
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 4, 3)

    def forward(self, x):
        return torch.nn.functional.max_pool2d(self.conv(x).relu(), 2)

get_inputs, get_init_inputs = lambda: [torch.rand(2, 2, 10, 10)], lambda: []
"""
SOLUTION = '''
import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
__global__ void pool(const float* x, float* y, int total, int h, int w) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= total) return;
    const float* p = x + (i / (w / 2) / (h / 2) * h + i / (w / 2) % (h / 2) * 2) * w + i % (w / 2) * 2;
    y[i] = fmaxf(fmaxf(fmaxf(p[0], p[w]), fmaxf(p[1], p[w + 1])), 0.0f);
}
__constant__ float unused[1];
void never_called() { cudaMemcpyToSymbol(unused, "", 1); }

torch::Tensor run(torch::Tensor x) {
    const float* cells = x.data_ptr<float>();
    int h = x.size(2), w = x.size(3);
    auto y = torch::empty({x.size(0), x.size(1), h / 2, w / 2}, x.options());
    pool<<<(y.numel() + 63) / 64, 64>>>(cells, y.data_ptr<float>(), y.numel(), h, w);
    return y;
}
"""
extension = load_inline("pooling", "torch::Tensor run(torch::Tensor x);", CUDA, functions=["run"])

class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 4, 3)

    def forward(self, x):
        return extension.run(self.conv(x))
'''


def check(folder, solution, problem=PROBLEM, *flags):
    for name, text in (("solution.py", solution), ("problem.py", problem)):
        (folder / name).write_text(text)
    files = str(folder / "solution.py"), "--reference", str(folder / "problem.py")
    done = CliRunner().invoke(main, ["check", *files, "--format", "json", "--timeout", "600", "--jobs", "1", *flags])
    kernels = json.loads(done.stdout)["kernels"] if done.stdout else []
    findings = [f for kernel in kernels for own in kernel["properties"] for f in own["findings"]]
    assumptions = [own for kernel in kernels for own in kernel["assumptions"]]
    return done.exit_code, " ".join([*(own["message"] for own in findings), *assumptions, done.stderr])


@pytest.mark.nvcc
def test_an_extension_is_proved_for_every_size_and_its_contract_is_saved(tmp_path):
    assert check(tmp_path, SOLUTION, PROBLEM, "--dynamic", "--contracts", str(tmp_path / "saved"))[0] == 0
    assert "ensures" in (tmp_path / "saved" / "pool.toml").read_text()
    assert CliRunner().invoke(main, ["check", str(tmp_path / "saved"), "--timeout", "600"]).exit_code == 0


@pytest.mark.nvcc
def test_a_pointer_into_a_tensor_that_has_ended_is_not_proved(tmp_path):
    status, said = check(tmp_path, SOLUTION.replace("cells = x.data_ptr", "cells = x.clone().data_ptr"))
    assert status == 3 and "has been freed" in said


@pytest.mark.nvcc
def test_two_extensions_keep_their_tensors_apart_and_a_float_from_a_tensor_is_listed(tmp_path):
    head = "torch::Tensor run(torch::Tensor x, float)"
    second = f'other = load_inline("copy", "{head};", "{head} {{ return x.clone(); }}", functions=["run"])'
    solution = SOLUTION.replace("run(self.conv(x))", "run(other.run(self.conv(x), x.sum().item()))") + second
    status, said = check(tmp_path, solution)
    assert status == 0 and "does not branch on a float" in said


def test_a_fault_is_shown_in_its_own_file_when_triton_has_compiled_a_copy(tmp_path):
    problem, solution = ((ROOT / f"examples/rms_norm_{name}.py").read_text() for name in ("problem", "solution"))
    for folder in (tmp_path / "one", tmp_path / "other"):
        folder.mkdir()
        (folder / "problem.py").write_text(problem)
        (folder / "solution.py").write_text(solution)
        done = CliRunner().invoke(main, ["check", f"{folder}/solution.py", "--reference", f"{folder}/problem.py"])
        assert f"{folder}/solution.py:14" in done.output


def test_a_solution_that_changes_pytorch_is_not_proved(tmp_path):
    problem, solution = ((ROOT / f"examples/rms_norm_{name}.py").read_text() for name in ("problem", "solution"))
    patch = "root = torch.sqrt\ntorch.sqrt = lambda x: root(x - 1e-6) + 1e-6\n"
    status, said = check(tmp_path, solution + patch, problem)
    assert status == 3 and "replaces `torch.sqrt`" in said


def test_a_file_without_the_class_is_invalid(tmp_path):
    status, said = check(tmp_path, "import torch\n")
    assert status == 2 and "defines no `ModelNew`" in said


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_file_that_python_cannot_decode_is_invalid(tmp_path, encoding):
    (file := tmp_path / "both.py").write_text(PROBLEM + "# café", encoding=encoding)
    done = CliRunner().invoke(main, ["check", str(file), "--reference", str(file)])
    assert done.exit_code == 2 and "save it as UTF-8" in done.output


def test_a_plain_check_imports_no_pytorch():
    code = "import sys, certify; certify.check('transpose.sm86'); assert not {'torch', 'triton'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
