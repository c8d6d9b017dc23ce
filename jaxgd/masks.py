"""Work on some of the runs, written once for NumPy and for a trace. The last axis of each array is the run."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer)


def namespace(array: Any) -> ModuleType:
    """The module whose functions take this array."""
    return jnp if is_traced(array) else np


def only_where[Result](runs: np.ndarray, function: Callable[..., Result], otherwise: Result, *arguments: Any) -> Result:
    """`function(*arguments)` for the runs that the mask picks, and `otherwise` for the rest.

    NumPy does the work for those runs alone. A trace has fixed shapes, so it does the work for all.

    Args:
        runs: the mask.
        function: gives an array, or a tuple of them.
        otherwise: as the function would give for all the runs.
        arguments: arrays, or objects with a `select` method.

    Returns:
        The two, merged.

    >>> only_where(np.array([True, False]), np.sqrt, np.zeros(2), np.array([9.0, -1.0])).tolist()
    [3.0, 0.0]
    """
    if is_traced(runs):
        return jax.tree.map(partial(jnp.where, runs), function(*arguments), otherwise)
    if not runs.any():
        return otherwise
    if runs.all():
        return function(*arguments)
    picked = np.flatnonzero(runs)

    def merged(part: np.ndarray, rest: np.ndarray) -> np.ndarray:
        whole = rest.copy()
        whole[..., picked] = part
        return whole

    selected = [x.take(picked, -1) if isinstance(x, np.ndarray) else x.select(picked) for x in arguments]
    return jax.tree.map(merged, function(*selected), otherwise)


def for_numpy(runs: np.ndarray) -> np.ndarray:
    """The positions that a mask picks, for work that only NumPy can do. In a trace there are none."""
    return np.zeros(0, int) if is_traced(runs) else np.flatnonzero(runs)
