"""Skips the tests that need a GPU or the CUDA toolkit where there is none. It imports without z3."""

import os
import shutil
from functools import cache
from importlib.util import find_spec

import pytest


@cache
def missing_for_gpu():
    from certify.runtime.device import gpu_problem

    return gpu_problem()


@cache
def missing_for_nvcc():
    absent = [tool for tool in ("nvcc", "ptxas") if not shutil.which(tool)]
    return f"not on PATH: {', '.join(absent)}" if absent else None


@cache
def missing_for_nvrtc():
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        return str(error).partition("\n")[0]
    return None


def missing_for_torch():
    absent = [name for name in ("torch", "triton") if not find_spec(name)]
    return f"not installed: {', '.join(absent)}" if absent else None


MARKS = {
    "gpu": ("an NVIDIA GPU and CuPy", missing_for_gpu),
    "nvcc": ("the CUDA toolkit", missing_for_nvcc),
    "nvrtc": ("the `cuda` extra", missing_for_nvrtc),
    "torch": ("the `torch` extra", missing_for_torch),
}


def pytest_configure(config):
    for mark, (need, _) in MARKS.items():
        config.addinivalue_line("markers", f"{mark}: needs {need}")


@pytest.fixture(autouse=True, scope="session")
def cache_outside_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CERTIFY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def cache_folder(cache_outside_the_home_folder, monkeypatch):
    """The folder of a cache that no other test shares."""
    folder = cache_outside_the_home_folder / os.urandom(8).hex()
    monkeypatch.setenv("CERTIFY_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def without_nvcc(monkeypatch):
    """Leaves CUDA to NVRTC, which is much quicker."""
    monkeypatch.setattr("certify.front.toolchain.toolkit.nvcc_path", lambda: None)


def pytest_runtest_setup(item):
    for mark, (need, missing) in MARKS.items():
        if item.get_closest_marker(mark) and missing():
            pytest.skip(f"needs {need} ({missing()})")
