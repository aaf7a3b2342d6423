"""The `certify` command. Each subcommand imports what it needs when it runs, to keep start-up short."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from certify import __version__
from certify.api.checks.process import INTERRUPTED
from certify.cli.bench import bench
from certify.cli.check import check
from certify.cli.emit import emit
from certify.cli.equiv import equiv
from certify.cli.explain import explain
from certify.cli.init import init
from certify.cli.library import list_library
from certify.cli.output import guard_streams, say
from certify.cli.run import run
from certify.cli.trace import trace
from certify.cli.tune import tune
from certify.cli.verify import verify
from certify.diagnostics.errors import InputError, TimeLimitError
from certify.report.excerpts import draw, draw_error, printable
from certify.report.model import EXIT_STATUS


@contextmanager
def _exit_statuses() -> Iterator[None]:
    """Gives every failure its exit status. Left to Python or click it would be 1, which means refuted."""
    try:
        yield
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError):
        raise
    except click.UsageError as error:
        raise click.UsageError("\n".join(map(printable, error.format_message().split("\n"))), error.ctx) from None
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except InputError as error:
        say(draw_error(error))
        sys.exit(EXIT_STATUS["unknown" if isinstance(error, TimeLimitError) else "invalid"])
    except Exception as error:
        from certify.api.checks.checking import internal_error

        say(draw("error", internal_error(error)))
        sys.exit(EXIT_STATUS["unknown"])


class _Commands(click.Group):
    def __call__(self, *args: Any, **options: Any) -> Any:
        guard_streams()
        try:
            return super().__call__(*args, **options)
        except SystemExit as end:
            # click answers a Ctrl-C that reaches it with status 1.
            if isinstance(end.__context__, click.Abort):
                sys.exit(INTERRUPTED)
            raise

    def make_context(self, *args: Any, **options: Any) -> click.Context:
        with _exit_statuses():
            return super().make_context(*args, **options)

    def invoke(self, ctx: click.Context) -> object:
        with _exit_statuses():
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    commands=[check, trace, equiv, verify, init, emit, run, bench, tune, list_library, explain],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="certify", message="%(prog)s %(version)s")
def main() -> None:
    """Prove GPU kernels correct for every size and thread, or get a counterexample.

    \b
    Try:          certify check head_to_token.sm86
    Exit status:  0 proved, 1 refuted, 2 bad input or usage, 3 unknown
    """
    # Collecting garbage during the imports and at exit would take a sixth of a short check.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
