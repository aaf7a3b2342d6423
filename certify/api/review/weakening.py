"""Ranks a contract against an earlier one: by the solver for sizes, and by what each attribute means for the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from certify.api.review.renaming import correspondence, meaning, renamed
from certify.core.model.sizes import symbolic_sizes
from certify.diagnostics.deadlines import OutOfTimeError
from certify.prove.search.examples import smallest
from certify.prove.session import session
from certify.report.changes import Amendment, Effect
from certify.report.contracts import Fields, Tree, fields
from certify.smt.solver import Solver
from certify.spec.contract import Contract
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Expr, Name, Number, walk
from certify.spec.float_arguments import TooManyError, example
from certify.spec.span import NOWHERE, Span

_SECONDS = 10.0
_LAUNCH = {"grid": "the grid", "block": "the block", "shared": "the dynamic shared memory", "cluster": "the cluster"}
_NO_CLUSTER = ["1"] * 3
_FLAGS = {
    "large_shared": "the host is {} assumed to opt in to large shared memory",
    "cooperative": "the launch is {} assumed to be cooperative",
    "in_order": "the blocks are {} assumed to start in order",
}
_CONCESSIONS = {
    "distinct": "assumed to hold distinct values",
    "sorted": "assumed to be sorted",
    "zeroed": "assumed to be zeroed",
    "rewrite": "allowed to be written twice",
    "written": "required to be written only in part",
}
_OF_A_FIELD = ("name", "type", "shape", "start", "values", "sentinels", "distinct")
_SIZES_LOST = "`requires` leaves out sizes that were covered"


class _UndecidedError(Exception):
    """The solver found neither sizes nor a proof that there are none."""


def amendments(old: Fields, contract: Contract) -> list[Amendment]:
    """`old` is a contract as the JSON report states it. Other names for the same things are no amendment."""
    new = fields(contract)
    texts = old.get("conditions", []), new.get("conditions", [])
    old, new = renamed(old, correspondence(old, new)), renamed(new, {})
    found = [*_requires(old, new, contract), *_params(old, new, contract), *_ensures(old, new, contract)]
    for meant, text, condition in zip(new["conditions"], texts[1], contract.conditions, strict=True):
        if meant not in old["conditions"]:
            found.append(
                Amendment("weakened", "`requires` has a new condition on cells", "", text, span=condition.span)
            )
    for meant, text in zip(old["conditions"], texts[0], strict=True):
        if meant not in new["conditions"]:
            found.append(Amendment("strengthened", "a condition on cells is gone", text))
    found += _floats(old, new, contract)
    if (functions := old.get("functions", [])) != new.get("functions", []):
        effect: Effect = "changed" if {*functions} - {*new.get("functions", ())} else "weakened"
        before, after = ("; ".join(side.get("functions", ())) for side in (old, new))
        found.append(Amendment(effect, "what external functions are assumed to compute is different", before, after))
    for key, what in _LAUNCH.items():
        before, after = (_listed(side.get(key, _NO_CLUSTER)) for side in (old, new))
        if before != after:
            found.append(Amendment("changed", f"{what} is different", before, after))
    for key, message in _FLAGS.items():
        if old.get(key, False) != (made := new.get(key, False)):
            found.append(_concession(made, message))
    return [a if a.span.line else replace(a, span=contract.span) for a in found]


def expression(tree: Tree) -> Expr:
    match tree:
        case int() | float():
            return Number(tree if isinstance(tree, int) else Fraction(tree))
        case str():
            return Name(tree)
    return Call(tree[0], tuple(map(expression, tree[1:])))


def _listed(value: str | list[str]) -> str:
    return value if isinstance(value, str) else f"[{', '.join(value)}]"


def _concession(made: bool, message: str) -> Amendment:
    return Amendment("weakened" if made else "strengthened", message.format("now" if made else "no longer"))


def _conditions(contract: Fields) -> list[Expr]:
    trees = (*(clause["tree"] for clause in contract["requires"]), *contract["implicit"])
    return [part for tree in trees for part in _conjuncts(expression(tree))]


def _conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Call) and condition.op == "and":
        return [part for arg in condition.args for part in _conjuncts(arg)]
    return [condition]


def _names(expr: Expr) -> set[str]:
    return {node.name for node in walk(expr) if isinstance(node, Name)}


def _outside(contract: Fields, conditions: Sequence[Expr]) -> dict[str, int] | None:
    """The smallest sizes that the contract allows and a condition does not. Those on other names are ignored."""
    allowed = _conditions(contract)
    conditions = [c for c in conditions if _names(c) <= set(contract["sizes"]) and c not in allowed]
    if not conditions:
        return None
    fails = Call("not", (Call("and", tuple(conditions)),))
    one = (Number(1),) * 3
    question = Contract(one, one, (), tuple(contract["sizes"]), (*allowed, fails))

    def search(solver: Solver) -> dict[str, int] | None:
        sizes = symbolic_sizes(question, solver)
        if sizes is None or (answer := solver.check(sizes.allowed)).status == "unsat":
            return None
        if answer.model is None:
            raise _UndecidedError
        found = sizes.values(smallest(solver, sizes.allowed, answer.model, sizes.variables))
        if not all(evaluate(condition, found) for condition in question.requires):
            raise _UndecidedError
        return found

    try:
        return session(search, _SECONDS)
    except (OutOfTimeError, ZeroDivisionError):
        raise _UndecidedError from None


def _requires(old: Fields, new: Fields, contract: Contract) -> Iterator[Amendment]:
    texts = [[clause["text"] for clause in side["requires"]] for side in (old, new)]
    before, after = ("; ".join(t for t in own if t not in other) for own, other in (texts, texts[::-1]))
    span = next((c.span for c, text in zip(contract.requires, texts[1], strict=True) if text not in texts[0]), NOWHERE)
    resized = set(old["sizes"]) != set(new["sizes"])
    try:
        if (lost := _outside(old, _conditions(new))) is not None:
            yield Amendment("weakened", _SIZES_LOST, before, after, lost, span)
        elif not resized and (gained := _outside(new, _conditions(old))) is not None:
            yield Amendment("strengthened", "`requires` covers more sizes", before, after, gained, span)
    except _UndecidedError:
        yield Amendment("changed", "`requires` is different, and may leave out sizes", before, after, span=span)
    if resized:
        before, after = (
            f"{_listed(side['sizes'])} with {'; '.join(own) or 'no condition'}"
            for side, own in zip((old, new), texts, strict=True)
        )
        yield Amendment("changed", "the contract has other sizes, so it may cover fewer", before, after, span=span)


def _floats(old: Fields, new: Fields, contract: Contract) -> Iterator[Amendment]:
    before, after = ("; ".join(clause["text"] for clause in side["floats"]) for side in (old, new))
    trees = ([expression(clause["tree"]) for clause in side["floats"]] for side in (old, new))
    was, now = ([own for own in side if _names(own) <= contract.floats.keys()] for side in trees)
    span = contract.on_floats[0].span if contract.on_floats else NOWHERE

    def allows_more(own: list[Expr], other: list[Expr]) -> bool:
        return any(example([*own, Call("not", (c,))], contract.floats, {}) is not None for c in other if c not in own)

    try:
        if allows_more(was, now):
            yield Amendment("weakened", "`requires` leaves out floats that were covered", before, after, span=span)
        elif allows_more(now, was):
            yield Amendment("strengthened", "`requires` covers more floats", before, after, span=span)
    except TooManyError:
        yield Amendment("changed", "`requires` is different, and may leave out floats", before, after, span=span)


def _params(old: Fields, new: Fields, contract: Contract) -> Iterator[Amendment]:
    earlier = {param["name"]: param for param in old["params"]}
    for param, declared in zip(new["params"], (*contract.params, *contract.variables), strict=True):
        name = param["name"]
        if (was := earlier.pop(name, None)) is None:
            yield Amendment("changed", f"`{name}` is new", "", param["text"], span=declared.span)
        else:
            for amendment in _param(was, param, old):
                yield replace(amendment, before=was["text"], after=param["text"], span=declared.span)
    for name, was in earlier.items():
        yield Amendment("weakened" if was.get("direction") == "out" else "changed", f"`{name}` is gone", was["text"])
    orders = [[param["name"] for param in side["params"]] for side in (old, new)]
    if orders[0] != orders[1] and set(orders[0]) == set(orders[1]):
        yield Amendment("changed", "the parameters are in another order", _listed(orders[0]), _listed(orders[1]))


def _param(old: Fields, new: Fields, contract: Fields) -> Iterator[Amendment]:
    name = f"`{new['name']}`"
    differing = [key for key in {**old, **new} if key != "text" and old.get(key) != new.get(key)]
    if "direction" in old and "same_as" in new:
        yield Amendment("weakened", f"{name} is no longer a buffer of its own, and nothing is claimed of such launches")
        return
    if ("direction" in old, "same_as" in old) != ("direction" in new, "same_as" in new):
        differing = ["type"]
    for key in differing:
        was, now = old.get(key), new.get(key)
        if key in _CONCESSIONS and not (was and now):
            yield _concession(bool(now), f"{name} is {{}} {_CONCESSIONS[key]}")
        elif key == "may_alias":
            message = f"{name} may no longer alias `{was}`" if was else f"{name} may now alias `{now}`"
            yield Amendment("weakened" if was else "strengthened", message)
        elif key == "sentinels":
            if "values" in old and "values" in new and set(was or ()) != set(now or ()):
                lost = [value for value in was or () if value not in (now or ())]
                message = f"{name} is assumed not to hold {lost[0]}" if lost else f"{name} may hold more values"
                yield Amendment("weakened" if lost else "strengthened", message)
        elif key == "fields" and [f["name"] for f in was or ()] == [f["name"] for f in now or ()]:
            # What a field has from its buffer was compared there.
            for pair in zip(old[key], new[key], strict=True):
                before, after = ({k: v for k, v in field.items() if k in _OF_A_FIELD} for field in pair)
                yield from _param(before, after, contract)
        elif key == "align":
            effect: Effect = "weakened" if new[key] > old[key] else "strengthened"
            yield Amendment(effect, f"{name} is assumed to start on {now} bytes, not {was}")
        elif key == "direction" and "inout" in (was, now):
            claim = "left alone" if "in" in (was, now) else "written in full"
            effect = "weakened" if now == "inout" else "strengthened"
            yield Amendment(effect, f"{name} is {'no longer' if now == 'inout' else 'now'} claimed to be {claim}")
        elif key == "values":
            yield from _values(name, was, now, contract)
        else:
            yield Amendment("changed", f"{name} differs in its `{key}`")


def _values(name: str, old: list[Tree] | None, new: list[Tree] | None, contract: Fields) -> Iterator[Amendment]:
    if old is None or new is None:
        yield _concession(old is None, f"the values of {name} are {{}} assumed to lie in a range")
        return
    covers = [expression(["<=", new[0], old[0]]), expression(["<=", old[1], new[1]])]
    equal = [expression(["==", a, b]) for a, b in zip(old, new, strict=True)]
    try:
        if (sizes := _outside(contract, covers)) is not None:
            yield Amendment("weakened", f"{name} is assumed to hold fewer values", sizes=sizes)
        elif any(_names(condition) - set(contract["sizes"]) for condition in covers):
            raise _UndecidedError
        elif _outside(contract, equal) is not None:
            yield Amendment("strengthened", f"{name} may hold more values")
    except _UndecidedError:
        yield Amendment("changed", f"{name} differs in its `values`")


def _ensures(old: Fields, new: Fields, contract: Contract) -> Iterator[Amendment]:
    claims = [set(map(meaning, side["ensures"])) for side in (old, new)]
    added: list[tuple[Fields, Span]] = [
        (formula, stated.span)
        for formula, stated in zip(new["ensures"], contract.ensures, strict=True)
        if meaning(formula) not in claims[0]
    ]
    for was in (formula for formula in old["ensures"] if meaning(formula) not in claims[1]):
        name = f"`{was['buffer']}`"
        successors = [pair for pair in added if pair[0]["buffer"] == was["buffer"]]
        if not successors:
            yield Amendment("weakened", f"a formula for {name} is gone", was["text"])
            continue
        now, span = pair = max(successors, key=lambda pair: pair[0]["value"] == was["value"])
        added.remove(pair)
        effect, what = _formula(was, now)
        yield Amendment(effect, f"the formula for {name} {what}", was["text"], now["text"], span=span)
    for now, span in added:
        yield Amendment("strengthened", f"`{now['buffer']}` has a new formula", "", now["text"], span=span)


def _formula(old: Fields, new: Fields) -> tuple[Effect, str]:
    if new["real"] and not old["real"]:
        return "weakened", "now holds only over the reals"
    if new["where"] and not old["where"]:
        return "weakened", "now holds only under a condition"
    alike = all(old.get(key) == new.get(key) for key in ("cell", "value", "ranges"))
    if not alike or new["where"] not in (
        "",
        old["where"],
    ):
        return "changed", "is different"
    return "strengthened", "now holds bit for bit" if old["real"] != new["real"] else "now holds for every cell"
