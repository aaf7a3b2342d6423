"""Guesses how a kernel uses its mbarriers."""

from certify.tactics.pipelines.links import deputies, informants, survivors, turns_after, turns_known
from certify.tactics.pipelines.rings import rings

__all__ = ["deputies", "informants", "rings", "survivors", "turns_after", "turns_known"]
