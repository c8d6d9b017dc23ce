"""The line or plane through parameter space that shows some runs, and the window on it."""

from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd.analysis import curvature
from jaxgd.errors import InputError, unknown
from jaxgd.figures.kinds import minima
from jaxgd.figures.kinds.kind import PlaneChoice, Window
from jaxgd.figures.kinds.trajectories import Trajectory, lowest, shared_problem
from jaxgd.figures.scenes import UnsuitableError
from jaxgd.names import Layout
from jaxgd.objective import BatchedObjective, FlatProblem
from jaxgd.problems import Problem

_MARGIN = 0.12
_SHAPE = np.array([1.3, 1])  # of the axes, roughly
_FAR = 1e5  # in windows; matplotlib cannot clip a line that is much longer
_OPERATIONS = 4e8  # a grid's worth of products of a parameter and a row
_NUMBERS_AT_ONCE = 2**22
_REACH = 0.6  # in cells of the grid, so that a set with no area, such as a simplex, shows as a thin line


class Plane(NamedTuple):
    """The points origin + u·directions[0] + v·directions[1]. The directions are orthogonal."""

    origin: np.ndarray
    directions: np.ndarray
    names: list[str]

    def project(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (points - self.origin) @ self.directions.T / np.sum(self.directions**2, axis=1)

    def lift(self, places: np.ndarray) -> np.ndarray:
        return self.origin + places @ self.directions

    @property
    def is_whole_space(self) -> bool:
        return len(self.directions) == len(self.origin)


class Slice:
    """A `plane` through the end of the best run, or through `at`, and the `limits` of a window on it.

    A list of one name gives a line. With no runs, it goes through a known minimum or else the start.
    """

    def __init__(
        self,
        subject: list[Trajectory] | Problem,
        plane: PlaneChoice | None,
        window: Window | None,
        at: Any = None,
        seed: int = 0,
    ) -> None:
        margin = _MARGIN
        if isinstance(subject, Problem):
            self.problem, self.trajectories, self.minima = subject, [], minima.known(subject)
            with jax.enable_x64():
                self.point = np.vstack([self.minima, subject.layout.flatten(subject.start())])[0]
            held = [self.point.copy()]
            if minima.is_searched(subject):
                self.minima = minima.in_view(minima.around(subject, self.point))
                held, margin = list(minima.usual_window(subject, self.point, self.minima).T), 0
        else:
            self.problem, self.trajectories, best = shared_problem(subject), subject, lowest(subject)
            if self.problem.model_state is not None:
                self.problem = self.problem.replace(model_state=best.run.model_state)
            self.point, self.minima = best.points[0 if best.has_diverged else -1].copy(), minima.of_runs(subject)
            held = [each.points[:1] if each.has_diverged else each.points[each.before_blowup] for each in subject]
        if at is not None:
            self.problem.layout.assign(self.point, "", at)
        self.plane = self._plane(plane, seed)
        self.limits = overridden(self._limits(np.vstack([*held, self.minima]), margin), self.plane.names, window)
        is_typed_plane = minima.is_searched(self.problem) and len(self.limits) == 2
        self.has_one_scale = is_typed_plane and plane is None and window is None and self._widen_to_one_scale()

    def _widen_to_one_scale(self) -> bool:
        """So that circles are round and gradients cross contours at right angles, unless that dwarfs the paths."""
        spans = np.ptp(self.limits, axis=1)
        wanted = np.max(spans / _SHAPE) * _SHAPE
        if np.any(wanted > 4 * spans):
            return False
        self.limits += np.outer(wanted - spans, [-0.5, 0.5])
        return True

    def _plane(self, plane: PlaneChoice | None, seed: int) -> Plane:
        layout, point = self.problem.layout, self.point
        if layout.size < 2 and not (isinstance(plane, list) and len(plane) == 1):
            raise UnsuitableError("a plane needs two parameters, and this problem has one; use the figure `profile`")
        if plane is None:
            is_plain = layout.size == 2 or not self.trajectories
            plane = list(islice(layout.coordinates(), 2)) if is_plain else "path"
        if plane == "random":
            directions, name = _filter_normalised(layout, point, seed), "random direction"
        elif plane == "hessian":
            eigenvectors = np.asarray(curvature(self.problem, layout.unflatten(point)).eigenvectors)
            directions, name = eigenvectors[:, :2].T, "Hessian eigenvector"
        elif plane == "path":
            if not self.trajectories:
                raise InputError("the plane 'path' needs a run; give one, or name two coordinates")
            directions, name = _principal(self._visited() - point), "principal direction"
        else:
            return _along(layout, point, list(plane))
        return Plane(point, directions, [f"{name} 1", f"{name} 2"])

    def _visited(self) -> np.ndarray:
        return np.vstack([each.points[each.before_blowup] for each in self.trajectories])

    def _limits(self, held: np.ndarray, margin: float) -> np.ndarray:
        """(directions, 2): all the points that are `held`, and of a diverged path only what is near them."""
        anchors = self.plane.project(held)
        visited = np.vstack([anchors, self.plane.project(self._visited())]) if self.trajectories else anchors
        low, high = anchors.min(axis=0), anchors.max(axis=0)
        # Where the anchors have no spread, only the diverged paths can give one.
        reach = np.where(high - low > 1e-3 * np.ptp(visited, axis=0), 1.5 * (high - low), np.inf)
        low, high = np.maximum(visited.min(axis=0), low - reach), np.minimum(visited.max(axis=0), high + reach)
        span = high - low
        room = np.where(span > 1e-9 * np.maximum(np.abs(high), span.max()), margin * span, span.max() / 2 or 1)
        limits = np.column_stack([low - room, high + room])
        for row, name in enumerate(self.plane.names):
            usual = (-1, 1) if name.startswith("random direction") else self.problem.window.get(name)
            if usual is not None:
                is_inside = usual[0] <= anchors[:, row].min() and anchors[:, row].max() <= usual[1]
                limits[row] = usual if is_inside else (min(usual[0], limits[row, 0]), max(usual[1], limits[row, 1]))
        return limits

    @property
    def note(self) -> str:
        """How far to trust the loss under a projected path."""
        if self.plane.is_whole_space:
            return ""
        if not self.trajectories:
            return "A slice through the parameters."
        points = self._visited()
        outside = points - self.plane.lift(self.plane.project(points))
        share = np.sum(outside**2) / (np.sum((points - self.point) ** 2) or 1)
        return f"Paths are projected: {share:.1%} of their squared spread is outside this slice."

    def axes(self, resolution: int) -> list[np.ndarray]:
        return [np.linspace(low, high, resolution) for low, high in self.limits]

    def losses(self, resolution: int | None) -> np.ndarray:
        """On a grid over the window, with NaN where they are not finite. By default a costly loss has a coarse grid."""
        if resolution is None:
            rows = max(
                (len(leaf) for leaf in jax.tree.leaves(self.problem.compressed.data) if np.ndim(leaf)), default=1
            )
            resolution = int(np.clip(np.sqrt(_OPERATIONS / (rows * (len(self.point) + 20))), 24, 240))
        losses = BatchedObjective(self.problem).on_grid(self.plane.origin, self.plane.directions, self.axes(resolution))
        if not np.isfinite(losses).any():
            raise UnsuitableError("the loss is not finite anywhere in the window; give a window where it is")
        return np.where(np.isfinite(losses), losses, np.nan).T

    def outside(self, resolution: int) -> np.ndarray | None:
        """On that grid, a field that is above 0 where no run can be. None if the whole window is feasible."""
        if self.problem.bounds is None and self.problem.project is None:
            return None
        plane, objective = self.plane, BatchedObjective(self.problem)
        places = np.stack(np.meshgrid(*self.axes(resolution)), axis=-1)
        cell, distances = np.ptp(self.limits, axis=1) / (resolution - 1), []
        shortest = np.min(cell * np.linalg.norm(plane.directions, axis=1))
        for some in np.array_split(
            places.reshape(-1, len(cell)), 1 + places.size * len(self.point) // _NUMBERS_AT_ONCE
        ):
            nearest = objective.apply(_nearest_feasible, plane.lift(some).T).T
            within = plane.project(nearest)
            across = np.linalg.norm(nearest - plane.lift(within), axis=1) / shortest
            distances.append(np.hypot(np.linalg.norm((within - some) / cell, axis=1), across))
        field = np.concatenate(distances).reshape(places.shape[:-1]) - _REACH
        return np.minimum(field, 4) if np.any(field > 0) else None


def _nearest_feasible(problem: FlatProblem, point: jax.Array) -> jax.Array:
    return problem.prox(point, None)


def _along(layout: Layout, point: np.ndarray, names: list[str]) -> Plane:
    """The slice through `point` along named coordinates."""
    indices = [layout.index(name) for name in names]
    if len(set(indices)) < len(indices):
        raise InputError(f"{' and '.join(names)} name the same parameter; a plane needs two")
    directions = (np.arange(len(point)) == np.array(indices)[:, None]).astype(float)
    return Plane(point * (1 - directions.sum(axis=0)), directions, names)


def _principal(offsets: np.ndarray) -> np.ndarray:
    # Some hundred points settle a plane. The two rows of zeros give a plane even to a path of one point.
    sample = np.vstack([offsets[:: 1 + len(offsets) // 400 | 1], np.zeros((2, offsets.shape[1]))])
    directions = np.linalg.svd(sample, full_matrices=False).Vh[:2]
    # The start lies to the left of the end and below it, whichever signs LAPACK chose.
    return directions * np.where(directions @ offsets[0] > 0, -1, 1)[:, None]


def _filter_normalised(layout: Layout, point: np.ndarray, seed: int) -> np.ndarray:
    """Random directions in which each unit's incoming weights are as long as they are at `point`."""
    directions = np.random.default_rng(seed).normal(size=(2, len(point)))
    for name, span in layout.spans.items():
        shape = layout.shapes[name]
        units = shape[-1] if len(shape) > 1 else 1
        lengths, drawn = np.linalg.norm(point[span].reshape(-1, units), axis=0), directions[:, span]
        drawn = drawn.reshape(2, -1, units)
        drawn = drawn / np.linalg.norm(drawn, axis=1, keepdims=True) * np.where(lengths > 0, lengths, 1)
        directions[:, span] = drawn.reshape(2, -1)
    first, second = directions
    across = second - first * (first @ second) / (first @ first)
    if np.linalg.norm(across) < 1e-9 * np.linalg.norm(second):
        raise InputError("these random directions are parallel; choose another seed")
    return np.array([first, across * np.linalg.norm(second) / np.linalg.norm(across)])


def overridden(limits: np.ndarray, names: list[str], window: Window | None) -> np.ndarray:
    if isinstance(window, list):
        if len(window) != len(names):
            raise InputError(f"window must give [low, high] for each of {', '.join(names)}, not {window!r:.60}")
        return np.array(window)
    for name, ends in (window or {}).items():
        if name not in names:
            raise InputError(f"window: {unknown('axis', name, names)}")
        limits[names.index(name)] = ends
    return limits


def drawable(places: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """A path up to where it is hopelessly far out. That last step is shortened, but keeps its direction."""
    span = np.ptp(limits, axis=1)
    with np.errstate(all="ignore"):
        is_near = np.all(np.abs(places - limits[:, 0]) < _FAR * span, axis=1)
        shown = np.where(is_near[:, None], places, np.nan)
        leaves = np.flatnonzero(is_near[:-1] & ~is_near[1:])
        step = places[leaves + 1] - places[leaves]
        shown[leaves + 1] = places[leaves] + step / np.abs(step / span).max(axis=1, keepdims=True) * _FAR
    return shown
