"""Finds the kernel files that the user means: files, folders, and names from the bundled library."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from certify import programs
from certify.diagnostics.errors import InputError
from certify.front.source import read_source
from certify.spec.records import record
from certify.spec.span import Span

_SUFFIX = ".sm86"
_DEFAULT = "head_to_token.sm86"


@record
class Source:
    path: Path
    bundled: bool = False
    unsaved: tuple[tuple[str, bytes], ...] = ()
    """The name and content of each of its files that exists only in memory."""
    assumptions: tuple[str, ...] = ()
    """About how it was made."""

    @property
    def name(self) -> str:
        """What a report calls it."""
        return self.path.name if self.bundled else str(self.path)

    def __str__(self) -> str:
        return f"the bundled {self.name}" if self.bundled else self.name


def library() -> dict[str, Path]:
    return {path.name: path for path in sorted(Path(programs.__file__).parent.rglob(f"*{_SUFFIX}"))}


def description(path: Path) -> str:
    """The comment that a bundled kernel opens with."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("; ")


def find_file(name: str) -> Source:
    if os.path.isdir(name):
        raise InputError("this is a folder", Span(name), "name one kernel file in it")
    if os.path.lexists(name):
        return Source(Path(name))
    bundled = library()
    if path := bundled.get(name) or bundled.get(name + _SUFFIX):
        return Source(path, bundled=True)
    from difflib import get_close_matches

    near = get_close_matches(os.path.basename(name), bundled, n=1, cutoff=0.75)
    hint = f"the bundled library has {near[0]}" if near else "`certify list` shows the bundled kernels"
    raise InputError("no such file or folder", Span(name), hint)


def find_default() -> Source:
    """The only kernel of the current folder, or the library's first example where it has none."""
    here = sorted(path for path in Path().glob(f"[!.]*{_SUFFIX}") if not path.is_dir())
    if len(here) > 1:
        raise InputError("this folder has several kernels", hint=f"name one of {', '.join(map(str, here))}")
    return Source(here[0]) if here else Source(library()[_DEFAULT], bundled=True)


def find_all(names: Iterable[str]) -> tuple[list[Source], list[InputError]]:
    """Each file once, in the order named and sorted within a folder; and what was wrong with the other names."""
    sources: dict[str, Source] = {}
    errors: list[InputError] = []
    for name in names:
        try:
            for source in _folder(name, errors) if os.path.isdir(name) else [find_file(name)]:
                # A link to a file is an input of its own, since it may have another contract beside it.
                sources.setdefault(os.path.join(os.path.realpath(source.path.parent), source.path.name), source)
        except InputError as error:
            errors.append(error)
    return list(sources.values()), errors


def _folder(name: str, errors: list[InputError]) -> list[Source]:
    from certify.front.loader import SUFFIXES

    found = sorted(filter(is_input, kernel_files(name, errors)))
    if not found:
        raise InputError("this folder has no kernel files", Span(name), f"they end in {', '.join(SUFFIXES)}")
    parts = _parts(found)
    return [Source(path) for path in found if path not in parts]


def _parts(files: Sequence[Path]) -> set[Path]:
    """The CUDA files without a contract that one with a contract includes, and so checks as a part of itself."""
    cuda = [path for path in files if path.suffix.lower() in (".cu", ".cuh")]
    if not (bare := {path for path in cuda if not os.path.lexists(path.with_suffix(".toml"))}):
        return set()
    from certify.front.dependencies import Scanner
    from certify.front.loader import LoadOptions

    scanner = Scanner(LoadOptions())
    included = {os.path.realpath(h) for path in cuda if path not in bare for h in scanner.dependencies(path).included}
    return {path for path in bare if os.path.realpath(path) in included}


def is_input(path: Path) -> bool:
    """A source folder also holds headers and host code. A CUDA file with a kernel needs a contract, or is an error."""
    contract = os.path.lexists(path.with_suffix(".toml"))
    match path.suffix.lower():
        case ".cuh":
            return contract and not os.path.lexists(path.with_suffix(".cu"))
        case ".cu" if not contract:
            with suppress(InputError):
                return "__global__" in read_source(path).text
    return True


def kernel_files(top: str, errors: list[InputError], skipped: Container[str] = ()) -> Iterator[Path]:
    """Going by their suffixes, outside hidden folders and those whose absolute paths are `skipped`."""
    from certify.front.loader import SUFFIXES

    def unreadable(error: OSError) -> None:
        errors.append(InputError(f"cannot read this folder: {error.strerror}", Span(str(error.filename))))

    for folder, folders, files in os.walk(top, onerror=unreadable):
        place = os.path.abspath(folder)
        folders[:] = [name for name in folders if not name.startswith(".") and os.path.join(place, name) not in skipped]
        yield from (
            Path(folder, name) for name in files if not name.startswith(".") and name.lower().endswith(SUFFIXES)
        )
