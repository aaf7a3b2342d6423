"""`certify tune`."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from certify.api.checks.sources import find_file
from certify.cli import options, speeds
from certify.cli.bench import arch_option, settings_option
from certify.cli.output import require_writable, say, show
from certify.cli.run import split_settings
from certify.diagnostics.errors import InputError
from certify.report.excerpts import draw, printable
from certify.report.model import EXIT_STATUS
from certify.report.plurals import counted
from certify.spec.records import record

if TYPE_CHECKING:
    from certify.api.launches.benchmarking import Heat, Measured
    from certify.api.launches.tuning import Sweep, Variant
    from certify.runtime.card import Card


@record
class _Ranking:
    heat: Heat
    timed: Sequence[tuple[Variant, Measured]]
    """The fastest first."""


def _tries(context: click.Context, option: click.Parameter, words: tuple[str, ...]) -> dict[str, list[int | str]]:
    tries = {}
    for name, text in options.assignments(context, option, words).items():
        try:
            tries[name] = list(dict.fromkeys(options.constants({name: word})[name] for word in text.split(",")))
        except InputError:
            raise click.BadParameter(
                f"{name}={text} is not a list of integers or types, such as {name}=1,2,4"
            ) from None
    return tries


@click.command()
@click.argument("file")
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="NAME=1,2,4",
    callback=_tries,
    help="Values of a constant or CUDA macro, in all combinations.  [default: halve and double each constant]",
)
@settings_option
@click.option("--via", type=click.Choice(["ptx", "sass"]), default="ptx", show_default=True, help="The form to time.")
@options.contract
@options.kernel
@options.includes
@options.defines
@arch_option
@options.timeout
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Proofs at once.  [default: one a core]")
@options.no_cache
@speeds.format_option
@options.output
def tune(
    file: str,
    tries: dict[str, list[int]],
    settings: dict[str, str],
    via: str,
    contract: Path | None,
    kernel_name: str | None,
    includes: tuple[Path, ...],
    defines: tuple[str, ...],
    arch: str | None,
    timeout: float,
    jobs: int | None,
    no_cache: bool,
    form: str,
    output: Path | None,
) -> None:
    """Sweep a kernel's constants, and time the variants that are proved."""
    from certify.api.launches import benchmarking, tuning
    from certify.front.loader import LoadOptions
    from certify.runtime.launch import KernelFault

    source = find_file(file)
    require_writable(output, options.input_files([source], contract))
    if both := [name for name in tries if name in settings]:
        raise InputError(f"`{both[0]}` is given to both --set and --try")
    wanted = tuning.combinations(tries) if tries else tuning.neighbours(source, kernel_name, settings)
    own = benchmarking.require_gpu()
    load_options = LoadOptions(
        contract, kernel_name, {}, arch, options.build(includes, defines), own, options.own_limit()
    )
    sweep = tuning.Sweep(source, load_options, frozenset())
    kernel = tuning.first_kernel(sweep, [{}, *wanted])
    floats, fixed = split_settings(kernel, settings)
    sweep = tuning.Sweep(source, replace(load_options, values=fixed), frozenset(kernel.contract.size_names))
    kernel = tuning.first_kernel(sweep, wanted)
    try:
        with benchmarking.open_card() as card:
            sizes = benchmarking.sizes_for(card, kernel, sweep.options.numbers)
            proofs = tuning.prove_all(sweep, wanted, floats | sizes, via, timeout, jobs, not no_cache)
            groups, others = tuning.sorted_out(sweep, _gather(proofs, len(wanted)))
            rankings = [_rank(card, group, others) for group in groups]
    except KernelFault as fault:
        say("\n\n".join(draw("error", finding) for finding in fault.findings))
        sys.exit(EXIT_STATUS["refuted"])

    rankings = [ranking for ranking in rankings if ranking.timed]
    arguments = {name: value for name, value in (sizes | floats).items() if name not in tries}
    if form == "json":
        fields = {"via": via, "arguments": {n: v if v - v == 0 else str(v) for n, v in arguments.items()}}
        show(speeds.document(card, kernel, source.name, {**fields, **_fields(card, sweep, rankings, others)}), output)
    else:
        count = sum(len(ranking.timed) for ranking in rankings)
        heading = f"{kernel.name}: {count} of {counted(len(wanted), 'variant')} timed through {via} on {card.name}"
        lines = [click.style(printable(heading), bold=True), *speeds.indented(speeds.listed(arguments))]
        show("\n".join([*lines, *_lines(card, sweep, rankings, others)]) + "\n", output)
    statuses = {variant.status for variant in others}
    if "wrong" in statuses:
        sys.exit(EXIT_STATUS["refuted"])
    sys.exit(0 if rankings else EXIT_STATUS[next(s for s in ("refuted", "unknown", "invalid") if s in statuses)])


