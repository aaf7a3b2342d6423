"""Relates events across threads: their order, and the way of values through memory and shuffles."""
