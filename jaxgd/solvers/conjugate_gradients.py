"""Conjugate gradients for many symmetric systems at once. The last axis is the system."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np


class Ending(IntEnum):
    solved = 0
    unfinished = 1
    too_long = 2  # or not finite
    flat = 3
    curves_down = 4


def conjugate_gradients(
    product: Callable[[np.ndarray, np.ndarray], np.ndarray],
    targets: np.ndarray,
    *,
    iterations: int,
    tolerance: float,
    longest: np.ndarray | float = np.inf,
    units: np.ndarray | float = 1.0,
    flat: float = 0.0,
    allow_indefinite: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Solves A·x = b, from 0.

    Args:
        product: from vectors and the indices of their systems to A times each.
        targets: b, of shape (size, systems).
        iterations: the most products for each system.
        tolerance: on the residual, relative to b.
        longest: a system ends once its x is longer, as x only ever lengthens toward the solution.
        units: a column whose squares are a diagonal preconditioner.
        flat: a system ends at a direction with less than this share of the most curvature met so far.
        allow_indefinite: whether to go on past a direction that curves down.

    Returns:
        Each system's x and its `Ending`.
    """
    scale = np.abs(targets / units).max(axis=0)  # so that squares neither overflow nor vanish
    solutions, endings = np.zeros(targets.shape), np.where(scale == 0, Ending.solved, Ending.unfinished)
    live, longest = np.flatnonzero(scale != 0), np.broadcast_to(longest, scale.shape)
    residual = direction = (targets / units).take(live, axis=1) / scale[live]
    x, squares = np.zeros_like(residual), np.sum(residual**2, axis=0)
    enough, steepest = tolerance**2 * squares, np.zeros_like(squares)
    for iteration in range(iterations):
        if not live.size:
            break
        image = product(direction / units, live) / units
        quadratic_form = np.sum(direction * image, axis=0)
        curvature, length = quadratic_form / np.sum(direction**2, axis=0), squares / quadratic_form
        x, residual = x + length * scale[live] / units * direction, residual - length * image
        before, squares = squares, np.sum(residual**2, axis=0)
        direction = residual + squares / before * direction

        ending = np.where(squares <= enough, Ending.solved, Ending.unfinished)  # in rising order of precedence
        ending[~(np.linalg.norm(x, axis=0) <= longest[live])] = Ending.too_long
        ending[np.abs(curvature) < flat * steepest] = Ending.flat
        if not allow_indefinite:
            ending[curvature < -1e-10] = Ending.curves_down
        steepest = np.maximum(steepest, np.abs(curvature))
        goes_on = (ending == Ending.unfinished) & (iteration + 1 < iterations)
        if not goes_on.all():
            solutions[:, live], endings[live] = x, ending
            state = (live, x, residual, direction, squares, enough, steepest)
            live, x, residual, direction, squares, enough, steepest = (part[..., goes_on] for part in state)
    return solutions, endings
