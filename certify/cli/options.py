"""The flags that several commands share."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import click

from certify.api.checks.sources import Source
from certify.diagnostics.errors import InputError
from certify.front.source import find_type
from certify.front.toolchain.build import Build, checked_define
from certify.spec.targets import DEFAULT_TARGET, TARGETS

ARCHES = click.Choice(list(TARGETS))
_START = "certify.start"


def assignments(_context: click.Context, _option: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    """Reads the words of a repeated NAME=VALUE flag."""
    values: dict[str, str] = {}
    for word in words:
        name, _, value = word.partition("=")
        if not name or not value:
            raise click.BadParameter(f"{word!r} is not of the form NAME=VALUE")
        if values.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} is given twice")
    return values


def constants(settings: Mapping[str, str]) -> dict[str, int | str]:
    """Integers, and the names of types."""
    values: dict[str, int | str] = {}
    for name, text in settings.items():
        try:
            values[name] = text if find_type(text) else int(text, 16 if "x" in text.lower() else 10)
        except ValueError:
            raise InputError(
                f"--set {name}={text}: a size is an integer, and a constant an integer or a type",
                hint="such as 4096, 0x1000 or bf16",
            ) from None
    return values


def build(includes: tuple[Path, ...], defines: tuple[str, ...]) -> Build:
    return Build(includes, tuple(map(checked_define, defines)))


def input_files(sources: Iterable[Source], contract: Path | None) -> Iterator[Path]:
    for source in sources:
        yield source.path
        yield contract or source.path.with_suffix(".toml")


def own_limit() -> float | None:
    """--timeout, if the user set it. The default is for proofs alone, since real files take longer to compile."""
    context = click.get_current_context()
    given = context.get_parameter_source("timeout") is not click.core.ParameterSource.DEFAULT
    return float(context.params["timeout"]) if given else None


def time_left(timeout: float) -> float:
    """For the proof of a command's one kernel, once it is read."""
    spent: float = time.monotonic() - click.get_current_context().meta[_START]
    return timeout if own_limit() is None else max(round(timeout - spent, 2), 0.0)


def _seconds(context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise click.BadParameter("it must be a finite number above 0")
    context.meta[_START] = time.monotonic()
    return seconds


contract = click.option(
    "--contract",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The contract of an input that has none inside.  [default: the input's name with .toml]",
)
includes = click.option(
    "-I",
    "--include",
    "includes",
    multiple=True,
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    metavar="FOLDER",
    help="Search this folder for the headers of a CUDA file. May be repeated.",
)
defines = click.option(
    "-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro for a CUDA file."
)
kernel = click.option("--kernel", "kernel_name", metavar="NAME", help="Take only this kernel of a file.")
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=assignments,
    help="Fix a size or a constant. May be repeated.",
)
arch = click.option(
    "--arch",
    type=ARCHES,
    metavar="ARCH",
    help=f"The target, such as sm_90a.  [default: the contract's or the file's, else {DEFAULT_TARGET}]",
)
timeout = click.option(
    "--timeout",
    default=60.0,
    metavar="SECONDS",
    callback=_seconds,
    help="The time to read and prove one kernel, after which what is left is unknown.  [default: 60 for the proof]",
)
output = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Write to this file and not to standard output.",
)
no_cache = click.option("--no-cache", is_flag=True, help="Neither read nor write the cache of verdicts and PTX.")
unchecked = click.option("--unchecked", is_flag=True, help="Go on without a proof.")
jobs = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Files to check at once.  [default: one a core]"
)
z3 = click.option("--z3", "z3_only", is_flag=True, help="Leave every comparison to Z3, with no intervals. Slower.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Prove on the Dask cluster with this scheduler.")
suggest = click.option("--suggest", is_flag=True, help="For a refuted kernel, find sizes at which it is proved.")
dynamic = click.option(
    "--dynamic", is_flag=True, help="Prove captured launches for every size that takes the same path."
)
contracts = click.option(
    "--contracts",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Save the PTX and the contract of each captured launch there, for `certify check`.",
)
