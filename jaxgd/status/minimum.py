"""Finds the minimum that a run is near: the problem's known optimum, or else by a Newton step."""

import jax
import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.objective import BatchedObjective
from jaxgd.status import newton
from jaxgd.status.rule import Nearest, Reason, error_scale

_DENSE_NUMBERS = 2**21
# An optimum that costs fewer multiplications than this is simply computed, needed or not.
_CHEAP_SOLUTION = 1e7
_MOST_SCREENS = 24
_NOISE = 1e-6  # a Newton step this short, relative to the parameters, may be rounding alone


def is_solvable(objective: BatchedObjective) -> bool:
    """Whether the problem's own solution holds for every run, and is cheap."""
    work = sum(np.size(leaf) for leaf in jax.tree.leaves(objective.problem.compressed.data)) * objective.layout.size
    return objective.problem.structure.solve is not None and not objective.swept and work < _CHEAP_SOLUTION


def known_minimum(objective: BatchedObjective, start: np.ndarray) -> Nearest:
    """The minimum that is known before any step; NaN if there is none."""
    reasons = np.full(start.shape[1], Reason.at_minimum, np.int8)
    known = _known(objective.problem, start, reasons) if is_solvable(objective) else None
    return known or Nearest(np.full_like(start, np.nan), np.ones_like(start), reasons)


