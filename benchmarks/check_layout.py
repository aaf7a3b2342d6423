"""Times `certify check head_to_token.sm86` beside nvcc on the same kernel, and with 1,000 times the positions."""

from __future__ import annotations

import argparse
import re
import tempfile
from pathlib import Path

from measure import HERE, PROGRAMS, check, conclude, machine, nvcc, race, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11)
    repeats = parser.parse_args().repeats
    source = PROGRAMS / "head_to_token.sm86"
    with tempfile.TemporaryDirectory() as folder:
        larger = Path(folder, source.name)
        larger.write_text(re.sub(r"\b(1024|65536)\b", r"\g<1>000", source.read_text()))
        commands = {
            "`certify check`, 1,024 positions": check(source),
            "`certify check`, 1,024,000 positions": check(larger),
            "`nvcc -cubin`": nvcc(HERE / "head_to_token.cu"),
        }
        samples = race(commands, repeats)
    small, large, compiler = samples.values()
    print(f"{machine()}; medians of {repeats} runs")
    table(("command", "seconds", "MB"), [(n, f"{s.seconds:.3f}", f"{s.megabytes:.0f}") for n, s in samples.items()])
    conclude([
        ("kernels not proved", [small.proved, large.proved].count(False), 0),
        ("time over nvcc's", small.seconds / compiler.seconds, 1),
        ("time at 1,000 times the positions, over that at 1,024", large.seconds / small.seconds, 1.5),
        ("peak memory in MB", max(small.megabytes, large.megabytes), 200),
    ])  # fmt: skip


if __name__ == "__main__":
    main()
