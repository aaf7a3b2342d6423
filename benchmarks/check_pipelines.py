"""Sets the prover against an oracle that explores interleavings, on random pipelines, and prints the totals.

    python benchmarks/check_pipelines.py 5000 --jobs 16              # seeds 0 to 4999; or START:STOP, or 3,17,40
    python benchmarks/check_pipelines.py 5000 --log pipelines.jsonl  # keeps each result, and goes on from those kept
    python benchmarks/check_pipelines.py 17:18 --write folder        # the PTX, the contract and the oracle's verdict

It fails if a verdict is false, or if certify crashes or overstays its time.
"""

import argparse
import json
import os
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from pebble import ProcessPool
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.pipelines.generator import generate
from support.pipelines.oracle import examine
from support.pipelines.trial import WRONG, judge, write

SEEDS_A_PROCESS, PATIENCE = 200, 120
COLUMNS = ("pipelines", "faulty", "proved", "refuted", "unknown", *WRONG)


def seeds_of(text):
    if "," in text:
        return [int(seed) for seed in text.split(",") if seed]
    return range(*map(int, text.split(":")))


def run(seeds, jobs, timeout):
    """A line for each seed. A worker that dies or falls silent costs only the seed that it was on."""
    with ProcessPool(jobs, max_tasks=SEEDS_A_PROCESS) as pool:
        futures = {seed: pool.schedule(judge, (seed, timeout), timeout=PATIENCE + timeout) for seed in seeds}
        try:
            for seed, future in futures.items():
                program, error = generate(seed), future.exception()
                line = {"outcome": "crash", "message": repr(error)} if error else asdict(future.result())
                yield {"seed": seed, "family": program.family, "slips": program.slips} | line
        finally:
            pool.stop()


def fault_of(line):
    return line.get("truth", {}).get("fault")


def table(lines):
    rows, times = {}, ("oracle_cpu", "certify_cpu")
    for line in sorted(lines, key=lambda line: line["family"]):
        counts = Counter({"pipelines": 1, "faulty": int(bool(fault_of(line))), line["outcome"]: 1})
        rows.setdefault(line["family"], Counter()).update(counts + Counter({key: line.get(key, 0) for key in times}))
    rows["all"] = sum(rows.values(), Counter())
    cells = [
        (row, *(n[column] for column in COLUMNS), f"{n['unknown'] / max(n['pipelines'], 1):.1%}", *map(n.get, times))
        for row, n in rows.items()
    ]
    headers = ("family", *COLUMNS, "share unknown", "oracle CPU s", "certify CPU s")
    return tabulate(cells, headers, "github", floatfmt=".0f", intfmt=",")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", type=seeds_of, help="a count, START:STOP, or a list with commas")
    parser.add_argument("--jobs", "-j", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=20, help="seconds for a proof")
    parser.add_argument("--log", type=Path, help="a file with a line of JSON for each seed")
    parser.add_argument("--again", action="store_true", help="also run the log's seeds that were unknown or wrong")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="write the seeds' files, and prove nothing")
    options = parser.parse_args()
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for seed in options.seeds:
            truth = examine(program := generate(seed))
            verdict = f"{truth.fault} at {program.size} = {truth.size}: {truth.message}" if truth.fault else "no fault"
            print(f"{write(program, options.write, f'pipeline_{seed}')}: {verdict}")
        return 0
    kept = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    done = {line["seed"]: line for line in map(json.loads, kept) if line["seed"] in options.seeds}
    settled = {seed for seed, line in done.items() if line["outcome"] in ("proved", "refuted") or not options.again}
    with open(options.log or os.devnull, "a") as log:
        for line in run([seed for seed in options.seeds if seed not in settled], options.jobs, options.timeout):
            done[line["seed"]] = line
            print(json.dumps(line), file=log, flush=True)
    for outcome in ("unknown", *WRONG):
        for line in (line for line in done.values() if line["outcome"] == outcome):
            about = "; ".join((line["family"], *line["slips"], f"oracle: {fault_of(line) or 'no fault'}"))
            print(f"{outcome}, seed {line['seed']} ({about}): {line['message']}")
    print(table(done.values()))
    return int(any(line["outcome"] in WRONG for line in done.values()))


if __name__ == "__main__":
    sys.exit(main())
