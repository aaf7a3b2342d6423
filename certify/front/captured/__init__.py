"""Derives the contract of a launch that was captured."""
