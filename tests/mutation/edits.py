"""Makes every small change to the program of a library kernel, and numbers a seeded sample of them."""

import random
import re
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path

from certify import programs

FOLDER = Path(programs.__file__).parent
KERNELS = [path.stem for path in sorted(FOLDER.glob("*.sm86"))]
MOST = 230
HEAVY = {"hgemm_32x64x32": 40, "matmul_square": 40, "matmul_thin": 50, "mma_matmul": 40, "wmma_matmul": 40}
"""A proof of these takes seconds, so they get fewer edits than `MOST`."""
CONSTANTS = {"matmul_square": {"TILE_M": 32, "TILE_N": 32, "WARPS_M": 2, "WARPS_N": 1}}
"""For the same reason, this one is made smaller."""

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
ALIKE = (
    ("+", "-", "*"), ("&", "|", "^"), (">>", "<<"), ("/", "%"), ("min", "max"), ("and", "or"), ("Low", "High"),
    ("IADD", "ISUB", "IMUL"), ("AND", "OR", "XOR"), ("SHR", "SHL"), ("FADD", "FSUB", "FMUL"), ("FMAX", "FMIN"),
    ("LoadMatrix", "LoadMatrix.TRANS"), ("Shuffle.BFLY", "Shuffle.DOWN", "Shuffle.UP"), ("Atomic.ADD", "Atomic.MAX"),
    ("Break", "Continue"), ("ISETP.LT", "ISETP.LE", "ISETP.GT"), ("RSQRT", "SQRT"),
)  # fmt: skip
INDICES = ("tid.x", "tid.y", "ctaid.x", "ctaid.y")
WAITS = ("WaitGroups", "CommitGroup", "Commit", "wait")
DECLARATIONS = ("reg", "const", "static-assert")


@dataclass
class Node:
    start: int
    end: int
    word: str = ""
    items: list = field(default_factory=list)

    @property
    def head(self):
        return self.items[0].word if self.items else ""

    def walk(self):
        yield self
        for item in self.items:
            yield from item.walk()


@dataclass(frozen=True)
class Mutant:
    kernel: str
    kind: str
    start: int
    end: int
    new: str

    @property
    def text(self):
        return source(self.kernel)[: self.start] + self.new + source(self.kernel)[self.end :]

    def __str__(self):
        text = source(self.kernel)
        line = text[text.rfind("\n", 0, self.start) + 1 : text.find("\n", self.start)]
        old, new, line = (" ".join(part.split())[:100] for part in (text[self.start : self.end], self.new, line))
        return f"`{old}` -> `{new}` in `{line}`"


@cache
def source(kernel):
    """With its includes written out, and without comments."""
    text, seen = (FOLDER / f"{kernel}.sm86").read_text(), set()
    while found := re.search(r'\(include "(.+)"\)', text):
        text = text.replace(found[0], "" if found[1] in seen else (FOLDER / found[1]).read_text(), 1)
        seen.add(found[1])
    return re.sub(r";.*", "", text)


def parse(text):
    stack = [Node(0, len(text))]
    for token in re.finditer(r'"[^"]*"|[()]|[^\s()]+', text):
        if token[0] == ")":
            stack.pop().end = token.end()
            continue
        node = Node(*token.span(), "" if token[0] == "(" else token[0])
        stack[-1].items.append(node)
        if token[0] == "(":
            stack.append(node)
    return stack[0]


def forms(root):
    """Those of the program and of the macros that it uses, but for declarations. The contract is left alone."""
    macros = {node.items[1].head: node for node in root.walk() if node.head == "macro"}
    found = [node for node in root.walk() if node.head == "program"]
    for form in found:
        for item in operands(form):
            if item.items and item.head not in (*DECLARATIONS, "macro"):
                found.append(item)
        found += [macros.pop(item.word) for item in form.items if form.head != "macro" and item.word in macros]
    return found


def operands(form):
    return form.items[2 if form.head == "macro" else 1 :]


def is_statement(node):
    return node.head[:1].isupper() or node.head in ("repeat", "when", "wait")


def is_constant(word):
    return re.fullmatch(r"-?\d+|0x\w+|[A-Z][A-Z0-9]*[A-Z_][A-Z0-9_]*", word)


def other_constants(word):
    if re.fullmatch(r"-?\d+", word):
        return [str(n) for n in dict.fromkeys((int(word) + 1, int(word) - 1, int(word) * 2, int(word) // 2))]
    return [f"(+ {word} 1)", f"(- {word} 1)", f"(* {word} 2)", f"(/ {word} 2)"]


def changes(form, text, names, draw):
    """Each as its kind, the first and last nodes that go, and what takes their place."""
    own, first = operands(form), form.items[0]
    kind = "barrier" if form.head == "Barrier" else "wait" if form.head in WAITS else ""
    if is_statement(form):
        yield kind or "dropped statement", form, form, ""
    if form.head == "Barrier":
        yield kind, form, form, "(If (< tid.x 16) (Barrier))"
        yield kind, form, form, "(WarpBarrier)"
    for group in (COMPARISONS, *ALIKE):
        for word in group if form.head in group else ():
            yield "comparison" if group is COMPARISONS else "operation", first, first, word
    for item in own:
        if is_constant(item.word):
            yield from ((kind or "constant", item, item, new) for new in other_constants(item.word))
        elif item.word == "-inf":
            yield "constant", item, item, "0"
        elif item.word in INDICES:
            yield from (("operand", item, item, new) for new in INDICES)
        elif item.word:
            near = sorted({node.word for node in names if abs(node.start - item.start) < 200} - {item.word})
            yield from (("operand", item, item, new) for new in draw.sample(near, min(len(near), 3)))
            yield "operand", item, item, f"(+ {item.word} 1)"
    for a, b in pairwise(own):
        swapped = text[b.start : b.end] + text[a.end : b.start] + text[a.start : a.end]
        if is_statement(a) and is_statement(b):
            heads = {a.head, b.head}
            yield (
                "barrier" if "Barrier" in heads else "wait" if heads & {*WAITS} else "swapped statements",
                a,
                b,
                swapped,
            )
        elif not is_statement(a) and not is_statement(b):
            yield "operand", a, b, swapped


def mutants(kernel):
    """Shuffled, with the kinds taking turns, so that the few barriers and waits are in any sample."""
    text, draw = source(kernel), random.Random(kernel)
    own = forms(parse(text))
    names = [item for form in own for item in operands(form) if item.word and not is_constant(item.word)]
    kinds, seen = {}, {text}
    for form in own:
        for kind, first, last, new in changes(form, text, names, draw):
            mutant = Mutant(kernel, kind, first.start, last.end, new)
            if mutant.text not in seen:
                seen.add(mutant.text)
                kinds.setdefault(kind, []).append(mutant)
    for group in kinds.values():
        draw.shuffle(group)
    turns = [(k / len(group) ** 0.5, mutant) for group in kinds.values() for k, mutant in enumerate(group)]
    return [mutant for _, mutant in sorted(turns, key=lambda turn: turn[0])]


@cache
def sample():
    """A mutant's seed is its place here. Any stretch of seeds is a fair sample."""
    found = [mutant for kernel in KERNELS for mutant in mutants(kernel)[: HEAVY.get(kernel, MOST)]]
    random.Random(0).shuffle(found)
    return found
