"""Reads an earlier JSON report, and finds what this run changed."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from certify.api.review.renaming import Names, correspondence
from certify.api.review.succession import Succession, successions
from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import PROPERTIES, Verdict
from certify.front.source import read_source
from certify.report.changes import Amendment, Change, Changes, Forerunner, Shift
from certify.report.contracts import Fields, conventions, fields
from certify.report.json import SCHEMA
from certify.report.model import Entry, Report
from certify.spec.records import record
from certify.spec.span import Span
from certify.spec.types import TYPES

_HINT = "a baseline is what `certify check --format json` wrote"
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_OPERANDS = {
    **dict.fromkeys(("+", "-", "*", "/", "%", "cdiv", "min", "max", "<<", ">>", "&", "|", "^"), 2),
    **dict.fromkeys(("neg", "abs", *(name for name, type_ in TYPES.items() if type_.is_integer)), 1),
}


@record
class Baseline:
    name: str
    kernels: list[Fields]
    errors: int

    def without(self, files: Iterable[Path]) -> Baseline:
        left_out = set(map(os.path.abspath, files))
        return replace(self, kernels=[k for k in self.kernels if os.path.abspath(k["file"]) not in left_out])


def read_baseline(path: Path) -> Baseline:
    """Raises InputError."""
    source = read_source(path)
    try:
        document = json.loads(source.text)
        if not _fits(document, {"schema": int, "kernels": list, "errors?": list}):
            raise InputError("this is not a report of certify", Span(source.name), _HINT)
        if document["schema"] != SCHEMA:
            raise InputError(f"this report has schema {document['schema']}, not {SCHEMA}", Span(source.name), _HINT)
        for number, kernel in enumerate(document["kernels"], 1):
            if not _is_kernel(kernel):
                raise InputError(f"kernel {number} of this report is malformed", Span(source.name), _HINT)
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}", source.span(error.lineno, error.colno, 1), _HINT) from None
    except (RecursionError, ValueError):
        raise InputError("this file holds values that are too large to read", Span(source.name), _HINT) from None
    return Baseline(source.name, document["kernels"], len(document.get("errors", ())))


def _fits(value: Any, form: Any) -> bool:
    """A form is a type, a list of one form, a table of forms whose keys with `?` are optional, or a test."""
    match form:
        case type():
            return isinstance(value, form)
        case list():
            return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
        case dict():
            return isinstance(value, dict) and all(
                _fits(value[name], part) if (name := key.rstrip("?")) in value else name != key
                for key, part in form.items()
            )
    return bool(form(value))


def _is_kernel(kernel: Any) -> bool:
    def verdict(word: Any) -> bool:
        return word in ("proved", "refuted", "unknown")

    def integer(tree: Any) -> bool:
        match tree:
            case ["if", test, yes, no]:
                return condition(test) and integer(yes) and integer(no)
            case [str(op), *args]:
                return _OPERANDS.get(op) == len(args) and all(map(integer, args))
        return isinstance(tree, int) or tree in kernel["contract"]["sizes"]

    def condition(tree: Any) -> bool:
        match tree:
            case ["and" | "or", _, _, *_] | ["not", _] | ["if", _, _, _]:
                return all(map(condition, tree[1:]))
            case [op, *args] if (op in _COMPARISONS and len(args) == 2) or (op == "in" and len(args) > 1):
                return all(map(integer, args))
        return False

    def of_floats(tree: Any) -> bool:
        match tree:
            case ["and" | "or", _, _, *_] | ["not" | "neg", _] | ["inf"]:
                return all(map(of_floats, tree[1:]))
            case [op, a, b]:
                return op in _COMPARISONS and of_floats(a) and of_floats(b)
        return isinstance(tree, str) or (isinstance(tree, float) and math.isfinite(tree))

    def param(p: Any) -> bool:
        form = {"name": str, "text": str, "values?": lambda ends: _fits(ends, [integer]) and len(ends) == 2}
        form |= {"type?": str, "direction?": str, "shape?": [str], "strides?": [str], "written?": str, "present?": str}
        form |= {"same_as?": str, "offset?": str, "may_alias?": str, "sentinels?": [str], "fields?": [param]}
        return _fits(p, form) and _fits(p, {"align" if "direction" in p else "align?": int})

    contract = {
        "sizes": [str],
        **{"grid": [str], "block": [str], "shared": str, "large_shared": bool, "params": [param]},
        **{"requires": [{"text": str, "tree": condition}], "implicit": [condition], "conditions?": [str]},
        **{"cluster?": [str], "cooperative?": bool, "in_order?": bool},
        **{"floats?": [{"text": str, "tree": of_floats}], "functions?": [str]},
        "ensures": [{**dict.fromkeys(("text", "buffer", "cell", "value", "where", "ranges?"), str), "real": bool}],
    }
    own = {"name": str, "file": str, "verdict": verdict, "target?": str, "assumptions": [str]}
    return _fits(kernel, {**own, "properties": [{"name": str, "verdict": verdict}], "contract?": contract})


def compare(baseline: Baseline, report: Report) -> Changes:
    changes = (change for succession in successions(baseline.kernels, report) for change in _changes(succession))
    differing = (c for c in changes if c.before != c.after or c.shifts or c.amendments or c.renamed)
    return Changes(baseline.name, tuple(differing), baseline.errors)


def _changes(succession: Succession) -> Iterator[Change]:
    """That a kernel was renamed is a guess, which must hide neither a weakening nor the loss of a kernel."""
    change = _change(succession.old, succession.new)
    another_claim = change.renamed and any(amendment.effect == "changed" for amendment in change.amendments)
    if another_claim and not succession.rival:
        yield _change(succession.old, None)
    doubtful = another_claim or succession.rival
    yield _change(None, succession.new) if doubtful and change.effect != "weakened" else change


def _change(old: Fields | None, new: Entry | None) -> Change:
    if new is None:
        assert old is not None
        return Change(old["name"], old["file"], old["verdict"], None)
    result = new.result
    if old is None:
        return Change(result.name, result.file, None, result.verdict)
    before: dict[str, Verdict] = {p["name"]: p["verdict"] for p in old["properties"]}
    after = {p.name: p.verdict for p in result.properties}
    shifts = tuple(Shift(n, before.get(n), after.get(n)) for n in PROPERTIES if before.get(n) != after.get(n))
    stayed = (old["name"], os.path.abspath(old["file"])) == (result.name, os.path.abspath(result.file))
    amendments, formerly = tuple(_amendments(old, new)), None if stayed else Forerunner(old["name"], old["file"])
    return Change(result.name, result.file, old["verdict"], result.verdict, shifts, amendments, formerly)


def _amendments(old: Fields, new: Entry) -> Iterator[Amendment]:
    if new.contract is None:
        return
    span = new.contract.span
    if "contract" not in old:
        yield Amendment("changed", "the baseline does not state the contract, which may have been stronger", span=span)
        return
    names: Names = {}
    if old["contract"] != fields(new.contract):
        from certify.api.review.weakening import amendments

        names = correspondence(old["contract"], fields(new.contract))
        yield from amendments(old["contract"], new.contract)
    if old.get("target", "").rstrip("af") != new.target.rstrip("af"):  # Those forms are the same card.
        yield Amendment("changed", "the target is different", old.get("target", ""), new.target, span=span)
    names = {old["name"]: new.result.name, **names}
    respelt = [re.sub(r"`(.*?)`", lambda quoted: f"`{names.get(quoted[1], quoted[1])}`", a) for a in old["assumptions"]]
    for assumption in conventions(new):
        if assumption not in (*old["assumptions"], *respelt):
            yield Amendment("changed", "the verdicts rest on a new assumption", "", assumption, span=span)
