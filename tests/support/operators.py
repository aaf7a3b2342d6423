"""Runs the operators on a GPU, or with no GPU on the simulator, as if on a card of the tests' choosing."""

from functools import cache

from certify import ops
from certify.ops import _arrays, _kernels, _operators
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

    def launch(variant, _, arguments):
        caller, forms = _caller(variant), {name: own for name, own in arguments.items() if torch.is_tensor(own)}

        def start(given):
            """As on a GPU, only the addresses of the arrays count."""
            given = given | {name: given[name].as_strided(own.shape, own.stride()) for name, own in forms.items()}
            launches.append((variant, given))
            # The simulator copies arrays to where the contract wants them, so their own places are checked here.
            views = given | {name: _placed(on_host(given[name])) for name in forms}
            admit(caller.kernel, views | infer_sizes(caller.kernel.contract, views))
            caller.call((), {name: on_host(value) for name, value in given.items()})

        start(arguments)
        return start

    patch.setattr(_kernels, "launch", launch)
    use(patch, card)
    return launches


def use(patch, card):
    patch.setattr(_kernels, "gpu", lambda device: card)
    for name in ops.__all__:
        patch.setattr(_operators.named(name, _arrays.torch()), "_known", {})


def _placed(array):
    return View(array.dtype, array.shape, array.strides, array.ctypes.data, 0, array.copy)
