import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def torch():
    return import_module("torch")


@pytest.fixture
def tritons(monkeypatch):
    monkeypatch.syspath_prepend(SAMPLES)
    return import_module("tritons")


@pytest.fixture
def in_folder(tmp_path):
    """Runs `python -m` in an empty folder, from which the samples can be imported."""

    def run(*words, **variables):
        path = os.pathsep.join(filter(None, (str(SAMPLES), os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path} | variables
        command = [sys.executable, "-m", *map(str, words)]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def trace(in_folder, tmp_path):
    """Of a sample, or of a program's text. Gives the process, and the kernels of its report."""

    def run(program, *flags, **variables):
        if not (path := SAMPLES / program if program.endswith(".py") else None):
            (path := tmp_path / "program.py").write_text(program)
        command = "certify", "trace", "--jobs", 1, "--save", "json=report.json", *flags, "--", sys.executable, path
        done = in_folder(*command, **variables)
        return done, json.loads((tmp_path / "report.json").read_text())["kernels"]

    return run
