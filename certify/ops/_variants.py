"""The schedules of the operators' kernels, and the rules that choose among them. `every_variant` lists them all."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from operator import itemgetter
from typing import NamedTuple

HALVES = ("f16", "bf16")
BYTES = {"f16": 2, "bf16": 2, "f32": 4}
HEADS = (64, 128)
ROW_KERNELS = ("softmax_rows", "rms_norm_rows")
GRAIN = 16
"""The bytes of the widest access."""


class Variant(NamedTuple):
    """A bundled kernel, with values for its constants."""

    kernel: str
    constants: tuple[tuple[str, int | str], ...]

    def __str__(self) -> str:
        """As `certify check` takes it."""
        return " ".join([f"{self.kernel}.sm86", *(f"--set {name}={value}" for name, value in self.constants)])


class Gpu(NamedTuple):
    capability: int
    multiprocessors: int

    @property
    def has_clusters(self) -> bool:
        return self.capability >= 90

    @property
    def is_hopper(self) -> bool:
        """No later card has `wgmma`."""
        return self.capability == 90


def _variant(kernel: str, type_: str, **constants: int) -> Variant:
    return Variant(kernel, (("T", type_), *constants.items()))


def _cdiv(a: int, b: int) -> int:
    return -(-a // b)


_FEWEST_CELLS, _MOST_IN_BLOCK, _MOST_IN_CLUSTER = 32, 1 << 14, 1 << 18
_LONGEST_UNALIGNED = 1024


class Rows(NamedTuple):
    """The rows of an array, as they lie in memory."""

    type: str
    cols: int
    run: int
    """The most cells, up to GRAIN bytes, such that every row is whole aligned runs of so many."""
    is_dense: bool
    """The first starts at a multiple of GRAIN bytes, and each of the others follows the one before."""

    @property
    def is_aligned(self) -> bool:
        return self.run * BYTES[self.type] == GRAIN

    @property
    def is_ragged(self) -> bool:
        """Long rows of halves are too slow a cell at a time. They must be dense, so that most can be read in runs."""
        return self.type in HALVES and self.cols > _LONGEST_UNALIGNED and not self.is_aligned


def for_rows(kernel: str, rows: Rows, card: Gpu) -> Variant:
    """A row goes to part of a warp, a block or a cluster, with registers for the next power of two of its cells."""
    type_, cols, ragged = rows.type, rows.cols, rows.is_ragged
    width = GRAIN // BYTES[type_] if rows.is_aligned or ragged else min(rows.run, 4 // BYTES[type_])
    room = max(1 << (cols - 1).bit_length(), _FEWEST_CELLS)
    stream = room > (_MOST_IN_CLUSTER >> ragged if card.has_clusters else _MOST_IN_BLOCK)
    if stream:
        room = _MOST_IN_BLOCK * (8 if card.has_clusters else 1)
    threads = _threads(kernel, room, width, BYTES[type_], ragged or stream)
    cluster = 1 if room <= _MOST_IN_BLOCK else min(threads // 256, 8)
    items = room // (threads * width)
    if cluster > 1 and width == 8 and not ragged and cols <= room * 3 // 4:
        items = items * 3 // 4  # Vocabularies are here, and idle registers would keep other rows off the card.
    schedule = {"LANES": threads // cluster, "CLUSTER": cluster, "ITEMS": items, "WIDTH": width}
    return _variant(kernel, type_, **schedule, STREAM=int(stream), RAGGED=int(ragged))


def _threads(kernel: str, room: int, width: int, size: int, is_crowded: bool) -> int:
    """Those of one row. Each keeps 32 cells, but for the cases here."""
    if room * size < 4096:  # Too little for a block. Lanes must be enough to read whole sectors.
        lanes = room // (4 if width == 1 and room < 128 else max(2 * width, 8))
        return min(max(lanes, 4), 32)
    if width == 4 and room < _MOST_IN_BLOCK:  # More threads hide the wait for the weights, which are read late.
        return room // (8 if kernel == "rms_norm_rows" else 16)
    if (
        width == 8
        and not is_crowded
        and room > _MOST_IN_BLOCK
        and (kernel == "softmax_rows" or room == _MOST_IN_CLUSTER)
    ):
        return room // 64  # A cluster's barriers are paid for half as often.
    return room // 32


class Product(NamedTuple):
    """A variant for `linear`, with the scalars that its schedule adds to the contract."""

    variant: Variant
    scalars: dict[str, int]


_PANEL, _START = 64, 550
_THIN = {
    **dict.fromkeys((8, 16, 32), ((1, 4), (1, 3), (1, 2), (1, 1), (2, 4), (2, 3), (2, 2), (2, 1), (3, 2), (3, 1))),
    **dict.fromkeys((64, 96, 128), ((1, 4), (1, 2), (2, 8), (2, 4), (2, 3), (2, 2), (2, 1), (3, 4), (3, 2))),
}
"""By the rows of a tile: the warpgroups of a block, and the blocks that split k."""
_PERSISTENT = ((256, 2, 1), (224, 2, 1), (192, 2, 1), (224, 1, 2), (160, 1, 2), (128, 1, 2))
"""The columns of a block's tile, and the blocks of a cluster down and across."""
_FILLED = {1: 1.0, 2: 1.0, 3: 0.89, 4: 0.91, 8: 0.85}
"""The share of the multiprocessors that clusters of each size can occupy."""


