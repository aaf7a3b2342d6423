"""`certify emit`."""

from __future__ import annotations

from pathlib import Path

import click

from certify.api.sources import find_default, find_file
from certify.cli import options
from certify.cli.check import require_proof
from certify.cli.output import require_writable, say, show
from certify.report.excerpts import printable


@click.command()
@click.argument("file", required=False)
@click.option("--ptx", is_flag=True, help="Write PTX.  [required]")
@options.contract
@options.kernel
@options.settings
@options.arch
@options.timeout
@options.unchecked
@options.output
def emit(
    file: str | None,
    ptx: bool,
    contract: Path | None,
    kernel_name: str | None,
    settings: dict[str, str],
    arch: str | None,
    timeout: float,
    unchecked: bool,
    output: Path | None,
) -> None:
    """Prove a kernel and write its code.

    Without FILE, take the only .sm86 file in this folder, or the bundled head_to_token if there is none.
    """
    if not ptx:
        raise click.UsageError("Say what to write: --ptx.")
    from certify.api.checking import load_kernel
    from certify.emit.ptx import emit_ptx
    from certify.front.loader import LoadOptions

    source = find_default() if file is None else find_file(file)
    require_writable(output, options.input_files([source], contract))
    if file is None or source.bundled:
        say(printable(f"using {source}"))
    kernel = load_kernel(source, LoadOptions(contract, kernel_name, options.integers(settings), arch))
    if not unchecked:
        require_proof(source, kernel, timeout, "Nothing was written. --unchecked emits a kernel that is not proved.")
    show(emit_ptx(kernel), output)
