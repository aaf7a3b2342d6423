"""Sets the prover's verdicts on a kernel against the oracle's, and shrinks a kernel on which they disagree."""

import traceback
from dataclasses import dataclass

from certify.diagnostics.errors import InputError
from certify.front.loader import load
from certify.prove.driver import prove
from randomised.oracle import Truth, examine
from randomised.trees import BODIES, clauses, places, show, spliced


@dataclass(frozen=True)
class Trial:
    verdict: str
    """The kernel's, or `ill-typed` or `crash`."""
    truth: Truth | None = None
    errors: tuple = ()
    properties: tuple = ()


def judge(tree, folder, timeout=3.0, z3_only=False, limit=None):
    """With a `limit`, the prover's contract lets the sizes grow to it. What failed at small sizes must still fail."""
    path = folder / "random.sm86"
    path.write_text(show(_widened(tree, limit) if limit else tree))
    try:
        (kernel,) = load(path)
    except InputError as error:
        return Trial("ill-typed", properties=(error.message,))
    truth = examine(tree)
    truth.complete &= not limit
    try:
        result = prove(kernel, timeout, z3_only)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Trial("crash", truth, (f"{type(error).__name__} in {place.name}, {place.filename}:{place.lineno}",))
    errors = []
    for claim in result.properties:
        if claim.verdict == "proved" and claim.name in truth.faults:
            errors.append(f"false proof of {claim.name}")
        if claim.verdict == "refuted" and claim.name not in truth.faults and truth.complete:
            errors.append(f"false refutation of {claim.name}")
    return Trial(result.verdict, truth, tuple(errors), result.properties)


def _widened(tree, limit):
    (requires,) = clauses(tree, "requires")
    ranges = [("<=", low, name, max(high, limit)) for _, low, name, high in requires[1:]]
    return spliced(tree, (tree.index(requires),), ("requires", *ranges))


def shrink(tree, still):
    """A kernel from whose program nothing more can be cut while `still` holds of it."""
    while smaller := next(filter(still, _cuts(tree)), None):
        tree = smaller
    return tree


def _cuts(tree):
    for path, part in places(tree):
        if len(path) < 2 or path[0] != len(tree) - 1 or not isinstance(part, tuple) or part[0] in ("reg", "at"):
            continue
        if part[0][0].isupper():
            yield spliced(tree, path)
            if part[0] in BODIES:
                yield spliced(tree, path, *part[BODIES[part[0]] :])
        else:
            yield from (spliced(tree, path, operand) for operand in part[1:])
