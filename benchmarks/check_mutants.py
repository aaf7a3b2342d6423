"""Proves mutants of the library's kernels, checks each verdict on the simulator, and prints the totals."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import z3  # noqa: F401  # Loaded once, not by each process.
from measure import table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from mutation.edits import KERNELS, sample
from mutation.trial import NOT_COUNTED, RIGHT, judge, original

Record = dict[str, Any]
PROOF_SECONDS, HANG_SECONDS = 60, 150
WRONG = ("false proof", "false refutation", "crash", "hang")


def work(seed: int, pipe: Connection) -> None:
    try:
        found = judge(sample()[seed], PROOF_SECONDS)
    except Exception:
        found = "crash", traceback.format_exc()[-1500:], ""
    pipe.send((*found, round(time.process_time(), 2)))


def attempt(seed: int) -> Record:
    """In a process of its own, so that a crash or a hang is only recorded."""
    mutant = sample()[seed]
    original(mutant.kernel)
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work, args=(seed, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        found = ours.recv() if ours.poll(HANG_SECONDS) else ("hang", "", "", HANG_SECONDS)
    except EOFError:
        found = "crash", "the process died", "", 0
    process.kill()
    process.join()
    record = {"seed": seed, "kernel": mutant.kernel, "kind": mutant.kind, "edit": str(mutant)}
    return record | dict(zip(("outcome", "detail", "program", "seconds"), found, strict=True))


def read(path: Path) -> dict[int, Record]:
    """The last record of each seed."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["seed"]: record for record in map(json.loads, lines)}


def counted(records: Iterable[Record]) -> list[Record]:
    """One for each program that is well typed and new."""
    return list({r["program"] or r["seed"]: r for r in records if r["outcome"] not in NOT_COUNTED}.values())


def report(records: list[Record]) -> bool:
    distinct = counted(sorted(records, key=lambda r: r["outcome"] in WRONG))

    def row(name: str, own: list[Record]) -> tuple[str, ...]:
        counts = Counter(r["outcome"] for r in own)
        return name, f"{len(own):,}", *(f"{counts[outcome]:,}" for outcome in (*RIGHT, *WRONG))

    for key, names in (("kernel", KERNELS), ("kind", sorted({r["kind"] for r in distinct}))):
        rows = [row(name, [r for r in distinct if r[key] == name]) for name in names]
        table((key, "mutants", *RIGHT, *WRONG), [*rows, row("all", distinct)])
    unknown = sum(r["outcome"] == "unknown" for r in distinct) / max(len(distinct), 1)
    minutes = sum(r["seconds"] for r in records) / 60
    print(f"{unknown:.1%} unknown; {len(records) - len(distinct):,} edits not counted; {minutes:.1f} CPU-minutes")
    wrong = [r for r in distinct if r["outcome"] in WRONG]
    for r in wrong:
        print(f"seed {r['seed']}, {r['kernel']}, {r['edit']}: {r['outcome']}: {r['detail']}")
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="gains a JSON line for each seed; those that it has are skipped")
    parser.add_argument("--seeds", default=":", metavar="START:STOP", help="all by default; 0:0 only prints the totals")
    parser.add_argument("--again", nargs="+", default=[], choices=(*RIGHT, *WRONG), help="rerun only these outcomes")
    parser.add_argument("--enough", type=int, default=2000, help="stop when the file has so many distinct mutants")
    options = parser.parse_args()
    start, stop = (int(end) if end else None for end in options.seeds.split(":"))
    done = read(options.results)
    for seed in range(len(sample()))[start:stop]:
        if not options.again and len(counted(done.values())) >= options.enough:
            break
        if done.get(seed, {}).get("outcome") in (options.again or [None]):
            done[seed] = attempt(seed)
            with options.results.open("a") as file:
                print(json.dumps(done[seed]), file=file)
    sys.exit(0 if report(list(done.values())) else 1)


if __name__ == "__main__":
    main()
