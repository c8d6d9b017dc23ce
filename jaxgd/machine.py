"""The cores, cache and memory that this process has, and spreading work over the cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from jaxgd.errors import InputError

# Ctrl-C is noticed only when the waiting thread wakes: always on Windows, and elsewhere if it reaches another thread.
_LONGEST_WAIT = 0.2  # seconds
# Other threads would wait for this one's trace to end, so a loss that itself calls jaxgd must not wait for them.
is_tracing = ContextVar("is_tracing", default=False)


def is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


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


def result_of[Result](future: Future[Result]) -> Result:
    """`future.result()`, in a wait that Ctrl-C can end."""
    while not future.done():
        wait([future], timeout=_LONGEST_WAIT)
    return future.result()


def as_finished[Piece, Result](
    work: Callable[[Piece], Result], pieces: Iterable[Piece], threads: int
) -> Iterator[Result]:
    """Results in the order that they finish. Few pieces are under way at once, which bounds the memory."""
    if threads <= 1 or is_tracing.get():
        yield from map(work, pieces)
        return
    waiting, pool = iter(pieces), ThreadPoolExecutor(threads, "jaxgd")
    try:
        running = {pool.submit(work, piece) for piece in islice(waiting, 2 * threads)}
        while running:
            done, running = wait(running, timeout=_LONGEST_WAIT, return_when=FIRST_COMPLETED)
            running |= {pool.submit(work, piece) for piece in islice(waiting, len(done))}
            yield from (future.result() for future in done)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on_threads[Piece](work: Callable[[Piece], None], pieces: Sequence[Piece], threads: int | None = None) -> None:
    for _ in as_finished(work, pieces, min(threads or cores(), len(pieces))):
        pass
