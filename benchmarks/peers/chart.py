"""Draws each peer's time over ours, from the JSON of a run."""

from __future__ import annotations

import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from peers.results import PEERS, Fields, fastest
from peers.rows import TARGETS

_MARKS = dict(zip(PEERS, (("o", "#d55e00"), ("s", "#0072b2"), ("^", "#009e73"), ("D", "#333333")), strict=True))


def draw(document: Fields, path: Path) -> None:
    """A line for each target, whose rows are averaged geometrically, and for each row without one."""
    lines: dict[str, list[Fields]] = {}
    for row in document["rows"]:
        if fastest(row, True):
            lines.setdefault(row["target"] or f"{row['name']} (plain)", []).append(row)
    figure = Figure(figsize=(8, 1.5 + 0.27 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for peer, (marker, colour) in _MARKS.items():
        if points := [(x, y) for y, rows in enumerate(lines.values()) if (x := _mean(rows, peer))]:
            axes.scatter(*zip(*points, strict=True), marker=marker, color=colour, label=peer, zorder=3, alpha=0.8)
    if goals := [(TARGETS[name], y) for y, name in enumerate(lines) if name in TARGETS]:
        axes.scatter(*zip(*goals, strict=True), marker="|", s=220, color="#cc79a7", label="target", zorder=2)
    axes.axvline(1, color="#888888", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(lines)), list(lines))
    axes.set_ylim(len(lines) - 0.5, -0.5)
    axes.grid(color="#e5e5e5")
    axes.set_xlabel(f"the peer's time over ours (right of 1, ours is faster)\n{document['gpu']}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "certify", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def _mean(rows: list[Fields], peer: str) -> float | None:
    ratios = [
        entry["median"] / ours["median"]
        for row in rows
        for entry in row["contenders"]
        if entry["name"] == peer and "median" in entry and (ours := fastest(row, True))
    ]
    return statistics.geometric_mean(ratios) if ratios else None
