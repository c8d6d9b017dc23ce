"""Finds the minimum that a run is near: the problem's exact optimum, or else by a Newton step."""

import jax
import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.objective import BatchedObjective
from jaxgd.solvers import newton
from jaxgd.solvers.conjugate_gradients import Ending, conjugate_gradients
from jaxgd.solvers.eigenvalues import DENSE_LIMIT
from jaxgd.status.fixed_point import Envelope
from jaxgd.status.rule import Nearest, Reason, error_scale

# A larger problem is solved only once some run may be within the tolerance.
_SMALL_PARAMETERS, _SMALL_DATA = 200, 500_000
_DENSE_NUMBERS = 2**21  # in the Hessians that are held at once
_SCREENING_ITERATIONS, _MOST_ITERATIONS = 24, 5000  # of conjugate gradients
_NOISE = 1e-6  # a Newton step this short, relative to the parameters, may be rounding alone
_THROWN = 1e12
_REASONS = np.array([Reason.at_minimum, Reason.flat_minimum, Reason.crawling, Reason.saddle])  # by newton.Stationary


def exact_minimum(objective: BatchedObjective, start: np.ndarray, tolerance: float) -> Nearest:
    """The optimum of a problem that can be solved, for each run; NaN if there is none."""
    (optimum, _, hessian), layout = objective.problem.solution, objective.layout
    point = scale = np.full((1, 1), np.nan)
    if optimum is not None:
        point, diagonal = (layout.flatten(tree)[:, None] for tree in (optimum.params, hessian.diagonal))
        scale = error_scale(point, distinct(objective, start), diagonal, tolerance, start.dtype)
    reasons = np.full(start.shape[1], Reason.at_minimum, np.int8)
    return Nearest(np.broadcast_to(point, start.shape), np.broadcast_to(scale, start.shape), reasons)


def known_minimum(objective: BatchedObjective, start: np.ndarray, tolerance: float) -> Nearest:
    """The minimum that is known before any step; NaN if there is none."""
    if is_small(objective.problem) and _has_one_answer(objective):
        return exact_minimum(objective, start, tolerance)
    return Nearest.unknown(start)


def constrained_minimum(objective: BatchedObjective, start: np.ndarray, tolerance: float) -> Nearest:
    """The optimum of a small problem with constraints, if there is known to be only one; else NaN."""
    problem, unknown = objective.problem, Nearest.unknown(start)
    free = problem.replace(bounds=None, project=None, l1=None)
    if objective.swept or not is_small(free) or free.optimum is None or free.solution.degeneracy or not problem.optimum:
        return unknown
    trees = problem.optimum.params, free.solution.hessian.diagonal
    point, diagonal = (problem.layout.flatten(tree)[:, None] for tree in trees)
    scale = error_scale(point, start, diagonal, tolerance, start.dtype)
    return unknown._replace(point=np.broadcast_to(point, start.shape), scale=scale)


