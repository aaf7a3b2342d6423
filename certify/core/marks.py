"""The marks by which the prover finds its own kinds of opaque value inside a term."""

from certify.smt.terms import FIRST_FREE_MARK

CELL = FIRST_FREE_MARK  # memory as it was at launch
READ = CELL << 1  # a load of memory that the kernel may write
SHUFFLED = CELL << 2  # another lane's value
FLOAT = CELL << 3  # a float operation
UNSET = CELL << 4  # whether a loaded, shuffled or loop-carried value is undefined
INDEXED = CELL << 5  # a float operation whose last argument says which of several instructions does it
VOTED = CELL << 6  # the result of a vote
CARRIED = CELL << 7  # a register that a loop carries, and that has no closed form
REDUCED = CELL << 8  # a sum or a maximum over an index
DOT = CELL << 9  # what a matrix instruction adds to a cell
RESULT = CELL << 10  # what an atomic operation, or a load that may meet a strong write, found
PARTIAL = CARRIED | DOT | READ | SHUFFLED
"""A value that may be a part of a reduction, and has not been followed to its terms."""
