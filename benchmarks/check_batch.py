"""Times a batch against ten times as many, one job against two, and a first run against one from the cache."""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from measure import check, conclude, machine, race, run, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batch", type=Path, help="a folder with NAME.ptx and NAME.toml for each kernel")
    parser.add_argument("--count", type=int, default=100, help="how many of them make the small batch")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    files = sorted(arguments.batch.glob("*.ptx"))[: arguments.count]
    if not files:
        parser.error(f"{arguments.batch} has no PTX files")
    with tempfile.TemporaryDirectory() as scratch:
        large, small = Path(scratch, "batch"), Path(scratch, "batch", "0")
        for folder in (large / str(copy) for copy in range(10)):
            folder.mkdir(parents=True)
            for file in (path for ptx in files for path in (ptx, ptx.with_suffix(".toml"))):
                shutil.copy(file, folder)
        os.environ["CERTIFY_CACHE_DIR"] = str(Path(scratch, "cache"))
        cached = [word for word in check(small, "--jobs=2") if word != "--no-cache"]
        first = run(cached)
        commands = {"one": check(small, "--jobs=1"), "two": check(small, "--jobs=2"), "second": cached}
        one, two, second = race(commands, arguments.repeats).values()
        many = run(check(large, "--jobs=2"))
    rows = {
        "one job": one,
        "two jobs": two,
        "two jobs, each file ten times": many,
        "two jobs, an empty cache": first,
        "the same again": second,
    }
    print(machine())
    figures = [(name, len(s.kernels), f"{s.seconds:.2f}", f"{s.megabytes:.0f}") for name, s in rows.items()]
    table(("run", "kernels", "seconds", "MB"), figures)
    conclude(
        [
            ("time for ten times the kernels", many.seconds / two.seconds, 11),
            ("memory for ten times the kernels", many.megabytes / two.megabytes, 1.25),
            ("time of two jobs against one", two.seconds / one.seconds, 0.588),
            ("time of the second run against the first", second.seconds / first.seconds, 0.1),
            ("kernels left unknown", sum(k["verdict"] == "unknown" for s in rows.values() for k in s.kernels), 0),
        ]
    )


if __name__ == "__main__":
    main()
