"""The rule that gives each run its `Reason`. Each test is made only of the runs that the earlier ones left open."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.objective import BatchedObjective
from jaxgd.status import network, trend
from jaxgd.status.minimum import is_small, nearest_minimum
from jaxgd.status.path import END, HALF, START, Path
from jaxgd.status.rule import Reason

OPEN = -1  # in place of a reason
_BLOW_UP = 10
_COLD, _STEADY, _CRAWL = 0.7, 0.45, 0.05  # values of `_pace`
# From some runs' objective, path and last loss to their reasons.
Test = Callable[[BatchedObjective, Path, np.ndarray], np.ndarray]


def judge(
    objective: BatchedObjective, path: Path, loss: np.ndarray, arrived: np.ndarray, tolerance: float, is_noisy: bool
) -> np.ndarray:
    """Each run's `Reason`.

    Args:
        objective: the runs' loss.
        path: their parameters.
        loss: their last loss.
        arrived: the reason of each run that its tolerance stopped, and `OPEN` for the others.
        tolerance: the relative error within which a run has converged.
        is_noisy: whether the steps are random, as with minibatches.
    """
    reasons, problem = arrived.copy(), objective.problem

    def decide(runs: np.ndarray, test: Test) -> None:
        if runs.any():
            found = test(objective.select(runs), path.select(runs), loss[runs])
            reasons[runs] = np.where(found == OPEN, reasons[runs], found)

    with np.errstate(all="ignore"):
        reasons[~np.isfinite(loss)] = Reason.loss_not_finite
        reasons[~np.isfinite(path.samples[END]).all(axis=0)] = Reason.overflow
        if (reasons != OPEN).all() and not network.may_be_network(problem):
            return reasons
        decide((reasons == OPEN) & (path.grows_geometrically() | (is_noisy and path.outruns_its_start())), _ran_away)
        decide(reasons == OPEN, lambda objective, path, _: _at_stationary_point(objective, path, tolerance))
        decide((reasons == OPEN) & path.is_still | (reasons == Reason.stalled), _why_still)

        if network.may_be_network(problem):
            decide(np.isin(reasons, (Reason.at_minimum, Reason.flat_minimum, Reason.saddle)), _collapsed)
            decide((reasons == OPEN) & path.drifts, _under_way)
            has_stopped = np.isin(reasons, (Reason.stalled, Reason.no_gradient)) & path.moves[END].any(axis=0)
            decide((reasons == OPEN) | has_stopped, partial(_as_network, is_noisy=is_noisy))
        if is_noisy:
            decide((reasons == OPEN) & path.drifts, _why_drifting)
            decide(reasons == OPEN, trend.judge_noisy)
        elif problem.structure.solve is None:  # the losses that can be solved are smooth
            decide((reasons == OPEN) & path.bounces, trend.judge_bouncing)
        reasons[(reasons == OPEN) & path.bounces] = Reason.bouncing
        reasons[reasons == OPEN] = Reason.crawling
        is_slow = np.isin(reasons, (Reason.crawling, Reason.stalled, Reason.improving, Reason.too_cold))
        if is_slow.any() and not objective.swept and _lacks_minimum(problem):
            reasons[is_slow] = Reason.no_minimum
    return reasons


def _ran_away(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    """Of runs that move ever further from their start: whether the loss has blown up, or falls with no end in sight."""
    start, move = path.samples[START], path.samples[END] - path.samples[START]
    first = np.broadcast_to(trend.first_loss(objective, path), loss.shape)
    # The rise is set against what the start had to lose along this line, since the loss's own size is arbitrary.
    rise, opposite = loss - first, objective.loss(start - move) - first
    depth = np.where(rise + opposite > 0, (rise - opposite) / (rise + opposite) * (rise - opposite) / 8, 0)
    ran_away = (rise > (_BLOW_UP - 1) * depth) | (rise > 0) & (rise > 100 * opposite)
    runs, lowest = np.flatnonzero(rise < 0), loss.copy()
    for doubling in range(1, 30):  # leaving a maximum looks like falling for ever, until one looks ahead
        if runs.size:
            ahead = objective.select(runs).loss(start[:, runs] + 2**doubling * move[:, runs])
            falls, lowest[runs] = ~(ahead >= lowest[runs]) | np.isneginf(ahead), ahead
            runs = runs[falls]
    ran_away[runs] = True
    return np.where(ran_away, Reason.growing, OPEN)


def _at_stationary_point(objective: BatchedObjective, path: Path, tolerance: float) -> np.ndarray:
    end = path.samples[END]
    if not is_small(objective.problem):
        end = np.where(path.may_be_at_rest(tolerance), end, np.nan)
    nearest = nearest_minimum(objective, end, path.samples[START], tolerance)
    if (is_there := nearest.distance(end) <= tolerance).any():
        near = path.select(is_there)
        errors = nearest.select(is_there).distance(near.samples)
        # At a saddle, or where the minimum is in doubt, it is enough to be there.
        is_there[is_there] = near.is_at_rest(errors, tolerance) | (nearest.reason[is_there] > Reason.flat_minimum)
    return np.where(is_there, nearest.reason, OPEN)


def _why_still(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    if objective.problem.structure.solve is not None:
        return np.full(loss.shape, Reason.stalled)
    gets_none = (objective.gradient(path.samples[END]) == 0) & ~path.moves.any(axis=0)
    return np.where(gets_none.any(axis=0), Reason.no_gradient, Reason.stalled)


def _pace(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    """The loss's fall in the second half of the steps over that in the first; NaN if it rose in the first."""
    first, half = trend.first_loss(objective, path), objective.loss(path.samples[HALF])
    return np.where(half < first, (half - loss) / (first - half), np.nan)


def _under_way(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    """A loss that falls about as it began needs no closer look."""
    pace = _pace(objective, path, loss)
    return np.select(
        [pace > 1 / _STEADY, pace > _COLD, pace > _STEADY], [OPEN, Reason.too_cold, Reason.improving], OPEN
    )


def _why_drifting(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    pace = _pace(objective, path, loss)
    return np.select(
        [np.isnan(pace) & path.bounces, pace > _COLD, pace > _CRAWL],
        [Reason.bouncing, Reason.too_cold, Reason.improving],
        Reason.crawling,
    )


def _collapsed(objective: BatchedObjective, path: Path, loss: np.ndarray) -> np.ndarray:
    """A network that predicts a constant is at a stationary point too."""
    start, fall = path.samples[START], np.abs(trend.first_loss(objective, path) - loss)
    if (collapsed := network.use_of_inputs(objective, start, path.samples[END], fall).is_at_chance).any():
        collapsed[collapsed] = network.is_network(objective.select(collapsed), start[:, collapsed])
    return np.where(collapsed, Reason.collapsed, OPEN)


def _as_network(objective: BatchedObjective, path: Path, loss: np.ndarray, is_noisy: bool) -> np.ndarray:
    reasons = np.full(loss.shape, OPEN)
    if (runs := network.is_network(objective, path.samples[START])).any():
        reasons[runs] = trend.judge_network(objective.select(runs), path.select(runs), loss[runs], is_noisy)
    return reasons


def _lacks_minimum(problem: Problem) -> bool:
    return problem.optimum is None if is_small(problem) else problem.is_separable
