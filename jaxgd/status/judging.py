"""Gathers what the rule needs to know of each run, and applies it."""

import numpy as np

from jaxgd.objective import BatchedObjective
from jaxgd.status import minimum, rule

_BLOW_UP = 10
_FAR_AHEAD = 1e9  # steps like the last


def judge(objective: BatchedObjective, samples: np.ndarray, loss: np.ndarray, tolerance: float) -> np.ndarray:
    """Each run's `Reason`, from its last loss and its parameters at `sample_steps`, as (samples, parameters, runs)."""
    with np.errstate(all="ignore"):
        blew_up = rule.grows_geometrically(samples)
        if blew_up.any():
            blew_up[blew_up] = _loss_ran_away(objective.select(blew_up), samples[..., blew_up], loss[blew_up])
        end = np.where(~blew_up & np.isfinite(loss), samples[-1], np.nan)
        nearest = minimum.nearest_minimum(objective, end, samples[0], tolerance)
        has_minimum = not minimum.is_solvable(objective) or objective.problem.optimum is not None
        return rule.classify(samples, loss, nearest, blew_up, has_minimum, tolerance)


def _loss_ran_away(objective: BatchedObjective, samples: np.ndarray, loss: np.ndarray) -> np.ndarray:
    start, previous, end = samples[0], samples[-2], samples[-1]
    first = objective.loss(start)
    ran_away = np.abs(loss) > _BLOW_UP * np.abs(first)
    if (fell := ran_away & (loss < first)).any():
        # Leaving a saddle for a valley looks like falling for ever, until one looks far ahead.
        ahead = objective.loss(end + _FAR_AHEAD * (end - previous))
        ran_away &= ~fell | ~(ahead > loss)
    return ran_away
