"""Has torch.compile make and launch the kernels of a GPU that is not there.

Autograd needs the streams of a real GPU, so the graphs are traced and differentiated on the meta device, while Dynamo
tells the program's code that its tensors are on the GPU. They move there before Inductor makes kernels of them.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves

from certify.capture.arrays import address_of
from certify.capture.composites import composites_as_on_a_gpu
from certify.capture.device import FROM_DATA, GPU, META, Device, note_autocast, on_meta, outside_modes
from certify.capture.patches import Patches, fronted
from certify.capture.recorder import Recorder

_SAME_CHOICES = "on a real GPU torch.compile makes the kernels that it made here with none"
_ON_A_GPU = "trace it on a machine with a GPU"
_SETTINGS = {
    "compile_threads": 1,
    "use_static_cuda_launcher": False,
    # Nothing that was made for a pretended card may reach the caches that a real run reads.
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "autotune_local_cache": False,
    "autotune_remote_cache": False,
}


def capture(recorder: Recorder, patches: Patches) -> None:
    """It comes before the GPU is pretended, and so is undone after that."""
    patches.callback(_follow_pytorch, patches)
    patches.on_import("torch._dynamo", _Compiler(recorder, patches).watch)


def _follow_pytorch(patches: Patches) -> None:
    """Dynamo keeps the parts of `torch.cuda` that it found when it was imported, which may be the pretended ones."""
    if dynamo := sys.modules.get("torch._dynamo"):
        interface = dynamo.device_interface.CudaInterface
        for name in (vars(interface).keys() & patches.names_set_on(torch.cuda)) - {"is_available"}:  # That one asks.
            setattr(interface, name, staticmethod(getattr(torch.cuda, name)))
        dynamo.trace_rules.clear_lru_cache()


class _Compiler:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder, self._patches = recorder, patches
        self._is_ready = False

    def watch(self, dynamo: Any) -> None:
        self._patches.wrap(dynamo.eval_frame, "_callback_from_stance", partial(self._enter, dynamo))

    def _enter(self, dynamo: Any, choose: Callable[[Any], Any], callback: Any) -> Any:
        """At each call of a compiled function."""
        if callback and not self._is_ready:
            self._is_ready = True
            if self._recorder.nodes is not None:
                self._recorder.assume("a function under torch.compile computes what it does without")
            elif self._recorder.sizes:
                self._recorder.gap("torch.compile's kernels are captured only for fixed sizes", "leave out --dynamic")
            if self._recorder.nodes is not None or self._recorder.sizes:
                self._patches.set(dynamo.eval_frame, "_stance", dynamo.eval_frame.DynamoStance("force_eager"))
            else:
                with self._recorder.guarded("torch.compile"), outside_modes():
                    self._prepare(dynamo)
        return choose(callback)

    def _prepare(self, dynamo: Any) -> None:
        patches, interface = self._patches, dynamo.device_interface.CudaInterface
        patches.set(torch._C, "_cuda_getCurrentRawStream", lambda _: 0)
        patches.set(torch._C._dynamo.guards, "_empty_strided_cuda", _empty_strided)
        patches.set(torch._C._dynamo.guards, "copy_if_misaligned", _aligned)
        patches.set(interface, "get_raw_stream", staticmethod(lambda _: 0))
        _follow_pytorch(patches)
        for name in ("exchange_device", "maybe_exchange_device"):
            patches.set(interface, name, staticmethod(lambda _: 0))
        inductor = import_module("torch._inductor.compile_fx")
        tuning = import_module("torch._inductor.runtime.triton_heuristics")
        _forget_the_card()
        patches.callback(_forget_the_card)
        patches.enter_context(torch._inductor.config.patch(_SETTINGS))
        patches.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
        patches.set(tuning.triton_helpers, "set_driver_to_gpu", lambda: None)
        patches.wrap(tuning.CachingAutotuner, "run", self._each_configuration)
        tensors = dynamo.variables.TensorVariable
        patches.set(tensors, "specialize", staticmethod(fronted(tensors.specialize, _described)))
        patches.set(tensors, "method_attr_is_meta", lambda *_: dynamo.variables.ConstantVariable.create(False))
        modes = dynamo.variables.torch_function.SymbolicTorchFunctionState
        patches.set(modes, "in_torch_function_mode", _is_in_a_mode)
        patches.wrap(dynamo.output_graph.SubgraphTracer, "create_proxy", _operation)
        patches.wrap(dynamo.convert_frame, "_compile", self._trace)
        patches.wrap(dynamo.output_graph.OutputGraph, "call_user_compiler", self._differentiate)
        patches.wrap(import_module("torch._inductor.fx_passes.joint_graph"), "constant_fold_uniform_value", _fold)
        patches.wrap(torch._inductor.lowering, "unsupported_input_tensor", _is_unsupported)
        patches.wrap(inductor, "_compile_fx_inner", self._generate)

    def _trace(self, compile_: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """The program, or Dynamo, may pass over an error and go on without the compiler."""
        errors = torch._dynamo.exc
        try:
            with composites_as_on_a_gpu():
                return compile_(*args, **options)
        except (errors.InternalTorchDynamoError, errors.TorchRuntimeError) as error:
            self._failed(error)
            raise

    def _failed(self, error: BaseException) -> None:
        if sys.flags.dev_mode:
            sys.excepthook(type(error), error, error.__traceback__)
        reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0].partition(". ")[0]
        self._recorder.gap(
            f"with no GPU, torch.compile fails on this code: {reason}", self._recorder.caveat or _ON_A_GPU
        )

    def _differentiate(self, call: Callable[..., Any], output: Any, graph: Any, *args: Any) -> Any:
        """After a failure the program goes on, without the compiler."""
        targets = [node.target for own in _modules(graph) for node in own.graph.nodes]
        if torch.is_autocast_enabled("cuda") or torch.amp._enter_autocast in targets:
            note_autocast(self._recorder)
        try:
            with _in_the_compiler():
                return call(output, graph, *args)
        except torch._dynamo.exc.ShortenTraceback as error:
            self._failed(error)
            return graph.forward

    def _generate(self, compile_: Callable[..., Any], graph: Any, inputs: Any, **options: Any) -> Any:
        options["cudagraphs"] = torch._inductor.utils.BoxedBool(False)
        with _in_the_compiler():
            _move(graph, _pretended(graph, inputs), GPU)
            try:
                return compile_(graph, inputs, **options)
            except Exception as error:
                self._failed(error)  # That of a backward pass is raised in the program.
                raise

    def _each_configuration(self, _run: object, tuner: Any, /, *args: Any, stream: int, **options: Any) -> None:
        self._recorder.assume(_SAME_CHOICES)
        if not tuner.launchers:
            tuner.precompile()
        with self._recorder.alternatives():
            for launcher in tuner.launchers:
                launcher(*args, **options, stream=stream)


@contextmanager
def _in_the_compiler() -> Iterator[None]:
    """It would make tensors of its own on a GPU that it took for real."""
    torch.utils._triton.has_triton()  # It keeps this answer.
    with outside_modes(), _without_the_driver(), Patches() as patches:
        patches.set(torch.cuda, "is_available", lambda: False)
        yield


@contextmanager
def _without_the_driver() -> Iterator[None]:
    """Even to index a fake tensor, C++ makes its device the current one. The meta device's guard does nothing."""
    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
    kinds = torch._C._autograd.DeviceType
    cuda, meta = int(kinds.CUDA), int(kinds.Meta)
    guards = (ctypes.c_void_p * (max(cuda, meta) + 1)).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    before, guards[cuda] = guards[cuda], guards[meta]
    try:
        yield
    finally:
        guards[cuda] = before


