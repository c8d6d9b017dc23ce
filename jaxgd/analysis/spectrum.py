"""The Hessian's eigenvalues: all of them for a small problem, and both ends for a large one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jaxgd.analysis.preconditioning import preconditioners
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem
from jaxgd.signatures import public
from jaxgd.solvers.eigenvalues import DENSE_LIMIT, decompose, lanczos
from jaxgd.storage.markup import html_prose
from jaxgd.validation import Flag, check_int, validate

# Budgets of work: a count of a program's operations, weighted to be about nanoseconds. No clock is read.
SMALL_BUDGET, LARGE_BUDGET = 2e9, 1e11
ILL_CONDITIONED = 30
_LANCZOS_VECTORS = 24
_CHEAPER_WHOLE = 20  # parameters, up to which the whole spectrum costs less than its top


@dataclass(frozen=True, repr=False)
class Curvature:
    """Eigenvalues in descending order; exactly 0 along a flat direction, and NaN where the solver did not settle.

    Along a run they have a row for each of `steps`, and there are no eigenvectors.
    """

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray | None  # columns, over the flat parameters
    steps: np.ndarray | None = None
    limit: float | None = None  # of preconditioned eigenvalues, above which the optimizer is unstable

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

    def __repr__(self) -> str:
        if self.steps is not None:
            return f"<Curvature along a run: largest from {self.largest[0]:.4g} to {self.largest[-1]:.4g}>"
        return f"<Curvature: largest {self.largest:.4g}, smallest {self.smallest:.4g}>"

    def _repr_html_(self) -> str:
        text = "A curvature is an eigenvalue of the Hessian. The condition number is the largest over the smallest."
        columns: dict[str, Any] = {"step": self.steps} if self.steps is not None else {}
        columns |= {"largest": self.largest, "smallest": self.smallest, "condition number": self.condition}
        rows = list(zip(*(np.ravel(column).tolist() for column in columns.values()), strict=True))
        return html_prose(text, columns=list(columns), rows=rows)


@public
def curvature(
    of: Problem | Run, at: Tree = None, *, samples: int | None = None, count: int = 2, preconditioned: bool = False
) -> Curvature:
    """The eigenvalues and eigenvectors of the loss's Hessian.

    Args:
        of: a problem or a run.
        at: the parameters; by default a run's end, or a problem's optimum or else its start.
        samples: asks for that many points of a run's path.
        count: over 1000 parameters, how many of the largest eigenvalues to find beside the smallest.
        preconditioned: gives those of P⁻¹H, where the run's optimizer divides the gradient by P, and their `limit`.

    Returns:
        A `Curvature`. For d parameters its `eigenvalues` have shape (d,), or (samples, d) along a path.

    >>> from jaxgd import curvature, quadratic
    >>> print(curvature(quadratic([1, 25])).condition)
    25.0
    >>> curvature(quadratic([1, 25]))
    <Curvature: largest 25, smallest 1>
    """
    if not isinstance(of, Problem | Run):
        raise InputError(f"curvature needs a problem or a run, not {of!r:.60}")
    problem = of if isinstance(of, Problem) else of.problem
    objective = BatchedObjective(problem) if isinstance(of, Problem) else of.objective
    count = check_int("count", count, 1, 100)
    preconditioned = validate("preconditioned", preconditioned, Flag)
    if samples is not None or preconditioned:
        if not isinstance(of, Run) or at is not None:
            raise InputError("samples and preconditioners are taken along a run's path, so give a run and no `at`")
        return _along(of, samples, count, preconditioned)
    if isinstance(of, Run):
        default = of.params
    else:
        default = problem.optimum.params if at is None and problem.optimum else problem.start()
    point = problem.layout.flatten(default).astype(float)
    if at is not None:
        problem.layout.assign(point, "", at)
    if not np.isfinite(point).all():
        raise InputError("the run ended at parameters that are not finite; give `at`, or `samples`")
    return spectrum(objective, point, LARGE_BUDGET, count=count)


def _along(run: Run, samples: int | None, count: int, preconditioned: bool) -> Curvature:
    """At the end, if there are no `samples`."""
    wanted = np.array([run.steps])
    if samples is not None:
        wanted = np.linspace(0, run.steps, min(check_int("samples", samples, 2), run.steps + 1))
    rows = np.unique(np.searchsorted(run.path_steps, wanted))
    if preconditioned:
        points, gains, limit = preconditioners(run, rows)
    else:
        points, gains, limit = run.problem.layout.flatten(run.path)[rows], np.ones(len(rows)), None
    found = [spectrum(run.objective, at, LARGE_BUDGET, each, count) for at, each in zip(points, gains, strict=True)]
    if samples is None:
        return replace(found[0], limit=limit)
    return Curvature(np.array([each.eigenvalues for each in found]), None, run.path_steps[rows], limit)


def affordable_products(objective: BatchedObjective, budget: float) -> int:
    """How many Hessian-vector products, with a solver's work on each, fit in the budget."""
    return int(budget / (4 * objective.values.cost.of_tile(1) + 15 * objective.layout.size + 1e5))


def is_dense(objective: BatchedObjective, budget: float) -> bool:
    # An iterative solver would need some dozens of products anyway.
    return objective.layout.size <= min(DENSE_LIMIT, max(4 * _LANCZOS_VECTORS, affordable_products(objective, budget)))


def hessian_at(objective: BatchedObjective, point: np.ndarray) -> np.ndarray:
    return objective.hessians(point[:, None])[..., 0].astype(float)


def _preconditioned_product(
    objective: BatchedObjective, point: np.ndarray, root: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    return root * objective.derivatives(point[:, None], (root * direction)[:, None])[1][:, 0]


def spectrum(
    objective: BatchedObjective, point: np.ndarray, budget: float, gains: np.ndarray | float = 1.0, count: int = 1
) -> Curvature:
    """Of √gains·H·√gains: the Hessian as preconditioned by a step size for each coordinate."""
    root = np.broadcast_to(np.sqrt(gains), point.shape)
    if is_dense(objective, budget):
        return Curvature(*decompose(root[:, None] * hessian_at(objective, point) * root))
    if budget <= SMALL_BUDGET and affordable_products(objective, 2 * budget) < 2 * _LANCZOS_VECTORS:
        return Curvature(np.full(count + 1, np.nan), None)  # Lanczos would overspend on its first vectors alone
    solve = partial(
        lanczos,
        partial(_preconditioned_product, objective, point, root),
        len(point),
        width=_LANCZOS_VECTORS + 2 * count,
        products=affordable_products(objective, budget / 6),  # for each end, as Lanczos adds much work to each
        tolerance=1e-3 if budget > SMALL_BUDGET else 1e-2,
    )
    (top, top_vectors), (bottom, bottom_vectors) = solve(count, "LA"), solve(1, "SA")
    return Curvature(np.append(top, bottom), np.hstack([top_vectors, bottom_vectors]))


def largest_eigenvalue(objective: BatchedObjective, point: np.ndarray, gains: np.ndarray | float = 1.0) -> float:
    """Only the top of `spectrum`, which for a network costs a small part of the whole."""
    if len(point) <= _CHEAPER_WHOLE:
        return spectrum(objective, point, SMALL_BUDGET, gains).largest
    product = partial(_preconditioned_product, objective, point, np.sqrt(gains))
    return lanczos(product, len(point), 1, "LA", width=10, products=500, tolerance=1e-4)[0][0]
