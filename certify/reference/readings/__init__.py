"""Reads each of ATen's plainest operations as a formula for one cell of its result. This is trusted code.

A reading takes that cell, and then the arguments in the order of the operation's schema. PyTorch's own decompositions
write every other operation in these.
"""

from certify.reference.readings import indexing, pointwise, reductions, windows
from certify.reference.readings.cells import Reading

READINGS: dict[str, Reading] = {**pointwise.READINGS, **reductions.READINGS, **windows.READINGS, **indexing.READINGS}
