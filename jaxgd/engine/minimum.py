"""Finds the minimum that a run is near: the problem's known optimum, or else by a Newton step."""

from typing import Any

import jax
import numpy as np

from jaxgd import status
from jaxgd.engine.landscape import Landscape, Numbers
from jaxgd.problems import Problem
from jaxgd.status import Nearest, Reason

DENSE_LIMIT = 1000
_DENSE_NUMBERS = 2**21
# An optimum that costs fewer multiplications than this is simply computed, needed or not.
_CHEAP_SOLUTION = 1e7
_MOST_ITERATIONS = 300
_FLAT = 100 * np.finfo(float).eps


def is_solvable(problem: Problem, landscape: Landscape) -> bool:
    """Whether the problem's own solution holds for every run, and is at hand or cheap."""
    work = sum(np.size(leaf) for leaf in jax.tree.leaves(landscape.problem.data)) * problem.layout.size
    is_at_hand = "solution" in vars(problem) or work < _CHEAP_SOLUTION
    return problem.solve is not None and not landscape.swept and is_at_hand


def unit_diagonal(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian in units that make its diagonal ±1, where "flat" does not depend on the user's; and those units."""
    diagonal = np.abs(np.einsum("ii...->i...", hessian))
    units = np.sqrt(np.where(diagonal == 0, 1, diagonal))
    return hessian / units / units[:, None], units


def is_flat(eigenvalues: np.ndarray) -> np.ndarray:
    """Which eigenvalues of a Hessian with a unit diagonal, along the last axis, are rounding error."""
    return np.abs(eigenvalues) <= _FLAT * np.abs(eigenvalues).max(axis=-1, keepdims=True)


def nearest(
    problem: Problem,
    landscape: Landscape,
    params: np.ndarray,
    start: np.ndarray,
    numbers: Numbers,
    tolerance: float,
    **where: Any,
) -> Nearest:
    """The stationary point within `tolerance` of each run, if there may be one."""
    count = params.shape[1]
    found = Nearest(np.full_like(params, np.nan), np.ones_like(params), np.full(count, Reason.at_minimum, np.int8))
    runs = np.flatnonzero(np.isfinite(params).all(axis=0))

    def of(runs: np.ndarray) -> Numbers:
        return {name: values[runs] for name, values in numbers.items()}

    gradient = np.zeros_like(params)
    is_known = is_solvable(problem, landscape) and problem.solution.degeneracy not in ("collinear", "underdetermined")
    if runs.size and not is_known:
        gradient[:, runs], least = _least_distance(landscape, params[:, runs], of(runs), where)
        runs = runs[least <= 2 * tolerance * np.linalg.norm(np.maximum(abs(params), abs(start))[:, runs], axis=0)]
    if runs.size and problem.solve and not landscape.swept:
        optimum, degeneracy, curvature = problem.solution
        if optimum is None:
            return found
        if degeneracy is None:
            point, curvature = (problem.layout.flatten(tree)[:, None] for tree in (optimum.params, curvature))
            scale = status.error_scale(point, start if not point.any() else start[:, :1], curvature, 0.0)
            return Nearest(np.broadcast_to(point, params.shape), np.broadcast_to(scale, params.shape), found.reason)

    size, resolution = len(params), float(np.finfo(params.dtype).eps)
    at_once = max(1, _DENSE_NUMBERS // size**2)
    for first in range(0, len(runs), at_once):
        some = runs[first : first + at_once]
        here, slope, its_numbers = params[:, some], gradient[:, some], of(some)
        solve = _dense_newton if size <= DENSE_LIMIT else _iterative_newton
        step, curvature, found.reason[some] = solve(landscape, here, slope, its_numbers, where)
        point = (here - step).astype(params.dtype)
        scale = status.error_scale(point, start[:, some], curvature, resolution**0.75)
        # On a steep wall the Newton step is short too, but the slope at its end is still a third of what it was.
        remaining = landscape.derivatives(point, step, its_numbers, **where)[0]
        is_confirmed = np.abs(np.sum(remaining * step, axis=0)) <= np.abs(np.sum(slope * step, axis=0)) / 3
        is_confirmed |= np.all(np.abs(step) <= resolution**0.4 * scale, axis=0)
        found.point[:, some], found.scale[:, some] = np.where(is_confirmed, point, np.nan), scale
    return found


def _least_distance(
    landscape: Landscape, params: np.ndarray, numbers: Numbers, where: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and the distance to the lowest point along it, which no Newton step is shorter than."""
    gradient = landscape.derivatives(params, params, numbers, **where)[0]
    largest = np.abs(gradient).max(axis=0)
    direction = gradient / np.where(largest > 0, largest, 1)
    bend = np.sum(direction * landscape.derivatives(params, direction, numbers, **where)[1], axis=0)
    return gradient, np.where(largest == 0, 0, largest * np.linalg.norm(direction, axis=0) ** 3 / np.abs(bend))


def _dense_newton(
    landscape: Landscape, params: np.ndarray, gradient: np.ndarray, numbers: Numbers, where: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    hessian = landscape.hessians(params, numbers, **where).astype(np.float64)
    curvature = np.einsum("iir->ir", hessian)
    # With a unit diagonal, "flat" does not depend on the parameters' units.
    units = np.sqrt(np.where(curvature == 0, 1, np.abs(curvature)))
    hessian, slope = hessian / units / units[:, None], gradient / units
    is_usable = np.isfinite(hessian).all(axis=(0, 1)) & hessian.any(axis=(0, 1))
    resolution = float(np.finfo(params.dtype).eps)
    step, least_pivot = _eliminate(hessian, slope)
    reason = np.full(len(is_usable), Reason.at_minimum, np.int8)
    if (odd := is_usable & ~(least_pivot > resolution**0.4)).any():
        values, vectors = np.linalg.eigh(np.moveaxis(hessian[..., odd], -1, 0))
        parts = np.einsum("rij,ir->rj", vectors, slope[:, odd])
        largest = np.abs(values).max(axis=1, keepdims=True)
        is_flat = np.abs(values) <= 1000 * resolution * largest
        noise = 1000 * resolution * largest * np.linalg.norm((params * units)[:, odd], axis=0)[:, None]
        step[:, odd] = np.einsum("rij,rj->ir", vectors, np.where(is_flat & (np.abs(parts) <= noise), 0, parts / values))
        falls = np.any((values < 0) & ~is_flat, axis=1)
        # Beside a valley of minima the curvature along it is faintly negative: that is neither a minimum nor a saddle.
        kinds = [values[:, 0] < -1e-3, falls, is_flat.any(axis=1)]
        reason[odd] = np.select(kinds, [Reason.saddle, Reason.crawling, Reason.flat_minimum], Reason.at_minimum)
    return np.where(is_usable, step / units, np.nan), curvature, reason


def _eliminate(matrices: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve along the first axes for all runs at once. All pivots are positive only if a matrix is definite."""
    rows, pivots = np.concatenate([matrices, vectors[:, None]], axis=1), np.zeros(vectors.shape)
    if len(vectors) <= 16:  # beyond that, LAPACK one matrix at a time is faster
        for k in range(len(rows)):
            pivots[k] = rows[k, k]
            scaled = rows[k] / pivots[k]
            rows -= rows[:, k, None] * scaled
            rows[k] = scaled
    return rows[:, -1], pivots.min(axis=0)


def _iterative_newton(
    landscape: Landscape, params: np.ndarray, gradient: np.ndarray, numbers: Numbers, where: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one run. A solve that does not finish gives no step, so the run is not called converged."""
    from scipy.sparse import linalg

    def product(vector: np.ndarray) -> np.ndarray:
        return landscape.derivatives(params, vector.reshape(-1, 1), numbers, **where)[1].astype(np.float64)

    size = len(params)
    hessian = linalg.LinearOperator((size, size), product, dtype=np.float64)
    step, unfinished = linalg.cg(hessian, gradient[:, 0], rtol=1e-10, maxiter=_MOST_ITERATIONS)
    reason = Reason.at_minimum
    if not unfinished:
        # The gradient has no part along a saddle's way down, so solve again from a random direction.
        probe, images = np.random.default_rng(0).normal(size=size), []
        linalg.cg(hessian, probe, rtol=1e-10, maxiter=_MOST_ITERATIONS, callback=lambda x: images.append(x @ probe))
        # With a positive definite Hessian these rise at every iteration.
        if not np.all(np.diff([0, *images]) >= -1e-8 * np.abs(images)):
            reason = Reason.saddle
        elif len(images) == _MOST_ITERATIONS:  # flat directions, which may hide any distance
            reason = Reason.crawling
    return np.where(unfinished, np.nan, step)[:, None], np.ones_like(params), np.array([reason])
