"""Kernels as nested tuples of words and numbers: reading, printing and editing them."""

import re

BODIES = {"kernel": 2, "program": 1, "If": 2, "Else": 1, "For": 2, "While": 2, "Loop": 1}
"""Where the list of clauses or statements starts, in each form that has one."""


def parse(text):
    stack = [[]]
    for word in re.findall(r"[()]|[^\s()]+", text):
        if word == "(":
            stack.append([])
        elif word == ")":
            form = tuple(stack.pop())
            stack[-1].append(form)
        else:
            stack[-1].append(_word(word))
    ((tree,),) = stack
    return tree


def _word(word):
    if re.fullmatch(r"-?(inf|\d+\.\d+)", word):
        return float(word)
    return int(word, 0) if re.match(r"-?\d", word) else word


def show(tree, depth=1):
    if not isinstance(tree, tuple):
        return str(tree)
    start = BODIES.get(tree[0], len(tree))
    body = "".join(f"\n{'  ' * depth}{show(part, depth + 1)}" for part in tree[start:])
    return f"({' '.join(map(show, tree[:start]))}{body})"


def places(tree, path=()):
    """Every part of a tree, outer ones first, with the indices that lead to it."""
    yield path, tree
    if isinstance(tree, tuple):
        for at, part in enumerate(tree):
            yield from places(part, (*path, at))


def spliced(tree, path, *parts):
    """The tree with any number of parts in the place of one."""
    at, *rest = path
    return (*tree[:at], *([spliced(tree[at], rest, *parts)] if rest else parts), *tree[at + 1 :])


def words(tree):
    return {part for _, part in places(tree) if isinstance(part, str)}


def clauses(kernel, *heads):
    return [clause for clause in kernel[2:] if clause[0] in heads]
