"""The triangular factor of a linear model's data, by which least squares is compressed and solved exactly."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxgd import blas, machine
from jaxgd.core import losses
from jaxgd.core.builtin import BuiltIn, HessianFactors, Optimum, Solution
from jaxgd.core.problem import Problem
from jaxgd.names import Tree

_FACTOR_ROWS = 256
_CACHED_NUMBERS = 2**17
_CHUNKS_IN_PART = 16
NARROW = 200  # columns
_MOST_REFINED = 100_000  # numbers, as extended precision is slow
_WORST_REFINED = 1e7  # past this condition number, the refining step itself is in doubt


def row_weight(problem: Problem) -> float:
    """What each row's loss is multiplied by."""
    return losses.REDUCTIONS[problem.loss.reduction](problem.rows)  # type: ignore[attr-defined]


def has_intercept(problem: Problem) -> bool:
    return "b" in problem.layout.shapes


def row_chunks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of rows that stay in the cache."""
    size = _FACTOR_ROWS * max(1, _CACHED_NUMBERS // (_FACTOR_ROWS * columns), columns // 32)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def on_one_thread(rows: int, columns: int) -> AbstractContextManager[Any]:
    """For a pass over many narrow chunks."""
    return blas.one_thread() if columns < NARROW and rows * columns > _CACHED_NUMBERS else nullcontext()


def side_by_side(intercept: bool, *columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns[0])), *columns] if intercept else columns)


def triangular_factor(intercept: bool, *columns: np.ndarray) -> np.ndarray:
    """R of the QR of [1 columns…], which has that matrix's inner products, by tall-skinny QR (TSQR)."""
    width = intercept + sum(math.prod(column.shape[1:]) for column in columns)
    chunks = list(row_chunks(len(columns[0]), width))
    # The parts depend on the shape alone, so that the rounding does not depend on the cores.
    size = _CHUNKS_IN_PART if width < NARROW else len(chunks)
    factors = [np.empty((0, width))] * math.ceil(len(chunks) / size)

    def factorise(part: int) -> None:
        for rows in chunks[part * size : (part + 1) * size]:
            chunk = side_by_side(intercept, *(column[rows] for column in columns))
            if len(chunk) % _FACTOR_ROWS == 0 and 4 * width < _FACTOR_ROWS:
                # LAPACK is several times faster on many short matrices than on one tall one.
                chunk = np.asarray(np.linalg.qr(chunk.reshape(-1, _FACTOR_ROWS, width), mode="r")).reshape(-1, width)
            factors[part] = np.asarray(np.linalg.qr(np.vstack([factors[part], chunk]), mode="r"))

    with on_one_thread(len(columns[0]), width):
        machine.map_on_threads(factorise, range(len(factors)))
        return factors[0] if len(factors) == 1 else np.asarray(np.linalg.qr(np.vstack(factors), mode="r"))


def whitening(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(basis, null): `factor @ basis` is orthonormal and `factor @ null` is zero, whatever the columns' units."""
    norms = np.linalg.norm(factor, axis=0)
    norms[norms == 0] = 1
    _, singular, directions = np.linalg.svd(factor / norms)
    rank = int(np.sum(singular > 1e-13 * singular[0]))
    directions = directions.T / norms[:, None]
    return directions[:, :rank] / singular[:rank], directions[:, rank:]


def least_norm(coefficients: np.ndarray, null: np.ndarray) -> np.ndarray:
    return coefficients - null @ np.linalg.lstsq(null, coefficients)[0] if null.size else coefficients


def degeneracy(null: np.ndarray, rows: int) -> str | None:
    return None if not null.size else "underdetermined" if rows < len(null) else "collinear"


@dataclass(frozen=True)
class CompressedLeastSquares(BuiltIn):
    """‖R·(b, w, −1)‖², where R is the triangular factor of [1 x y]. Its last row is the loss that no line removes."""

    kind = "least_squares"

    def __call__(self, params: Tree, data: Tree, l2: chex.Numeric | None = None) -> jax.Array:
        ones, x, y, residual = data
        predictions = losses.linear({"w": params["w"]}, x)
        if "b" in params:
            predictions += ones * params["b"]
        return jnp.sum(losses.squared_error(predictions, y)) + residual**2 + losses.l2_penalty(params["w"], l2)


def compress_least_squares(problem: Problem) -> Problem:
    """The problem with one row for each parameter. Unlike XᵀX, the factor loses no digits to cancellation."""
    size, x = problem.layout.size, problem.data[0]
    if len(x) <= size + 1:
        return problem
    factor = _weighted_factor(problem)
    # Where the data's symmetry makes a gradient exactly 0, rounding must not: Adagrad would take a whole step.
    factor = np.where(np.abs(factor) > 8 * np.finfo(float).eps * np.linalg.norm(factor, axis=0), factor, 0)
    columns = factor[:size, int(has_intercept(problem)) : size].reshape(size, *x.shape[1:])
    data = (factor[:size, 0], columns, factor[:size, size], factor[size, size])
    return replace(problem, loss=CompressedLeastSquares(), data=data)


def solve_least_squares(problem: Problem) -> Solution:
    size, factor = problem.layout.size, _known_factor(problem)
    if l2 := problem.numbers.get("l2"):
        penalty = np.sqrt(l2) * np.eye(size, size + 1)[int(has_intercept(problem)) :]
        factor = np.asarray(np.linalg.qr(np.vstack([factor, penalty]), mode="r"))
    design, target = factor[:, :size], factor[:, size]
    basis, null = whitening(design)
    norms = np.linalg.norm(design, axis=0)
    if null.size:
        best = least_norm(basis @ ((design @ basis).T @ target), null)
    else:
        best = np.linalg.solve(design[:size], target[:size])
        if problem.rows * size <= _MOST_REFINED and np.linalg.norm(basis * norms[:, None]) < _WORST_REFINED:
            best -= basis @ (basis.T @ _half_gradient(problem, best))
    # A coefficient whose whole effect is below the target's rounding is 0.
    best[np.abs(best) * norms <= np.finfo(float).eps * np.linalg.norm(target)] = 0
    optimum = Optimum(problem.layout.unflatten(best), float(np.sum((design @ best - target) ** 2)))
    hessian = HessianFactors(problem.layout.unflatten(norms**2), np.sqrt(2) * design, np.sqrt(2) * design)
    return Solution(optimum, degeneracy(null, problem.rows), hessian)


def _weighted_factor(problem: Problem) -> np.ndarray:
    return np.sqrt(row_weight(problem)) * triangular_factor(has_intercept(problem), *problem.data)


def _known_factor(problem: Problem) -> np.ndarray:
    """Put together from the compressed problem, which saves a second pass over the rows."""
    if problem.compressed is problem:
        return _weighted_factor(problem)
    ones, x, y, residual = problem.compressed.data
    rows = np.column_stack([ones, x, y] if has_intercept(problem) else [x, y])
    return np.vstack([rows, np.append(np.zeros(len(y)), residual)])


def _half_gradient(problem: Problem, point: np.ndarray) -> np.ndarray:
    """In extended precision, so that one step of iterative refinement wins back the digits that the factor lost.

    On Windows and Apple silicon `longdouble` is float64, and the step keeps about the factor's own accuracy.
    """
    (x, y), intercept = problem.data, has_intercept(problem)
    rows = side_by_side(intercept, x).astype(np.longdouble)
    gradient = row_weight(problem) * ((rows @ point - y) @ rows)
    gradient[int(intercept) :] += problem.numbers.get("l2", 0) * point[int(intercept) :]
    return gradient.astype(float)