def nearest_minimum(objective: BatchedObjective, params: np.ndarray, start: np.ndarray, tolerance: float) -> Nearest:
    """The stationary point within `tolerance` of each run, if there may be one. Runs at NaN are passed over."""
    if is_small(objective.problem) and _has_one_answer(objective):
        return exact_minimum(objective, start, tolerance)
    params, structure = params.astype(float, copy=False), objective.problem.structure
    objective = Envelope.near(objective.in_float64(), params, start)
    found, gradient = Nearest.unknown(params), np.zeros_like(params)
    reach = 2 * tolerance * np.linalg.norm(np.maximum(abs(params), abs(start)), axis=0)
    runs = np.flatnonzero(np.isfinite(params).all(axis=0))
    if runs.size:
        gradient[:, runs], shortest = _shortest_step(objective.select(runs), params[:, runs], (params - start)[:, runs])
        runs = runs[~(shortest > reach[runs] * max(1, _NOISE / tolerance))]
    if runs.size:
        runs = runs[_may_be_within(reach[runs], objective.select(runs), params[:, runs], gradient[:, runs])]
    if runs.size and _has_one_answer(objective):
        return exact_minimum(objective, start, tolerance)

    def take_newton_steps(runs: np.ndarray, points: np.ndarray) -> None:
        at_once = max(1, _DENSE_NUMBERS // len(points) ** 2) if len(points) <= DENSE_LIMIT else 1
        for first in range(0, len(runs), at_once):
            some = runs[first : first + at_once]
            here = objective.select(some), points[:, some], gradient[:, some]
            step, diagonal, kind, _ = newton_step(*here, longest=reach[some[0]])
            noise = _NOISE * error_scale(points[:, some] - step, start[:, some], diagonal, _NOISE)
            found.point[:, some] = point = _confirmed(*here, step, np.all(np.abs(step) <= noise, axis=0))
            found.scale[:, some] = error_scale(point, start[:, some], diagonal, tolerance, start.dtype)
            # With no curvature of its own, a parameter may be on a plateau or at a point of inflection.
            is_sure = np.asarray(diagonal.all(axis=0)) | structure.is_linear_model | structure.is_quadratic
            if len(points) <= DENSE_LIMIT and (flat := np.flatnonzero(kind == newton.Stationary.flat_minimum)).size:
                ends = start[:, some[flat]].astype(float), points[:, some[flat]]
                is_sure[flat] &= ~was_thrown(objective.select(some[flat]), *ends)
            found.reason[some] = np.where(is_sure | (kind == newton.Stationary.saddle), _REASONS[kind], Reason.stalled)

    take_newton_steps(runs, params)
    # In a narrow valley the first step's error across it spills along it, so a pass needs a second step.
    distance = found.distance(params)
    runs = np.flatnonzero((distance > _NOISE) & (distance <= tolerance) & (found.reason == Reason.at_minimum))
    if runs.size:
        gradient[:, runs] = objective.select(runs).gradient(found.point[:, runs])
        take_newton_steps(runs[gradient[:, runs].any(axis=0)], found.point)
    return found


def newton_step(
    objective: BatchedObjective, params: np.ndarray, gradient: np.ndarray, longest: float = np.inf
) -> newton.Step:
    """There is none on a slope to infinity that has rounded to nothing: one that is level outward, but not inward."""
    if len(params) > DENSE_LIMIT:
        return newton.iterative_step(lambda v: objective.derivatives(params, v)[1], gradient, longest, _MOST_ITERATIONS)
    found = newton.dense_step(objective.hessians(params).astype(float), gradient, params)
    if (runs := np.flatnonzero(found.flat_part.any(axis=0))).size:
        points, along = params[:, runs], found.flat_part[:, runs]
        inward, here, outward = (objective.select(runs).loss(points + side * along) for side in (-1, 0, 1))
        rounding = 1e-10 * (np.sum(found.diagonal[:, runs] * points**2, axis=0) + np.abs(here))
        found.step[:, runs[inward - here > 1e3 * np.abs(outward - here) + rounding]] = np.nan
    return found


def is_small(problem: Problem) -> bool:
    """Whether the problem's exact solution is used before any run has come near it."""
    if problem.structure.solve is None:
        return False
    numbers = sum(np.size(leaf) for leaf in jax.tree.leaves(problem.compressed.data))
    return not problem.structure.has_rows or (problem.layout.size <= _SMALL_PARAMETERS and numbers <= _SMALL_DATA)


def distinct(objective: BatchedObjective, start: np.ndarray) -> np.ndarray:
    """The runs' starts, or one for all if they share it and their loss, which saves work."""
    return start if objective.swept or np.any(start != start[:, :1]) else start[:, :1]


def _has_one_answer(objective: BatchedObjective) -> bool:
    """Whether the problem's exact solution holds for every run, and is one minimum or none."""
    if objective.problem.structure.solve is None or objective.swept:
        return False
    return objective.problem.solution.optimum is None or objective.problem.solution.degeneracy is None


def _shortest_step(objective: BatchedObjective, params: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and a least length for the Newton step s, since s·(H·d) = g·d along any d. NaN if there is none."""
    # Along a valley of minima both sides are rounding error, so d points a little across it.
    across = 1e-3 * np.sin(1 + np.arange(len(params)) ** 2)
    direction = moved + np.outer(across, np.abs(moved).max(axis=0))
    gradient, image = objective.derivatives(params, direction)
    largest = np.abs(image).max(axis=0)
    return gradient, np.abs(np.sum(gradient * direction, axis=0)) / largest / np.linalg.norm(image / largest, axis=0)


def _may_be_within(
    reach: np.ndarray, objective: BatchedObjective, params: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """Rules out most runs without their Hessians, by the first few iterations toward the Newton step."""
    _, endings = conjugate_gradients(
        lambda directions, runs: objective.select(runs).derivatives(params[:, runs], directions)[1],
        gradient,
        iterations=min(_SCREENING_ITERATIONS, 1 + len(params) // 8),
        tolerance=1e-6,
        longest=reach,
        flat=1e-8,  # along a flat direction the step is rounding over rounding, which proves nothing
        allow_indefinite=True,
    )
    return endings != Ending.too_long


def was_thrown(objective: BatchedObjective, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Whether a parameter went so far that the loss's own constants round away beside it, which makes a plateau.

    By the curvature at the start, such a move would have changed the loss vastly more than it did or now would.
    """
    before, now = (np.abs(np.einsum("iir->ir", objective.hessians(x))) * (end - start) ** 2 for x in (start, end))
    change = np.abs(objective.loss(start) - objective.loss(end))
    return np.any(before > _THROWN * (now + change), axis=0)


def _confirmed(
    objective: BatchedObjective, params: np.ndarray, gradient: np.ndarray, step: np.ndarray, is_noise: np.ndarray
) -> np.ndarray:
    """Where the Newton step really leads, or NaN. It is short on a steep wall too, and beside a point of inflection."""
    point, slope = params - step, np.sum(gradient * step, axis=0)
    left = np.sum(objective.gradient(point) * step, axis=0) / slope
    if (doubtful := np.flatnonzero(~is_noise & ~(np.abs(left) <= 0.01))).size:
        # On |x|^(m + 1) the minimum is m steps away, and one step leaves (1 − 1/m)^m < 1/e of the slope.
        whole = step[:, doubtful] / (1 - np.e * np.clip(left[doubtful], 0, 1 / 3))
        beyond = objective.select(doubtful).gradient(params[:, doubtful] - 2 * whole)
        turns = (np.abs(left[doubtful]) <= 1 / 3) & (np.sum(beyond * whole, axis=0) * slope[doubtful] <= 0)
        point[:, doubtful] = np.where(turns, params[:, doubtful] - whole, np.nan)
    # No Newton step lands exactly on a minimum at the origin, so look there.
    if (small := np.flatnonzero(np.abs(point).max(axis=0) < 0.1 * np.abs(params).max(axis=0))).size:
        point[:, small[~objective.select(small).gradient(0 * point[:, small]).any(axis=0)]] = 0
    return point
