"""Takes launches that differ only in their numbers, as a step count or a seed makes them, for one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from certify.front.captured.drafts import Draft
from certify.spec.captures import Value

FEW = 4
"""So many are proved one by one."""


def _numbers(draft: Draft) -> dict[str, float]:
    values = ((name, own.value) for name, own in draft.params.items() if isinstance(own, Value) and own.type != "null")
    return {name: value for name, value in values if isinstance(value, int | float) and math.isfinite(value)}


def families(drafts: Mapping[int, Draft]) -> list[list[int]]:
    groups: dict[object, list[int]] = {}
    for number, draft in drafts.items():
        launch, numbers = draft.launch, _numbers(draft)
        params = tuple((name, own.type) if name in numbers else repr(own) for name, own in draft.params.items())  # type: ignore[union-attr]
        groups.setdefault(
            (launch.code.ptx, launch.code.entry, launch.grid, launch.block, launch.shared, params), []
        ).append(number)
    return [group for group in groups.values() if len(group) > FEW]


def hull(drafts: Mapping[int, Draft], family: list[int]) -> Draft:
    rows = [_numbers(drafts[number]) for number in family]
    spans = {name: (min(row[name] for row in rows), max(row[name] for row in rows)) for name in rows[0]}
    return replace(drafts[family[0]], spans={name: span for name, span in spans.items() if span[0] != span[1]})
