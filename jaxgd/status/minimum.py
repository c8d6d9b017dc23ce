"""Finds the minimum that a run is near: the problem's exact optimum, or else by a Newton step."""

import math
from functools import partial

import jax
import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.masks import for_numpy, is_traced, namespace, only_where
from jaxgd.objective import BatchedObjective
from jaxgd.solvers import newton
from jaxgd.solvers.conjugate_gradients import Ending, conjugate_gradients
from jaxgd.solvers.eigenvalues import DENSE_LIMIT
from jaxgd.status.fixed_point import Envelope
from jaxgd.status.rule import LEFT_TO_HOST, Nearest, Reason, error_scale

# A larger problem is solved only once some run may be within the tolerance.
_SMALL_PARAMETERS, _SMALL_DATA = 200, 500_000
_DENSE_NUMBERS = 2**21  # in the Hessians that are held at once
_SCREENING_ITERATIONS, _MOST_ITERATIONS = 24, 5000  # of conjugate gradients
_NOISE = 1e-6  # a Newton step this short, relative to the parameters, may be rounding alone
_THROWN = 1e12
# By newton.Stationary.
_REASONS = np.array([Reason.at_minimum, Reason.flat_minimum, Reason.crawling, Reason.saddle, LEFT_TO_HOST], np.int8)


def exact_minimum(objective: BatchedObjective, start: np.ndarray, tolerance: float) -> Nearest:
    """The optimum of a problem that can be solved, for each run; NaN if there is none."""
    point, diagonal = objective.optimum
    scale = error_scale(point, distinct(objective, start), diagonal, tolerance, start.dtype)
    point, scale = (namespace(start).broadcast_to(x, start.shape) for x in (point, scale))
    return Nearest(point, scale, np.full(start.shape[1], Reason.at_minimum, np.int8))


def known_minimum(objective: BatchedObjective, start: np.ndarray, tolerance: float) -> Nearest:
    """The minimum that is known before any step; NaN if there is none."""
    return exact_minimum(objective, start, tolerance) if is_known(objective) else Nearest.unknown(start)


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
    if is_known(objective):
        return exact_minimum(objective, start, tolerance)
    params, search = params.astype(float, copy=False), partial(_search, tolerance=tolerance)
    is_finite = namespace(params).isfinite(params).all(axis=0)
    return only_where(is_finite, search, Nearest.unknown(params), objective, params, start)


def _search(objective: BatchedObjective, params: np.ndarray, start: np.ndarray, tolerance: float) -> Nearest:
    xp, unknown = namespace(params), Nearest.unknown(params)
    if is_traced(params) and not _can_trace_search(objective):
        return unknown._replace(reason=np.full_like(unknown.reason, LEFT_TO_HOST))
    objective = Envelope.near(objective.in_float64(), params, start)
    reach = 2 * tolerance * xp.linalg.norm(xp.maximum(abs(params), abs(start)), axis=0)
    gradient, shortest = _shortest_step(objective, params, params - start)
    is_near = ~(shortest > reach * max(1, _NOISE / tolerance))
    if not is_traced(params):  # where ruling runs out saves work
        is_near = only_where(is_near, _may_be_within, is_near, objective, params, gradient, reach)
        if is_near.any() and _has_one_answer(objective):
            return exact_minimum(objective, start, tolerance)

    step = partial(_after_newton_step, tolerance=tolerance)
    found = only_where(is_near, step, unknown, objective, params, gradient, start, reach)
    # In a narrow valley the first step's error across it spills along it, so a pass needs a second step.
    distance = found.distance(params)
    passes = (distance > _NOISE) & (distance <= tolerance) & (found.reason == Reason.at_minimum)
    gradient = only_where(passes, BatchedObjective.gradient, np.zeros(params.shape), objective, found.point)
    return only_where(xp.any(gradient, axis=0), step, found, objective, found.point, gradient, start, reach)


