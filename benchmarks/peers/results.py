"""Derives the ratios from the JSON of a run, and prints them beside the targets."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from measure import table

from peers.rows import ROWS, TARGETS

Fields = Mapping[str, Any]
PEERS = ("PyTorch", "torch.compile", "Triton", "cuBLAS")


def fastest(row: Fields, ours: bool) -> Fields | None:
    timed = (entry for entry in row["contenders"] if entry["ours"] == ours and "median" in entry)
    return min(timed, key=lambda entry: entry["median"], default=None)


def ratio(row: Fields) -> float | None:
    """The fastest peer's time over ours. A peer that failed might have been the fastest, so then there is none."""
    ours, peer = fastest(row, True), fastest(row, False)
    failed = any("problem" in entry for entry in row["contenders"] if not entry["ours"])
    return peer["median"] / ours["median"] if ours and peer and not failed else None


def targets(rows: Sequence[Fields]) -> list[dict[str, Any]]:
    """Those of which a row was run. One is met only if all its rows were."""
    found = []
    for name, least in TARGETS.items():
        if ratios := [ratio(row) for row in rows if row["target"] == name]:
            known = [value for value in ratios if value]
            mean = statistics.geometric_mean(known) if known else None
            whole = len(known) == sum(row.target == name for row in ROWS)
            outcome = "incomplete" if not (mean and whole) else "met" if mean >= least else "MISSED"
            found.append({"name": name, "ratio": mean, "least": least, "outcome": outcome})
    return found


def problems(rows: Sequence[Fields]) -> list[str]:
    return [f"{r['name']}: {e['name']}: {e['problem']}" for r in rows for e in r["contenders"] if "problem" in e]


def show(document: Fields) -> None:
    rows = document["rows"]
    versions = ", ".join(f"{name} {version}" for name, version in document["versions"].items())
    print(f"{document['gpu']}; a copy moves {document['bytes_per_second'] / 1e12:.2f} TB/s; {versions}; times in µs")
    for group in dict.fromkeys(row["group"] for row in rows):
        own = [row for row in rows if row["group"] == group]
        peers = [name for name in PEERS if any(entry["name"] == name for row in own for entry in row["contenders"])]
        table((group, "kernel", "PTX", "SASS", *peers, "ratio"), [line for row in own for line in _lines(row, peers)])
    lines = [(t["name"], _figure(t["ratio"], 3), t["least"], t["outcome"]) for t in document["targets"]]
    table(("target", "fastest peer over ours", "at least", ""), lines)
    print("", *problems(rows), sep="\n")


def _lines(row: Fields, peers: Sequence[str]) -> list[list[str]]:
    times = {entry["name"]: entry.get("median") for entry in row["contenders"]}
    kernels = dict.fromkeys(entry["kernel"] for entry in row["contenders"] if entry["ours"])
    lines = [["", name, *(_figure(times.get(f"{name} ({via})")) for via in ("ptx", "sass"))] for name in kernels]
    first = [row["name"], *lines[0][1:], *(_figure(times.get(name)) for name in peers), _figure(ratio(row), 3)]
    return [first, *([*line, *[""] * (len(peers) + 1)] for line in lines[1:])]


def _figure(value: float | None, digits: int = 0) -> str:
    return "" if value is None else f"{value:.{digits or (2 if value < 100 else 1)}f}"
