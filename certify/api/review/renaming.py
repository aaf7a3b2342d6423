"""Sees through the names of a contract's parameters, sizes and indices. Contracts are as the JSON report has them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, permutations
from typing import Any

from certify.report.contracts import Fields, Tree

_NAME = re.compile(r"(?<!\w\.)\b[A-Za-z_]\w*\b(?! ?\()")
"""Before a bracket stands a function or an operator, as in `n in (1, 2)`; a buffer may be called `in` too."""
_REDUCED = re.compile(r"\b(?:sum|maximum|minimum|all)\((\w+),")
_MOST_ORDERS = 120
_SPELT = ("name", "shape", "strides", "present", "written", "sentinels", "same_as", "offset", "may_alias")
"""The fields of a parameter that hold names in their text."""
Names = Mapping[str, str]


def _respelt(text: str, names: Names) -> str:
    return _NAME.sub(lambda word: names.get(word[0], word[0]), text)


def renamed(contract: Fields, names: Names) -> Fields:
    """Indices are numbered. The `text` of a parameter or a formula is only shown, and stays as it was written."""
    names = {name: names.get(name, name) for name in _declared(contract)}

    def tree(node: Tree) -> Tree:
        if isinstance(node, list):
            return [node[0], *map(tree, node[1:])]
        return names.get(node, node) if isinstance(node, str) else node

    def texts(table: Fields, keys: Sequence[str], cell: str = "") -> Fields:
        present = {key: table[key] for key in keys if key in table}
        indices = [*_NAME.findall(cell), *_REDUCED.findall(json.dumps(present))]
        own = {name: f"#{n}" for n, name in enumerate(dict.fromkeys(i for i in indices if i not in names))} | names
        return table | {
            key: _respelt(value, own) if isinstance(value, str) else [_respelt(item, own) for item in value]
            for key, value in present.items()
        }

    def param(p: Fields) -> Fields:
        p = texts(p, _SPELT, p.get("written", "").partition(" where ")[0])
        p = p | {"fields": list(map(param, p["fields"]))} if "fields" in p else p
        return p | {"values": list(map(tree, p["values"]))} if "values" in p else p

    return texts(contract, ("grid", "block", "shared", "sizes")) | {
        "params": list(map(param, contract["params"])),
        "requires": [{"text": _respelt(c["text"], names), "tree": tree(c["tree"])} for c in contract["requires"]],
        "conditions": [texts({"text": text}, ("text",))["text"] for text in contract.get("conditions", ())],
        "floats": [{"text": _respelt(c["text"], names), "tree": tree(c["tree"])} for c in contract.get("floats", ())],
        "implicit": list(map(tree, contract["implicit"])),
        "ensures": [texts(f, ("buffer", "cell", "value", "where", "ranges"), f["cell"]) for f in contract["ensures"]],
    }


def meaning(part: Fields) -> str:
    """Of a parameter or a formula that has been `renamed`."""
    kept = {
        key: list(map(meaning, value)) if key == "fields" else value for key, value in part.items() if key != "text"
    }
    return json.dumps(kept, sort_keys=True)


def anonymous(contract: Fields) -> set[Any]:
    """Its clauses, the same whatever names it uses."""
    plain = renamed(contract, {name: f"${n}" for n, name in enumerate(_declared(contract))})
    return _shape(plain) | _conditions(plain)


def correspondence(old: Fields, new: Fields) -> Names:
    """The name in the new contract for each one in the old, chosen so that the two differ least."""
    target = renamed(new, {})

    def distance(names: Names) -> tuple[int, int]:
        source = renamed(old, names)
        return len(_shape(source) ^ _shape(target)), len(_conditions(source) ^ _conditions(target))

    return min(_correspondences(old, new), key=distance)


def _correspondences(old: Fields, new: Fields) -> Iterator[Names]:
    """Parameters keep their places, or their names. The remaining names are paired in any order."""
    before, after = _declared(old), _declared(new)
    params = [[param["name"] for param in side["params"]] for side in (old, new)]
    starts = [{name: name for name in before if name in after}, {name: name for name in params[0] if name in after}]
    if [before[name] for name in params[0]] == [after[name] for name in params[1]]:
        starts.insert(0, dict(zip(*params, strict=True)))
    for start in starts:
        fresh = [name for name in after if name not in start.values()]
        lost = [name for name in before if name not in start]
        for ours, theirs in (
            *((lost, order) for order in islice(permutations(fresh), _MOST_ORDERS)),
            *((order, fresh) for order in islice(permutations(lost), 1, _MOST_ORDERS * (len(lost) > len(fresh)))),
        ):
            names, free = dict(start), list(theirs)
            for name in ours:
                if successor := next((other for other in free if after[other] == before[name]), None):
                    free.remove(successor)
                names[name] = successor or (f"{name}'" if name in after else name)
            yield names


def _declared(contract: Fields) -> dict[str, str]:
    """The kind of each name. Only one of the same kind can take its place."""
    kinds = {
        param["name"]: {None: "pointer" if "same_as" in param else "float", "out": "output"}.get(
            param.get("direction"), "input"
        )
        for param in contract["params"]
    }
    return kinds | dict.fromkeys(contract["sizes"], "size")


def _shape(contract: Fields) -> set[Any]:
    launch = {(key, str(contract.get(key))) for key in ("grid", "block", "shared", "cluster")}
    order = tuple(param["name"] for param in contract["params"])
    return {*launch, order, *map(meaning, (*contract["params"], *contract["ensures"]))}


def _conditions(contract: Fields) -> set[Any]:
    return {*(clause["text"] for clause in (*contract["requires"], *contract["floats"])), *contract["conditions"]}
