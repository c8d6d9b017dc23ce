"""The statuses, and how a run's error is measured. The last axis of each array is the run."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from jaxgd.masks import namespace

STATUSES = ("converged", "settled", "slow", "oscillating", "diverged")
DEFAULT_TOLERANCE = 1e-3
FEWEST_NOISY_STEPS = 64  # to settle; in fewer, a loss that is still falling cannot be told from its noise
# In place of a reason: none yet, and one that needs a test which cannot be traced.
OPEN, LEFT_TO_HOST = np.int8(-1), np.int8(-2)
_ROUNDING = 1e-12  # of a minimum found in float64, relative to its largest coordinate
_MOST_FLOOR = 1e-3  # so that a tight tolerance is not met by rounding's allowance alone


class Reason(IntEnum):
    """Why a run has its status. Results hold the name, and a store of unfinished work the number."""

    at_minimum = 0
    flat_minimum = 1  # one of many equally good points
    crawling = 2
    stalled = 3  # no longer moving
    saddle = 4
    no_minimum = 5
    bouncing = 6
    growing = 7
    loss_not_finite = 8
    overflow = 9
    noise_floor = 10
    levelled_off = 11
    kink = 12
    edge_of_stability = 13
    improving = 14
    too_cold = 15
    collapsed = 16
    no_gradient = 17
    too_hot = 18

    @property
    def status(self) -> str:
        return next((status for status, reasons in _REASONS.items() if self in reasons), "slow")


_REASONS = {
    "converged": (Reason.at_minimum, Reason.flat_minimum),
    "settled": (Reason.noise_floor, Reason.levelled_off, Reason.kink, Reason.edge_of_stability),
    "oscillating": (Reason.bouncing, Reason.too_hot),
    "diverged": (Reason.growing, Reason.loss_not_finite, Reason.overflow),
}


def first_that_holds(*cases: tuple[np.ndarray, Reason], otherwise: Reason) -> np.ndarray:
    """For each run, the reason of the first case whose condition is true."""
    conditions, reasons = zip(*cases, strict=True)
    return np.select(conditions, reasons, otherwise)


class Nearest(NamedTuple):
    """The stationary point near each run's parameters; NaN where none is near."""

    point: np.ndarray  # (parameters, runs)
    scale: np.ndarray  # what each coordinate's error is measured against
    reason: np.ndarray  # what being there means: at_minimum, flat_minimum, saddle, or that it is in doubt

    @classmethod
    def unknown(cls, like: np.ndarray) -> "Nearest":
        point, scale = (np.broadcast_to(like.dtype.type(x), like.shape) for x in (np.nan, 1))
        return cls(point, scale, np.full(like.shape[1], Reason.at_minimum, np.int8))

    def select(self, runs: np.ndarray) -> "Nearest":
        return Nearest(*(part[..., runs] for part in self))

    def distance(self, params: np.ndarray) -> np.ndarray:
        return distance(params, self.point, self.scale)


def distance(params: np.ndarray, minimum: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The largest relative error of any coordinate, which `tolerance` bounds."""
    error = abs(params - minimum)
    return (error / namespace(scale).maximum(scale, np.finfo(error.dtype).tiny)).max(axis=-2)


def error_scale(
    minimum: np.ndarray,
    start: np.ndarray,
    curvature: np.ndarray,
    tolerance: float = DEFAULT_TOLERANCE,
    dtype: DTypeLike = np.float64,
) -> np.ndarray:
    """The smaller of each coordinate's size at the minimum and its distance from there at the start.

    A size of 0 does not count, and a distance of 0 is replaced by the least scale among the other coordinates.
    Coordinates are compared by their effect on the loss, from the Hessian's diagonal, so their units do not matter.
    """
    xp, eps = namespace(start), np.finfo(dtype).eps.item()
    units = xp.sqrt(abs(curvature))
    units = xp.where(units > 0, units, units.max(axis=0))
    size, gap = abs(minimum) * units, abs(start - minimum) * units
    largest = size.max(axis=0)
    rounding = xp.maximum(max(_ROUNDING, eps) * largest, 4 * eps * size)
    size = xp.where(size <= xp.maximum(rounding, 4 * np.finfo(float).eps * gap.max(axis=0)), np.inf, size)
    starts_there = gap <= rounding
    least = xp.where(starts_there, np.inf, xp.minimum(size, gap)).min(axis=0)
    scale = xp.minimum(size, xp.where(starts_there, xp.where(starts_there.all(axis=0), np.nan, least), gap))
    most_floor = _MOST_FLOOR * xp.fmin(largest / units, abs(minimum).max(axis=0))
    return xp.fmax(scale / units, xp.fmin(rounding / tolerance / units, most_floor))
