"""Renders verdicts. Private."""
