"""The step numbers at which runs are saved and checked. They depend on the options alone, never on the blocks."""

import math

import jax
import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.execution.options import NO_STEPS, Options
from jaxgd.machine import require_memory
from jaxgd.validation import check_int

_DEFAULT_CURVE, MOST_CURVE = 100, 1_000_000
# By default a path holds every step, up to this many rows and this many numbers.
_MOST_ROWS, _MOST_NUMBERS = 200_001, 2**23
_FEWEST_ROWS = 32
_SMALL_DATA_PASSES = 1e7
_FIRST_CHECK = 16


def thinned(steps: int, most: int) -> np.ndarray:
    """At most `most` step numbers from 0 to `steps`: each of the first, then ever further apart.

    >>> thinned(1000, 8).tolist()
    [0, 1, 3, 10, 32, 100, 316, 1000]
    """
    if steps < most:
        return np.arange(steps + 1)
    spaced = np.round(np.geomspace(1, steps, most - 1) if most > 2 else [steps]).astype(int)
    return np.append(0, np.maximum(spaced, np.arange(1, most)))


def merged(*steps: np.ndarray) -> np.ndarray:
    """The union of sorted arrays; quick when the first is long and holds most of the rest."""
    longest, rest = steps[0], np.unique(np.concatenate(steps[1:]))
    at = np.searchsorted(longest, rest)
    is_new = at == np.searchsorted(longest, rest, "right")
    return np.insert(longest, at[is_new], rest[is_new]) if is_new.any() else longest


def curve_steps(steps: int, curve: bool | int) -> np.ndarray:
    """Those of a sweep's curve."""
    if not curve:
        return NO_STEPS
    return thinned(steps, _DEFAULT_CURVE if curve is True else check_int("curve", curve, 2, MOST_CURVE))


def path_steps(problem: Problem, options: Options, every: int | None) -> np.ndarray:
    """Those of one run's path: each `every`-th, or by default all, thinning the later part of a very long run."""
    steps, numbers = options.steps, problem.layout.size * (1 + 2 * len(options.record))
    if every is not None:
        rows = steps // check_int("every", every, 1) + 1
        require_memory((rows + 1) * (numbers + 2) * 8 * 3, f"a path of {rows:,} rows", "raise `every`")
        return merged(np.arange(0, steps + 1, int(every)), np.array([steps]))
    most = min(_MOST_ROWS, _MOST_NUMBERS // numbers)
    if options.batch_size is not None:
        # Each row of the path costs a pass over all the data, which must not outweigh the minibatches.
        epochs = steps * options.batch_size / problem.rows
        size = sum(map(np.size, jax.tree.leaves(problem.compressed.data)))
        most = min(most, math.ceil(max(epochs, _SMALL_DATA_PASSES / size)))
    if steps < (most := max(most, _FEWEST_ROWS)):
        return np.arange(steps + 1)
    return merged(thinned(steps, most // 2), np.linspace(0, steps, most // 2).astype(int))


def check_steps(options: Options) -> np.ndarray:
    """Where runs are tested against the tolerance: at each doubling, and at the end."""
    if not options.tolerance:
        return NO_STEPS
    doublings = _FIRST_CHECK * 2 ** np.arange(28)
    return np.append(doublings[doublings < options.steps], options.steps)
