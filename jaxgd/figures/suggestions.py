"""What an explorer shows before anything is asked of it: the minima, a window around them, and some optimizers."""

from typing import Any

import numpy as np

from jaxgd.analysis import curvature
from jaxgd.api.descend import descend
from jaxgd.figures.kinds import paths
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem

MOST_OPTIMIZERS = 6
_GRID, _CANDIDATES, _NEWTON_STEPS = 121, 64, 60
_MINIMA_IN_VIEW = {1: 3, 2: 4}  # by the number of parameters


def start_of(problem: Problem, init: Any) -> np.ndarray:
    return problem.layout.flatten(descend(problem, "gd", {"learning_rate": 0.0}, steps=0, init=init).params)


def local_minima(problem: Problem, start: np.ndarray) -> np.ndarray:
    """The known minima or, with one or two free parameters, those that Newton's method finds from a grid's low cells.

    They are rows, the nearest to `start` first.
    """
    found = paths.minima(problem)
    if not len(found) and len(start) <= 2 and not problem.is_constrained:
        with np.errstate(all="ignore"):
            found = _searched(BatchedObjective(problem), start, max(5, 2 * np.abs(start).max()))
    return found[np.argsort(np.linalg.norm(found - start, axis=1))]


def _searched(objective: BatchedObjective, start: np.ndarray, reach: float) -> np.ndarray:
    from scipy.ndimage import minimum_filter  # slow to import

    size, axis = len(start), np.linspace(-reach, reach, _GRID)
    losses = np.nan_to_num(objective.on_grid(np.zeros(size), np.eye(size), [axis] * size), nan=np.inf)
    cells = axis[np.argwhere(losses == minimum_filter(losses, 3))]
    points = np.resize(cells[np.argsort(np.linalg.norm(cells - start, axis=1))], (_CANDIDATES, size))
    for _ in range(_NEWTON_STEPS):
        hessians = np.nan_to_num(np.moveaxis(objective.hessians(points.T), -1, 0), posinf=0, neginf=0)
        gradients = objective.gradient(points.T).T
        steps = np.einsum("pij,pj->pi", np.linalg.pinv(hessians), gradients)
        points = points - steps
        if not np.any(np.abs(steps) > 1e-14 * reach):
            break
    # An inflection, such as that of x³, has a lower point beside it.
    nearby = 1e-3 * reach * np.vstack([np.eye(size), -np.eye(size)])
    is_lowest = np.all([objective.loss((points + step).T) > objective.loss(points.T) for step in nearby], axis=0)
    has_stopped = np.abs(steps).max(axis=1) < 1e-8 * reach
    points = points[is_lowest & has_stopped & (np.linalg.eigvalsh(hessians)[:, 0] >= 0)]
    return points[np.unique(np.round(points / reach, 5) + 0, axis=0, return_index=True)[1]]


def usual_window(problem: Problem, start: np.ndarray, minima: np.ndarray) -> np.ndarray:
    """(parameters, 2): the start, the nearest minima, and room to overshoot the first of them."""
    near = minima[: _MINIMA_IN_VIEW[len(start)]]
    centre = near[0] if len(near) else np.zeros_like(start)
    points = np.vstack([start, near, 2 * centre - start])
    if problem.data is None and np.abs(centre).max() < 2 * np.ptp(points, axis=0).max():
        points = np.vstack([points, -np.abs(start) / 2])  # a function that lies near the origin is shown around it
    low, high = points.min(axis=0), points.max(axis=0)
    spans = np.maximum(high - low, (high - low).max() / 2)
    if problem.data is not None and len(near):
        # A fit's parameters have units of their own. Along each, the loss should rise about as high as at the start.
        hessian = BatchedObjective(problem).hessians(centre[:, None])[..., 0]
        with np.errstate(all="ignore"):
            alike = 2 * np.sqrt((start - centre) @ hessian @ (start - centre) / np.diag(hessian))
        spans = np.maximum(high - low, np.nan_to_num(alike, posinf=0))
    half = (0.65 if len(near) else 1) * np.where(spans > 1e-9 * np.abs(high), spans, 2 * np.maximum(1, np.abs(start)))
    window = np.column_stack([(low + high) / 2 - half, (low + high) / 2 + half])
    for row, name in enumerate(problem.layout.coordinates()):
        if (own := problem.window.get(name)) and own[0] <= start[row] <= own[1]:
            window[row] = own
    return window


def usual_optimizers(problem: Problem, start: np.ndarray, minima: np.ndarray) -> dict[str, dict[str, Any]]:
    """The usual optimizers, with step sizes that are stable at the start and at the minima."""
    points = np.vstack([start, minima[: max(_MINIMA_IN_VIEW.values())]])
    sharpness = max(np.abs(curvature(problem, problem.layout.unflatten(at)).eigenvalues).max() for at in points)
    # With one parameter, a step of 1/curvature would arrive at once.
    rate = _rounded((0.4 if len(start) == 1 else 0.9) / sharpness) if 0 < sharpness < np.inf else 0.05
    if problem.l1 is not None or problem.project is not None:  # with which the others may solve another problem
        return {name: {"optimizer": name, "learning_rate": rate} for name in ("gd", "fista")}
    stride = _rounded(np.abs(points - start).max() / 10) or 0.2
    return {
        "gd": {"optimizer": "gd", "learning_rate": rate},
        "momentum": {"optimizer": "optax.sgd", "learning_rate": _rounded(rate / 4), "momentum": 0.9},
        "adagrad": {"optimizer": "adagrad", "learning_rate": stride},
        "adam": {"optimizer": "optax.adam", "learning_rate": _rounded(stride / 4), "b1": 0.9},
    }


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")