def _thin(type_: str, rows: int, groups: int, split: int) -> Variant:
    """The ring takes what is left of the shared memory, or of half of it where two blocks should share that."""
    room = (113 if rows < 64 else 227) * 1024 - 1024 - rows * (groups * 64 + 4) * 4
    stages = min(room // ((rows + groups * 64) * _PANEL * 2), 12)
    return _variant("linear_thin", type_, TILE_M=rows, GROUPS=groups, SPLIT=split, STAGES=stages)


def _persistent(type_: str, cols: int, down: int, across: int) -> Variant:
    return _variant("linear_hopper", type_, TILE_N=cols, DOWN=down, ACROSS=across)


def _mma(type_: str, is_thin: bool) -> Variant:
    thin = {"TILE_M": 32, "TILE_N": 32, "TILE_K": 64, "WARPS_N": 2, "STAGES": 6}
    return _variant("linear_mma", type_, **(thin if is_thin else {}))


def _step(rows: int, cols: int, fetched: float) -> float:
    """A block's time for one panel, which its products or its copies bound. The unit is the fetch of one row."""
    return max(rows * cols / 110 + 26, fetched * (rows + cols))


def _products(type_: str, m: int, n: int, k: int, card: Gpu) -> Iterator[tuple[float, Product]]:
    """Each schedule, with an estimate of its time: the waves of blocks, times a block's panels and its last stores."""
    rows = next((rows for rows in _THIN if m <= rows), max(_THIN))
    for groups, split in _THIN[rows]:
        cols = groups * 64
        waves = _cdiv(_cdiv(m, rows) * _cdiv(n, cols) * split, max(int(card.multiprocessors * _FILLED[split]), 1))
        stores = rows * cols * (0.03 if split == 1 else 0.08)
        time = waves * (_cdiv(k, _PANEL * split) * _step(rows, cols, 1) + stores + _START)
        yield time, Product(_thin(type_, rows, groups, split), {})
    for cols, down, across in _PERSISTENT if m > 64 else ():
        tiles = _cdiv(m, 128 * down) * _cdiv(n, cols * across)
        clusters = min(tiles, max(card.multiprocessors // (down * across), 1))
        time = _cdiv(tiles, clusters) * (_cdiv(k, _PANEL) * _step(128, cols, 0.78) + 128 * cols * 0.044)
        yield (
            time * (1.1 if across > 1 else 1) + _START,
            Product(_persistent(type_, cols, down, across), {"clusters": clusters}),
        )


@lru_cache(4096)
def for_linear(type_: str, m: int, n: int, k: int, card: Gpu) -> Product:
    if not card.is_hopper:
        return Product(_mma(type_, _cdiv(m, 128) * _cdiv(n, 128) * 2 < card.multiprocessors or m <= 32), {})
    return min(_products(type_, m, n, k, card), key=itemgetter(0))[1]


def for_attention(type_: str, head: int, causal: bool, queries: int, card: Gpu) -> Variant:
    """With small heads the weights take longer than the products, and a third warpgroup keeps the cores busy."""
    if not card.is_hopper:
        return _variant("attention_mma", type_, HEAD=head, CAUSAL=int(causal))
    groups = 3 if head == 64 and queries >= (4096 if causal else 1024) else 2
    return _variant("attention_hopper", type_, HEAD=head, CAUSAL=int(causal), GROUPS=groups)


def every_variant() -> list[Variant]:
    cards, both = (Gpu(90, 1), Gpu(80, 1)), (False, True)
    lengths = [factor << bits for bits in range(29) for factor in (2, 3)]
    rows = [Rows(own, cols, run, True) for own in BYTES for cols in lengths for run in (1, 2, GRAIN // BYTES[own])]
    variants = [
        *(for_rows(*choice) for choice in product(ROW_KERNELS, rows, cards)),
        *(_thin(type_, tile, *schedule) for type_, tile in product(HALVES, _THIN) for schedule in _THIN[tile]),
        *(_persistent(type_, *schedule) for type_, schedule in product(HALVES, _PERSISTENT)),
        *(_mma(*choice) for choice in product(HALVES, both)),
        *(for_attention(*choice) for choice in product(HALVES, HEADS, both, lengths, cards)),
    ]
    return list(dict.fromkeys(variants))
