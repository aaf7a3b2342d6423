"""Holds the simulator to an H100 on wgmma and bulk copies, and runs whole kernels for Hopper on both."""

from functools import cache

import numpy as np
import pytest
from support import DATA, hopper

import certify
from certify.api.launches.running import run
from certify.diagnostics.errors import InputError
from certify.front.loader import load
from certify.machine.arithmetic.floats import decode
from certify.runtime.device import capability
from certify.runtime.launch import KernelFault
from certify.spec.sass.layout import LAYOUTS

KERNELS = DATA / "hopper.sm86"
NAMES = [line.split()[1] for line in KERNELS.read_text().splitlines() if line.startswith("(kernel")]
RAGGED = [name for name in hopper.suite() if name.startswith("store_ragged")]


@pytest.fixture
def h100():
    if capability() != 90:
        pytest.skip("needs a GPU that is sm_90")


@cache
def kernels():
    return {kernel.name: kernel for kernel in load(KERNELS)}


def differences(name, answer):
    """Any NaN matches any other, and a product's zero may have either sign."""
    type_, recorded = (
        hopper.suite()[name].kernel.contract.buffers["y"].type,
        hopper.recording()[name].view(answer.dtype),
    )
    same = answer == recorded
    if type_.is_float:
        with np.errstate(all="ignore"):
            ours, theirs = decode(answer, type_), decode(recorded, type_)
        same |= (np.isnan(ours) & np.isnan(theirs)) | ((ours == theirs) & name.startswith("wgmma"))
    return [f"cell {at} is {answer[at]:#x}, and was {recorded[at]:#x}" for at in np.flatnonzero(~same)[:4]]


@pytest.mark.parametrize("name", RAGGED)
def test_a_store_that_is_clipped_inside_16_bytes_writes_past_its_rows(name):
    probe = hopper.suite()[name]
    length = probe.inputs["y"][0].nbytes
    assert np.flatnonzero(hopper.recording()[name][:64] != 0xFF).size == length + -length % 16
    with pytest.raises(KernelFault, match="`y`"):
        probe.run("cpu")


@pytest.mark.parametrize("name", [name for name in hopper.suite() if name not in RAGGED])
def test_the_simulator_gives_the_recorded_answers_of_an_h100(name):
    assert differences(name, hopper.suite()[name].run("cpu")) == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", hopper.suite())
def test_this_gpu_gives_the_recorded_answers(name, h100):
    assert differences(name, hopper.suite()[name].run("gpu")) == []


@pytest.mark.parametrize(("static", "align"), hopper.PLACES)
def test_dynamic_shared_memory_starts_after_the_static_on_its_own_alignment(static, align):
    start = LAYOUTS["sm_90"].shared + static + -static % align
    assert hopper.recording()[f"place_{static}_{align}"].view("u4").tolist() == [start, start + (1 << 24)]


@pytest.mark.parametrize("name", NAMES)
def test_a_kernel_meets_its_formulas_on_the_simulator(name):
    assert run(kernels()[name], {"depth": 192} if name == "specialised_product" else {}, {}, "cpu").findings == ()


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_kernel_meets_its_formulas_on_this_gpu(name, h100):
    assert run(kernels()[name], {}, {}, "gpu").findings == ()


@pytest.mark.gpu
def test_a_call_makes_a_map_for_each_array(h100):
    import cupy

    transpose = certify.load(KERNELS, kernel="transpose_boxes", unchecked=True)
    arrays = [cupy.random.rand(*shape, dtype="f4") for shape in ((100, 72), (100, 72), (40, 64))]
    assert all(bool((transpose(x) == x.T).all()) for x in arrays)


@pytest.mark.nvcc
def test_a_map_in_a_struct_is_put_where_the_kernel_looks_for_it():
    assert run(*load(DATA / "maps.cu"), {}, {}, "cpu").findings == ()


@pytest.mark.gpu
@pytest.mark.nvcc
def test_a_cuda_kernel_gets_its_cluster_and_the_map_in_its_struct(h100):
    import cupy

    assert run(*load(DATA / "maps.cu"), {}, {}, "gpu").findings == ()
    x = cupy.arange(6 * 32, dtype="i4").reshape(6, 32)
    assert (certify.load(DATA / "maps.cu", unchecked=True)(3, x) == x[cupy.arange(6) ^ 1] + 3).all()


@pytest.mark.gpu
def test_a_map_that_is_passed_by_pointer_is_put_in_global_memory(h100):
    import cupy

    x = cupy.arange(6 * 32, dtype="i4").reshape(6, 32)
    assert (certify.load(DATA / "map_by_pointer.ptx", unchecked=True)(x) == x).all()
    assert run(*load(DATA / "map_by_pointer.ptx"), {}, {}, "gpu").findings == ()


@pytest.mark.gpu
def test_a_cooperative_grid_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        run(kernels()["reverse_across_the_grid"], {"blocks": 100_000}, {}, "gpu")
