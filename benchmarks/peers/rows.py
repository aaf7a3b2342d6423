"""Which kernels, settings and sizes stand for each row of the comparison, and the targets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    group: str
    operation: str
    """A key of `operations.OPERATIONS`."""
    arguments: Mapping[str, float]
    kernels: Mapping[str, str]
    """Library kernels with the same parameters, each with its constants as `NAME=VALUE ...`."""
    target: str = ""
    """A key of TARGETS."""
    name: str = field(default="", kw_only=True)

    @property
    def title(self) -> str:
        return self.name or self.operation


# The fastest peer's time over ours, as the geometric mean of the rows that name it.
TARGETS = {
    "head_to_token": 0.99,
    "scale_rows": 0.99,
    "softmax": 0.99,
    "rms_norm": 0.99,
    "transpose": 1.0,
    "gather": 1.0,
    "thin, m = 16 and 32": 1.1,
    "thin, m = 64 and 128": 0.9,
    "square": 0.55,
}

# By operation: the arguments, and the kernels with their constants.
MEMORY: dict[str, tuple[dict[str, float], dict[str, str]]] = {
    "head_to_token": ({"positions": 262_144}, {"head_to_token_tuned": "", "head_to_token_any": ""}),
    "scale_rows": ({"batches": 512, "rows": 512, "cols": 512}, {"scale_rows_tuned": "", "scale_rows": ""}),
    "softmax": ({"rows": 512 * 512, "cols": 512}, {"softmax_tuned": "", "softmax": ""}),
    "rms_norm": ({"rows": 65_536, "cols": 4096, "eps": 1e-5}, {"rms_norm_tuned": "", "rms_norm": ""}),
    "transpose": ({"rows": 16_384, "cols": 8192}, {"transpose_tuned": "", "transpose": ""}),
    "gather": ({"tokens": 65_536, "vocab": 65_536, "width": 4096}, {"gather": "THREADS=256"}),
}

# By m and n = k: the constants of matmul_thin.
_CONSTANTS = ("TILE_M", "TILE_N", "TILE_K", "WARPS_M", "WARPS_N", "WARPS_K", "STAGES", "TAIL")
THIN = {
    (16, 1760): (16, 16, 256, 1, 1, 8, 6, 2),
    (16, 2048): (16, 16, 256, 1, 1, 8, 6, 2),
    (16, 2560): (16, 32, 256, 1, 1, 8, 6, 2),
    (16, 4096): (16, 32, 256, 1, 1, 8, 4, 2),
    (32, 1760): (16, 32, 256, 1, 1, 8, 5, 2),
    (32, 2048): (16, 32, 256, 1, 1, 8, 5, 2),
    (32, 2560): (32, 32, 256, 1, 1, 8, 5, 1),
    (32, 4096): (32, 32, 128, 1, 1, 8, 6, 1),
    (64, 1760): (32, 32, 256, 1, 1, 8, 5, 1),
    (64, 2048): (32, 32, 256, 1, 1, 8, 5, 1),
    (64, 2560): (32, 64, 128, 1, 2, 4, 6, 1),
    (64, 4096): (64, 32, 128, 2, 1, 4, 6, 1),
    (128, 1760): (64, 32, 128, 2, 1, 4, 6, 1),
    (128, 2048): (64, 32, 128, 2, 1, 4, 7, 1),
    (128, 2560): (48, 64, 128, 1, 2, 4, 6, 1),
    (128, 4096): (64, 64, 128, 1, 2, 2, 5, 0),
}

# The rest of the library, which has no targets. By kernel: the operation and the arguments.
_CUBE = dict.fromkeys(("m", "n", "k"), 2048)
OTHERS: dict[str, tuple[str, dict[str, float]]] = {
    "head_to_token": ("head_to_token", {}),
    "token_to_head": ("token_to_head", {}),
    "cast": ("cast", {"n": 1 << 27}),
    "scatter": ("scatter", {"tokens": 32_768, "slots": 65_536, "width": 4096}),
    "histogram": ("histogram", {"n": 1 << 26, "bins": 1024}),
    "half2_1x2x1": ("half2_1x2x1", {"n": 1 << 25}),
    "half2_2x1x1": ("half2_2x1x1", {"n": 1 << 25}),
    "half2_2x2x1_col": ("half2_2x2x1_col", {"n": 1 << 25}),
    "half2_2x2x1_row": ("half2_2x2x1_row", {"n": 1 << 25}),
    "matmul": ("product_f32", _CUBE),
    "mma_matmul": ("product_into_f32", _CUBE),
    "wmma_matmul": ("product_into_f32", _CUBE),
    "hgemm_32x64x32": ("hgemm", {**_CUBE, "lda": 2048, "ldb": 2048, "ldc": 2048, "alpha": 1.0, "beta": 0.5}),
}


def _product(group: str, m: int, n: int, constants: tuple[int, ...], target: str) -> Row:
    settings = " ".join(f"{name}={value}" for name, value in zip(_CONSTANTS, constants, strict=False))
    return Row(
        group, "product", {"m": m, "n": n, "k": n}, {f"matmul_{group}": settings}, target, name=f"{m} x {n} x {n}"
    )


ROWS = [
    *(Row("memory", name, arguments, kernels, name) for name, (arguments, kernels) in MEMORY.items()),
    *(
        _product("thin", m, n, own, f"thin, m = {'16 and 32' if m <= 32 else '64 and 128'}")
        for (m, n), own in THIN.items()
    ),
    _product("square", 4096, 4096, (), "square"),
    *(Row("others", operation, values, {name: ""}, name=name) for name, (operation, values) in OTHERS.items()),
]
