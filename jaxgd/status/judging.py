"""Gathers what the rule needs to know of each run, and applies it."""

import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.objective import BatchedObjective
from jaxgd.status.minimum import is_small, nearest_minimum
from jaxgd.status.rule import Reason, classify, grows_geometrically

_BLOW_UP = 10
_FAR_AHEAD = 1e9  # steps like the last


def judge(objective: BatchedObjective, samples: np.ndarray, loss: np.ndarray, tolerance: float) -> np.ndarray:
    """Each run's `Reason`, from its last loss and its parameters at `sample_steps`, as (samples, parameters, runs)."""
    with np.errstate(all="ignore"):
        blew_up = grows_geometrically(samples)
        if blew_up.any():
            blew_up[blew_up] = _loss_ran_away(objective.select(blew_up), samples[..., blew_up], loss[blew_up])
        end = np.where(~blew_up & np.isfinite(loss), samples[-1], np.nan)
        reasons = classify(samples, loss, nearest_minimum(objective, end, samples[0], tolerance), blew_up, tolerance)
        is_slow = (reasons == Reason.crawling) | (reasons == Reason.stalled)
        if is_slow.any() and not objective.swept and _lacks_minimum(objective.problem):
            reasons[is_slow] = Reason.no_minimum
        return reasons


def _lacks_minimum(problem: Problem) -> bool:
    return problem.optimum is None if is_small(problem) else problem.is_separable


def _loss_ran_away(objective: BatchedObjective, samples: np.ndarray, loss: np.ndarray) -> np.ndarray:
    start, previous, end = samples[0], samples[-2], samples[-1]
    first = objective.loss(start)
    ran_away = np.abs(loss) > _BLOW_UP * np.abs(first)
    if (fell := ran_away & (loss < first)).any():
        # Leaving a saddle for a valley looks like falling for ever, until one looks far ahead.
        ahead = objective.loss(end + _FAR_AHEAD * (end - previous))
        ran_away &= ~fell | ~(ahead > loss)
    return ran_away
