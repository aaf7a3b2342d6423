"""How much memory this process may have."""

from __future__ import annotations

import math
import os


def memory_limit() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` allow."""
    if os.name != "posix":
        return math.inf
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=math.inf)