def nearest_minimum(objective: BatchedObjective, params: np.ndarray, start: np.ndarray, tolerance: float) -> Nearest:
    """The stationary point within `tolerance` of each run, if there may be one."""
    problem, (size, count) = objective.problem, params.shape
    reasons = np.full(count, Reason.at_minimum, np.int8)
    if is_solvable(objective) and (known := _known(problem, start, reasons)):
        return known

    params, start = params.astype(float, copy=False), start.astype(float, copy=False)
    found = Nearest(np.full_like(params, np.nan), np.ones_like(params), reasons)
    runs, losses = np.flatnonzero(np.isfinite(params).all(axis=0)), objective.in_float64()
    reach = 2 * tolerance * np.linalg.norm(np.maximum(abs(params), abs(start)), axis=0)
    gradient = np.zeros_like(params)
    if runs.size:
        gradient[:, runs], shortest = _first_look(losses.select(runs), params[:, runs], (params - start)[:, runs])
        runs = runs[~(shortest > reach[runs] * max(1, _NOISE / tolerance))]
        runs = runs[_may_be_within(reach[runs], losses.select(runs), params[:, runs], gradient[:, runs])]
    if runs.size and problem.structure.solve and not objective.swept and (known := _known(problem, start, reasons)):
        return known

    def take_newton_steps(runs: np.ndarray, points: np.ndarray, gradient: np.ndarray) -> None:
        at_once = max(1, _DENSE_NUMBERS // size**2) if size <= newton.DENSE_LIMIT else 1
        for first in range(0, len(runs), at_once):
            some = runs[first : first + at_once]
            here = losses.select(some), points[:, some], gradient[:, some]
            step, curvature, found.reason[some] = (
                newton.dense(*here) if size <= newton.DENSE_LIMIT else newton.iterative(*here, reach[some[0]])
            )
            scale = error_scale(points[:, some] - step, start[:, some], curvature)
            found.point[:, some] = point = _confirmed(*here, step, np.all(np.abs(step) <= _NOISE * scale, axis=0))
            found.scale[:, some] = error_scale(point, start[:, some], curvature)

    take_newton_steps(runs, params, gradient)
    # In a narrow valley the first step's error across it spills along it, so a pass needs a second step.
    distance = found.distance(params)
    if (runs := np.flatnonzero((distance > _NOISE) & (distance <= tolerance) & (reasons == Reason.at_minimum))).size:
        gradient[:, runs] = losses.select(runs).gradient(found.point[:, runs])
        take_newton_steps(runs[gradient[:, runs].any(axis=0)], found.point, gradient)
    return found


def _first_look(losses: BatchedObjective, params: np.ndarray, journey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and a least length for the Newton step s, since s·(H·d) = g·d along any d. NaN if there is none."""
    # Along a valley of minima both sides are rounding error, so lean a little across it.
    lean = 1e-3 * np.sin(1 + np.arange(len(params)) ** 2)
    direction = journey + np.outer(lean, np.abs(journey).max(axis=0))
    gradient, image = losses.derivatives(params, direction)
    largest = np.abs(image).max(axis=0)
    return gradient, np.abs(np.sum(gradient * direction, axis=0)) / largest / np.linalg.norm(image / largest, axis=0)


def _known(problem: Problem, start: np.ndarray, reasons: np.ndarray) -> Nearest | None:
    """The problem's own answer, unless it has many."""
    optimum, degeneracy, hessian = problem.solution
    if optimum is None:
        point = scale = np.full((1, 1), np.nan)
    elif degeneracy is None:
        point, curvature = (problem.layout.flatten(tree)[:, None] for tree in (optimum.params, hessian.diagonal))
        scale = error_scale(point, 0 * point if point.any() else start, curvature)
    else:
        return None
    return Nearest(np.broadcast_to(point, start.shape), np.broadcast_to(scale, start.shape), reasons)


def _may_be_within(reach: np.ndarray, losses: BatchedObjective, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Rules out most runs without their Hessians: conjugate gradients only ever lengthen toward the Newton step."""
    largest = np.abs(gradient).max(axis=0)
    may_be = np.ones(len(reach), bool)
    runs: np.ndarray = np.flatnonzero(largest != 0)
    residual = direction = gradient[:, runs] / largest[runs]
    step, steepest = np.zeros_like(residual), np.zeros(len(runs))
    for _ in range(min(_MOST_SCREENS, 1 + len(params) // 8)):
        if not runs.size:
            break
        image = losses.select(runs).derivatives(params[:, runs], direction)[1]
        bend, squares = np.sum(direction * image, axis=0), np.sum(residual**2, axis=0)
        curvature = np.abs(bend) / np.sum(direction**2, axis=0)
        # Along a flat direction the step is rounding over rounding, which proves nothing.
        is_flat, steepest = curvature < 1e-8 * steepest, np.maximum(steepest, curvature)
        step, residual = step + squares / bend * direction, residual - squares / bend * image
        may_be[runs] = is_flat | (largest[runs] * np.linalg.norm(step, axis=0) <= reach[runs])
        direction = residual + np.sum(residual**2, axis=0) / squares * direction
        goes_on = may_be[runs] & ~is_flat & (np.abs(residual).max(axis=0) > 1e-6)
        runs, step, residual, direction, steepest = (
            x[..., goes_on] for x in (runs, step, residual, direction, steepest)
        )
    return may_be


def _confirmed(
    losses: BatchedObjective, params: np.ndarray, gradient: np.ndarray, step: np.ndarray, is_noise: np.ndarray
) -> np.ndarray:
    """Where the Newton step really leads, or NaN. It is short on a steep wall too, and beside a point of inflection."""
    point, slope = params - step, np.sum(gradient * step, axis=0)
    left = np.sum(losses.gradient(point) * step, axis=0) / slope
    if (doubtful := np.flatnonzero(~is_noise & ~(np.abs(left) <= 0.01))).size:
        # On |x|^(m + 1) the minimum is m steps away, and one step leaves (1 − 1/m)^m < 1/e of the slope.
        whole = step[:, doubtful] / (1 - np.e * np.clip(left[doubtful], 0, 1 / 3))
        beyond = losses.select(doubtful).gradient(params[:, doubtful] - 2 * whole)
        turns = (np.abs(left[doubtful]) <= 1 / 3) & (np.sum(beyond * whole, axis=0) * slope[doubtful] <= 0)
        point[:, doubtful] = np.where(turns, params[:, doubtful] - whole, np.nan)
    # No Newton step lands exactly on a minimum at the origin, so look there.
    if (small := np.flatnonzero(np.abs(point).max(axis=0) < 0.1 * np.abs(params).max(axis=0))).size:
        point[:, small[~losses.select(small).gradient(0 * point[:, small]).any(axis=0)]] = 0
    return point
