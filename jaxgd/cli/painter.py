"""A second process for figures. It loads matplotlib while this one loads JAX, and draws while this one computes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress


@contextmanager
def painter() -> Iterator[Executor | None]:
    """Gives None where figures must be drawn in this process."""
    pool, others = None, multiprocessing.active_children()
    # A fork is far quicker than a new interpreter, but is safe only on Linux and before JAX starts its threads.
    if sys.platform == "linux" and "jax" not in sys.modules:
        with suppress(OSError, NotImplementedError):  # as where there is no shared memory
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _follow_parent)
            pool.submit(_warm_up)
    workers = [child for child in multiprocessing.active_children() if child not in others]
    try:
        yield pool if workers else None
    finally:
        for worker in workers:  # it writes no files, so nothing is lost
            worker.kill()
        if pool:
            pool.shutdown()


def _follow_parent() -> None:
    def leave() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave, daemon=True).start()


def _warm_up() -> None:
    from jaxgd.experiment import report

    report.warm_up()
