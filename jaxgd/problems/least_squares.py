"""Linear regression."""

from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.core.problem import Optimum, Problem, Solution, built_in
from jaxgd.names import Tree
from jaxgd.problems import linear

_MOST_REFINED = 100_000  # numbers, as extended precision is slow
_WORST_REFINED = 1e7  # past this condition number, the step itself is in doubt
_factors: WeakKeyDictionary[Problem, np.ndarray] = WeakKeyDictionary()


@built_in
def least_squares(x: Any, y: Any, reduction: str = "mean", *, intercept: bool = True, l2: float = 0) -> Problem:
    """The squared error of y ≈ b + x·w, reduced over the rows, plus l2·‖w‖².

    >>> line = least_squares([0, 1, 2], [1, 3, 5]).optimum
    >>> print(round(line.params["b"], 9), round(line.params["w"], 9))
    1.0 2.0
    """
    x, y = linear.checked_rows(x, y, reduction)
    problem = Problem(
        _loss(reduction),
        linear.zero_params(x, intercept),
        (x, y),
        predict=linear.predict,
        kind="least_squares",
        solve=partial(_solve, reduction),
        shrink=partial(_shrink, reduction),
    )
    return problem.with_numbers(l2=l2) if l2 else problem


@cache
def _loss(reduction: str) -> Any:
    def squared_error(params: Tree, data: Tree, l2: Any = None) -> jax.Array:
        x, y = data
        total = jnp.sum((linear.predict(params, x) - y) ** 2)
        return linear.penalised(linear.row_weight(reduction, len(y)) * total, params["w"], l2)

    return squared_error


def _factored_error(params: Tree, data: Tree, l2: Any = None) -> jax.Array:
    ones, x, y, unexplained = data
    return linear.penalised(jnp.sum((linear.predict(params, x, ones) - y) ** 2) + unexplained, params["w"], l2)


def _factor(reduction: str, problem: Problem) -> np.ndarray:
    """A small matrix F such that the loss, without its penalty, is ‖F·(b, w, −1)‖²."""
    if problem not in _factors:
        x, y = problem.data
        weight = linear.row_weight(reduction, len(y))
        _factors[problem] = np.sqrt(weight) * linear.triangular_factor("b" in problem.init, x, y)
    return _factors[problem]


def _shrink(reduction: str, problem: Problem) -> Problem:
    size, x = problem.layout.size, problem.data[0]
    if len(x) <= size + 1:
        return problem
    factor = _factor(reduction, problem)
    # Where the data's symmetry makes a gradient exactly 0, rounding must not: Adagrad would take a whole step.
    factor = np.where(np.abs(factor) > 8 * np.finfo(float).eps * np.linalg.norm(factor, axis=0), factor, 0)
    columns = factor[:size, int("b" in problem.init) : size].reshape(size, *x.shape[1:])
    data = (factor[:size, 0], columns, factor[:size, size], factor[size, size] ** 2)
    return replace(problem, loss=_factored_error, data=data, solve=None, shrink=None)


def _half_gradient(reduction: str, problem: Problem, point: np.ndarray) -> np.ndarray:
    """In extended precision, so that one Newton step wins back the digits that the factor's rounding lost."""
    (x, y), intercept = problem.data, "b" in problem.init
    rows = linear.side_by_side(intercept, x).astype(np.longdouble)
    gradient = linear.row_weight(reduction, len(y)) * ((rows @ point - y) @ rows)
    gradient[int(intercept) :] += problem.numbers.get("l2", 0) * point[int(intercept) :]
    return gradient.astype(float)


def _solve(reduction: str, problem: Problem) -> Solution:
    size, factor = problem.layout.size, _factor(reduction, problem)
    if l2 := problem.numbers.get("l2"):
        penalty = np.sqrt(l2) * np.eye(size, size + 1)[int("b" in problem.init) :]
        factor = np.asarray(np.linalg.qr(np.vstack([factor, penalty]), mode="r"))
    design, target = factor[:, :size], factor[:, size]
    linear.bowls[problem] = linear.Bowl(np.sqrt(2) * design, np.sqrt(2) * design)
    basis, null = linear.whitening(design)
    if null.size:
        best = linear.least_norm(basis @ ((design @ basis).T @ target), null)
    else:
        best = np.linalg.solve(design[:size], target[:size])
        condition = np.linalg.norm(basis * np.linalg.norm(design, axis=0)[:, None])
        if problem.rows * size <= _MOST_REFINED and condition < _WORST_REFINED:
            best -= basis @ (basis.T @ _half_gradient(reduction, problem, best))
    # A coefficient whose whole effect is below the target's rounding is 0.
    norms = np.linalg.norm(design, axis=0)
    best[np.abs(best) * norms <= np.finfo(float).eps * np.linalg.norm(target)] = 0
    optimum = Optimum(problem.layout.unflatten(best), float(np.sum((design @ best - target) ** 2)))
    return Solution(optimum, linear.degeneracy(null, len(problem.data[1])), problem.layout.unflatten(norms**2))
