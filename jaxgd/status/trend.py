"""Judges a run that has no confirmed minimum by the trend of its loss, against its noise and its whole fall."""

from typing import NamedTuple

import numpy as np

from jaxgd.objective import BatchedObjective
from jaxgd.status import network
from jaxgd.status.minimum import distinct, known_minimum
from jaxgd.status.path import (
    END,
    FIVE_EIGHTHS,
    LAST_STEPS,
    LATE,
    PREVIOUS,
    SEVEN_EIGHTHS,
    START,
    THREE_QUARTERS,
    Path,
    sample_steps,
)
from jaxgd.status.rule import DEFAULT_TOLERANCE, Reason

# Shares of the loss's fall.
_LITTLE_LEFT = 0.1  # in the last quarter of the steps
_MOST_NOISE = 0.15
_DRIFTS = 0.7  # the headway of a run that is still going somewhere
_FITTED = [FIVE_EIGHTHS, THREE_QUARTERS, SEVEN_EIGHTHS, LAST_STEPS, PREVIOUS, END]


class Trend(NamedTuple):
    """A line through the late losses."""

    fall: np.ndarray  # from the start to the end
    late_fall: np.ndarray  # along the line, in a quarter of the steps
    noise: np.ndarray  # the standard deviation about it

    @classmethod
    def of(cls, objective: BatchedObjective, path: Path, loss: np.ndarray) -> "Trend":
        # Taking the last loss away keeps a large offset out of the sums.
        losses = np.array([*(objective.loss(path.samples[at]) for at in _FITTED[:-1]), loss], float) - loss
        times = sample_steps(path.steps)[_FITTED] / path.steps
        times -= times.mean()
        slope = times @ losses / (times @ times)
        noise = np.std(losses - np.outer(times, slope), axis=0, ddof=2)
        fall = first_loss(objective, path) - loss - np.maximum(losses.mean(axis=0) + slope * times[-1], 0)
        return cls(fall, -slope / 4, noise)


def first_loss(objective: BatchedObjective, path: Path) -> np.ndarray:
    return objective.loss(distinct(objective, path.samples[START]))


def judge_network(objective: BatchedObjective, path: Path, loss: np.ndarray, is_noisy: bool) -> np.ndarray:
    """A network's parameters drift for ever, so only its loss counts."""
    fall, late_fall, noise = Trend.of(objective, path, loss)
    use, is_at_chance = network.use_of_inputs(objective, path.samples[START], path.samples[END])
    # Fitting the targets' mean can be most of the fall, and is no training.
    gain = np.minimum(fall, use)
    bounces = (np.fmin(path.last_headway, path.late_headway) < 0.5) & ~path.is_still
    is_falling = late_fall > _LITTLE_LEFT * gain + noise
    return np.select(
        [
            is_at_chance & (path.is_still | (np.abs(use) < 1e-3 * noise)) & (noise <= _MOST_NOISE * np.abs(fall)),
            (fall <= 0) & (late_fall <= noise) | bounces & (noise > _MOST_NOISE * gain) & ~is_falling,
            is_at_chance & is_falling & (np.abs(use) > 1e-3 * late_fall) & ~bounces,
            is_at_chance,
            is_falling,
            is_noisy & (late_fall <= noise),
            (path.last_headway < 0.5) & ~path.is_still & (not is_noisy),
        ],
        [
            Reason.collapsed,
            Reason.too_hot,
            Reason.too_cold,
            Reason.collapsed,
            Reason.improving,
            Reason.noise_floor,
            Reason.edge_of_stability,
        ],
        Reason.levelled_off,
    )


def judge_bouncing(objective: BatchedObjective, path: Path, loss: np.ndarray, is_noisy: bool) -> np.ndarray:
    """Any other run has settled only if it scatters closely about one point, from noise or across a kink."""
    late = path.samples[LATE]
    centre = late.mean(axis=0)
    fall, late_fall, noise = Trend.of(objective, path, loss)
    # Both ends of a bounce may have the same loss, so its cost is measured from the centre as well.
    is_calm = np.maximum(noise, loss - objective.loss(centre)) < _MOST_NOISE * fall
    minimum = known_minimum(objective, path.samples[START], DEFAULT_TOLERANCE)
    is_far = np.any(
        np.abs(centre - minimum.point) > 4 * np.ptp(late, axis=0) + DEFAULT_TOLERANCE * minimum.scale, axis=0
    )
    is_there = ~is_far & ~drifts(path) & (late_fall <= _LITTLE_LEFT * fall + noise)
    if is_noisy:
        return np.select([~is_calm, is_there], [Reason.bouncing, Reason.noise_floor], Reason.crawling)
    return np.where(is_calm & is_there & _spans_kink(objective, path), Reason.kink, Reason.bouncing)


def drifts(path: Path) -> np.ndarray:
    return path.late_headway > _DRIFTS


def _spans_kink(objective: BatchedObjective, path: Path) -> np.ndarray:
    """Whether the slope changes across the last steps by far more than the curvature there accounts for."""
    end = path.samples[END]
    across = path.samples[PREVIOUS] - end + (path.samples[LAST_STEPS] - end) / 3
    sides = [objective.derivatives(end + side * across, across) for side in (-2, 0, 2)]
    slopes, curvatures = np.sum(np.array(sides) * across, axis=2).swapaxes(0, 1)
    return slopes[-1] - slopes[0] > 10 * np.abs(curvatures).max(axis=0)
