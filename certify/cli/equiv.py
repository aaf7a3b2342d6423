"""`certify equiv`."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path

import click

from certify.api.checks.sources import Source, find_file
from certify.cli import options
from certify.cli.output import require_writable, say, show
from certify.diagnostics.errors import InputError, TimeLimitError
from certify.report.excerpts import draw_error
from certify.report.model import Report

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--contract-a", type=_FILE, metavar="FILE", help="The contract of A.  [default: its name with .toml]")
@click.option("--contract-b", type=_FILE, metavar="FILE", help="The contract of B.  [default: its name with .toml]")
@click.option("--contract", type=_FILE, metavar="FILE", help="The contract of both.")
@click.option("--kernel-a", metavar="NAME", help="Take this kernel of A.")
@click.option("--kernel-b", metavar="NAME", help="Take this kernel of B.")
@click.option(
    "--outputs",
    multiple=True,
    metavar="NAME,...",
    help="Compare only these buffers, by their names in A. May be repeated.  [default: every output]",
)
@click.option("--exact", is_flag=True, help="Accept only equality bit for bit, so that rounding refutes.")
@options.includes
@options.defines
@options.settings
@options.arch
@options.timeout
@options.no_cache
@click.option("--format", "form", type=click.Choice(["text", "json", "markdown"]), default="text", show_default=True)
@options.output
def equiv(
    a: str,
    b: str,
    contract_a: Path | None,
    contract_b: Path | None,
    contract: Path | None,
    kernel_a: str | None,
    kernel_b: str | None,
    outputs: tuple[str, ...],
    exact: bool,
    includes: tuple[Path, ...],
    defines: tuple[str, ...],
    settings: dict[str, str],
    arch: str | None,
    timeout: float,
    no_cache: bool,
    form: str,
    output: Path | None,
) -> None:
    """Prove that two kernels compute the same outputs.

    A and B are kernel files of any kind, or names from `certify list`. The report says whether they agree bit for bit
    or over the reals, and for which sizes.
    """
    from certify.api.checks.checking import failed
    from certify.api.checks.tasks import keeping_ptx
    from certify.api.equivalence import equivalence
    from certify.front.loader import LoadOptions

    values, build = options.constants(settings), options.build(includes, defines)
    sides = [
        keeping_ptx(LoadOptions(own or contract, name, values, arch, build, timeout=options.own_limit()), not no_cache)
        for own, name in ((contract_a, kernel_a), (contract_b, kernel_b))
    ]
    contracts = [side.contract for side in sides if side.contract]
    require_writable(output, [*contracts, *(p for name in (a, b) for p in _files(name))])
    try:
        chosen = [name.strip() for names in outputs for name in names.split(",")]
        report = equivalence([find_file(a), find_file(b)], sides, timeout, exact, chosen)
    except TimeLimitError as error:
        report = failed(Source(Path(error.span.file)), None, error)
    except InputError as error:
        say(draw_error(error))
        report = Report(errors=(error,))
    show(import_module(f"certify.report.{form}").render(report), output)
    sys.exit(report.status)


def _files(name: str) -> list[Path]:
    path = Path(name)
    return [path, path.parent / f"{path.stem}.toml"]
