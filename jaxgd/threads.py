"""Spreads independent pieces of work over the cores. XLA releases the interpreter while it computes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

from jaxgd import machine

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def as_finished(work: Callable[[Piece], Result], pieces: Iterable[Piece], threads: int) -> Iterator[Result]:
    """Results in the order that they finish. Few pieces are under way at once, which bounds the memory."""
    if threads <= 1:
        yield from map(work, pieces)
        return
    waiting, pool = iter(pieces), ThreadPoolExecutor(threads, "jaxgd")
    try:
        running = {pool.submit(work, piece) for piece in islice(waiting, 2 * threads)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            running |= {pool.submit(work, piece) for piece in islice(waiting, len(done))}
            yield from (future.result() for future in done)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on_threads(work: Callable[[Piece], None], pieces: Sequence[Piece], threads: int | None = None) -> None:
    for _ in as_finished(work, pieces, min(threads or machine.cores(), len(pieces))):
        pass
