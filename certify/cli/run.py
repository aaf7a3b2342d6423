"""`certify run`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from certify.api.checks.sources import Source, find_file
from certify.api.files import write_whole
from certify.cli import options
from certify.cli.check import require_proof
from certify.cli.output import require_writable, show
from certify.diagnostics.errors import InputError
from certify.report.excerpts import COLOURS, draw, printable
from certify.report.model import EXIT_STATUS
from certify.spec.targets import TARGETS

if TYPE_CHECKING:
    from certify.api.launches.running import Run
    from certify.front.loader import LoadOptions
    from certify.spec.ir import Kernel


@click.command()
@click.argument("file")
@click.option(
    "--device",
    type=click.Choice(["auto", "gpu", "cpu"]),
    default="auto",
    show_default=True,
    help="cpu is the simulator; auto is the GPU where there is one.",
)
@click.option(
    "--via",
    type=click.Choice(["ptx", "sass"]),
    default="ptx",
    show_default=True,
    help="sass runs certify's own machine code, on the simulator too.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=options.assignments,
    help="Give a size or a scalar argument. May be repeated.",
)
@click.option(
    "--in",
    "inputs",
    multiple=True,
    metavar="NAME=x.npy",
    callback=options.assignments,
    help="Read a buffer from a file. The others are random, from a fixed seed.",
)
@click.option(
    "--out", "outputs", multiple=True, metavar="NAME=y.npy", callback=options.assignments, help="Save a buffer."
)
@options.contract
@options.kernel
@options.includes
@options.defines
@click.option(
    "--arch",
    type=click.Choice(list(TARGETS)),
    metavar="ARCH",
    help="The target.  [default: the card's, else the file's]",
)
@options.timeout
@options.no_cache
@click.option("--unchecked", is_flag=True, help="Put the kernel on a GPU without a proof.")
def run(
    file: str,
    device: str,
    via: str,
    settings: dict[str, str],
    inputs: dict[str, str],
    outputs: dict[str, str],
    contract: Path | None,
    kernel_name: str | None,
    includes: tuple[Path, ...],
    defines: tuple[str, ...],
    arch: str | None,
    timeout: float,
    no_cache: bool,
    unchecked: bool,
) -> None:
    """Launch a kernel once and compare its outputs with `ensures`."""
    from certify.api.checks.tasks import keeping_ptx
    from certify.api.launches import running
    from certify.front.loader import LoadOptions
    from certify.runtime.device import gpu_arch, gpu_name

    source = find_file(file)
    where = running.choose_device(device)
    card = gpu_arch() if where == "gpu" else None
    build, limit = options.build(includes, defines), options.own_limit()
    load_options = LoadOptions(contract, kernel_name, {}, arch, build, card, limit)
    kernel, values = load_with_settings(source, keeping_ptx(load_options, not no_cache), settings)
    _require_buffers(kernel, inputs, "--in", "in")
    _require_buffers(kernel, outputs, "--out", "out")
    # An `inout` buffer may go back to the file that it came from.
    for name, path in outputs.items():
        others = [Path(p) for n, p in inputs.items() if n != name]
        require_writable(Path(path), [*options.input_files([source], contract), *others])
    if len({Path(path).resolve() for path in outputs.values()}) < len(outputs):
        raise InputError("two buffers would be saved in one file", hint="give each --out a file of its own")
    arrays = {name: running.read_array(Path(path)) for name, path in inputs.items()}
    refusal = "Nothing was run. --device cpu simulates it; --unchecked puts an unproved kernel on the GPU."
    if where == "gpu" and not unchecked:
        require_proof(source, kernel, options.time_left(timeout), refusal)
    if via == "sass" and source.path.suffix != ".cubin":
        from certify.api.checks.machine_code import assembled

        _, kernel = assembled(kernel)
        if where == "gpu" and not unchecked:
            require_proof(source, kernel, timeout, f"The source is proved, but its machine code is not. {refusal}")

    result = running.run(kernel, values, arrays, where)
    saved = {name: path for name, path in outputs.items() if name in result.outputs}
    for name, path in saved.items():
        write_whole(Path(path), running.array_file(result.outputs[name]))
    machine = gpu_name() if where == "gpu" else "the simulator"
    heading = f"{kernel.name}: ran {source}{' as machine code' * (via == 'sass')} on {machine}"
    show(_describe(heading, kernel, result, inputs, saved))
    sys.exit(EXIT_STATUS["refuted" if result.findings else "proved"])


def load_with_settings(
    source: Source, load_options: LoadOptions, settings: dict[str, str]
) -> tuple[Kernel, dict[str, float]]:
    """Only the contract tells which settings are floats. The others fix sizes, for the proof too."""
    from certify.api.checks.checking import load_kernel

    kernel = load_kernel(source, load_options)
    floats, sizes = split_settings(kernel, settings)
    if sizes:
        left = load_options.timeout and options.time_left(load_options.timeout)
        kernel = load_kernel(source, replace(load_options, values=sizes, timeout=left))
    return kernel, floats | {name: int(size) for name, size in sizes.items() if name in kernel.contract.size_names}


def split_settings(kernel: Kernel, settings: dict[str, str]) -> tuple[dict[str, float], dict[str, int | str]]:
    """The float arguments, and the sizes and constants."""
    float_names = {name for name, scalar in kernel.contract.scalars.items() if scalar.type.is_float}
    floats = {name: _float(name, text) for name, text in settings.items() if name in float_names}
    return floats, options.constants({name: text for name, text in settings.items() if name not in float_names})


def _float(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--set {name}={text}: this is no number", hint="such as 0.5, 1e-5 or inf") from None


def _require_buffers(kernel: Kernel, files: dict[str, str], flag: str, direction: Literal["in", "out"]) -> None:
    known = [name for name, buffer in kernel.contract.buffers.items() if buffer.direction in (direction, "inout")]
    for name in files:
        if name not in known:
            hint = f"{flag} takes {', '.join(known) or 'no buffer of this kernel'}"
            raise InputError(f"{flag} {name}: {kernel.name} has no such {direction}put", hint=hint)


def _describe(heading: str, kernel: Kernel, result: Run, inputs: dict[str, str], saved: dict[str, str]) -> str:
    rows = [f"{name} = {value}" for name, value in result.scalars.items()]
    for name, shape in result.shapes.items():
        buffer = kernel.contract.buffers[name]
        fresh = "" if buffer.direction == "out" else ", zeroed" if buffer.zeroed else ", random"
        origin = f", from {inputs[name]}" if name in inputs else fresh
        destination = f", saved in {saved[name]}" if name in saved else ""
        rows.append(f"{buffer.direction} {name}: {buffer.type}{list(shape)}{origin}{destination}")
    rows += [f"and again with {name} = {kernel.contract.buffers[name].may_alias}" for name in result.in_place]
    rows += [f"{name} = null" for name in kernel.contract.buffers if name not in result.shapes]
    if result.faulted:
        outcome = "the kernel faulted, and left no outputs"
    elif result.findings:
        outcome = "the outputs differ from `ensures`"
    elif kernel.contract.ensures:
        outcome = "the outputs match `ensures`"
    else:
        outcome = "the contract has no `ensures` to compare the outputs with"
    lines = [
        *(draw("error", finding) + "\n" for finding in result.findings),
        click.style(printable(heading), bold=True),
        *(f"  {printable(row)}" for row in rows),
        click.style(outcome, fg=COLOURS["refuted" if result.findings else "proved"]),
    ]
    return "\n".join(lines) + "\n"
