"""Judges a run that has no confirmed minimum by the trend of its loss, against its noise and its whole fall."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.status import evidence
from jaxgd.status.minimum import constrained_minimum, distinct, known_minimum
from jaxgd.status.path import END, FITTED, HALF, LATE, START, THREE_QUARTERS, Path
from jaxgd.status.rule import DEFAULT_TOLERANCE, Reason, first_that_holds

# Shares of the loss's fall.
LITTLE_LEFT = 0.1  # in the last quarter of the steps
MOST_NOISE = 0.2
COLD = 0.7  # that as many steps again, or as long a way again, would bring
_CRAWL = 0.05  # likewise
_STEADY = 0.2  # in the last quarter, of a loss that falls about as fast as it began
_WORTH_HAVING = 0.01


class Trend(NamedTuple):
    """A line through the late losses."""

    fall: np.ndarray  # from the start to the end
    late_fall: np.ndarray  # along the line, in a quarter of the steps
    noise: np.ndarray  # the standard deviation about it

    @classmethod
    def of(cls, losses: np.ndarray, path: Path) -> "Trend":
        """From the losses at the start and at the `FITTED` samples."""
        losses = losses.astype(float) - losses[-1]  # which keeps a large offset out of the sums
        first, late = losses[0], losses[1:]
        times = path.at[FITTED] / path.steps
        times -= times.mean()
        slope = times @ late / (times @ times)
        noise = np.std(late - np.outer(times, slope), axis=0, ddof=2)
        return cls(first - np.maximum(late.mean(axis=0) + slope * times[-1], 0), -slope / 4, noise)


def at_each(
    evaluate: Callable[[BatchedObjective, np.ndarray], Tree],
    objective: BatchedObjective,
    points: Sequence[np.ndarray] | np.ndarray,
) -> Tree:
    """At several points of each run, in one call. The results have the shape (points, runs)."""
    runs = np.tile(np.arange(points[0].shape[1]), len(points))
    return jax.tree.map(lambda x: x.reshape(len(points), -1), evaluate(objective.select(runs), np.hstack(list(points))))


def losses_at(objective: BatchedObjective, points: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return at_each(BatchedObjective.loss, objective, points)


def judge_drifting(objective: BatchedObjective, path: Path) -> np.ndarray:
    """Of runs with random steps that are still going somewhere."""
    first = objective.loss(distinct(objective, path.samples[START]))
    half, late, last = losses_at(objective, path.samples[[HALF, THREE_QUARTERS, END]])
    pace = np.where(half < first, (half - last) / (first - half), np.nan)
    goes_on = late - last > _CRAWL * (half - last)  # a recovery from a spike may be long over
    return first_that_holds(
        (np.isnan(pace) & path.bounces, Reason.bouncing),
        (goes_on & (pace > COLD), Reason.too_cold),
        (goes_on & (pace > _CRAWL), Reason.improving),
        otherwise=Reason.crawling,
    )


def judge_noisy(objective: BatchedObjective, path: Path) -> np.ndarray:
    """Of runs with random steps that do not drift."""
    fall, late_fall, noise = Trend.of(losses_at(objective, path.samples[[START, *FITTED]]), path)
    is_falling = late_fall > LITTLE_LEFT * np.abs(fall) + noise
    find = constrained_minimum if objective.problem.is_constrained else known_minimum
    late, minimum = path.samples[LATE], find(objective, path.samples[START], DEFAULT_TOLERANCE)
    is_far = np.abs(late.mean(axis=0) - minimum.point) > 4 * np.ptp(late, axis=0) + DEFAULT_TOLERANCE * minimum.scale
    reasons = first_that_holds(
        (noise >= MOST_NOISE * fall, Reason.bouncing),
        (is_falling & (late_fall > _STEADY * fall), Reason.too_cold),
        (is_falling, Reason.improving),
        (is_far.any(axis=0), Reason.crawling),
        otherwise=Reason.noise_floor,
    )
    if (runs := np.flatnonzero(reasons == Reason.noise_floor)).size:
        objective, path, least = objective.select(runs), path.select(runs), noise[runs] / MOST_NOISE
        is_done = evidence.gain_ahead(objective, path) <= least + _WORTH_HAVING * fall[runs]
        is_done &= ~evidence.is_mostly_frozen(objective, path) & evidence.has_learnt(objective, path, least)
        reasons[runs] = np.where(is_done, Reason.noise_floor, Reason.crawling)
    return reasons
