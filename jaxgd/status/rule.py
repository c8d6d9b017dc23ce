"""The rule that says how a run ended, as pure functions of NumPy arrays whose last axis is the run."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

STATUSES = ("converged", "settled", "slow", "oscillating", "diverged")
DEFAULT_TOLERANCE = 1e-3
# A coordinate whose optimum is nearer to 0 than this share of the largest is measured against that share.
_FLOOR = 1e-3
_ORIGIN = 4 * np.finfo(float).eps
_LAST_STEPS = (16, 8, 4, 3, 2, 1, 0)
_EIGHTHS = (0, 2, 4, 5, 6, 7, 8)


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


class Nearest(NamedTuple):
    """The stationary point near each run's parameters; NaN where none is near."""

    point: np.ndarray  # (parameters, runs)
    scale: np.ndarray  # what each coordinate's error is measured against
    reason: np.ndarray  # what being there means: at_minimum, flat_minimum or saddle

    @classmethod
    def unknown(cls, like: np.ndarray) -> "Nearest":
        return cls(np.full_like(like, np.nan), np.ones_like(like), np.full(like.shape[1], Reason.at_minimum, np.int8))

    def distance(self, params: np.ndarray) -> np.ndarray:
        return distance(params, self.point, self.scale)


def distance(params: np.ndarray, minimum: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The largest relative error of any coordinate, which `tolerance` bounds."""
    error = np.abs(params - minimum)
    return np.max(error / np.maximum(scale, np.finfo(error.dtype).tiny), axis=-2)


def error_scale(minimum: np.ndarray, start: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Each coordinate's own size at the minimum, with a floor for those near 0.

    The floor is the stricter of two: in the parameters' own units, and in their effect on the loss. A minimum
    at the origin, to within the start's rounding, has no size, so the start's is used.
    """
    size, start = np.abs(minimum), np.abs(start)
    at_origin = size.max(axis=0) <= _ORIGIN * start.max(axis=0)
    if at_origin.any():
        size = np.where(at_origin, start, size)
    effect = np.sqrt(np.abs(curvature))
    return np.maximum(size, _FLOOR * np.fmin(size.max(axis=0), (size * effect).max(axis=0) / effect))


def sample_steps(steps: int) -> np.ndarray:
    """The steps at which the rule samples a run: some eighths of the way, then the last few steps."""
    last = [max(steps - back, steps // 2) for back in _LAST_STEPS]
    return np.array([steps * eighth // 8 for eighth in _EIGHTHS] + last)


def grows_geometrically(samples: np.ndarray) -> np.ndarray:
    """Whether the distance from the start keeps multiplying, faster than a transient's power of the step."""
    quarter, half, three_quarters, end = (_length(samples[index] - samples[0]) for index in (1, 2, 4, 6))
    early, late = np.log(half / quarter), np.log(end / three_quarters)
    # Any power of the step has late/early = 0.42; a geometric run has 1.
    grows = (three_quarters > half) & (late > 0) & (late >= 0.6 * early) & (end > 2.5 * half)
    # Slow beats, seen only now and then, can look the same. From one step to the next they bend the other way.
    lengths = _length(samples[..., grows] - samples[0][:, grows])
    before, last, end = lengths[-5::2]
    bends_up = (last > before) & (end - last >= last - before - 16 * np.finfo(end.dtype).eps * end)
    rises = np.all(np.diff(lengths[[-7, -6, -5]], axis=0) >= 0, axis=0) & (end >= lengths.max(axis=0))
    grows[grows] = (bends_up & rises) | (end > 100 * lengths[:4].max(axis=0))
    return grows


def classify(
    samples: np.ndarray, loss: np.ndarray, nearest: Nearest, blew_up: np.ndarray, tolerance: float
) -> np.ndarray:
    """Each run's `Reason`, from its parameters at `sample_steps`, of shape (samples, parameters, runs)."""
    end, late, last = samples[-1], samples[2 : len(_EIGHTHS)], samples[len(_EIGHTHS) :]
    rounding = 8 * np.finfo(end.dtype).eps * np.abs(end)
    is_still = np.all((np.abs(end - samples[-2]) <= rounding) & (np.abs(end - last[0]) <= rounding), axis=0)
    reason = np.full(loss.shape, Reason.crawling, np.int8)
    # In rising order of precedence.
    reason[is_still] = Reason.stalled
    reason[(_doubles_back(last, 0, 2) | _doubles_back(late, 0)) & ~is_still] = Reason.bouncing
    reason = np.where(nearest.distance(end) <= tolerance, nearest.reason, reason)
    reason[blew_up] = Reason.growing
    reason[~np.isfinite(loss)] = Reason.loss_not_finite
    reason[~np.isfinite(end).all(axis=0)] = Reason.overflow
    return reason


def _length(vectors: np.ndarray) -> np.ndarray:
    # The largest coordinate, since squares would overflow long before the run does.
    return np.abs(vectors).max(axis=-2)


def _doubles_back(path: np.ndarray, *since: int) -> np.ndarray:
    """Whether, since any of these points of the path, more than half of the ground covered was given up again."""
    moves = np.diff(path, axis=0)
    lengths = np.abs(moves, out=moves).max(axis=-2)
    return np.any([_length(path[-1] - path[first]) < 0.5 * lengths[first:].sum(axis=0) for first in since], axis=0)
