"""Notes the headers that a compiler reads, and those that it would read if they were there."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from certify.diagnostics.errors import InputError
from certify.front import inputs
from certify.front.source import read_source

_NAMED = re.compile(r'(?:#\s*(?:include|import)\w*|__has_include\w*\s*\()\s*(?:[<"]([^">\n]+)[">])?')
_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|(/\*.*?\*/|//[^\n]*)', re.DOTALL)
_CLOCK = re.compile(r"\b__(DATE|TIME|TIMESTAMP)__\b")
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def note_own_headers(path: Path, folders: Sequence[Path]) -> None:
    """Follows every `#include`, whatever `#if` stands around it, to each of the user's folders that it may name."""
    if not inputs.watched():
        return
    folders = [*folders, *(Path(f) for name in _SEARCH_PATHS for f in os.environ.get(name, "").split(os.pathsep) if f)]
    pending, seen = [path], {os.path.realpath(path)}
    while pending:
        file = pending.pop()
        try:
            text = read_source(file).text.replace("\\\n", "")
        except InputError:
            inputs.note_the_unforeseeable()
            continue
        code = _COMMENT.sub(lambda match: " " if match[1] else match[0], text)
        names = _NAMED.findall(code)
        if "" in names or _CLOCK.search(code):  # A macro names the header, or the clock is read.
            inputs.note_the_unforeseeable()
        for header in (folder / name for name in filter(None, names) for folder in (file.parent, *folders)):
            with suppress(OSError):
                if inputs.is_file(header) and os.path.realpath(header) not in seen:
                    seen.add(os.path.realpath(header))
                    pending.append(header)


def note_dependencies(rule: Path) -> None:
    """Reads the Makefile rule that nvcc left in its scratch folder."""
    try:
        text = os.fsdecode(rule.read_bytes()).partition(": ")[2].replace("\\\n", " ")
    except OSError:
        inputs.note_the_unforeseeable()
        return
    for word in re.findall(r"(?:\\ |\S)+", text):
        file = rule.parent / word.replace("\\ ", " ")
        if file.is_relative_to(rule.parent):
            continue
        inputs.note("stamp", file)
        if not os.path.isfile(file):  # The name was misread, or comes from a `#line`.
            inputs.note_the_unforeseeable()