def _gather(finished: Generator[tuple[int, Variant]], count: int) -> list[Variant]:
    bar = click.progressbar(finished, count, "proving", not sys.stderr.isatty(), show_pos=True, file=sys.stderr)
    with closing(finished), bar:
        variants = dict(bar)
    return [variants[position] for position in range(count)]


def _rank(card: Card, group: Sequence[Variant], others: list[Variant]) -> _Ranking:
    """A variant whose outputs are wrong joins the `others`."""
    from certify.api.launches.benchmarking import measure

    heat = measure(card, [variant.entrant for variant in group if variant.entrant])
    pairs = list(zip(group, heat.results, strict=True))
    others += [replace(v, status="wrong", finding=m.check.findings[0]) for v, m in pairs if m.check.findings]
    times = sorted((m.timing.median, position) for position, (_, m) in enumerate(pairs) if m.timing)
    return _Ranking(heat, [pairs[position] for _, position in times])


def _lines(card: Card, sweep: Sweep, rankings: Sequence[_Ranking], others: Sequence[Variant]) -> Iterator[str]:
    def name(variant: Variant) -> str:
        return " ".join(f"{name}={value}" for name, value in variant.settings.items()) or "(defaults)"

    if others:
        yield "\nnot timed:"
    for variant in others:
        assert variant.finding
        finding, span = variant.finding, variant.finding.span
        place = f" ({Path(span.file).name}:{span.line})" if span.file and span.line else ""
        hint = f"; {finding.hint}" if finding.hint and variant.status == "invalid" else ""
        yield from speeds.indented([f"{name(variant)}: {variant.status}: {finding.message}{place}{hint}"])
    if rankings[1:]:
        yield f"\nThe variants differ in their buffers or formulas, so there are {len(rankings)} rankings."
    for ranking in rankings:
        table = speeds.table(ranking.heat, "settings", [(name(variant), result) for variant, result in ranking.timed])
        yield from ["", *speeds.indented([*speeds.conditions(card, ranking.heat), "", *table]), ""]
        flags = sweep.flags(ranking.timed[0][0].settings, fixed=True)
        yield click.style(printable(f"best: {flags or 'the defaults'}"), bold=True)


def _fields(card: Card, sweep: Sweep, rankings: Sequence[_Ranking], others: Sequence[Variant]) -> speeds.Fields:
    def named(variant: Variant) -> speeds.Fields:
        return {"settings": dict(variant.settings), "flags": sweep.flags(variant.settings, fixed=True)}

    return {
        "rankings": [
            {
                "best": named(ranking.timed[0][0]),
                **speeds.heat_fields(card, ranking.heat),
                "results": [named(v) | speeds.result_fields(ranking.heat, result) for v, result in ranking.timed],
            }
            for ranking in rankings
        ],
        "untimed": [
            named(v) | {"status": v.status, "findings": speeds.findings_fields([v.finding] if v.finding else [])}
            for v in others
        ],
    }
