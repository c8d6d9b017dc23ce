"""The exact optimum of logistic and softmax regression by Newton's method, or the reason that there is none."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxgd import blas, machine
from jaxgd.core.builtin import HessianFactors, Optimum, Solution
from jaxgd.core.problem import Problem
from jaxgd.problems import qr
from jaxgd.solvers import newton

_MOST_ITERATIONS = 200
# In whitened units the curvature starts near 1/4. It falls this low only on the way to infinity.
_VANISHED_CURVATURE = 1e-13
_WARM_START_ROWS = 20_000
_PART_ROWS, _MOST_THREADS = 2**15, 8
_MOST_TESTED = 500  # parameters, for separability
_MOST_SAMPLES = 12


class _Evaluation(NamedTuple):
    """The summed loss at some coefficients, with its derivatives."""

    loss: float
    gradient: np.ndarray
    hessian: np.ndarray
    separates: bool


def outputs(problem: Problem) -> int:
    """How many linear functions of x a linear model has: one fewer than its classes."""
    return math.prod(problem.layout.shapes["w"][problem.data[0].ndim - 1 :])


def maximise_likelihood(problem: Problem) -> Solution:
    (x, y), intercept, others, weight = (
        problem.data,
        qr.has_intercept(problem),
        outputs(problem),
        qr.row_weight(problem),
    )
    data_factor = qr.triangular_factor(intercept, x)
    ridge = np.sqrt(problem.numbers.get("l2", 0) / weight) * np.eye(data_factor.shape[1])[int(intercept) :]
    factor = np.vstack([data_factor, ridge])
    # In this basis the columns are orthonormal, so neither their units nor their correlation matter.
    basis, null = qr.whitening(factor)
    has_class_axis = len(problem.layout.shapes["w"]) == x.ndim  # softmax, whose penalty is about the classes' mean
    centring = np.eye(others) - (1 / (others + 1) if has_class_axis else 0)
    penalty = 2 * np.kron((ridge @ basis).T @ (ridge @ basis), centring)

    theta = np.zeros((basis.shape[1], others))
    if len(y) > 2 * _WARM_START_ROWS:
        every = len(y) // _WARM_START_ROWS
        rough, _, separation = _maximise(x[::every], y[::every], intercept, basis, theta, penalty / every)
        theta = theta if separation else rough
    theta, end, separation = _maximise(x, y, intercept, basis, theta, penalty)
    # Böhning's bound: a row's curvature is at most 1/4 for two classes, and 1/2 for more.
    steepest = np.sqrt(weight) * np.vstack([data_factor / np.sqrt(2 if others > 1 else 4), np.sqrt(2) * ridge])
    if separation:
        return Solution(None, separation, HessianFactors(None, steepest))
    values, vectors = np.linalg.eigh(end.hessian)
    there = (vectors * np.sqrt(weight * values.clip(0))).T @ np.kron((factor @ basis).T @ factor, np.eye(others))
    return Solution(
        Optimum(problem.layout.unflatten(qr.least_norm(basis @ theta, null).ravel()), float(weight * end.loss)),
        qr.degeneracy(null, len(y)),
        HessianFactors(problem.layout.unflatten(np.repeat(np.sum(factor**2, axis=0), others)), steepest, there),
    )


def is_separable(problem: Problem) -> bool:
    """Whether there is no optimum, from a sample that grows by the rows which contradict it (constraint generation).

    A sample that has an optimum, and spans the other rows, proves that the whole has one. Coefficients that
    separate all the rows prove that it has none. A model with too many parameters is not tested.
    """
    if problem.numbers.get("l2") or problem.layout.size > _MOST_TESTED:
        return False
    (x, y), intercept, count = problem.data, qr.has_intercept(problem), 200 + 10 * problem.layout.size

    def linear(coefficients: np.ndarray) -> np.ndarray:
        weights, bias = (coefficients[1:], coefficients[0, :, None]) if intercept else (coefficients, 0)
        return weights.T @ x.reshape(len(x), -1).T + bias

    rows = np.arange(0, len(y), max(1, len(y) // count))
    with blas.one_thread():
        for _ in range(_MOST_SAMPLES if len(rows) < len(y) else 0):
            basis, null = qr.whitening(qr.triangular_factor(intercept, x[rows]))
            theta = np.zeros((basis.shape[1], outputs(problem)))
            theta, _, separation = _maximise(x[rows], y[rows], intercept, basis, theta, np.zeros((theta.size,) * 2))
            if separation:
                violations = 1e-6 - _margins(linear(basis @ theta), y)
            elif null.size:
                violations = np.abs(linear(null)).max(axis=0) - 1e-9
            else:
                return False
            if violations.max() <= 0:
                return separation is not None
            rows = np.union1d(rows, np.argpartition(violations, -count)[-count:])
    return problem.optimum is None


def _margins(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """By how much each row's own class leads. `logits` has a row for each class but the first, whose logit is 0."""
    if len(logits) == 1:
        return logits[0] * (2 * y - 1)
    logits, chosen = np.vstack([np.zeros(len(y)), logits]), y == np.arange(len(logits) + 1)[:, None]
    return np.sum(logits * chosen, axis=0) - np.where(chosen, -np.inf, logits).max(axis=0)


