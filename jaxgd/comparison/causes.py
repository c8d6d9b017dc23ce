"""Why runs did not solve a problem, in a few words. `explain` has the figures for any one of them."""

from typing import NamedTuple

import numpy as np

from jaxgd.comparison.budget import OUT_OF_BUDGET
from jaxgd.comparison.tuning import OptimizerResult

# By the run's reason. One that is not here speaks for itself.
_CAUSES = {
    "at_minimum": "at a minimum that is not low enough",
    "flat_minimum": "on a flat minimum that is not low enough",
    "crawling": "still on its way when the budget ended",
    "improving": "still improving when the budget ended",
    OUT_OF_BUDGET: "its own calls of the loss used up the budget",
    "stalled": "no longer moving: rounding or a plateau",
    "saddle": "at a saddle",
    "no_minimum": "the problem has no finite minimum",
    "no_gradient": "some parameters never had a gradient",
    "noise_floor": "at the noise floor of its minibatches",
    "edge_of_stability": "levelled off, at the edge of stability",
    "levelled_off": "the loss has levelled off",
    "kink": "bouncing about a kink",
    "too_cold": "the steps are too small to get far",
    "too_hot": "the steps are too large for the loss to settle",
    "collapsed": "collapsed to a constant prediction",
    "bouncing": "overshoots, and gives up the ground that it gains",
    "growing": "unstable: moving away ever faster",
    "loss_not_finite": "the loss overflowed or is not defined",
    "overflow": "a parameter overflowed or became NaN",
}


class Failure(NamedTuple):
    """The seeds on which one optimizer failed on one problem in the same way."""

    optimizer: str
    seeds: list[int]  # positions in its `scores`, which its `replay` takes
    status: str
    reason: str
    cause: str
    loss: float  # their median


def failures_of(one: OptimizerResult, has_failed: np.ndarray) -> list[Failure]:
    """The commonest first."""
    statuses, reasons, losses = (one.scored[name].values for name in ("status", "reason", "loss"))
    # Such a run may well be on its way down again, but it is the rise that cost it the problem.
    has_risen = (statuses == "slow") & (losses > one.scored["loss_curve"].values[:, 0])
    alike: dict[tuple[str, str, str], list[int]] = {}
    for seed in np.flatnonzero(has_failed).tolist():
        reason = reasons[seed]
        cause = "the loss rose, and ended above its start" if has_risen[seed] else _CAUSES.get(reason)
        alike.setdefault((statuses[seed], reason, cause or reason.replace("_", " ")), []).append(seed)
    found = [Failure(one.name, seeds, *how, float(np.median(losses[seeds]))) for how, seeds in alike.items()]
    return sorted(found, key=lambda failure: -len(failure.seeds))
