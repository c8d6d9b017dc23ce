"""The Hessian's eigenvalues: all of them for a small problem, and both ends for a large one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgd import blas
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem
from jaxgd.status.newton import DENSE_LIMIT, affordable_products, is_flat, unit_diagonal
from jaxgd.validation import check_int

# Budgets, in nanoseconds of the engine's cost model, so that no answer depends on the clock.
BRIEF, PATIENT = 2e9, 1e11
_LANCZOS_VECTORS = 24
_CHEAPER_WHOLE = 20  # parameters, up to which the whole spectrum costs less than its top


@dataclass(frozen=True)
class Curvature:
    """Eigenvalues in descending order; exactly 0 along a flat direction, and NaN where the solver did not settle.

    Along a run they have a row for each of `steps`, and there are no eigenvectors.
    """

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray | None  # columns, over the flat parameters
    steps: np.ndarray | None = None

    @property
    def largest(self) -> Any:
        return self.eigenvalues.T[0]

    @property
    def smallest(self) -> Any:
        return self.eigenvalues.T[-1]

    @property
    def condition(self) -> Any:
        """The largest over the smallest; infinite unless every direction curves upward."""
        with np.errstate(all="ignore"):
            return np.where(self.smallest <= 0, np.inf, self.largest / self.smallest)[()]


def curvature(of: Problem | Run, at: Tree = None, *, samples: int | None = None, count: int = 2) -> Curvature:
    """The curvature `at` some parameters; by default at a run's end, or a problem's optimum or else its start.

    `samples` asks for that many points of a run's path. Over 1000 parameters, there are the `count` largest
    eigenvalues and the smallest.

    >>> from jaxgd import quadratic
    >>> print(curvature(quadratic([1, 25])).condition)
    25.0
    """
    if not isinstance(of, Problem | Run):
        raise InputError(f"curvature needs a problem or a run, not {of!r:.60}")
    problem = of if isinstance(of, Problem) else of.problem
    landscape = BatchedObjective(problem) if isinstance(of, Problem) else of.objective
    count = check_int("count", count, 1, 100)
    if samples is not None:
        if not isinstance(of, Run) or at is not None:
            raise InputError("samples are taken along a run's path, so give a run and no `at`")
        wanted = np.linspace(0, of.steps, min(check_int("samples", samples, 2), of.steps + 1))
        rows = np.unique(np.searchsorted(of.path_steps, wanted))
        path = problem.layout.flatten(of.path)[rows]
        values = [spectrum(landscape, point, PATIENT, count=count).eigenvalues for point in path]
        return Curvature(np.array(values), None, of.path_steps[rows])
    if isinstance(of, Run):
        default = of.params
    else:
        default = problem.optimum.params if at is None and problem.optimum else problem.start()
    point = problem.layout.flatten(default).astype(float)
    if at is not None:
        problem.layout.assign(point, "", at)
    if not np.isfinite(point).all():
        raise InputError("the run ended at parameters that are not finite; give `at`, or `samples`")
    return spectrum(landscape, point, PATIENT, count=count)


def is_dense(landscape: BatchedObjective, budget: float) -> bool:
    # An iterative solver would need some dozens of products anyway.
    return landscape.layout.size <= min(DENSE_LIMIT, max(4 * _LANCZOS_VECTORS, affordable_products(landscape, budget)))


def slopes(landscape: BatchedObjective, point: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
    """The gradient, and the Hessian times `direction`."""
    return [part[:, 0] for part in landscape.derivatives(point[:, None], direction.reshape(-1, 1))]


def hessian(landscape: BatchedObjective, point: np.ndarray) -> np.ndarray:
    return landscape.hessians(point[:, None])[..., 0].astype(float)


def spectrum(
    landscape: BatchedObjective, point: np.ndarray, budget: float, gains: Any = 1.0, count: int = 1
) -> Curvature:
    """Of √gains·H·√gains, which is what an optimizer with a step size for each coordinate feels."""
    root = np.broadcast_to(np.sqrt(gains), point.shape)
    if is_dense(landscape, budget):
        return decompose(root[:, None] * hessian(landscape, point) * root)

    def product(vector: np.ndarray) -> np.ndarray:
        return root * slopes(landscape, point, root * vector.ravel())[1]

    # Half for each end, and Lanczos works harder on each product than the cost model allows for.
    products = affordable_products(landscape, budget / 6)
    return _ends(product, len(point), count, products, 1e-3 if budget > BRIEF else 1e-2)


def largest_eigenvalues(landscape: BatchedObjective, points: np.ndarray) -> np.ndarray:
    """Only the top of the spectrum at each point, which for a network costs a small part of the whole."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    size = points.shape[1]
    first = np.random.default_rng(0).normal(size=size)

    def largest(point: np.ndarray) -> float:
        if size <= _CHEAPER_WHOLE:
            return decompose(hessian(landscape, point)).largest
        operator = LinearOperator((size, size), lambda vector: slopes(landscape, point, vector)[1], dtype=float)
        try:
            return eigsh(operator, 1, which="LA", v0=first, ncv=10, tol=1e-4, maxiter=100)[0][0]
        except ArpackError:
            return np.nan

    with blas.one_thread():
        return np.array([largest(point) for point in points])


def decompose(matrix: np.ndarray) -> Curvature:
    if not np.isfinite(matrix).all():
        return Curvature(np.full(len(matrix), np.nan), np.full_like(matrix, np.nan))
    scaled, units = unit_diagonal(matrix)
    values, vectors = np.linalg.eigh(scaled)
    flat = is_flat(values)
    if np.any(values[~flat] < 0):
        values, vectors = np.linalg.eigh(matrix)
        values[np.argsort(np.abs(values))[: flat.sum()]] = 0
        return Curvature(values[::-1], vectors[:, ::-1])
    # A square root keeps the small eigenvalues that parameters in very different units would round away.
    vectors, roots, _ = np.linalg.svd(units[:, None] * vectors * np.sqrt(np.where(flat, 0, values)))
    return Curvature(np.where(flat[::-1], 0, roots**2), vectors)


def _ends(product: Any, size: int, count: int, products: int, tol: float) -> Curvature:
    from scipy.sparse import linalg

    values, vectors = np.full(count + 1, np.nan), np.full((size, count + 1), np.nan)
    first, width = np.random.default_rng(0).normal(size=size), min(size, _LANCZOS_VECTORS + 2 * count)
    if not np.isfinite(typical := np.linalg.norm(product(first)) / np.linalg.norm(first)):
        return Curvature(values, vectors)
    if typical == 0:
        return Curvature(np.zeros(count + 1), np.eye(size, count + 1))
    # ARPACK never looks into a null space, and its tolerance has a floor, so shift and scale.
    shift = 1e-8
    operator = linalg.LinearOperator((size, size), lambda v: product(v) / typical + shift * v.ravel(), dtype=float)
    for which, span, wanted in (("LA", slice(count), count), ("SA", slice(count, None), 1)):
        try:
            with blas.one_thread():
                found, directions = linalg.eigsh(
                    operator, wanted, which=which, v0=first, ncv=width, maxiter=max(3, 2 * products // width), tol=tol
                )
        except linalg.ArpackError:
            continue
        values[span] = typical * np.where(np.abs(found - shift) > shift / 100, found - shift, 0)[::-1]
        vectors[:, span] = directions[:, ::-1]
    return Curvature(values, vectors)
