"""Processes for figures. They load matplotlib while this one loads JAX, and draw while this one computes."""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress

from jaxgd import machine

_MOST_WORKERS = 2


@contextmanager
def painter() -> Iterator[Executor | None]:
    """Gives None where figures must be drawn in this process."""
    pool, others = None, multiprocessing.active_children()
    # A fork is far quicker than a new interpreter, but is safe only on Linux and before JAX starts its threads.
    if sys.platform == "linux" and "jax" not in sys.modules:
        with suppress(OSError, NotImplementedError):  # as where there is no shared memory
            count = min(_MOST_WORKERS, machine.cores())
            pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_worker)
            pool.submit(int)  # the first task forks them all
    workers = [child for child in multiprocessing.active_children() if child not in others]
    try:
        yield pool if workers else None
    finally:
        for worker in workers:  # they write no files, so nothing is lost
            worker.kill()
        if pool:
            pool.shutdown()


def _start_worker() -> None:
    def leave() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave, daemon=True).start()

    from matplotlib.figure import Figure

    from jaxgd import figures

    figures.available()
    (figure := Figure()).add_subplot()
    figure.savefig(io.BytesIO(), format="raw")  # loads the fonts
