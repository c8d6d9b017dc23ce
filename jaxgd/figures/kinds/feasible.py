"""Where, in a figure's window, the bounds or the projection let a run go."""

import jax
import numpy as np

from jaxgd.figures.kinds.paths import Plane
from jaxgd.objective import BatchedObjective, FlatProblem
from jaxgd.problems import Problem

_NUMBERS_AT_ONCE = 2**22
_REACH = 0.6  # in cells of the grid, so that a set with no area, such as a simplex, shows as a thin line


def outside(problem: Problem, plane: Plane, limits: np.ndarray, resolution: int) -> np.ndarray | None:
    """On a grid over the window, a field that is above 0 where no run can be. None if the whole window is feasible."""
    if problem.bounds is None and problem.project is None:
        return None
    axes = [np.linspace(low, high, resolution) for low, high in limits]
    places = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    cell, objective = np.ptp(limits, axis=1) / (resolution - 1), BatchedObjective(problem)
    shortest = np.min(cell * np.linalg.norm(plane.directions, axis=1))
    distances = []
    for some in np.array_split(places, 1 + len(places) * len(plane.origin) // _NUMBERS_AT_ONCE):
        nearest = objective.apply(_nearest, plane.lift(some).T).T
        within = plane.project(nearest)
        across = np.linalg.norm(nearest - plane.lift(within), axis=1) / shortest
        distances.append(np.hypot(np.linalg.norm((within - some) / cell, axis=1), across))
    field = np.concatenate(distances).reshape([resolution] * len(axes)) - _REACH
    return np.minimum(field, 4) if np.any(field > 0) else None


def _nearest(problem: FlatProblem, point: jax.Array) -> jax.Array:
    return problem.prox(point, None)
