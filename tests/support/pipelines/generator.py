"""Draws a program from a seed. About half have a slip or two."""

from dataclasses import replace
from random import Random

from support.pipelines import blocks, rings
from support.pipelines.slips import slip

FAMILIES = rings.FAMILIES | blocks.FAMILIES


def generate(seed):
    random = Random(seed)
    (family,) = random.choices(list(FAMILIES), list(FAMILIES.values()))
    program = (rings if family in rings.FAMILIES else blocks).draw(random, family)
    formulas = program.formulas if random.random() < 0.5 else ()
    program = replace(program, formulas=formulas, rotated=random.random() < 0.6, predicated=random.random() < 0.4)
    for _ in range(random.choices((0, 1, 2), (9, 9, 2))[0]):
        program = slip(random, program)
    return program
