"""The minima that pictures mark, and the window in which a function of one or two parameters shows its shape."""

import inspect

import numpy as np

from jaxgd.expressions import Expression
from jaxgd.figures.kinds.trajectories import Trajectory
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem

_GRID, _CANDIDATES, _NEWTON_STEPS = 121, 64, 60


def known(problem: Problem) -> np.ndarray:
    """Those that the problem itself gives, as rows."""
    given = problem.minima or ([] if problem.optimum is None else [problem.optimum.params])
    return np.array([problem.layout.flatten(params) for params in given], float).reshape(-1, problem.layout.size)


def around(problem: Problem, start: np.ndarray) -> np.ndarray:
    """The known minima or, with one or two free parameters, those that Newton's method finds from a grid's low cells.

    The nearest to `start` is first.
    """
    found = known(problem)
    if not len(found) and len(start) <= 2 and not problem.is_constrained:
        with np.errstate(all="ignore"):
            found = _searched(BatchedObjective(problem), start, max(5, 2 * np.abs(start).max()))
    return found[np.argsort(np.linalg.norm(found - start, axis=1))]


def in_view(minima: np.ndarray) -> np.ndarray:
    """The first few, which a window should hold."""
    return minima[: 3 if minima.shape[1] == 1 else 4]


def is_searched(problem: Problem) -> bool:
    """Whether a figure looks for minima unasked. A user's own code may be slow, or fail, far from its runs."""
    return isinstance(inspect.unwrap(problem.loss), Expression) and problem.layout.size <= 2


def of_runs(trajectories: list[Trajectory]) -> np.ndarray:
    """The known minima of the first run's problem or, of a typed function, the nearest to where each run ends."""
    problem = trajectories[0].run.problem
    if not is_searched(problem) or not len(found := around(problem, trajectories[0].points[0])):
        return known(problem)
    ends = np.array([each.points[0 if each.has_diverged else -1] for each in trajectories])
    return found[np.unique(np.linalg.norm(found - ends[:, None], axis=2).argmin(axis=1))]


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
    near = in_view(minima)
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
