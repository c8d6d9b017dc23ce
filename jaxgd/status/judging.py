"""The rule that gives each run its `Reason`. Each test is made only of the runs that the earlier ones left open."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.masks import is_traced, namespace, only_where
from jaxgd.objective import BatchedObjective
from jaxgd.status import kink, network, trend
from jaxgd.status.fixed_point import Feasible
from jaxgd.status.minimum import is_small, nearest_minimum
from jaxgd.status.path import END, START, Path
from jaxgd.status.rule import FEWEST_NOISY_STEPS, LEFT_TO_HOST, OPEN, Nearest, Reason

_BLOW_UP = 10
_FEWEST_ROWS, _ROWS_SEEN_TO_ONE = 1024, 32
# From some runs' objective and path to their reasons.
Test = Callable[[BatchedObjective, Path], np.ndarray]


def judge(
    objective: BatchedObjective, path: Path, loss: np.ndarray, arrived: np.ndarray, tolerance: float, is_noisy: bool
) -> np.ndarray:
    """Each run's `Reason`. In a trace it is `LEFT_TO_HOST` for a run that needs a test which only NumPy can make.

    Args:
        objective: the runs' loss.
        path: their parameters.
        loss: their last loss.
        arrived: the reason of each run that its tolerance stopped, and `OPEN` for the others.
        tolerance: the relative error within which a run has converged.
        is_noisy: whether the steps are random, as with minibatches.
    """
    xp, reasons = namespace(loss), arrived

    def give(runs: np.ndarray, reason: Reason) -> None:
        nonlocal reasons
        reasons = xp.where(runs, np.int8(reason), reasons)

    def decide(runs: np.ndarray, test: Test) -> None:
        nonlocal reasons
        found = only_where(runs, test, reasons, objective, path)
        reasons = xp.where(found == OPEN, reasons, found).astype(np.int8)

    with np.errstate(all="ignore"):
        give(~xp.isfinite(loss), Reason.loss_not_finite)
        give(~xp.isfinite(path.samples[END]).all(axis=0), Reason.overflow)
        is_network = network.is_network(objective)
        if not (is_traced(reasons) or is_network or OPEN in reasons):
            return reasons
        decide((reasons == OPEN) & (path.grows_geometrically() | (is_noisy and path.outruns_its_start())), _ran_away)
        # A network seldom comes to rest, and confirming its minimum is dear, so it must already be still.
        may_be_there = (reasons == OPEN) & (not is_network or path.is_still_within(tolerance / 5))
        may_be_there &= is_small(objective.problem) or path.may_be_at_rest(tolerance)
        decide(may_be_there, partial(_at_stationary_point, tolerance=tolerance))
        decide((reasons == OPEN) & path.is_still | (reasons == Reason.stalled), _why_still)

        if is_network:
            decide(_is_any(reasons, Reason.at_minimum, Reason.flat_minimum, Reason.saddle), _collapsed)
            has_stopped = _is_any(reasons, Reason.stalled, Reason.no_gradient, Reason.saddle)
            has_moved = (path.samples[END] != path.samples[START]).any(axis=0)
            decide((reasons == OPEN) | has_stopped & has_moved, partial(network.judge, is_noisy=is_noisy))
        elif is_noisy:
            decide((reasons == OPEN) & path.drifts, trend.judge_drifting)
            decide(reasons == OPEN, trend.judge_noisy)
        elif objective.problem.structure.solve is None:  # the losses that can be solved are smooth
            decide((reasons == OPEN) & path.bounces, kink.judge)
        if is_noisy and path.steps < FEWEST_NOISY_STEPS:
            give(_is_any(reasons, Reason.noise_floor, Reason.levelled_off), Reason.crawling)
        decide(reasons == OPEN, lambda _, path: xp.where(path.bounces, Reason.bouncing, Reason.crawling))
    return reasons


def with_no_minimum(objective: BatchedObjective, reasons: np.ndarray) -> np.ndarray:
    """The reasons that `judge` gave, but a slow run is told if its problem has no minimum."""
    is_slow = _is_any(reasons, Reason.crawling, Reason.stalled, Reason.improving, Reason.too_cold)
    if is_slow.any() and not objective.swept and _lacks_minimum(objective.problem):
        return np.where(is_slow, np.int8(Reason.no_minimum), reasons)
    return reasons


def _is_any(reasons: np.ndarray, *wanted: Reason) -> np.ndarray:
    """Quicker than `np.isin`."""
    return np.any(reasons == np.array(wanted, reasons.dtype)[:, None], axis=0)


def as_judged(objective: BatchedObjective, rows_seen: int | None) -> BatchedObjective:
    """The loss that `judge` should be given, for runs whose minibatches have held so many rows in all.

    A network is judged at several points, each a pass over the data, so a short run is judged on a sample of it.
    """
    if rows_seen is not None and network.is_network(objective):
        rows = _FEWEST_ROWS * 4 ** int(math.log(max(1, rows_seen / _ROWS_SEEN_TO_ONE / _FEWEST_ROWS), 4))
        objective = objective.on_sample(rows) if 1.5 * rows < objective.problem.rows else objective
    return Feasible.of(objective)


def prepare(objective: BatchedObjective, start: np.ndarray) -> None:
    """Compiles what `judge` is likely to need for runs from these starts."""
    objective = objective.select(slice(start.shape[1]))
    if network.is_network(objective):
        trend.at_each(network.training, objective, [start] * network.POINTS)
    elif not is_small(objective.problem) or objective.swept:
        objective.in_float64().gradient(start.astype(float))


def _ran_away(objective: BatchedObjective, path: Path) -> np.ndarray:
    """Of runs that move ever further from their start: whether the loss has blown up, or falls with no end in sight."""
    if is_traced(path.samples):
        return np.array(LEFT_TO_HOST)
    start, move = path.samples[START], path.samples[END] - path.samples[START]
    behind, first, last = trend.losses_at(objective, [start - move, start, path.samples[END]])
    # The rise is set against what the start had to lose along this line, since the loss's own size is arbitrary.
    rise, opposite = last - first, behind - first
    depth = np.where(rise + opposite > 0, (rise - opposite) / (rise + opposite) * (rise - opposite) / 8, 0)
    ran_away = (rise > (_BLOW_UP - 1) * depth) | (rise > 0) & (rise > 100 * opposite)
    # Leaving a maximum looks like falling for ever, until one looks ahead. The look ends as soon as the fall slackens,
    # since far out a loss such as an ODE's may take for ever.
    runs, fall = np.flatnonzero(rise < 0), -rise
    for doubling in range(1, 30):
        if runs.size:
            ahead = objective.select(runs).loss(start[:, runs] + 2**doubling * move[:, runs])
            keeps_up = last[runs] - ahead >= 0.9 * fall[runs]
            ran_away[runs[keeps_up & np.isneginf(ahead)]] = True
            fall[runs], last[runs] = last[runs] - ahead, ahead
            runs = runs[keeps_up & np.isfinite(ahead)]
    ran_away[runs] = True
    return np.where(ran_away, Reason.growing, OPEN)


def _at_stationary_point(objective: BatchedObjective, path: Path, tolerance: float) -> np.ndarray:
    def is_at_rest(path: Path, nearest: Nearest) -> np.ndarray:
        # At a saddle, or where the minimum is in doubt, it is enough to be there.
        return path.is_at_rest(nearest.distance(path.samples), tolerance) | (nearest.reason > Reason.flat_minimum)

    nearest = nearest_minimum(objective, path.samples[END], path.samples[START], tolerance)
    is_there = nearest.distance(path.samples[END]) <= tolerance
    is_there = only_where(is_there, is_at_rest, is_there, path, nearest)
    return path.xp.where(is_there | (nearest.reason == LEFT_TO_HOST), nearest.reason, OPEN)


def _why_still(objective: BatchedObjective, path: Path) -> np.ndarray:
    if objective.problem.structure.solve is not None:
        return np.array(Reason.stalled)
    gets_none = (objective.gradient(path.samples[END]) == 0) & (path.reach == 0)
    return path.xp.where(gets_none.any(axis=0), Reason.no_gradient, Reason.stalled)


def _collapsed(objective: BatchedObjective, path: Path) -> np.ndarray:
    """A network that predicts a constant is at a stationary point too."""
    return np.where(network.training(objective, path.samples[END]).is_at_chance, Reason.collapsed, OPEN)


def _lacks_minimum(problem: Problem) -> bool:
    return problem.optimum is None if is_small(problem) else problem.is_separable
