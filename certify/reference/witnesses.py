"""Words a difference as a finding, with the lines of Python that show it."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from keyword import iskeyword

import numpy as np

from certify.diagnostics.verdicts import Finding, Witness
from certify.reference.differences import Difference
from certify.reference.samples import PRIME
from certify.spec.captures import Source

_SHOWN, _FEW = 2, 12
_TORCH = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "bool": "bool",
    "e5m2": "float8_e5m2",
}
_TORCH |= {"e4m3": "float8_e4m3fn"} | {
    f"{a}{n}": f"{b}int{n}" for a, b in (("i", ""), ("u", "u")) for n in (8, 16, 32, 64)
}
_FILL = f"""\
def fill(shape, seed, levels, least, scale, dtype=torch.float32):
    i = torch.arange(torch.Size(shape).numel(), device="cuda") % {PRIME}
    return ((i * (i + seed) % {PRIME} % levels + least) * scale).to(dtype).view(shape)"""


def finding(difference: Difference) -> Finding:
    program, evaluation = difference.assembly.program, difference.evaluation
    label, index = program.labels[difference.result], list(difference.index)
    name = label if label.startswith("argument") else f"result{label}"
    computed, expected = (f"{value:.7g}" for value in (difference.computed, difference.expected))
    inputs = {cell: value for source in program.sources for cell, value in _first_cells(difference, source)}
    threads = (difference.thread,) if difference.thread else ()
    script = "\n".join(_script(difference))
    witness = Witness(dict(evaluation.sizes), threads, name, difference.index, inputs, computed, expected, script)
    span = difference.span if difference.span.file or not difference.launch else difference.launch.launch.site
    message = f"{name}{index or ''} is {computed}, but the reference gives {expected}, and rounding does not explain it"
    return Finding(message, span, witness)


def _node(difference: Difference, source: Source) -> int | None:
    """None for an input that neither side reads."""
    return number if (number := difference.assembly.moved(source.view).node) >= 0 else None


def _first_cells(difference: Difference, source: Source) -> Iterator[tuple[str, str]]:
    evaluation = difference.evaluation
    if (number := _node(difference, source)) is not None:
        shape = tuple(map(evaluation.size, source.view.shape))
        index = np.unravel_index(np.arange(min(_SHOWN, np.prod(shape, dtype=int))), shape or (1,))[: len(shape)]
        for at, value in enumerate(evaluation.cells(number, evaluation.offsets(source.view, index))[0]):
            yield f"{source.name}{[int(axis[at]) for axis in index] or ''}", f"{value:g}"


def _tensor(difference: Difference, source: Source) -> str:
    evaluation, view = difference.evaluation, source.view
    shape, strides = (tuple(map(evaluation.size, own)) for own in (view.shape, view.strides))
    dtype = f"dtype=torch.{_TORCH[view.type]}"
    if (number := _node(difference, source)) is None:
        return f'torch.zeros({shape}, {dtype}, device="cuda")'
    whole, filling = evaluation.shape(number), evaluation.filling(number)
    if (count := int(np.prod(whole, dtype=int))) <= _FEW:
        cells = evaluation.cells(number, np.arange(count))[0].reshape(whole).tolist()
        text = f'torch.tensor({cells}, {dtype}, device="cuda")'
    else:
        rest = str(Fraction(filling.scale or 1)) + f", {dtype}" * (view.type != "f32")
        text = f"fill({whole}, {filling.seed}, {filling.levels}, {filling.least}, {rest})"
        for offset, value in evaluation.sample.cells.get(number, {}).items():
            text += f'.put(torch.tensor({offset}, device="cuda"), torch.tensor({value}, {dtype}, device="cuda"))'
    is_plain = whole == shape and view.offset == 0 and difference.assembly.graph.layouts.is_row_major(view)
    return text if is_plain else f"{text}.as_strided({shape}, {strides}, {evaluation.size(view.offset)})"


def _script(difference: Difference) -> Iterator[str]:
    """For `check_call`, it calls `function` and `reference`."""
    program = difference.assembly.program
    tensors = {source: _tensor(difference, source) for source in program.sources}
    yield "import runpy, torch" if program.files else "import torch"
    yield from [_FILL] * any(text.startswith("fill") for text in tensors.values())
    if program.files:
        yield f"problem, solution = map(runpy.run_path, {list(program.files)!r})"
        yield 'reference = problem["Model"](*problem["get_init_inputs"]()).cuda()'
        yield 'function = solution["ModelNew"](*problem["get_init_inputs"]()).cuda()'
    for source in (own for own in program.sources if any(own.paths) and _node(difference, own) is not None):
        for side, path in zip(("reference", "function"), source.paths, strict=True):
            words = (path or "").split(".")
            is_plain = all(word.isidentifier() and not iskeyword(word) for word in words)
            target = f"{side}.{path}" if is_plain else f"{side}.state_dict(keep_vars=True)[{path!r}]"
            yield from [f"{target}.data = {tensors[source]}"] * bool(path)
    arguments = dict(enumerate(program.arguments)) | {
        own.position: tensors[own] for own in program.sources if own.position is not None
    }
    label = program.labels[difference.result]
    yield "for call in (reference, function):"
    yield f"    argument = [{', '.join(arguments.values())}]"
    if label.startswith("argument"):
        yield "    call(*argument)"
    result = label if label.startswith("argument") else f"call(*argument){label}"
    yield f"    print({result}{list(difference.index) or ''}.item())"
