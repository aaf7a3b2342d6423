"""Guesses plain terms for arrays."""

from certify.tactics.tables.fitting import fit, fit_condition, fit_with_table

__all__ = ["fit", "fit_condition", "fit_with_table"]
