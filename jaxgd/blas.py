"""Keeps BLAS on one thread. On small matrices its threads gain nothing, and beside ours they cost up to twentyfold."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@cache
def _controller(has_scipy: bool) -> ThreadpoolController:
    # Finding the libraries takes milliseconds. SciPy brings one of its own.
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so it is lifted when the last thread has left."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _limits.enter_context(_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limits.close()
