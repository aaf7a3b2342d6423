"""Every variant that the operators can launch is proved, and the rules pick none but those."""

import random
from functools import cache
from itertools import product
from math import gcd

import pytest
from cases import summary

from certify.ops._kernels import read
from certify.ops._variants import (
    BYTES,
    HALVES,
    HEADS,
    ROW_KERNELS,
    Gpu,
    Rows,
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
        rows = Rows(draw.choice(list(BYTES)), n, draw.choice([1, 2, 4]), flag)
        picked |= {for_rows(draw.choice(ROW_KERNELS), own, card) for own in (rows, Rows(half, n, 8, flag))}
    assert picked <= set(VARIANTS)
    assert card.is_hopper == any("hopper" in variant.kernel for variant in picked)


@pytest.mark.parametrize("card", CARDS[:3:2], ids=str)
@pytest.mark.parametrize("type_", ["f16", "f32"])
def test_a_row_fits_the_variant_that_it_gets(type_, card):
    contract_of = cache(lambda variant: read(variant).contract)
    for bits, factor in product(range(3, 28), (2, 3)):
        for cols in ((factor << bits) + more for more in (-1, 0, 1, 2, 4, 8)):
            rows = Rows(type_, cols, gcd(cols, 16 // BYTES[type_]), True)
            check_sizes(contract_of(for_rows("softmax_rows", rows, card)), {"cols": cols, "pitch": cols})
