"""What the models fitted to rows share: checked data, b + x·w, reductions and the triangular factor."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd import blas
from jaxgd.buffers import aligned_empty
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, unknown
from jaxgd.names import Tree, as_numbers

REDUCTIONS = ("sum", "mean", "half_mean")
_FACTOR_ROWS = 256
_CACHED_NUMBERS = 2**17
NARROW = 200  # columns


class Bowl(NamedTuple):
    """What solving a problem shows of its Hessian, penalty included, as factors F such that FᵀF is the matrix."""

    steepest: np.ndarray  # over (b, w) of one output: the Hessian nowhere exceeds it
    at_optimum: np.ndarray | None  # over the flat parameters


bowls: WeakKeyDictionary[Problem, Bowl] = WeakKeyDictionary()  # of the problems that have been solved


def row_weight(reduction: str, rows: int) -> float:
    """What each row's loss is multiplied by."""
    if reduction not in REDUCTIONS:
        raise unknown("reduction", reduction, REDUCTIONS)
    return {"sum": 1.0, "mean": 1 / rows, "half_mean": 0.5 / rows}[reduction]


def checked_rows(x: Any, y: Any, reduction: str) -> tuple[np.ndarray, np.ndarray]:
    """Copies of x, as (n,) or (n, d), and y, as (n,), that nobody can change."""
    x, y = as_numbers(x, "x"), as_numbers(y, "y")
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if x.ndim not in (1, 2) or y.ndim != 1:
        raise InputError(f"x must have shape (n,) or (n, d) and y (n,), but they have {x.shape} and {y.shape}")
    if len(x) != len(y):
        raise InputError(f"x and y must have the same length, but x has {len(x)} rows and y has {len(y)}")
    if x.size == 0:
        raise InputError(f"the data is empty: x has shape {x.shape}")
    row_weight(reduction, len(x))
    return _frozen(x), _frozen(y)


def _frozen(array: np.ndarray) -> np.ndarray:
    if not array.flags.writeable and array.flags.owndata:
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    copy.flags.writeable = False
    return copy


def zero_params(x: np.ndarray, intercept: bool, outputs: tuple[int, ...] = ()) -> Tree:
    return {"w": np.zeros(x.shape[1:] + outputs)} | ({"b": np.zeros(outputs)} if intercept else {})


def predict(params: Tree, x: jax.Array, ones: Any = 1.0) -> jax.Array:
    """b + x·w for each row. `ones` is the column that multiplies b."""
    product = jnp.tensordot(x, params["w"], axes=x.ndim - 1)
    return product + ones * params["b"] if "b" in params else product


def penalised(loss: jax.Array, weights: Tree, l2: Any) -> jax.Array:
    """The loss plus l2·‖weights‖²."""
    return loss if l2 is None else loss + l2 * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(weights))


def row_chunks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of rows that stay in the cache."""
    size = _FACTOR_ROWS * max(1, _CACHED_NUMBERS // (_FACTOR_ROWS * columns), columns // 32)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def on_one_thread(rows: int, columns: int) -> AbstractContextManager[Any]:
    """For a pass over many narrow chunks."""
    return blas.one_thread() if columns < NARROW and rows * columns > _CACHED_NUMBERS else nullcontext()


def side_by_side(intercept: bool, *columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns[0]))] * intercept + list(columns))


def triangular_factor(intercept: bool, *columns: np.ndarray) -> np.ndarray:
    """R of the QR of [1 columns…], which has that matrix's inner products without forming them."""
    width = intercept + sum(math.prod(column.shape[1:]) for column in columns)
    factor = np.empty((0, width))
    with on_one_thread(len(columns[0]), width):
        for rows in row_chunks(len(columns[0]), width):
            chunk = side_by_side(intercept, *(column[rows] for column in columns))
            if len(chunk) % _FACTOR_ROWS == 0 and 4 * width < _FACTOR_ROWS:
                # LAPACK is several times faster on many short matrices than on one tall one.
                chunk = np.asarray(np.linalg.qr(chunk.reshape(-1, _FACTOR_ROWS, width), mode="r")).reshape(-1, width)
            factor = np.asarray(np.linalg.qr(np.vstack([factor, chunk]), mode="r"))
    return factor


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
