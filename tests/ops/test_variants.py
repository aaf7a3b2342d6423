"""Every variant that the operators can launch is proved, and the rules pick none but those."""

import random

import pytest
from cases import summary

from certify.ops._kernels import read
from certify.ops._variants import (
    BYTES,
    GRAIN,
    HALVES,
    HEADS,
    ROW_KERNELS,
    Gpu,
    every_variant,
    for_attention,
    for_linear,
    for_rows,
)
from certify.prove.driver import prove
from certify.runtime.admission import check_sizes

VARIANTS = every_variant()
CARDS = [Gpu(80, 108), Gpu(86, 28), Gpu(90, 132), Gpu(90, 114), Gpu(90, 16), Gpu(120, 170)]


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_variant_is_proved(variant):
    result = prove(read(variant), timeout=600)
    assert result.verdict == "proved", summary(result)


@pytest.mark.parametrize("card", CARDS, ids=str)
def test_the_rules_pick_only_listed_variants(card):
    draw, picked = random.Random(0), set()
    for _ in range(3000):
        m, n, k = (int(2 ** draw.uniform(0, 20)) for _ in range(3))
        half, flag = draw.choice(HALVES), draw.random() < 0.5
        picked.add(for_linear(half, m, n, k * 8, card).variant)
        picked.add(for_attention(half, draw.choice(HEADS), flag, m, card))
        picked.add(for_rows(draw.choice(ROW_KERNELS), draw.choice(list(BYTES)), n * 8, flag, card))
    assert picked <= set(VARIANTS)
    assert card.is_hopper == any("hopper" in variant.kernel for variant in picked)


@pytest.mark.parametrize("card", CARDS[:3:2], ids=str)
@pytest.mark.parametrize("aligned", [False, True])
def test_a_row_fits_the_variant_that_it_gets(aligned, card):
    step = GRAIN // 4 if aligned else 1
    for bits in range(2, 30):
        for cols in (1 << bits, (1 << bits) + step):
            check_sizes(read(for_rows("softmax_rows", "f32", cols, aligned, card)).contract, {"cols": cols})
