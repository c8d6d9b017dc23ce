"""Newton's method, for a problem that does not know its own minimum."""

from typing import NamedTuple

import numpy as np

from jaxgd.analysis import spectrum
from jaxgd.objective import BatchedObjective
from jaxgd.status import newton

_MOST_STEPS = 60
_SHARES = 0.5 ** np.arange(40)


class Found(NamedTuple):
    minimum: np.ndarray | None = None
    is_endless: bool = False  # the loss falls for ever, toward a level that it never reaches


def minimise(landscape: BatchedObjective, point: np.ndarray, start: np.ndarray, budget: float) -> Found:
    def is_no_higher(trial: np.ndarray) -> bool:
        here, there = (landscape.loss(at[:, None])[0] for at in (point, trial))
        return bool(there <= here + 1e-13 * abs(here))

    size, products = len(point), newton.affordable_products(landscape, budget)
    is_dense = spectrum.is_dense(landscape, budget)
    for _ in range(int(np.clip(products // (size + size**2 // 50), 6, _MOST_STEPS))):
        if (step := _dense_step(landscape, point) if is_dense else _iterative_step(landscape, point, products)) is None:
            return Found()
        if np.all(np.abs(step) <= 1e-6 * np.maximum(np.abs(point), 1e-6 * np.abs([point, start]).max())):
            return _settled(landscape, point - step) if is_dense else Found(point - step)
        if (share := next((share for share in _SHARES if is_no_higher(point - share * step)), None)) is None:
            return Found()
        point = point - share * step
    assert step is not None
    far, farther = landscape.loss(point[:, None] - step[:, None] * [1e3, 1e4])
    return Found(is_endless=is_no_higher(point - 1e4 * step) and bool(abs(far - farther) <= 1e-9 * abs(far)))


def _settled(landscape: BatchedObjective, point: np.ndarray) -> Found:
    """The status rule knows a flat minimum from a slope that has rounded to nothing."""
    column = point[:, None]
    verdict = newton.dense(landscape, column, landscape.gradient(column))
    return Found(point) if np.isfinite(verdict.step).all() else Found(is_endless=True)


def _iterative_step(landscape: BatchedObjective, point: np.ndarray, products: int) -> np.ndarray | None:
    from scipy.sparse import linalg

    gradient = spectrum.slopes(landscape, point, point)[0]
    hessian = linalg.LinearOperator((len(point),) * 2, lambda v: spectrum.slopes(landscape, point, v)[1], dtype=float)
    step, unfinished = linalg.cg(hessian, gradient, rtol=1e-8, maxiter=max(products // 2, 1))
    return None if unfinished or not step @ gradient >= 0 else step


def _dense_step(landscape: BatchedObjective, point: np.ndarray) -> np.ndarray | None:
    """Downhill even where the loss curves down; None at a saddle and on a straight slope."""
    hessian, units = newton.unit_diagonal(spectrum.hessian(landscape, point))
    if not np.isfinite(hessian).all() or not hessian.any():
        return None
    values, vectors = np.linalg.eigh(hessian)
    parts, flat = vectors.T @ (spectrum.slopes(landscape, point, point)[0] / units), newton.is_flat(values)
    step, size = vectors[:, ~flat] @ (parts / np.abs(values))[~flat], np.linalg.norm(point * units)
    is_saddle = values[0] < -1e-6 and np.linalg.norm(step) <= 1e-5 * size
    is_slope = np.linalg.norm(parts[flat]) > 1e-8 * max(size, np.linalg.norm(parts))
    return None if is_saddle or is_slope else step / units
