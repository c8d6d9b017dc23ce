"""Newton steps for many runs at once, and what the Hessian says of the point that each leads to."""

from typing import NamedTuple

import numpy as np

from jaxgd import blas
from jaxgd.objective import BatchedObjective
from jaxgd.status.rule import Reason

DENSE_LIMIT = 1000
_FLAT = 100 * np.finfo(float).eps
_SOLVE_NANOSECONDS = 1e9
_FEWEST_ITERATIONS = 300


class Newton(NamedTuple):
    step: np.ndarray  # to be subtracted; NaN where there is none
    curvature: np.ndarray  # of each coordinate, up to a factor
    reason: np.ndarray


def unit_diagonal(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian in units that make its diagonal ±1, where "flat" does not depend on the user's; and those units."""
    diagonal = np.abs(np.einsum("ii...->i...", hessian))
    units = np.sqrt(np.where(diagonal == 0, 1, diagonal))
    return hessian / units / units[:, None], units


def is_flat(eigenvalues: np.ndarray) -> np.ndarray:
    """Which eigenvalues of a Hessian with a unit diagonal, along the last axis, are rounding error."""
    return np.abs(eigenvalues) <= _FLAT * np.abs(eigenvalues).max(axis=-1, keepdims=True)


def affordable_products(landscape: BatchedObjective, nanoseconds: float) -> int:
    """How many Hessian-vector products, with a solver's work on each, fit in this much of the cost model's time."""
    return int(nanoseconds / (4 * landscape.values.cost.of_tile(1) + 15 * landscape.layout.size + 1e5))


def dense(losses: BatchedObjective, params: np.ndarray, gradient: np.ndarray) -> Newton:
    hessian = losses.hessians(params).astype(float)
    curvature = np.abs(np.einsum("iir->ir", hessian))
    hessian, units = unit_diagonal(hessian)
    slope = gradient / units
    is_usable = np.isfinite(hessian).all(axis=(0, 1)) & hessian.any(axis=(0, 1))
    is_usable &= ~np.any(~hessian.any(axis=1) & (gradient != 0), axis=0)  # a straight slope, however gentle
    step, least_pivot = _eliminate(hessian, slope)
    reason = np.full(len(is_usable), Reason.at_minimum, np.int8)
    if (odd := np.flatnonzero(is_usable & ~(least_pivot > 1e-6))).size:
        with blas.one_thread():
            values, vectors = np.linalg.eigh(np.moveaxis(hessian[..., odd], -1, 0))
        parts, flat = np.einsum("rij,ir->rj", vectors, slope[:, odd]), is_flat(values)
        energy = np.sum((curvature * params**2)[:, odd], axis=0)
        noise = _FLAT * np.abs(values).max(axis=1) * np.sqrt(energy)
        is_level = flat & (np.abs(parts) <= noise[:, None])
        step[:, odd] = np.einsum("rij,rj->ir", vectors, np.where(is_level, 0, parts / values))
        # Beside a valley of minima the curvature along it is faintly negative: that is neither a minimum nor a saddle.
        kinds = [values[:, 0] < -1e-3, np.any((values < 0) & ~flat, axis=1), flat.any(axis=1)]
        reason[odd] = np.select(kinds, [Reason.saddle, Reason.crawling, Reason.flat_minimum], Reason.at_minimum)
        if flat.any():
            shares = flat * np.einsum("rij,ir->rj", vectors, (params * units)[:, odd])
            along = np.einsum("rij,rj->ir", vectors, shares) / units[:, odd]
            is_usable[odd] &= ~_is_tail(losses.select(odd), params[:, odd], along, energy)
    return Newton(np.where(is_usable, step / units, np.nan), curvature, reason)


def _is_tail(losses: BatchedObjective, params: np.ndarray, along: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Whether a flat direction is a slope to infinity that has rounded to nothing: level outward, but not inward."""
    inward, here, outward = (losses.loss(params + side * along) for side in (-1, 0, 1))
    return inward - here > 1e3 * np.abs(outward - here) + 1e-10 * (energy + np.abs(here))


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


class _Abandoned(Exception):
    pass


def iterative(losses: BatchedObjective, params: np.ndarray, gradient: np.ndarray, longest: float) -> Newton:
    """For one run, by conjugate gradients. A solve that does not finish, or outgrows `longest`, gives no step."""
    from scipy.sparse import linalg

    size, random = len(params), np.random.default_rng(0)
    # Rows of the Hessian that are far smaller than the rest would hide below any tolerance, so scale them up.
    rows = np.max([np.abs(losses.derivatives(params, random.normal(size=(size, 1)))[1]) for _ in range(3)], axis=0)[
        :, 0
    ]
    curvature = np.where(rows > 0, rows.max() * 1e4 ** np.ceil(np.log10(rows / rows.max()) / 4), 0)
    units, falls = np.sqrt(np.where(rows > 0, curvature, 1)), []

    def product(vector: np.ndarray) -> np.ndarray:
        image = losses.derivatives(params, (vector.ravel() / units)[:, None])[1][:, 0] / units
        if not (bend := vector.ravel() @ image) >= -1e-10 * np.sum(vector**2):
            falls.append(bend)
            raise _Abandoned
        return image

    def solve(target: np.ndarray, longest: float) -> np.ndarray:
        def watch(solution: np.ndarray) -> None:
            if not np.linalg.norm(solution / units) <= longest:
                raise _Abandoned

        most = max(_FEWEST_ITERATIONS, affordable_products(losses, _SOLVE_NANOSECONDS))
        hessian = linalg.LinearOperator((size, size), product, dtype=float)
        try:
            with blas.one_thread():
                solution, unfinished = linalg.cg(hessian, target, rtol=1e-10, maxiter=most, callback=watch)
        except _Abandoned:
            return np.full(size, np.nan)
        return np.where(unfinished, np.nan, solution / units)

    step, reason = np.full(size, np.nan), Reason.at_minimum if rows.all() else Reason.flat_minimum
    if rows.any() and np.isfinite(rows).all() and not gradient[rows == 0].any():
        step = solve(gradient[:, 0] / units, longest)
    # The gradient has no part along a saddle's way down, nor a flat direction, which may hide any distance.
    probe = random.normal(size=size) * (rows > 0)
    if np.isfinite(step).all() and np.isnan(solve(probe, 1e12 * np.linalg.norm(probe / units))).any():
        reason = Reason.saddle if falls else Reason.crawling
    return Newton(step[:, None], curvature[:, None], np.array([reason]))
