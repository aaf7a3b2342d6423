"""Rewrites the host functions of a C++ file so that their numbers can be symbolic. Lines keep their numbers.

A number that this misses stays a plain one, and whatever is put into it is then fixed at its value. So a miss can
narrow a claim, or fail to compile, but cannot make it false.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from certify.front.cuda.outline import Declaration, outermost, outline

_INTEGERS = frozenset({"unsigned", "signed", "long", "short", "int"})
_TYPES = _INTEGERS | {"size_t", "ssize_t", "int32_t", "int64_t", "uint32_t", "uint64_t", "uint", "float", "double"}
_NOT_HOST = frozenset({"__global__", "__device__", "constexpr", "main", "operator", "typedef", "using"})
_CONTAINERS = frozenset({"static_cast", "min", "max"})
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")


def with_symbolic_numbers(text: str) -> str:
    """Raises ValueError where a symbolic number would change what the code does."""
    before: dict[int, str] = defaultdict(str)
    instead: dict[int, tuple[int, str]] = {}
    for declaration in outline(text):
        if declaration.function and _NOT_HOST.isdisjoint(declaration.head) and not declaration.words[0].isupper():
            function = _Function(declaration)
            for at, edit in function.before.items():
                before[declaration.tokens[at].start()] += edit
            for at, edit in function.after.items():
                before[declaration.tokens[at].end()] = edit + before[declaration.tokens[at].end()]
            instead |= {
                (own := declaration.tokens[at]).start(): (own.end(), new) for at, new in function.instead.items()
            }
    parts, done = [], 0
    for at in sorted({*before, *instead}):
        end, new = instead.get(at, (at, ""))
        parts += [text[done:at], before[at], new]
        done = end
    return "".join([*parts, text[done:]])


class _Function:
    """Its edits, by the positions of its words."""

    def __init__(self, declaration: Declaration) -> None:
        self._words = words = [*declaration.words, "", "", ""]
        self.before: dict[int, str] = defaultdict(str)
        self.after: dict[int, str] = defaultdict(str)
        self.instead: dict[int, str] = {}
        self._varying = {"."} | {"->"} | {words[at + 1] for at, word in enumerate(words) if word == "auto"}
        at = _closing(words, 1, "<", ">") + 1 if words[0] == "template" else 0
        while at < len(declaration.words):
            at = self._edit(at)

    def _edit(self, at: int) -> int:
        """Returns the position of the next word to look at."""
        words, word = self._words, self._words[at]
        if word in ("const", "constexpr") and (end := self._constant(at)):
            return end
        if word == "sizeof":
            if words[at + 2] in self._varying and words[at + 3] == ")":
                raise ValueError(f"it takes the size of the variable `{words[at + 2]}`")
            return _closing(words, at + 1, "(", ")") if words[at + 1] == "(" else at + 1
        if word in _TYPES:
            return self._type(at)
        is_free = words[at - 1] not in (".", "->") and (words[at - 1] != "::" or words[at - 2] == "std")
        if word == "dim3" and words[at + 1] != "*":
            self.instead[at] = "::certify::Dim3"
        elif word in ("min", "max", "sqrt") and is_free and words[at + 1] in "(<" and words[at + 2] not in ("{", ")"):
            self.instead |= dict.fromkeys((at - 2, at - 1) if words[at - 1] == "::" else (), "")
            self.instead[at] = word if word == "sqrt" else f"::certify::{word}"
        elif word == "?":
            self._choice(at)
        elif words[at : at + 3] == ["<"] * 3:
            self._launch(at)
            return at + 3
        return at + 1

    def _constant(self, at: int) -> int | None:
        """The end of a declaration whose value a compiler may need."""
        words = self._words
        if words[at - 1] not in (";", "{", "}", "static"):
            return None
        end = at + next((k for k in outermost(words[at:]) if words[at + k] == ";"), 0)
        return end if end > at and (words[at] == "constexpr" or self._varying.isdisjoint(words[at:end])) else None

    def _type(self, at: int) -> int:
        words, end = self._words, at + 1
        while words[at] in _INTEGERS and words[end] in _INTEGERS:
            end += 1
        start = at - 2 if words[at - 2 : at] == ["std", "::"] else at
        name = end + (words[end] == "&")
        declares = (
            words[name].isidentifier() and words[name] not in ("char", "const", "double") and words[name + 1] != "["
        )
        converts = words[end] == "(" or (words[start - 1], words[end]) == ("(", ")")
        holder = words[start - 2] if (words[start - 1], words[end]) == ("<", ">") else ""
        if declares or converts or holder in _CONTAINERS or (holder, words[at]) == ("vector", "int64_t"):
            self.before[start] += "::certify::Sym<"
            self.after[end - 1] = ">" + self.after[end - 1]
            self._varying.update(self._declared(name + (holder == "vector")) if declares or holder == "vector" else ())
        return end

    def _declared(self, at: int) -> Iterator[str]:
        yield self._words[at]
        for k in outermost(rest := self._words[at:]):
            if rest[k] in (";", *_CLOSERS):
                return
            if rest[k] == "," and rest[k + 1] not in (*_TYPES, "const") and rest[k + 2] in ("=", ",", ";"):
                yield rest[k + 1]

    def _choice(self, at: int) -> None:
        colon = self._operand_end(at + 1)
        end = self._operand_end(colon + 1)
        if {"NULL", "nullptr", "throw"}.isdisjoint(self._words[at:end]):
            for first, last in ((at + 1, colon - 1), (colon + 1, end - 1)):
                self.before[first] += "::certify::side("
                self.after[last] = ")" + self.after[last]

    def _operand_end(self, at: int) -> int:
        rest, open_choices = self._words[at:], 0
        for k in outermost(rest):
            open_choices += (rest[k] == "?") - (rest[k] == ":")
            if open_choices < 0 or rest[k] in (";", ",", *_CLOSERS) or rest[k : k + 3] == [">"] * 3:
                return at + k
        raise ValueError("a `?` has no end")

    def _launch(self, at: int) -> None:
        """`k<<<shape>>>(args)` becomes `launch([&](...) { k<<<...>>>(...); }, shape)(args)`."""
        words, start = self._words, at - 1
        if words[start] == ">":
            start = len(words) - _closing(words[::-1], len(words) - at, ">", "<") - 2
        while words[start - 1] == "::":
            start -= 2 if words[start - 2].isidentifier() else 1
        for position in range(start, at):  # The arguments of a template are constants.
            for edits in (self.before, self.after, self.instead):
                edits.pop(position, None)
        self.before[start] = (
            "::certify::launch([&](dim3 _grid, dim3 _block, size_t _shared, cudaStream_t _stream, auto... _args) { "
        )
        self.after[at + 2] = "_grid, _block, _shared, _stream>>>(_args...); }, "
        end = next(k for k in range(at, len(words)) if words[k : k + 4] == [">", ">", ">", "("])
        self.instead |= {end: "", end + 1: "", end + 2: ")"}


def _closing(words: list[str], at: int, opener: str, closer: str) -> int:
    depth = 0
    for position in range(at, len(words)):
        depth += (words[position] == opener) - (words[position] == closer)
        if not depth:
            return position
    raise ValueError(f"a `{opener}` is not closed")
