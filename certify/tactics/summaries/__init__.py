"""Guesses a formula for what a kernel leaves in a buffer. It is then proved as if the user had written it."""

from certify.tactics.summaries.cells import summary

__all__ = ["summary"]