def _maximise(
    x: np.ndarray, y: np.ndarray, intercept: bool, basis: np.ndarray, start: np.ndarray, penalty: np.ndarray
) -> tuple[np.ndarray, _Evaluation, str | None]:
    """The coefficients in `basis` where Newton's method ends, the evaluation there, and how the classes separate."""
    last, separation = _Evaluation(np.nan, start, start, False), None

    def loss(theta: np.ndarray) -> float:
        # One pass over the rows also gives the derivatives, which the next step reads.
        nonlocal last
        fit, pull = _evaluate_in_parts(x, y, intercept, basis, theta.reshape(start.shape)), penalty @ theta
        last = _Evaluation(fit.loss + theta @ pull / 2, fit.gradient + pull, fit.hessian + penalty, fit.separates)
        return last.loss

    def step_at(theta: np.ndarray) -> np.ndarray | None:
        nonlocal separation
        if not penalty.any() and (last.separates or np.linalg.eigvalsh(last.hessian)[0] < _VANISHED_CURVATURE):
            separation = "separable" if last.separates else "partly_separable"
            return None
        return newton.downhill_step(last.hessian, last.gradient, theta)

    def is_negligible(step: np.ndarray, theta: np.ndarray) -> bool:
        return bool(np.linalg.norm(step) <= 1e-8 * np.linalg.norm(theta) + 1e-13)

    theta, _ = newton.minimise(loss, step_at, is_negligible, start.ravel(), _MOST_ITERATIONS if start.size else 0)
    return theta.reshape(start.shape), last, separation


def _evaluate_in_parts(
    x: np.ndarray, y: np.ndarray, intercept: bool, basis: np.ndarray, theta: np.ndarray
) -> _Evaluation:
    """A long table with few coefficients is shared among threads, in parts that do not depend on their number."""
    with qr.on_one_thread(len(y), len(basis)):
        if len(y) <= _PART_ROWS or theta.size >= qr.NARROW:
            return _evaluate(x, y, intercept, basis, theta)
        parts = [slice(first, first + _PART_ROWS) for first in range(0, len(y), _PART_ROWS)]
        with ThreadPoolExecutor(min(machine.cores(), _MOST_THREADS)) as pool:
            fits = pool.map(lambda rows: _evaluate(x[rows], y[rows], intercept, basis, theta), parts)
            losses, gradients, hessians, separates = zip(*fits, strict=True)
    return _Evaluation(sum(losses), np.sum(gradients, axis=0), np.sum(hessians, axis=0), all(separates))


def _evaluate(x: np.ndarray, y: np.ndarray, intercept: bool, basis: np.ndarray, theta: np.ndarray) -> _Evaluation:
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
    return _Evaluation(loss, gradient.ravel(), hessian.reshape(size * others, size * others), separates)
