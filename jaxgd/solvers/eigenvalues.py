"""Eigenvalues of a symmetric matrix: all of them if it is dense, or one end of them by Lanczos's method."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from jaxgd import blas
from jaxgd.masks import namespace

Product = Callable[[np.ndarray], np.ndarray]
DENSE_LIMIT = 1000  # parameters
FLAT = 100 * np.finfo(float).eps


def unit_diagonal(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian in units that make its diagonal ±1, where "flat" does not depend on the user's; and those units."""
    xp = namespace(hessian)
    diagonal = abs(hessian.diagonal().T)
    units = xp.sqrt(xp.where(diagonal == 0, 1, diagonal))
    return hessian / units / units[:, None], units


def is_flat(eigenvalues: np.ndarray) -> np.ndarray:
    """Which eigenvalues of a Hessian with a unit diagonal, along the last axis, are rounding error."""
    return np.abs(eigenvalues) <= FLAT * np.abs(eigenvalues).max(axis=-1, keepdims=True)


def decompose(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues in descending order, exactly 0 along a flat direction, and the eigenvectors as columns."""
    if not np.isfinite(matrix).all():
        return np.full(len(matrix), np.nan), np.full_like(matrix, np.nan)
    scaled, units = unit_diagonal(matrix)
    values, vectors = np.linalg.eigh(scaled)
    flat = is_flat(values)
    if np.any(values[~flat] < 0):
        values, vectors = np.linalg.eigh(matrix)
        values[np.argsort(np.abs(values))[: flat.sum()]] = 0
        return values[::-1], vectors[:, ::-1]
    # A square root keeps the small eigenvalues that parameters in very different units would round away.
    vectors, roots, _ = np.linalg.svd(units[:, None] * vectors * np.sqrt(np.where(flat, 0, values)))
    return np.where(flat[::-1], 0, roots**2), vectors


def lanczos(
    product: Product, size: int, count: int, end: Literal["LA", "SA"], *, width: int, products: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """As `decompose`, for the `count` largest ("LA") or smallest ("SA"), from a basis of `width` vectors.

    They are NaN if they do not settle within about so many `products`.
    """
    from scipy.sparse import linalg

    unknown = np.full(count, np.nan), np.full((size, count), np.nan)
    first, width = np.random.default_rng(0).normal(size=size), min(size, width)
    typical = np.linalg.norm(product(first)) / np.linalg.norm(first)
    if not np.isfinite(typical):
        return unknown
    if typical == 0:
        return np.zeros(count), np.eye(size, count)
    # ARPACK never looks into a null space, and its tolerance has a floor, so shift and scale.
    shift, restarts = 1e-8, max(3, 2 * products // width)
    operator = linalg.LinearOperator((size, size), lambda v: product(v) / typical + shift * v, dtype=float)
    try:
        with blas.one_thread():
            values, vectors = linalg.eigsh(
                operator, count, which=end, v0=first, ncv=width, maxiter=restarts, tol=tolerance
            )
    except linalg.ArpackError:
        return unknown
    return typical * np.where(np.abs(values - shift) > shift / 100, values - shift, 0)[::-1], vectors[:, ::-1]