def _after_newton_step(
    objective: BatchedObjective,
    points: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
    reach: np.ndarray,
    tolerance: float,
) -> Nearest:
    xp, structure, (size, count) = namespace(points), objective.problem.structure, points.shape
    at_once = max(1, _DENSE_NUMBERS // size**2) if size <= DENSE_LIMIT else 1
    if count > at_once:
        spans = [slice(first, first + at_once) for first in range(0, count, at_once)]
        parts = [
            _after_newton_step(objective.select(s), points[:, s], gradient[:, s], start[:, s], reach[s], tolerance)
            for s in spans
        ]
        return Nearest(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))

    step, diagonal, kind, _ = newton_step(objective, points, gradient, longest=reach[0])
    noise = _NOISE * error_scale(points - step, start, diagonal, _NOISE)
    point = _confirmed(objective, points, gradient, step, (abs(step) <= noise).all(axis=0))
    # With no curvature of its own, a parameter may be on a plateau or at a point of inflection.
    is_sure = xp.all(diagonal, axis=0) | structure.is_linear_model | structure.is_quadratic
    if size <= DENSE_LIMIT and (flat := for_numpy(kind == newton.Stationary.flat_minimum)).size:
        is_sure[flat] &= ~was_thrown(objective.select(flat), start[:, flat].astype(float), points[:, flat])
    is_sure |= kind >= newton.Stationary.saddle
    reasons = xp.where(is_sure, xp.asarray(_REASONS)[kind], np.int8(Reason.stalled))
    return Nearest(point, error_scale(point, start, diagonal, tolerance, start.dtype), reasons)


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
    return start if is_traced(start) or objective.swept or np.any(start != start[:, :1]) else start[:, :1]


def is_known(objective: BatchedObjective) -> bool:
    """Whether every run is judged against the exact solution."""
    return is_small(objective.problem) and _has_one_answer(objective)


def _can_trace_search(objective: BatchedObjective) -> bool:
    problem = objective.problem
    has_no_solution = problem.structure.solve is None or bool(objective.swept)
    return has_no_solution and problem.layout.size <= newton.MOST_ELIMINATED and not problem.is_constrained


def _has_one_answer(objective: BatchedObjective) -> bool:
    """Whether the problem's exact solution holds for every run, and is one minimum or none."""
    if objective.problem.structure.solve is None or objective.swept:
        return False
    return objective.problem.solution.optimum is None or objective.problem.solution.degeneracy is None


def _shortest_step(objective: BatchedObjective, params: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and a least length for the Newton step s, since s·(H·d) = g·d along any d. NaN if there is none."""
    # Along a valley of minima both sides are rounding error, so d points a little across it.
    across = 1e-3 * np.sin(1 + np.arange(len(params)) ** 2)
    direction = moved + across[:, None] * abs(moved).max(axis=0)
    gradient, image = objective.derivatives(params, direction)
    largest = abs(image).max(axis=0)
    length = largest * namespace(image).linalg.norm(image / largest, axis=0)
    return gradient, abs((gradient * direction).sum(axis=0)) / length


def _may_be_within(
    objective: BatchedObjective, params: np.ndarray, gradient: np.ndarray, reach: np.ndarray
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
    point = params - step
    left = (objective.gradient(point) * step).sum(axis=0) / (gradient * step).sum(axis=0)  # of the slope
    is_doubtful = ~is_noise & ~(abs(left) <= 0.01)
    point = only_where(is_doubtful, _where_slope_turns, point, objective, params, gradient, step, left)
    # No Newton step lands exactly on a minimum at the origin, so look there.
    is_near_origin = abs(point).max(axis=0) < 0.1 * abs(params).max(axis=0)
    return only_where(is_near_origin, _origin_if_stationary, point, objective, point)


def _where_slope_turns(
    objective: BatchedObjective, params: np.ndarray, gradient: np.ndarray, step: np.ndarray, left: np.ndarray
) -> np.ndarray:
    """On |x|^(m + 1) the minimum is m steps away, and one step leaves (1 − 1/m)^m < 1/e of the slope."""
    whole = step / (1 - math.e * left.clip(0, 1 / 3))
    slope, beyond = ((each * whole).sum(axis=0) for each in (gradient, objective.gradient(params - 2 * whole)))
    return namespace(params).where((abs(left) <= 1 / 3) & (slope * beyond <= 0), params - whole, np.nan)


def _origin_if_stationary(objective: BatchedObjective, point: np.ndarray) -> np.ndarray:
    return namespace(point).where(objective.gradient(0 * point).any(axis=0), point, 0)
