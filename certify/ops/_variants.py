"""The schedules of the operators' kernels, and the rules that choose among them. `every_variant` lists them all."""

from __future__ import annotations

from typing import NamedTuple

HALVES = ("f16", "bf16")
FLOATS = (*HALVES, "f32")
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
