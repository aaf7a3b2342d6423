"""`certify emit`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from certify.api.checks.sources import find_default, find_file
from certify.cli import options
from certify.cli.check import require_proof
from certify.cli.output import STANDARD_OUTPUT, require_writable, say, show, show_bytes
from certify.report.excerpts import printable


@click.command()
@click.argument("file", required=False)
@click.option("--ptx", is_flag=True, help="Write PTX.")
@click.option("--sass", is_flag=True, help="Write a listing of the machine code, with its control codes.")
@click.option("--cubin", is_flag=True, help="Write the machine code as a file that CUDA loads.")
@options.contract
@options.kernel
@options.settings
@options.arch
@options.timeout
@options.no_cache
@options.unchecked
@options.output
def emit(
    file: str | None,
    ptx: bool,
    sass: bool,
    cubin: bool,
    contract: Path | None,
    kernel_name: str | None,
    settings: dict[str, str],
    arch: str | None,
    timeout: float,
    no_cache: bool,
    unchecked: bool,
    output: Path | None,
) -> None:
    """Prove a kernel and write its code.

    Machine code is read back and proved again.
    Without FILE, take the only .sm86 file in this folder, or the bundled head_to_token if there is none.
    """
    if ptx + sass + cubin != 1:
        raise click.UsageError("Say what to write: one of --ptx, --sass and --cubin.")
    if cubin and output in (None, STANDARD_OUTPUT) and sys.stdout.isatty():
        raise click.UsageError("A cubin is no text. Name a file with -o, or see its code with --sass.")
    from certify.api.checks.checking import load_kernel
    from certify.api.checks.tasks import keeping_ptx
    from certify.emit.ptx import emit_ptx
    from certify.front.loader import LoadOptions

    source = find_default() if file is None else find_file(file)
    require_writable(output, options.input_files([source], contract))
    if file is None or source.bundled:
        say(printable(f"using {source}"))
    load_options = LoadOptions(contract, kernel_name, options.constants(settings), arch, timeout=options.own_limit())
    kernel = load_kernel(source, keeping_ptx(load_options, not no_cache))
    advice = "Nothing was written. --unchecked emits a kernel that is not proved."
    if not unchecked:
        require_proof(source, kernel, options.time_left(timeout), advice)
    if ptx:
        return show(emit_ptx(kernel), output)

    from certify.api.checks.machine_code import assembled
    from certify.emit.sass.compiler import compile_kernel

    if unchecked:
        compiled = compile_kernel(kernel)
    else:
        compiled, code = assembled(kernel)
        require_proof(source, code, timeout, f"The source is proved, but its machine code is not. {advice}")
    return show_bytes(compiled.cubin, output) if cubin else show(compiled.listing, output)
