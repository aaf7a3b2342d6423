"""Times `certify.ops` beside PyTorch, torch.compile, Triton, cuBLAS and cuDNN, at shapes that a seed draws."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from sweep.shapes import TARGETS, Shape, draw


def _warm(shape: Shape) -> None:
    from sweep import contest

    contest.warm(shape)


def measure(shapes: Sequence[Shape]) -> dict[str, Any]:
    """The peers are compiled first, side by side. Then this process has the GPU alone."""
    from certify.api.checks.workers import cores
    from certify.api.launches.benchmarking import require_gpu

    require_gpu()
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        warming = pool.map(_warm, [shape for shape in shapes if shape.group not in ("large", "attention")])
        import torch
        import triton
        from peers.contest import shared_card
        from sweep import contest

        list(warming)
    rows = []
    with shared_card() as card:
        for shape in shapes:
            times = contest.run(card, shape)
            ratio = min(time for name, time in times.items() if name != "ours") / times["ours"]
            rows.append({**shape._asdict(), "microseconds": times, "ratio": round(ratio, 3)})
            print(f"{ratio:5.2f}  {shape.group} {shape.type} {shape.sizes} ({shape.source})  {times}", flush=True)
            torch.cuda.empty_cache()
    versions = {"PyTorch": torch.__version__, "Triton": triton.__version__, "cuDNN": torch.backends.cudnn.version()}
    return {"gpu": card.name, "versions": versions, "rows": rows}


def summarise(rows: Sequence[dict[str, Any]]) -> bool:
    """Prints a line for each group, and says whether every target is met."""
    met = True
    for group in dict.fromkeys(row["group"] for row in rows):
        own = sorted((row for row in rows if row["group"] == group), key=lambda row: row["ratio"])
        mean, worst, (least_mean, least) = geometric_mean(row["ratio"] for row in own), own[0], TARGETS[group]
        met &= mean >= least_mean and worst["ratio"] >= least
        print(
            f"{group}: geometric mean {mean:.2f} (target {least_mean}), worst {worst['ratio']:.2f} (target {least}) "
            f"at {worst['type']} {worst['sizes']}, behind at {sum(row['ratio'] < 1 for row in own)} of {len(own)}"
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"only these, of {', '.join(TARGETS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=32, help="the shapes of each group")
    parser.add_argument("--json", type=Path, default=Path("sweep.json"), help="where the figures go")
    options = parser.parse_args()
    if unknown := set(options.groups) - TARGETS.keys():
        parser.error(f"no group is called {', '.join(sorted(unknown))}; there are {', '.join(TARGETS)}")
    if options.count < 1 or not options.json.parent.is_dir():
        parser.error("--count must be at least 1, and --json must be in a folder that exists")
    document = measure([own for group in options.groups or TARGETS for own in draw(group, options.seed, options.count)])
    options.json.write_text(json.dumps({"seed": options.seed, **document}, indent=1) + "\n")
    print(document["gpu"], document["versions"])
    sys.exit(not summarise(document["rows"]))


if __name__ == "__main__":
    from certify.diagnostics.errors import InputError

    try:
        main()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
