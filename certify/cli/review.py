"""The side of `certify check` that serves a team: its configuration, its baseline and its reports."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from certify.api.checks.configuration import Configuration, read_configuration, select
from certify.api.checks.sources import Source
from certify.cli import options
from certify.cli.output import STANDARD_OUTPUT, require_writable, say, show
from certify.diagnostics.errors import InputError
from certify.front.source import suggest
from certify.report.model import FORMATS, Report
from certify.report.plurals import counted

if TYPE_CHECKING:
    from certify.api.checks.tasks import Kernels
    from certify.api.review.baselines import Baseline
    from certify.front.loader import LoadOptions

_CONFIGURATION = "certify.configuration"
_PARAMETERS = {"format": "format_", "include": "includes", "define": "defines"}


@dataclass(slots=True)
class Review:
    configuration: Configuration
    baseline: Baseline | None
    outputs: tuple[tuple[str, Path], ...]
    """Each is a format and where it goes."""
    changed: bool
    library: bool

    def sources(self, paths: Sequence[str], load_options: LoadOptions) -> tuple[list[Source], list[InputError]]:
        """Ends the command if a change affects no kernel, and takes none away from the baseline."""
        if self.changed:
            from certify.api.review.affected import select_affected

            selection = select_affected(self.configuration, paths, load_options)
            self.baseline = self.baseline and self.baseline.without(selection.spared)
        else:
            selection = select(self.configuration, paths, self.library)
        if selection.excluded:
            say(f"[tool.certify] excludes {counted(selection.excluded, 'kernel file')}")
        if not (selection.sources or selection.errors or (self.baseline and self.baseline.kernels)):
            say("no kernel is affected")
            sys.exit(0)
        for _, path in self.outputs:
            require_writable(path, options.input_files(selection.sources, load_options.contract))
        return selection.sources, selection.errors

    def publish(self, report: Report, kernels: Kernels) -> None:
        if self.baseline:
            from certify.api.review.baselines import compare

            report = replace(report, changes=compare(self.baseline, report))
        if any(format_ == "html" for format_, _ in self.outputs):
            from certify.api.checks.illustrating import illustrated

            report = illustrated(report, kernels)
        for format_, path in self.outputs:
            show(import_module(f"certify.report.{format_}").render(report), path)


def _configure(context: click.Context, _option: click.Parameter, ignore: bool) -> None:
    context.meta[_CONFIGURATION] = configuration = Configuration() if ignore else read_configuration()
    context.default_map = {_PARAMETERS.get(key, key): value for key, value in configuration.defaults.items()}


def _saves(context: click.Context, option: click.Parameter, words: tuple[str, ...]) -> list[tuple[str, Path]]:
    saves = options.assignments(context, option, words)
    for name in saves:
        if name not in FORMATS:
            raise click.BadParameter(f"{name!r} is no format; {suggest(name, FORMATS) or ', '.join(FORMATS)}")
    return [(name, Path(file)) for name, file in saves.items()]


def reviewed(command: Callable[..., object]) -> Callable[..., object]:
    """Adds the flags of a review to a command, which gets them as one argument, `review`."""

    @click.option("--format", "format_", type=click.Choice(FORMATS), default="text", show_default=True)
    @options.output
    @click.option("--save", multiple=True, metavar="FORMAT=FILE", callback=_saves, help="Write another format too.")
    @click.option("--baseline", metavar="FILE", help="Show what changed since this JSON report.")
    @click.option("--changed", is_flag=True, help="The PATHs are changed files: check the kernels that they affect.")
    @click.option("--no-library", is_flag=True, help="Never take a PATH for a bundled kernel.")
    @click.option(
        "--no-config", is_flag=True, is_eager=True, expose_value=False, callback=_configure,
        help="Ignore [tool.certify] in pyproject.toml.",
    )  # fmt: skip
    @wraps(command)
    def run(
        format_: str,
        output: Path | None,
        save: list[tuple[str, Path]],
        baseline: str | None,
        changed: bool,
        no_library: bool,
        **others: Any,
    ) -> object:
        outputs = (*save, (format_, output or STANDARD_OUTPUT))
        if len({path.absolute() for _, path in outputs}) < len(outputs):
            raise InputError("two reports would go to the same place", hint="give each its own file")
        earlier = None
        if baseline is not None:
            from certify.api.review.baselines import read_baseline

            earlier = read_baseline(Path(baseline))
        configuration = click.get_current_context().meta[_CONFIGURATION]
        return command(review=Review(configuration, earlier, outputs, changed, not no_library), **others)

    return run
