"""`certify check`, and the proof that other commands want before they let a kernel out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from certify.api.checks.process import INTERRUPTED
from certify.api.checks.sources import Source
from certify.cli import options
from certify.cli.output import say
from certify.cli.progress import gather, with_bar
from certify.cli.review import Review, reviewed
from certify.cli.trace import Tracing
from certify.cli.verify import write_certificates
from certify.diagnostics.errors import InputError
from certify.report import text
from certify.report.excerpts import draw_error, draw_findings
from certify.report.model import Report, joined

if TYPE_CHECKING:
    from certify.diagnostics.costs import Detail
    from certify.spec.ir import Kernel

_FOR_FILES = ("contract", "kernel_name", "includes", "defines", "settings", "costs", "certificate")


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@options.contract
@options.kernel
@options.includes
@options.defines
@options.settings
@options.arch
@options.timeout
@reviewed
@options.jobs
@options.no_cache
@options.z3
@options.suggest
@click.option(
    "--costs/--no-costs",
    default=None,
    help="Show what every access costs, and the occupancy; or nothing.  [default: remarks, for one file]",
)
@options.scheduler
@click.option(
    "--certificate",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Write each proof to this folder, for `certify verify`.",
)
@click.option(
    "--reference", metavar="FILE", help="Run the Python file PATH, and prove its ModelNew equal to this file's Model."
)
@options.dynamic
@options.contracts
def check(
    paths: tuple[str, ...],
    contract: Path | None,
    kernel_name: str | None,
    includes: tuple[Path, ...],
    defines: tuple[str, ...],
    settings: dict[str, str],
    arch: str | None,
    timeout: float,
    review: Review,
    jobs: int | None,
    no_cache: bool,
    z3_only: bool,
    suggest: bool,
    costs: bool | None,
    scheduler: str | None,
    certificate: Path | None,
    reference: str | None,
    dynamic: bool,
    contracts: Path | None,
) -> None:
    """Prove kernels, or find counterexamples.

    A PATH is a kernel file, a folder of them, or a name from `certify list`. Without one, [tool.certify] in
    pyproject.toml gives the paths. Only --reference runs any of your code.
    """
    if reference is not None:
        from certify.api.captured.captures import scratch_settings, solved
        from certify.api.captured.proving import Options

        _refuse_unless_apart(paths)
        chosen = Options(timeout, not no_cache, jobs, scheduler, z3_only, suggest, progress=with_bar)
        tracing = Tracing(chosen, arch, dynamic, contracts, review, [Path(paths[0]), Path(reference)])
        with scratch_settings(arch, dynamic, keeps_builds=False) as places:
            sys.exit(tracing.conclude(solved(paths[0], reference, places), paths[0]))
    if dynamic or contracts:
        raise click.UsageError("--dynamic and --contracts are for --reference, and for `certify trace`")
    from certify.api.checks.tasks import from_files, keeping_ptx, make_task
    from certify.front.loader import LoadOptions

    load_options = LoadOptions(
        contract,
        kernel_name,
        options.constants(settings),
        arch,
        options.build(includes, defines),
        timeout=options.own_limit(),
    )
    sources, errors = review.sources(paths, load_options)
    detail: Detail = "all" if costs else "remarks" if costs is None and len(sources) == 1 else "none"
    tasks = [make_task(source, load_options, timeout, not no_cache, detail, z3_only, suggest) for source in sources]
    reports, interrupted = gather(tasks, jobs, scheduler)
    if certificate and not interrupted:
        try:
            reports.append(write_certificates(tasks, reports, certificate, jobs))
        except KeyboardInterrupt:
            reports.append(Report(errors=(InputError("interrupted with certificates still to write"),)))
            interrupted = True
    report = joined([Report(errors=tuple(errors)), *reports])
    if report.errors:
        say("\n\n".join(map(draw_error, report.errors)) + ("\n" if report.entries else ""))
    review.publish(report, from_files(sources, keeping_ptx(load_options, not no_cache)))
    sys.exit(INTERRUPTED if interrupted else report.status)


def _refuse_unless_apart(paths: Sequence[str]) -> None:
    """--reference takes one solution, and nothing that belongs to a contract."""
    context = click.get_current_context()
    if len(paths) != 1 or not paths[0].endswith(".py"):
        raise click.UsageError("--reference takes one PATH: a Python file that defines ModelNew")
    for option in (own for own in context.command.params if own.name in _FOR_FILES):
        if context.get_parameter_source(option.name or "") is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[-1]} does not go with --reference; save contracts with --contracts")


def require_proof(source: Source, kernel: Kernel, timeout: float, refusal: str) -> None:
    """Unless the kernel is proved, ends the command with its report and the exit status of its verdict."""
    from certify.api.checks.checking import check_kernel

    report = check_kernel(source, kernel, timeout)
    if report.errors:
        raise report.errors[0]
    if report.status:
        say(f"{text.render(report)}\n{refusal}")
        sys.exit(report.status)
    for warning in draw_findings(report.entries[0].result):
        say(warning)
