"""What this process has to work with."""

import os
from functools import cache
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def numbers_in_cache() -> int:
    """The size of a value of which a few fit in a core's own cache."""
    try:
        kibibytes = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K"))
    except (OSError, ValueError):
        kibibytes = 1024
    return 1024 * kibibytes // (8 * 4)
