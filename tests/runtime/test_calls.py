"""What a call on device arrays checks each time, once its form has been admitted. The GPU is a stand-in."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support.buffers import case, in_scratch_folder  # noqa: F401

from certify import InputError
from certify.front.loader import load
from certify.runtime import calls
from certify.runtime.arguments import pack
from certify.runtime.tensors import Library, View, library_of
from certify.spec.contract import Buffer
from certify.spec.expr import Number
from certify.spec.ir import Argument
from certify.spec.types import F32

LIBRARY = Library(
    "NumPy",
    lambda array: (array.dtype, array.shape, array.strides),
    lambda array: array.ctypes.data,
    lambda _, array: View(array.dtype, array.shape, array.strides, array.ctypes.data, 0, array.copy),
    lambda device: SimpleNamespace(ptr=0),
    None,
)


@pytest.fixture
def caller(monkeypatch, tmp_path):
    """Gives a function that calls a case, and gives back the arguments that the GPU would have got."""
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(streamIsCapturing=bool)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "certify.runtime.gpu", SimpleNamespace(packed=pack))
    monkeypatch.setattr(calls, "library_of", lambda kind: LIBRARY if kind is np.ndarray else None)

    def make(name):
        (kernel,), launches = load(tmp_path / case(name)), []
        own = calls.Caller(kernel, trust_cells=False)
        arguments = [Argument(8, ((param.name, 0),)) for param in kernel.contract.params]
        own._function = lambda *_: (lambda grid, block, params, **_: launches.append(params), arguments)
        return lambda *args: (own.call(args, {}), launches[-1])[1]

    return make


def aligned(count, dtype):
    whole = np.zeros(count + 256, dtype)
    return whole[-whole.ctypes.data % 256 // whole.itemsize :][:count]


def test_an_overlap_is_refused_after_a_call_in_place(caller):
    mix, whole = caller("mixes_a_row_in_place"), aligned(256, "f4").reshape(4, 64)
    assert mix(whole[:2], whole[2:]) == (whole.ctypes.data, whole[2:].ctypes.data)
    for _ in range(2):
        assert mix(whole[:2], whole[:2]) == (whole.ctypes.data,) * 2
        with pytest.raises(InputError, match="overlap"):
            mix(whole[:2], whole[1:3])


def test_a_second_pointer_follows_its_buffer(caller):
    copy = caller("second_pointer_to_the_other_half")
    for x in [aligned(10, "f4").reshape(2, 5) for _ in range(2)]:
        assert copy(x)[1] == copy(x, None)[1] == copy(x, x[1])[1] == x[1].ctypes.data
        with pytest.raises(InputError, match="does not start there"):
            copy(x, x[0])


def test_tables_are_read_at_every_call(caller):
    fill, starts, y = caller("offsets_end_at_the_size"), aligned(3, "i4"), aligned(40, "i4")
    starts[:] = 0, 9, 40
    fill(starts, y)
    for middle, complaint in ((41, "must be sorted"), (7, "but s is 1")):
        starts[1] = middle
        with pytest.raises(InputError, match=complaint):
            fill(starts, y)


def test_the_fields_of_structs_are_read_at_every_call(caller):
    copy, x, y = caller("pairs_move_as_one_word"), aligned(8, "u1").reshape(2, 4), aligned(8, "u1").reshape(2, 4)
    arrays = x, y, aligned(8, "u4"), aligned(2, "u4")
    copy(*arrays)
    x[1, 1] = 1
    with pytest.raises(InputError, match=r"x.key\[1\] is 256"):
        copy(*arrays)


@pytest.mark.torch
def test_a_tensor_that_autograd_follows_is_refused():
    import torch
    from torch.autograd import forward_ad

    class OnGpu(torch.Tensor):
        is_cuda = True

    library, buffer = library_of(torch.Tensor), Buffer("x", "in", F32, (Number(4),))
    plain, followed = torch.zeros(4).as_subclass(OnGpu), torch.zeros(4, requires_grad=True).as_subclass(OnGpu)
    with torch.no_grad():
        assert library.view(buffer, followed).shape == (4,)
        admitted = library.form(followed)
    assert admitted == library.form(plain) != library.form(followed)
    with forward_ad.dual_level():
        for tensor in (followed, forward_ad.make_dual(plain, plain)):
            with pytest.raises(InputError, match="`x` needs a gradient"):
                library.view(buffer, tensor)
