"""The exact optimum of logistic and softmax regression by Newton's method, or the reason that there is none."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxgd import machine
from jaxgd.core.builtin import HessianFactors, Optimum, Solution
from jaxgd.core.problem import Problem
from jaxgd.problems import qr

_MOST_ITERATIONS = 200
# In whitened units the curvature starts near 1/4. It falls this low only on the way to infinity.
_VANISHED_CURVATURE = 1e-13
_WARM_START_ROWS = 20_000
_PART_ROWS, _MOST_THREADS = 2**15, 8


class _Model(NamedTuple):
    """The summed loss at some coefficients, with its derivatives."""

    loss: float
    gradient: np.ndarray
    hessian: np.ndarray
    separates: bool


def maximise_likelihood(problem: Problem) -> Solution:
    (x, y), intercept = problem.data, qr.has_intercept(problem)
    others, weight = math.prod(problem.layout.shapes["w"][x.ndim - 1 :]), qr.row_weight(problem)
    factor = qr.triangular_factor(intercept, x)
    ridge = np.sqrt(problem.numbers.get("l2", 0) / weight) * np.eye(factor.shape[1])[int(intercept) :]
    factor = np.vstack([factor, ridge])
    # In this basis the columns are orthonormal, so neither their units nor their correlation matter.
    basis, null = qr.whitening(factor)
    centring = np.eye(others) - (len(problem.layout.shapes["w"]) == x.ndim) / (
        others + 1
    )  # softmax has an axis of classes
    penalty = 2 * np.kron((ridge @ basis).T @ (ridge @ basis), centring)

    def model(theta: np.ndarray, every: int = 1) -> _Model:
        fit = _fit_in_parts(x[::every], y[::every], intercept, basis, theta.reshape(-1, others))
        loss = every * fit.loss + theta @ penalty @ theta / 2
        return _Model(loss, every * fit.gradient + penalty @ theta, every * fit.hessian + penalty, fit.separates)

    def newton(theta: np.ndarray, every: int) -> tuple[np.ndarray, _Model, str | None]:
        here = model(theta, every)
        for _ in range(_MOST_ITERATIONS if theta.size else 0):
            if not penalty.any() and here.separates:
                return theta, here, "separable"
            if not penalty.any() and np.linalg.eigvalsh(here.hessian)[0] < _VANISHED_CURVATURE:
                return theta, here, "partly_separable"
            step = np.linalg.lstsq(here.hessian, here.gradient)[0]
            if np.linalg.norm(step) <= 1e-8 * np.linalg.norm(theta) + 1e-13:
                return theta - step, here, None
            while (there := model(theta - step, every)).loss > here.loss * (1 + 1e-12):
                step /= 2
            theta, here = theta - step, there
        return theta, here, None

    theta = np.zeros(len(penalty))
    if len(y) > 2 * _WARM_START_ROWS:
        rough, _, trouble = newton(theta, len(y) // _WARM_START_ROWS)
        theta = theta if trouble else rough
    theta, end, trouble = newton(theta, 1)
    # Böhning's bound: a row's curvature is at most 1/4 for two classes, and 1/2 for more.
    rows = factor[: len(factor) - len(ridge)] / np.sqrt(2 if others > 1 else 4)
    values, vectors = np.linalg.eigh(end.hessian)
    there = (vectors * np.sqrt(weight * values.clip(0))).T @ np.kron((factor @ basis).T @ factor, np.eye(others))
    steepest = np.sqrt(weight) * np.vstack([rows, np.sqrt(2) * ridge])
    if trouble:
        return Solution(None, trouble, HessianFactors(None, steepest))
    best = qr.least_norm(basis @ theta.reshape(-1, others), null)
    curvature = np.repeat(np.sum(factor**2, axis=0), others)
    return Solution(
        Optimum(problem.layout.unflatten(best.ravel()), float(weight * end.loss)),
        qr.degeneracy(null, len(y)),
        HessianFactors(problem.layout.unflatten(curvature), steepest, there),
    )


def _fit_in_parts(x: np.ndarray, y: np.ndarray, intercept: bool, basis: np.ndarray, theta: np.ndarray) -> _Model:
    """A long table with few coefficients is shared among threads, in parts that do not depend on their number."""
    with qr.on_one_thread(len(y), len(basis)):
        if len(y) <= _PART_ROWS or theta.size >= qr.NARROW:
            return _fit(x, y, intercept, basis, theta)
        parts = [slice(first, first + _PART_ROWS) for first in range(0, len(y), _PART_ROWS)]
        with ThreadPoolExecutor(min(machine.cores(), _MOST_THREADS)) as pool:
            fits = pool.map(lambda rows: _fit(x[rows], y[rows], intercept, basis, theta), parts)
            losses, gradients, hessians, separates = zip(*fits, strict=True)
    return _Model(sum(losses), np.sum(gradients, axis=0), np.sum(hessians, axis=0), all(separates))


def _fit(x: np.ndarray, y: np.ndarray, intercept: bool, basis: np.ndarray, theta: np.ndarray) -> _Model:
    size, others = theta.shape
    loss, gradient, hessian, separates = 0.0, np.zeros(theta.shape), np.zeros(theta.shape * 2), True
    for rows in qr.row_chunks(len(y), len(basis)):
        design = basis.T @ qr.side_by_side(intercept, x[rows]).T
        logits = np.vstack([np.zeros(design.shape[1]), theta.T @ design])
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        chosen = y[rows] == np.arange(others + 1)[:, None]
        probability = odds / odds.sum(axis=0)
        # 1 − p as the sum of the other classes' shares, which keeps its digits when p is near 1.
        complement = (1 - np.eye(others + 1)) @ probability
        loss += np.sum(np.log(odds.sum(axis=0))) - np.sum(logits * chosen)
        separates &= bool(np.all(chosen | (logits < -1e-6)))
        gradient += design @ np.where(chosen, -complement, probability)[1:].T
        for first, second in zip(*np.triu_indices(others), strict=True):
            partner = complement[first + 1] if first == second else -probability[second + 1]
            hessian[:, first, :, second] += (design * (probability[first + 1] * partner)) @ design.T
            hessian[:, second, :, first] = hessian[:, first, :, second]
    return _Model(loss, gradient.ravel(), hessian.reshape(size * others, size * others), separates)
