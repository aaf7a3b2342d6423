"""Runs the operators on a GPU, or with no GPU on the simulator, as if on a card of the tests' choosing."""

from functools import cache

from certify.ops import _kernels
from certify.ops._variants import Gpu
from certify.runtime.admission import admit
from certify.runtime.arguments import infer_sizes
from certify.runtime.calls import Caller
from certify.runtime.tensors import View

HOPPER, AMPERE = Gpu(90, 4), Gpu(80, 4)


@cache
def _caller(variant):
    return Caller(_kernels.read(variant), trust_cells=False)


def simulate(patch, card):
    """Gives the list of the launches that follow, each a variant and its arguments."""
    import torch

    launches = []

    def on_host(value):
        if not torch.is_tensor(value):
            return value
        return value.detach().view(torch.uint16 if value.dtype == torch.bfloat16 else value.dtype).numpy()

    def launch(variant, _, **arguments):
        launches.append((variant, arguments))
        caller = _caller(variant)
        # The simulator copies arrays to where the contract wants them, so their own places are checked here.
        views = {name: _placed(on_host(value)) for name, value in arguments.items() if torch.is_tensor(value)}
        admit(caller.kernel, arguments | views | infer_sizes(caller.kernel.contract, arguments | views))
        caller.call((), {name: on_host(value) for name, value in arguments.items()})

    patch.setattr(_kernels, "launch", launch)
    patch.setattr(_kernels, "gpu", lambda device: card)
    return launches


def _placed(array):
    return View(array.dtype, array.shape, array.strides, array.ctypes.data, 0, array.copy)
