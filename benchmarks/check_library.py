"""Times `certify check` on each library kernel beside ptxas, and on a kernel made ten times as long."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import PROGRAMS, Command, check, conclude, machine, race, run, table

Target = tuple[str, float, float]


def unrolled(pairs: int) -> str:
    """A cast in which each thread converts this many pairs, in seven instructions each."""
    cells = 1024 * 512
    steps = "".join(
        f"""
    (IMAD R8 R4 {pair * cells // 4} R6)
    (Wide R10 R8 R4 x)
    (Load R12 R10 0)
    (Load R13 R10 4)
    (Wide R18 R8 R9 y)
    (Pack R14 R13 R12 (wait loads))
    (Store R18 R14 0)"""
        for pair in range(pairs)
    )
    return f"""(kernel unrolled
  (grid 1024) (block 256)
  (in x (f32 {pairs * cells}))
  (out y (f16 {pairs * cells}))
  (ensures (y i) (f16 (x i)))
  (program
    (Prologue 5 31)
    (IMAD R6 R0 2 R7)
    (IMAD R6 R1 512 R6){steps}
    (Exit)))
"""


def ptxas(source: Path, folder: Path) -> Command:
    emitted = folder / f"{source.stem}.ptx"
    run([sys.executable, "-m", "certify", "emit", "--ptx", "--unchecked", source, "-o", emitted])
    return ["ptxas", "-arch=sm_86", "-o", os.devnull, emitted]


def library(folder: Path, repeats: int) -> list[Target]:
    sources = sorted(PROGRAMS.glob("*.sm86"))
    samples = [race({"check": check(source), "ptxas": ptxas(source, folder)}, repeats) for source in sources]
    checks = [sample["check"] for sample in samples]
    rows = [
        (source.stem, c.kernels[0]["verdict"], f"{c.seconds:.2f}", f"{c.megabytes:.0f}", f"{s['ptxas'].seconds:.2f}")
        for source, c, s in zip(sources, checks, samples, strict=True)
    ]
    table(("kernel", "verdict", "seconds", "MB", "ptxas, seconds"), rows)
    return [
        ("library kernels not proved", sum(not sample.proved for sample in checks), 0),
        ("median seconds", statistics.median(sample.seconds for sample in checks), 2),
        ("worst seconds", max(sample.seconds for sample in checks), 20),
        ("worst MB", max(sample.megabytes for sample in checks), 500),
    ]


def scaling(folder: Path, repeats: int) -> list[Target]:
    """The proof's own time is a target too, since the start of the process flatters the ratio."""
    commands = {}
    for pairs in (20, 200):
        source = folder / f"unrolled_{pairs}.sm86"
        source.write_text(unrolled(pairs))
        commands[f"{7 * pairs + 4:,}"] = check(source)
    samples = race(commands, repeats)
    short, long = samples.values()
    rows = [(name, f"{s.seconds:.2f}", f"{s.kernels[0]['seconds']:.3f}") for name, s in samples.items()]
    table(("instructions", "seconds", "of which the proof"), rows)
    return [
        ("unrolled kernels not proved", [short.proved, long.proved].count(False), 0),
        ("time for ten times the instructions, as a multiple", long.seconds / short.seconds, 15),
        ("the same for the proof alone", long.kernels[0]["seconds"] / max(short.kernels[0]["seconds"], 0.001), 15),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print(f"{machine()}; medians of {repeats} runs")
    with tempfile.TemporaryDirectory() as folder:
        targets = library(Path(folder), repeats) + scaling(Path(folder), repeats)
    conclude(targets)


if __name__ == "__main__":
    main()
