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
    "thin, m = 16 and 32, b[k, n]": 1.1,
    "thin, m = 64 and 128, b[k, n]": 0.9,
    "thin, m = 16 and 32, b[n, k]": 1.1,
    "thin, m = 64 and 128, b[n, k]": 0.9,
    "square, b[k, n]": 0.55,
    "square, b[n, k]": 0.55,
}

# By operation: the arguments, and the kernels with their constants.
MEMORY: dict[str, tuple[dict[str, float], dict[str, str]]] = {
    "head_to_token": ({"positions": 262_144}, {"head_to_token_tuned": "", "head_to_token_any": ""}),
    "scale_rows": ({"batches": 512, "rows": 512, "cols": 512}, {"scale_rows_tuned": "", "scale_rows": ""}),
    "softmax": ({"rows": 512 * 512, "cols": 512}, {"softmax_tuned": "", "softmax": ""}),
    "rms_norm": ({"rows": 65_536, "cols": 4096, "eps": 1e-5}, {"rms_norm_tuned": "", "rms_norm": ""}),
    "transpose": ({"rows": 16_384, "cols": 8192}, {"transpose_tuned": "", "transpose": ""}),
    "gather": ({"tokens": 65_536, "vocab": 65_536, "width": 4096}, {"gather_tuned": "", "gather": ""}),
}

# By m and n = k: the constants of matmul_thin for b[k, n], and for b[n, k], to which TRANSPOSED=1 is added.
THIN = {
    (16, 1760): ("", ""),
    (16, 2048): ("", ""),
    (16, 2560): ("", ""),
    (16, 4096): ("", ""),
    (32, 1760): ("", ""),
    (32, 2048): ("", ""),
    (32, 2560): ("", ""),
    (32, 4096): ("", ""),
    (64, 1760): ("", ""),
    (64, 2048): ("", ""),
    (64, 2560): ("", ""),
    (64, 4096): ("", ""),
    (128, 1760): ("", ""),
    (128, 2048): ("", ""),
    (128, 2560): ("", ""),
    (128, 4096): ("", ""),
}
# Likewise for matmul_square.
SQUARE = {(4096, 4096): ("", "")}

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


def _products(group: str, table: Mapping[tuple[int, int], tuple[str, str]]) -> list[Row]:
    rows = []
    for transposed, (operation, layout) in enumerate((("product", "b[k, n]"), ("product_transposed", "b[n, k]"))):
        for (m, n), constants in table.items():
            heights = "" if group == "square" else "m = 16 and 32, " if m <= 32 else "m = 64 and 128, "
            kernels = {f"matmul_{group}": f"{constants[transposed]}{' TRANSPOSED=1' * transposed}".strip()}
            target, name = f"{group}, {heights}{layout}", f"{m} x {n} x {n}, {layout}"
            rows.append(Row(group, operation, {"m": m, "n": n, "k": n}, kernels, target, name=name))
    return rows


ROWS = [
    *(Row("memory", name, arguments, kernels, name) for name, (arguments, kernels) in MEMORY.items()),
    *_products("thin", THIN),
    *_products("square", SQUARE),
    *(Row("others", operation, values, {name: ""}, name=name) for name, (operation, values) in OTHERS.items()),
]
