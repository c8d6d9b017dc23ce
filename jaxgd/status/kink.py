"""Judges a run that bounces with exact gradients. It has settled only if it stays close about a kink."""

import numpy as np

from jaxgd.masks import for_numpy
from jaxgd.objective import BatchedObjective
from jaxgd.status import evidence
from jaxgd.status.path import END, FITTED, LAST_STEPS, PREVIOUS, SEVEN_EIGHTHS, START, Path
from jaxgd.status.rule import LEFT_TO_HOST, Reason
from jaxgd.status.trend import LITTLE_LEFT, MOST_NOISE, Trend, losses_at

_NOTHING = 1e-4  # of the loss's fall


def judge(objective: BatchedObjective, path: Path) -> np.ndarray:
    xp, end = path.xp, path.samples[END]
    across = path.samples[PREVIOUS] - end + (path.samples[LAST_STEPS] - end) / 3
    across += (path.samples[SEVEN_EIGHTHS] - end) / 9  # the last steps of a schedule may be too short to cross it
    sides = xp.array([objective.derivatives(end + side * across, across) for side in (-2, 0, 2)])
    # At a kink, the slope changes across the last steps by far more than the curvature there accounts for.
    slopes, curvatures = (sides * across).sum(axis=2).swapaxes(0, 1)
    is_at_kink = ~path.drifts & (slopes[-1] - slopes[0] > 10 * abs(curvatures).max(axis=0))
    reasons = xp.where(is_at_kink, LEFT_TO_HOST, np.int8(Reason.bouncing))
    if not (runs := for_numpy(is_at_kink)).size:
        return reasons
    objective, path, gradients = objective.select(runs), path.select(runs), sides[::2, 0][..., runs]
    centre, along = path.samples[LAST_STEPS:].mean(axis=0), _along_kink(path, *gradients)
    probes = [centre + share * along for share in (0, 1 / 64, 1 / 8, 1)]
    nearby, sampled = np.split(losses_at(objective, [*probes, *path.samples[[START, *FITTED]]]), [len(probes)])
    fall, late_fall, noise = Trend.of(sampled, path)
    # Both ends of a bounce may have the same loss, so its cost is measured from the centre as well.
    cost = np.maximum(noise, sampled[-1] - nearby[0])
    is_level = (cost < MOST_NOISE * fall) & (late_fall <= LITTLE_LEFT * fall + noise)
    is_lowest = nearby[0] - np.fmin.reduce(nearby) <= sampled[-3:].max(axis=0) - nearby[0] + _NOTHING * fall
    is_settled = is_level & is_lowest & ~evidence.is_mostly_frozen(objective, path)
    reasons[runs] = np.where(is_settled, Reason.kink, Reason.bouncing)
    return reasons


def _along_kink(path: Path, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A move as long as the run's that is downhill on both sides: against the shortest mix of their gradients."""
    units = np.ptp(path.samples, axis=0)
    one, jump = one * units, (other - one) * units
    mixed = one + jump * np.clip(-np.sum(one * jump, axis=0) / np.sum(jump**2, axis=0), 0, 1)
    return np.nan_to_num(-units * mixed / np.abs(mixed).max(axis=0))
