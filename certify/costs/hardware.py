"""What the memory system makes of one warp's request. Each count comes with the fewest that such a request can need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

SECTOR, BANKS, BANK_BYTES = 32, 32, 4
ROW = BANKS * BANK_BYTES
Request = Sequence[int | None]
"""The byte that each lane starts at, or None for a lane that takes no part."""


def sectors(request: Request, width: int, kind: str) -> tuple[int, int]:
    places = Counter(at for at in request if at is not None)
    passes: dict[int, int] = {}
    for at, lanes in places.items():
        for sector in (at // SECTOR, (at + width - 1) // SECTOR):
            passes[sector] = max(passes.get(sector, 1), lanes if kind == "atomic" else 1)
    moved = width * (places.total() if kind == "atomic" else len(places))
    return sum(passes.values()), min(-(-moved // SECTOR), sum(passes.values()))


def wavefronts(request: Request, width: int, kind: str) -> tuple[int, int]:
    """Wide accesses are served by halves or quarters of the warp, and only the lanes of one part can conflict."""
    lanes = ROW // max(width, BANK_BYTES)
    if kind == "load" and _in_pairs(request):
        lanes *= 2
    counts = []
    for first in range(0, len(request), lanes):
        starts = [at // BANK_BYTES for at in request[first : first + lanes] if at is not None]
        words = (word + k for word in (starts if kind == "atomic" else set(starts)) for k in range(-(-width // 4)))
        counts += [max(Counter(word % BANKS for word in words).values())] if starts else []
    return sum(counts), len(counts)


def _in_pairs(request: Request) -> bool:
    """Every lane reads what the next lane does, or every lane what the next but one does."""
    return any(
        all(at is None or request[lane ^ step] in (None, at) for lane, at in enumerate(request)) for step in (1, 2)
    )
