"""Newton's method: the step from a dense Hessian or from its products, and the damped iteration."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from jaxgd import blas
from jaxgd.masks import for_numpy, namespace
from jaxgd.solvers.conjugate_gradients import Ending, conjugate_gradients
from jaxgd.solvers.eigenvalues import FLAT, Product, is_flat, unit_diagonal

MOST_ELIMINATED = 16  # parameters; beyond that, LAPACK one matrix at a time is faster
_MOST_HALVINGS = 60


class Stationary(IntEnum):
    """What the Hessian says of the point that a step leads to."""

    minimum = 0
    flat_minimum = 1
    unknown = 2
    saddle = 3
    not_examined = 4  # in a trace, which finds no eigenvalues


class Step(NamedTuple):
    """The last axis is the point."""

    step: np.ndarray  # to be subtracted; NaN where there is none
    diagonal: np.ndarray  # the Hessian's, in size and up to a factor
    kind: np.ndarray  # of `Stationary`
    flat_part: np.ndarray  # of the point: its projection on the directions with no curvature


def dense_step(hessians: np.ndarray, gradients: np.ndarray, points: np.ndarray) -> Step:
    """The step to the stationary point of each quadratic model. `hessians` is (parameters, parameters, points)."""
    xp, diagonal = namespace(hessians), abs(hessians.diagonal().T)
    hessians, units = unit_diagonal(hessians)
    slopes = gradients / units
    is_usable = xp.isfinite(hessians).all(axis=(0, 1)) & hessians.any(axis=(0, 1))
    is_usable &= ~(~hessians.any(axis=1) & (gradients != 0)).any(axis=0)  # a straight slope, however gentle
    step, is_definite = _gauss_jordan(hessians, slopes)
    kind = xp.where(is_usable & ~is_definite, Stationary.not_examined, Stationary.minimum)
    flat_part = np.zeros(points.shape)
    if (others := for_numpy(kind == Stationary.not_examined)).size:
        with blas.one_thread():
            values, vectors = np.linalg.eigh(np.moveaxis(hessians[..., others], -1, 0))
        parts, place = (np.einsum("rij,ir->rj", vectors, x[:, others]) for x in (slopes, points * units))
        flat, size = is_flat(values), np.sqrt(np.sum((diagonal * points**2)[:, others], axis=0))
        is_level = flat & (np.abs(parts) <= (FLAT * np.abs(values).max(axis=1) * size)[:, None])
        step[:, others] = np.einsum("rij,rj->ir", vectors, np.where(is_level, 0, parts / values))
        flat_part[:, others] = np.einsum("rij,rj->ir", vectors, np.where(flat, place, 0)) / units[:, others]
        kind[others] = np.where(flat.any(axis=1), Stationary.flat_minimum, Stationary.minimum)
        # Beside a valley of minima the curvature along it is faintly negative: that is neither a minimum nor a saddle.
        kind[others[np.any((values < 0) & ~flat, axis=1)]] = Stationary.unknown
        kind[others[values[:, 0] < -1e-3]] = Stationary.saddle
    return Step(xp.where(is_usable, step / units, np.nan), diagonal, kind, flat_part)


def _gauss_jordan(matrices: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solutions of small systems, and which of them hold because the matrix is clearly positive definite."""
    if len(vectors) > MOST_ELIMINATED:
        return np.zeros(vectors.shape), np.zeros(vectors.shape[1], bool)
    xp, pivots = namespace(matrices), []
    rows = list(xp.concatenate([matrices, vectors[:, None]], axis=1))
    for k in range(len(rows)):
        pivots.append(rows[k][k])
        scaled = rows[k] / pivots[k]
        rows = [scaled if n == k else row - row[k] * scaled for n, row in enumerate(rows)]
    return xp.stack([row[-1] for row in rows]), xp.stack(pivots).min(axis=0) > 1e-6


def iterative_step(product: Product, gradient: np.ndarray, longest: float, iterations: int) -> Step:
    """For one point, as a column. A solve that does not finish, or outgrows `longest`, gives no step."""
    random = np.random.default_rng(0)
    # Rows of the Hessian that are far smaller than the rest would hide below any tolerance, so scale them up.
    rows = np.max([np.abs(product(random.normal(size=gradient.shape))) for _ in range(3)], axis=0)
    diagonal = np.where(rows > 0, rows.max() * 1e4 ** np.ceil(np.log10(rows / rows.max()) / 4), 0)
    units = np.sqrt(np.where(rows > 0, diagonal, 1))

    def solve(target: np.ndarray, longest: float) -> tuple[np.ndarray, np.ndarray]:
        return conjugate_gradients(
            lambda vector, _: product(vector),
            target,
            iterations=iterations,
            tolerance=1e-10,
            longest=longest,
            units=units,
        )

    step, kind = np.full(gradient.shape, np.nan), Stationary.minimum if rows.all() else Stationary.flat_minimum
    if rows.any() and np.isfinite(rows).all() and not gradient[rows == 0].any():
        solution, (ending,) = solve(gradient, longest)
        if ending == Ending.solved:
            # The gradient has no part along a saddle's way down, nor a flat direction, which may hide any distance.
            step, target = solution, np.where(rows > 0, random.normal(size=gradient.shape), 0)
            _, (ending,) = solve(target * units, float(1e12 * np.linalg.norm(target / units)))
            if ending != Ending.solved:
                kind = Stationary.saddle if ending == Ending.curves_down else Stationary.unknown
    return Step(step, diagonal, np.array([kind]), np.zeros(gradient.shape))


def downhill_step(hessian: np.ndarray, gradient: np.ndarray, point: np.ndarray) -> np.ndarray | None:
    """For one point, with each eigenvalue taken as positive. None at a saddle and on a straight slope."""
    hessian, units = unit_diagonal(hessian)
    if not np.isfinite(hessian).all() or not hessian.any():
        return None
    values, vectors = np.linalg.eigh(hessian)
    parts, flat = vectors.T @ (gradient / units), is_flat(values)
    step, size = vectors[:, ~flat] @ (parts[~flat] / np.abs(values[~flat])), np.linalg.norm(point * units)
    is_saddle = values[0] < -1e-6 and np.linalg.norm(step) <= 1e-5 * size
    is_slope = np.linalg.norm(parts[flat]) > 1e-8 * max(size, np.linalg.norm(parts))
    return None if is_saddle or is_slope else step / units


def minimise(
    loss: Callable[[np.ndarray], float],
    step_at: Callable[[np.ndarray], np.ndarray | None],
    is_negligible: Callable[[np.ndarray, np.ndarray], bool],
    point: np.ndarray,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Damped Newton's method: each step is halved until the loss does not rise.

    Returns the last point and the step that remains. That is 0 once `is_negligible(step, point)`, and None
    if `step_at` gave none or no share of it helped.
    """
    here, step = loss(point), None
    for _ in range(iterations):
        if (step := step_at(point)) is None:
            break
        if is_negligible(step, point):
            return point - step, np.zeros_like(step)
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            if (there := loss(point - share * step)) <= here + 1e-12 * abs(here):
                break
        else:
            return point, None
        point, here = point - share * step, there
    return point, step
