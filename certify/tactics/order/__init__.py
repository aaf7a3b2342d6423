"""Guesses at what orders two events."""

from certify.tactics.order.counting import counts
from certify.tactics.order.paths import completions, fences, relays
from certify.tactics.order.polling import unsteady

__all__ = ["completions", "counts", "fences", "relays", "unsteady"]
