"""Captures a function of tensors as `--reference` does, and works out its formulas beside PyTorch's own results."""

import io
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from certify.capture import spool
from certify.capture.programs import Run, names_of
from certify.capture.session import Session, Settings
from certify.reference.assembly import Assembly
from certify.reference.domains import with_domains
from certify.reference.evaluation import Evaluation
from certify.reference.simulation import Simulations
from certify.spec.evaluate import evaluate

TYPES = {"f": torch.float32, "d": torch.float64, "h": torch.float16, "b": torch.bool, "u": torch.uint8}
TYPES |= {"c": torch.int8, "i": torch.int32, "l": torch.int64}


def tensors(shapes):
    """Of words such as `3x4`, `+3x4` (positive), `i:3x4` (see TYPES), `5<3x4` (indices below 5) and `f:` (no axes)."""
    random, made = torch.Generator().manual_seed(len(shapes)), []
    for word in shapes.split():
        limit, _, word = word.rpartition("<")
        letter, _, word = word.rpartition(":")
        shape, type_ = [int(n) for n in word.lstrip("+").split("x") if n], TYPES[letter or ("l" if limit else "f")]
        if type_.is_floating_point:
            cells = torch.randn(shape, generator=random) * 2
            made.append((cells.abs() + 0.25 if "+" in word else cells).to(type_))
        else:
            ends = {torch.bool: (0, 2), torch.uint8: (0, 256), torch.int8: (-128, 128)}.get(type_, (-20, 20))
            ends = (0, int(limit)) if limit else (1, ends[1]) if "+" in word else ends
            made.append(torch.randint(*ends, shape, generator=random).to(type_))
    return made


def captured(reference, args, solution=None, dynamic=False):
    """Without a solution, the reference's own results stand for one."""
    kept, file = [], io.BytesIO()
    with Session(lambda _: None, Settings("", "", dynamic=dynamic), pretends=True) as session:
        run = Run(session, follows=True)
        afresh = run.arguments(args, names_of(reference, len(args)))
        theirs, own = run.parameters(reference, solution)
        sides = (lambda *given: kept.append(theirs(*given)) or kept[0]), own or (lambda *_: kept[0])
        spool.Spool(file).write(run.compare(*sides, afresh))
    (program,) = spool.read(io.BytesIO(file.getvalue()))
    assert not program.mismatch
    return Assembly(with_domains(program), ())


def unread(assembly):
    """The names of the reference's operations that have no formula."""
    graph = assembly.graph
    nodes = (graph.nodes[number] for number in graph.reference if not graph.is_readable(number))
    return {own.details[0] if own.kind == "operation" else own.kind for own in nodes} - {"input", "constant", "fresh"}


def operations(assembly):
    return {own.details[0] for own in assembly.graph.nodes if own.kind == "operation"}


@dataclass
class _Given:
    """Stands for a sample."""

    cells: dict

    def filling(self, *_):
        return None

    def at(self, number, _filling, offsets):
        return self.cells[number][offsets]


def _numbers(tensor):
    return tensor.detach().to(torch.float64 if tensor.is_floating_point() else torch.int64).numpy().copy()


def evaluation_of(assembly, function, args):
    program, cells, sizes = assembly.program, {}, {}
    for source in program.sources:
        tensor = function.state_dict()[source.paths[0]] if source.position is None else args[source.position]
        whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
        cells[assembly.moved(source.view).node] = _numbers(whole)
        sizes |= {f"{source.name}_dim{axis}": n for axis, n in enumerate(tensor.shape)}
    assert all(evaluate(test, sizes) for test in program.path.requires), "these sizes take another path"
    return Evaluation(assembly.graph, sizes, _Given(cells), partial(Simulations, None, 0), ())


def cells_of(evaluation, view):
    """Their values, and the bounds on their errors."""
    shape = tuple(map(evaluation.size, view.shape))
    if 0 in shape:
        return np.zeros(shape), np.zeros(shape)
    with np.errstate(all="ignore"):
        found = evaluation.of_view(view, evaluation.offsets(view, [own.ravel() for own in np.indices(shape)]))
    return tuple(own.reshape(shape) for own in found)


def assert_agrees(assembly, function, args, layouts=False):
    """Every cell of every result, and of each argument that the function changes."""
    assert not unread(assembly)
    evaluation, labels = evaluation_of(assembly, function, args), assembly.program.labels
    with torch.no_grad():
        results = [own for own in tree_leaves(function(*args)) if isinstance(own, torch.Tensor)]
    results += [own for at, own in enumerate(args) if f"argument[{at}]" in labels]
    assert results
    for view, result in zip(assembly.expected, results, strict=True):
        (values, errors), wanted = cells_of(evaluation, view), _numbers(result)
        slack = {torch.float16: 1e-2, torch.bfloat16: 5e-2}.get(result.dtype, 1e-4 * result.is_floating_point())
        assert values.shape == wanted.shape
        np.testing.assert_allclose(values, wanted, slack, slack) if slack else np.testing.assert_equal(values, wanted)
        assert np.isfinite(errors[np.isfinite(wanted)]).all(), "the formula reads outside a node"
        if layouts:
            steps = _steps(result.shape, map(evaluation.size, view.strides)), _steps(result.shape, result.stride())
            assert steps[0] == steps[1], f"the strides are {steps[0]}, and PyTorch's are {steps[1]}"


def _steps(shape, strides):
    return [step for n, step in zip(shape, strides, strict=True) if n > 1]


def are_one_node(reference, solution, args, dynamic=False):
    """Whether the results would be taken for equal with no proof."""
    assembly = captured(reference, args, solution, dynamic)
    return assembly.expected == assembly.results
