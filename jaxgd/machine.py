"""The cores, cache and memory that this process has to work with."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from jaxgd.errors import InputError


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def numbers_in_cache() -> int:
    """The size of an array of which a few fit in a core's own cache."""
    try:
        kibibytes = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K"))
    except (OSError, ValueError):
        kibibytes = 1024
    return 1024 * kibibytes // (8 * 4)


def require_memory(needed: float, what: str, fix: str) -> None:
    """Refuses work that needs more bytes than are free."""
    if needed > 2**27 and needed > (available := psutil.virtual_memory().available):
        raise InputError(f"{what} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free; {fix}")


@cache
def reuse_freed_memory() -> None:
    """Once it has seen one large array freed, glibc recycles smaller ones where it would fault in fresh pages."""
    np.empty(2**25 - 2**14, np.uint8)
