"""Words what the comparison of a program with its reference takes for granted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from certify.api.captured.indices import spelt
from certify.diagnostics.spelling import show
from certify.front.captured.drafts import Draft
from certify.front.captured.writing import limited
from certify.reference.assembly import Assembly
from certify.spec.captures import Program, View
from certify.spec.expr import Call, Name, Number

_SOFTPLUS = "`softplus` is log(1 + exp(x)) also above 20, where PyTorch gives x because an f32 cannot tell them apart"


def premises(assembly: Assembly, drafts: Sequence[Draft]) -> Iterator[str]:
    graph, program = assembly.graph, assembly.program
    used = (graph.nodes[number] for number in sorted(graph.ancestors(view.node for view in assembly.results)))
    operations = [node.details for node in used if node.kind == "operation"]
    if names := dict.fromkeys(own[0] for own in operations):
        yield f"PyTorch computes its own operations rightly, which here come to {', '.join(names)}"
    if any(str(part).startswith("draw ") for own in operations for part in own[1][-1:]):
        yield "the solution and the reference draw the same random numbers"
    if not assembly.thresholds and any(own.kind == "operation" and own.details[0] == "softplus" for own in graph.nodes):
        yield _SOFTPLUS
    for node in (own for own in graph.nodes if own.kind == "input" and own.details[1]):
        yield f"the cells of `{node.details[0]}` are {spelt(node.details[1])}"
    for before, after in program.spared:
        if _is_changed(program, drafts, after):
            name = program.nodes[before.node].details[0]
            yield f"the caller has no more use for `{name}`, which the solution overwrites and the reference does not"
    if conditions := [own for own in limited(program.path, set(program.path.example), [])[1] if not _is_usual(own)]:
        yield f"the two take the paths that were seen, which they do where {' and '.join(map(show, conditions))}"


def _is_usual(test: object) -> bool:
    """Every size is at least 2, and no more than a tensor's cells."""
    match test:
        case Call(op="<=", args=(Number(value=2), Name()) | (Name(), Number(value=2147483647))):
            return True
    return False


def _is_changed(program: Program, drafts: Sequence[Draft], view: View) -> bool:
    node = program.nodes[view.node]
    while node.kind == "written":
        numbers, allocation = node.details
        if any(own.is_written and own.memory.view.node == allocation for own in drafts[numbers[0]].regions.values()):
            return True
        node = program.nodes[drafts[numbers[0]].launch.before[allocation]]
    return node.kind not in ("input", "constant")
