"""Draws the shapes of a sweep from a seed: in turn one of a published model, and one at random."""

from __future__ import annotations

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple


class Model(NamedTuple):
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head: int
    vocabulary: int


MODELS = {
    "GPT-2 XL": Model(1600, 6400, 25, 25, 64, 50257),
    "BERT large": Model(1024, 4096, 16, 16, 64, 30522),
    "Llama 2 7B": Model(4096, 11008, 32, 32, 128, 32000),
    "Llama 2 13B": Model(5120, 13824, 40, 40, 128, 32000),
    "Llama 3 8B": Model(4096, 14336, 32, 8, 128, 128256),
    "Llama 3 70B": Model(8192, 28672, 64, 8, 128, 128256),
    "Llama 3.2 1B": Model(2048, 8192, 32, 8, 64, 128256),
    "Llama 3.2 3B": Model(3072, 8192, 24, 8, 128, 128256),
    "Qwen2.5 1.5B": Model(1536, 8960, 12, 2, 128, 151936),
    "Qwen2.5 7B": Model(3584, 18944, 28, 4, 128, 152064),
    "Qwen3 32B": Model(5120, 25600, 64, 8, 128, 151936),
    "Gemma 3 27B": Model(5376, 21504, 32, 16, 128, 262144),
}
TARGETS = {
    "softmax": (1.0, 0.8),
    "rms_norm": (1.0, 0.8),
    "thin": (1.05, 0.8),
    "large": (0.95, 0.8),
    "attention": (0.8, 0.6),
}
"""By group, the least geometric mean and the least single value of the fastest peer's time over ours."""


class Shape(NamedTuple):
    group: str
    type: str
    sizes: tuple[int, ...]
    """Rows and columns; m, n and k; or batch, heads, heads of keys, length, head size and whether it is causal."""
    source: str


def draw(group: str, seed: int, count: int) -> Iterator[Shape]:
    random = Random(f"{group} {seed}")
    for position in range(count):
        source = "random" if position % 2 else random.choice(list(MODELS))
        types = ["bfloat16", *["float16"] * (group != "attention"), *["float32"] * (group in ("softmax", "rms_norm"))]
        model = MODELS.get(source)
        yield Shape(
            group, random.choice(types), _of_model(group, model, random) if model else _any(group, random), source
        )


def _between(random: Random, least: int, most: int) -> int:
    """Each doubling is as likely as any other."""
    return int(math.exp(random.uniform(math.log(least), math.log(most + 1))))


def _power(random: Random, least: int, most: int) -> int:
    return 1 << random.randint(least.bit_length() - 1, most.bit_length() - 1)


def _of_model(group: str, model: Model, random: Random) -> tuple[int, ...]:
    if group in ("softmax", "rms_norm"):
        lengths = (
            [model.vocabulary, _power(random, 32, 8192)] if group == "softmax" else [model.hidden] * 2 + [model.head]
        )
        cols = random.choice(lengths)
        return _power(random, max((1 << 20) // cols, 1), (1 << 26) // cols), cols
    if group == "attention":
        length = _power(random, 1024, 16384)
        return _power(random, 1, 16384 // length), model.heads, model.kv_heads, length, model.head, random.randrange(2)
    wide = model.heads * model.head
    layers = [(wide + 2 * model.kv_heads * model.head, model.hidden), (model.hidden, wide)]
    n, k = random.choice([*layers, (model.inner, model.hidden), (model.hidden, model.inner)])
    return _power(random, *((1, 128) if group == "thin" else (1024, 8192))), n, k


def _any(group: str, random: Random) -> tuple[int, ...]:
    if group in ("softmax", "rms_norm"):
        cols = _between(random, 32, 1 << 18)
        return _between(random, 1 << 20, 1 << 26) // cols, cols
    if group == "attention":
        length, kv_heads = _between(random, 1024, 16384), random.randint(2, 8)
        batch, sharers = random.randint(1, max(16384 // length, 1)), random.randint(1, 4)
        return batch, kv_heads * sharers, kv_heads, length, random.choice([64, 128]), random.randrange(2)
    m = _between(random, *((1, 128) if group == "thin" else (1024, 8192)))
    return m, _between(random, 1024, 28672) // 8 * 8, _between(random, 1024, 28672) // 8 * 8
