"""Tells whether two calls compute their results in the same way, each from its own inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from certify.front.captured.drafts import written
from certify.spec.captures import Launch, Memory, Node, View


class Signatures:
    """Two nodes get one number only if the same operations and launches made them from the same inputs."""

    def __init__(self, nodes: Sequence[Node], launches: Sequence[Launch]) -> None:
        self._nodes, self._launches, self._known = nodes, launches, dict[object, int]()

    def of(self, views: Sequence[View], inputs: Mapping[int, int]) -> str:
        """`inputs` numbers the nodes of this call's arguments."""
        numbers: list[int] = []
        for at, node in enumerate(self._nodes):
            if node.kind == "written" and (kept := self._as_before(node)) is not None:
                numbers.append(numbers[kept])
                continue
            how = (
                ("argument", inputs[at]) if at in inputs else at if node.kind == "input" else self._made(node, numbers)
            )
            numbers.append(self._known.setdefault((node.kind, node.type, repr(node.shape), how), len(self._known)))
        return repr(_renumbered(tuple(views), numbers))

    def _as_before(self, node: Node) -> int | None:
        """The node that an allocation held, if the launches only read it."""
        numbers, allocation = node.details
        launches = [self._launches[number] for number in numbers]
        before = {own.before[allocation] for own in launches}
        return None if len(before) > 1 or any(allocation in written(own) for own in launches) else before.pop()

    def _made(self, node: Node, numbers: Sequence[int]) -> object:
        if node.kind == "constant":
            return node.details[0].tobytes()
        if node.kind != "written":
            return repr(_renumbered(node.details, numbers))
        launches = (self._launches[number] for number in node.details[0])
        return node.details[1], *((_form(own), *(numbers[n] for n in own.before if n >= 0)) for own in launches)


def are_covered(later: Sequence[Launch], first: Sequence[Launch], on_like_values: bool) -> bool:
    """Whether the later ones are safe if the first are. What a table of integers holds is part of that proof."""
    types = (own.view.type for launch in later for own in launch.arguments if isinstance(own, Memory))
    return {*map(_form, later)} <= {*map(_form, first)} and (on_like_values or not any(own[0] in "iu" for own in types))


def _form(launch: Launch) -> object:
    return launch.code.ptx, launch.code.entry, repr((launch.grid, launch.block, launch.shared, launch.arguments))


def _renumbered(value: Any, numbers: Sequence[int]) -> Any:
    if isinstance(value, View):
        return replace(value, node=numbers[value.node])
    return tuple(_renumbered(part, numbers) for part in value) if isinstance(value, tuple) else value
