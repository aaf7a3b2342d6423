"""Random kernels and terms, and brute-force judges of them that share no code with certify."""

import os


def seeds(usual):
    """The first few, unless CERTIFY_RANDOM=START:STOP asks for others."""
    return range(*map(int, os.environ.get("CERTIFY_RANDOM", str(usual)).split(":")))