def _is_in_a_mode(state: Any) -> bool:
    """Of the program's own. To trace through certify's would break the graph where a GPU's is whole."""
    return any(mode.python_type() is not Device for mode in state.mode_stack)


def _described(describe: Callable[[Any], dict[str, Any]], tensor: Any) -> dict[str, Any]:
    """What the program's code learns of a tensor."""
    known = describe(tensor)
    return known | {"device": GPU} if known["device"] == META else known


def _operation(
    create: Callable[..., Any], tracer: Any, kind: str, target: Any, args: Any, kwargs: Any, *rest: Any, **options: Any
) -> Any:
    """What Dynamo's graph gets for one of the program's."""
    if kind == "call_method" and target == "cuda":
        target, args, kwargs = "to", (args[0], META), {}
    args, kwargs = on_meta(target if kind == "call_method" else "", args, kwargs)
    if target in FROM_DATA and kwargs.get("device") == META and not isinstance(args[0], torch.fx.Proxy):
        on_host = create(tracer, kind, target, args, kwargs | {"device": "cpu"})  # On meta it would not be a fake.
        torch._dynamo.variables.builder.wrap_fx_proxy(tracer.output_graph.current_tx, on_host)
        kind, target, args, kwargs = "call_method", "to", (on_host, META), {}
    return create(tracer, kind, target, args, kwargs, *rest, **options)


def _is_unsupported(ask: Callable[..., bool], tensor: Any, *args: Any, **options: Any) -> bool:
    """Inductor's patterns pass over tensors on the meta device."""
    return ask(tensor, *args, **options) and (not tensor.is_meta or tensor.is_complex() or tensor.is_sparse)


def _fold(fold: Callable[[Any], None], graph: Any) -> None:
    """This pass computes constants, and would drop as needless all that is computed on the meta device."""
    _move(graph, tensors := _pretended(graph), torch.device("cpu"))
    try:
        fold(graph)
    finally:
        _move(graph, tensors, META)


def _modules(graph: Any) -> list[Any]:
    return [module for module in graph.modules() if isinstance(module, torch.fx.GraphModule)]


def _pretended(graph: Any, *more: object) -> list[Any]:
    values = tree_leaves([more, *(node.meta.get("val") for own in _modules(graph) for node in own.graph.nodes)])
    return [own for own in values if isinstance(own, FakeTensor) and own.fake_device in (GPU, META)]


def _move(graph: Any, tensors: list[Any], device: Any) -> None:
    """An operation that names a device names that of its result."""
    for tensor in tensors:
        tensor.fake_device = device
    for module in _modules(graph):
        for node in module.graph.nodes:
            if isinstance(value := node.meta.get("val"), FakeTensor) and value.fake_device == device:
                node.args = tuple(device if isinstance(own, torch.device) else own for own in node.args)
                node.kwargs = {name: device if name == "device" else own for name, own in node.kwargs.items()}
        module.recompile()


def _empty_strided(shape: Any, strides: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device=META)


def _aligned(tensor: Any) -> Any:
    utilities = torch._inductor.utils
    return utilities.clone_preserve_strides(tensor) if address_of(tensor) % utilities.ALIGNMENT else tensor


def _forget_the_card() -> None:
    """What was compiled or looked up for one card must not serve another, nor launch into another capture."""
    torch._dynamo.reset()
    torch._inductor.utils.clear_caches()
    torch._dynamo.device_interface.caching_worker_device_properties.clear()
    torch._inductor.runtime.hints.DeviceProperties.create.cache_clear()
    for function in vars(torch.utils._triton).values():
        getattr(function, "cache_clear", lambda: None)()
