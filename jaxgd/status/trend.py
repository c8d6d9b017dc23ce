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
_MOST_NOISE = 0.2
_STEADY = 0.2  # in the last quarter, of a loss that falls about as fast as it began
_NOTHING = 1e-3  # of the loss's late changes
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
    # Fitting the targets' mean can be most of the fall, and is no training.
    gain, is_at_chance, is_weak = network.use_of_inputs(objective, path.samples[START], path.samples[END], np.abs(fall))
    # In rising order of precedence.
    reasons = np.full(loss.shape, Reason.levelled_off)
    if is_noisy:
        reasons[late_fall <= noise] = Reason.noise_floor
    else:
        reasons[(path.last_headway < 0.5) & ~path.is_still] = Reason.edge_of_stability
    is_falling = late_fall > _LITTLE_LEFT * gain + noise
    reasons[is_weak] = Reason.crawling
    reasons[is_at_chance] = Reason.collapsed
    reasons[is_falling] = Reason.improving
    reasons[is_falling & is_at_chance] = Reason.too_cold
    reasons[path.bounces & (noise > _MOST_NOISE * gain) | (fall < 0)] = Reason.too_hot
    if not is_noisy:
        reasons[is_at_chance & (path.is_still | (gain <= _NOTHING * (noise + np.abs(late_fall))))] = Reason.collapsed
    return reasons


def judge_noisy(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    """Of runs on any other loss whose steps are random, and that do not drift."""
    fall, late_fall, noise = Trend.of(objective, path, loss)
    is_falling = late_fall > _LITTLE_LEFT * np.abs(fall) + noise
    late, minimum = path.samples[LATE], known_minimum(objective, path.samples[START], DEFAULT_TOLERANCE)
    is_far = np.abs(late.mean(axis=0) - minimum.point) > 4 * np.ptp(late, axis=0) + DEFAULT_TOLERANCE * minimum.scale
    return np.select(
        [noise >= _MOST_NOISE * fall, is_falling & (late_fall > _STEADY * fall), is_falling, is_far.any(axis=0)],
        [Reason.bouncing, Reason.too_cold, Reason.improving, Reason.crawling],
        Reason.noise_floor,
    )


def judge_bouncing(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    """A run that bounces with exact gradients has settled only if it stays close about a kink."""
    reasons = np.full(loss.shape, Reason.bouncing)
    if (runs := ~path.drifts & _spans_kink(objective, path)).any():
        objective, path, loss = objective.select(runs), path.select(runs), loss[runs]
        fall, late_fall, noise = Trend.of(objective, path, loss)
        # Both ends of a bounce may have the same loss, so its cost is measured from the centre as well.
        cost = np.maximum(noise, loss - objective.loss(path.samples[LAST_STEPS:].mean(axis=0)))
        is_level = (cost < _MOST_NOISE * fall) & (late_fall <= _LITTLE_LEFT * fall + noise)
        reasons[runs] = np.where(is_level, Reason.kink, Reason.bouncing)
    return reasons


def _spans_kink(objective: BatchedObjective, path: Path) -> np.ndarray:
    """Whether the slope changes across the last steps by far more than the curvature there accounts for."""
    end = path.samples[END]
    across = path.samples[PREVIOUS] - end + (path.samples[LAST_STEPS] - end) / 3
    sides = [objective.derivatives(end + side * across, across) for side in (-2, 0, 2)]
    slopes, curvatures = np.sum(np.array(sides) * across, axis=2).swapaxes(0, 1)
    return slopes[-1] - slopes[0] > 10 * np.abs(curvatures).max(axis=0)
