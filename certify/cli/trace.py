"""`certify trace`, and the way that it and `check --reference` report what they captured."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from certify.api.checks.process import INTERRUPTED
from certify.api.files import make_folder
from certify.cli import options
from certify.cli.output import STANDARD_OUTPUT, require_writable, say
from certify.cli.progress import with_bar
from certify.cli.review import Review, reviewed
from certify.diagnostics.errors import InputError
from certify.report.excerpts import draw_error
from certify.report.plurals import counted

if TYPE_CHECKING:
    from certify.api.captured.captures import Capture
    from certify.api.captured.proving import Options
    from certify.capture.session import Settings


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@options.dynamic
@options.contracts
@options.kernel
@click.option(
    "--arch",
    type=options.ARCHES,
    metavar="ARCH",
    help="Use no GPU, and pretend this one.  [default: the card's, else sm_86]",
)
@options.timeout
@reviewed
@options.jobs
@options.no_cache
@options.z3
@options.suggest
@options.scheduler
def trace(
    command: tuple[str, ...],
    dynamic: bool,
    contracts: Path | None,
    kernel_name: str | None,
    arch: str | None,
    timeout: float,
    review: Review,
    jobs: int | None,
    no_cache: bool,
    z3_only: bool,
    suggest: bool,
    scheduler: str | None,
) -> Tracing:
    """Run a Python program, and prove each kernel that it launches.

    This runs COMMAND, as in `certify trace -- python train.py`. With no GPU the program runs all the same, but its
    tensors have no values.
    """
    from certify.api.captured.captures import ending, traced
    from certify.api.captured.proving import Options
    from certify.spec.captures import Gap

    chosen = Options(timeout, not no_cache, jobs, scheduler, z3_only, suggest, kernel_name, with_bar)
    tracing = Tracing(chosen, arch, dynamic, contracts, review, [Path(word) for word in command])
    if click.get_current_context().obj is Tracing:  # pytest's plugin has its flags read here, and runs no command.
        return tracing
    is_for_programs = any(format_ != "text" and path == STANDARD_OUTPUT for format_, path in review.outputs)
    with tracing.settings() as settings:
        capture, status = traced(command, settings, is_for_programs)
        announce(capture, f"the program ended with {ending(status)}")
        if status and not capture.gaps:
            capture.gaps[Gap(f"the program ended with {ending(status)}, so it may have more launches")] = None
        sys.exit(tracing.conclude(capture, next((word for word in command if word.endswith(".py")), command[0])))


def announce(capture: Capture, end: str) -> None:
    """Parts the program's output from certify's."""
    say(f"certify: {end}, after {counted(len(capture.launches), 'distinct launch')}")


@dataclass
class Tracing:
    """What is to be done with a capture. Making one refuses what would otherwise fail after the program has run."""

    chosen: Options
    arch: str | None
    dynamic: bool
    contracts: Path | None
    review: Review
    inputs: list[Path]

    def __post_init__(self) -> None:
        if self.review.changed:
            raise InputError("--changed picks kernel files, and never runs Python")
        for _, path in self.review.outputs:
            require_writable(path, self.inputs)
        if self.contracts:
            make_folder(self.contracts)

    def settings(self) -> AbstractContextManager[Settings]:
        from certify.api.captured.captures import scratch_settings

        return scratch_settings(self.arch, self.dynamic, keeps_builds=self.chosen.cache)

    def conclude(self, capture: Capture, subject: str) -> int:
        """Proves and reports it. Returns the exit status."""
        from certify.api.captured.proving import Prover
        from certify.api.captured.reports import checked, save_contracts

        found = checked(capture, Prover(self.chosen), subject)
        if found.report.errors:
            say("\n\n".join(map(draw_error, found.report.errors)) + ("\n" if found.report.entries else ""))
        self.review.publish(found.report, found.kernels)
        if self.contracts:
            save_contracts(found, self.contracts)
        return INTERRUPTED if found.prover.interrupted else found.report.status
