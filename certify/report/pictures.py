"""Draws which thread touches which cell of a buffer, as SVG."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field
from html import escape
from typing import TYPE_CHECKING

from certify.report.excerpts import printable
from certify.spec.records import record
from certify.spec.targets import WARP

if TYPE_CHECKING:
    from certify.machine.footprints import Cell, Footprint, Trial

_CELL, _TOP, _DIGIT = 13, 18, 6.2
_GOLDEN_ANGLE = 137.5
"""Steps of it keep the hues of neighbouring numbers far apart."""


@record
class Illustration:
    sources: Mapping[str, str] = field(default_factory=dict)
    """The text of the files that a kernel and its findings lie in."""
    trials: tuple[Trial, ...] = ()
    remark: str = ""
    """Why there are no pictures."""


def draw(footprint: Footprint) -> str:
    """A cell carries a hue for its lane, its warp and its block, of which the page's style sheet picks one."""
    labels = [_index(row[0].index) for row in footprint.rows]
    left = round(_DIGIT * max(map(len, labels))) + 10
    width, height = left + _CELL * max(map(len, footprint.rows)) + 14, _TOP + _CELL * len(labels) + 6
    name = escape(printable(footprint.buffer))
    parts = [f'<svg role="img" aria-label="{name}" viewBox="0 0 {width} {height}" width="{width}">']
    for column, cell in list(enumerate(footprint.rows[0]))[::8]:
        step = f"+{column}" if len(cell.index) == 1 else cell.index[-1]
        parts.append(f'<text x="{left + column * _CELL}" y="{_TOP - 6}">{step}</text>')
    marks = []
    for number, (label, row) in enumerate(zip(labels, footprint.rows, strict=True)):
        y = _TOP + number * _CELL
        parts.append(f'<text x="{left - 6}" y="{y + 10}" text-anchor="end">{label}</text>')
        for column, cell in enumerate(row):
            x = left + column * _CELL
            parts += _square(name, cell, x, y)
            if cell.index == footprint.witness:
                marks.append(f'<circle class="witness" cx="{x + 6}" cy="{y + 6}" r="10"/>')
    return "".join([*parts, *marks, "</svg>"])


def _square(name: str, cell: Cell, x: int, y: int) -> Iterator[str]:
    if cell.threads:
        hues = (cell.rank % WARP * 300 // WARP, cell.rank // WARP * _GOLDEN_ANGLE, cell.block * _GOLDEN_ANGLE)
        look = 'style="--l:{};--w:{};--b:{}"'.format(*(round(hue) % 360 for hue in hues))
        who = "; ".join(f"thread {t.thread} of block {t.block}" for t in cell.threads) + "; and more" * cell.crowded
    else:
        look, who = ('class="idle"', "no thread") if cell.inside else ('class="outside"', "outside the buffer")
    yield f'<rect x="{x}" y="{y}" width="12" height="12" {look}><title>{name}{_index(cell.index)}: {who}</title></rect>'
    if cell.threads[1:]:
        yield f'<circle class="shared" cx="{x + 6}" cy="{y + 6}" r="2"/>'


def _index(index: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, index))}]"
