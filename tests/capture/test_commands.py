"""`certify trace` and `pytest --certify`, as processes. Most use CuPy, whose stand-in loads faster than PyTorch."""

import json
import sys

import pytest
from support.traces import assumed, messages, verdicts

pytestmark = pytest.mark.nvcc

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
LAUNCH = """
import os, signal, subprocess, sys
import cupy

def launch(slack):
    code = 'extern "C" __global__ void copy(float* x, float* y, int slack) { y[threadIdx.x] = x[threadIdx.x + slack]; }'
    cupy.RawKernel(code, "copy")((1,), (32,), (cupy.ones(32, "f"), cupy.empty(32, "f"), cupy.int32(slack)))
"""


def test_cupys_kernels_are_reported_in_every_format(trace, tmp_path):
    saves = [word for kind in ("markdown", "sarif", "html") for word in ("--save", f"{kind}=report.{kind}")]
    done, kernels = trace("raw.py", *saves, **NO_GPU)
    assert (done.returncode, verdicts(kernels)) == (1, ["proved", "refuted"] * 2)
    assert done.stdout.startswith("(500,)") and "exit status 0, after 4 distinct launches" in done.stderr
    assert all("reads x[1000]" in (tmp_path / f"report.{kind}").read_text() for kind in ("markdown", "sarif", "html"))


def test_a_report_for_programs_leaves_out_what_the_program_prints_and_serves_as_a_baseline(trace, tmp_path):
    done, _ = trace(f"{LAUNCH}\nprint('hello'); launch(0)", "--format", "json", **NO_GPU)
    assert (done.returncode, verdicts(json.loads(done.stdout)["kernels"])) == (0, ["proved"])
    assert "hello" in done.stderr
    (tmp_path / "before.json").write_text(done.stdout)
    done, kernels = trace(f"{LAUNCH}\nlaunch(1)", "--baseline", "before.json", **NO_GPU)
    assert (done.returncode, verdicts(kernels)) == (1, ["refuted"])
    assert "+ slack == 1" in done.stdout and "- slack == 0" in done.stdout


def test_a_program_that_is_killed_loses_no_launch_and_is_not_proved(trace):
    done, kernels = trace(f"{LAUNCH}\nlaunch(0); os.kill(os.getpid(), signal.SIGKILL)", **NO_GPU)
    assert (done.returncode, verdicts(kernels)) == (3, ["proved", "unknown"])
    assert "Killed" in done.stderr and "Killed" in messages(kernels)


def test_the_launches_of_forked_and_started_processes_are_captured(trace):
    program = f"""{LAUNCH}
if sys.argv[1:]:
    launch(2)
else:
    launch(0)
    if not os.fork():
        launch(1)
        os._exit(0)
    os.wait()
    subprocess.run([sys.executable, __file__, "child"])
"""
    assert sorted(verdicts(trace(program, **NO_GPU)[1])) == ["proved", "refuted", "refuted"]


def test_a_python_that_cannot_import_certify_is_a_gap(trace):
    program = f"""{LAUNCH}
import venv
launch(0)
venv.create("bare")
first = os.environ["PYTHONPATH"].split(os.pathsep)[0]
subprocess.run(["bare/bin/python", "-c", ""], env=os.environ | {{"PYTHONPATH": first}})
"""
    _, kernels = trace(program, **NO_GPU)
    assert verdicts(kernels) == ["proved", "unknown"] and "cannot import certify" in messages(kernels)


@pytest.mark.torch
def test_the_launches_of_an_extension_are_captured(trace):
    _, kernels = trace("extension.py", **NO_GPU)
    assert verdicts(kernels) == ["proved", "refuted", "proved"]
    assert kernels[1]["file"].endswith("extension.py") and "stand-ins" in assumed(kernels)


@pytest.mark.parametrize(("slack", "workers", "status"), [(0, 0, 0), (1, 1, 1)])
def test_pytest_proves_what_its_tests_launch(in_folder, tmp_path, slack, workers, status):
    (tmp_path / "test_it.py").write_text(f"{LAUNCH}\ndef test_it():\n    launch({slack})")
    plugins = "-p", "certify.pytest_plugin", "-p", "xdist.plugin"
    flags = "-n", workers, "--certify", "--certify-flags=--jobs 1"
    done = in_folder("pytest", *plugins, *flags, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **NO_GPU)
    assert done.returncode == status
    assert f"copy: {('proved', 'refuted')[slack]}" in done.stdout and "1 passed" in done.stdout


def test_a_command_that_cannot_be_run_is_invalid(in_folder):
    done = in_folder("certify", "trace", "--", f"{sys.executable}-absent")
    assert done.returncode == 2 and "cannot run" in done.stderr
