"""Proves the properties of a kernel. Private.

To read it, start with `events`, which is what a thread does, and `obligations`, which is what must be shown of that.
Then `model` (an arbitrary launch), `execution` (from the IR to events), `flow` (events of two threads) and
`properties` (from events to obligations). `decide`, `dependencies` and `driver` make verdicts of those. `reductions`
and `values` serve `ensures`, and `exhaustive` is the last resort. All of these are trusted. Nothing in `search` is,
nor are `confirm` and `guard`, which can only take a proof away.
"""
