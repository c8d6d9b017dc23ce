"""Runs as figures take them, the plane through parameter space that shows them, and the window on it."""

from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd._compiler import Context, trace
from jaxgd.analysis import curvature
from jaxgd.comparison import Benchmark, Comparison
from jaxgd.errors import InputError, unknown
from jaxgd.execution.run import Run
from jaxgd.figures import style
from jaxgd.figures.kinds.history import History
from jaxgd.figures.kinds.kind import PlaneChoice, Window, WithoutStatus
from jaxgd.figures.scenes import UnsuitableError
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem

_EARLY_ROWS, _LATER_ROWS = 300, 300
_FIRST_FRAMES = 10
_BLOWN_UP = 1e3
_MARGIN = 0.12
_FAR = 1e5  # in windows; matplotlib cannot clip a line that is much longer


class Trajectory:
    """A labelled run at some rows of its path: by default, those of `thinned_rows`."""

    def __init__(self, label: str, run: Run, rows: np.ndarray | None = None) -> None:
        self.label, self.run = label, run
        self.rows = thinned_rows(len(run.path_steps)) if rows is None else rows
        self.steps, self.points = run.path_steps[self.rows], self.flatten(run.path)
        self.has_diverged, self.caption = run.status == "diverged", f"{style.with_math(label)}: {run.status}"
        self.style = style.line_style(0, 1)

    def flatten(self, history: Tree) -> np.ndarray:
        """Something recorded for each parameter, with the shape (rows, parameters)."""
        return self.run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[self.rows], history)).astype(float)

    @property
    def losses(self) -> np.ndarray:
        return self.run.losses[self.rows]

    @property
    def before_blowup(self) -> np.ndarray:
        """Which rows should set a figure's limits: those before any blow-up."""
        limit = _BLOWN_UP * abs(self.losses[0]) if self.has_diverged else np.inf
        rows = np.logical_and.accumulate(np.isfinite(self.points).all(axis=1) & (np.abs(self.losses) <= limit))
        return rows | (self.rows == 0)


def thinned_rows(count: int, later: int = _LATER_ROWS) -> np.ndarray:
    """Every early row, then pairs of neighbours, so that a late zig-zag shows both of its sides.

    >>> rows = thinned_rows(100_001)
    >>> rows[:4].tolist(), int(rows[-1]), len(rows) < 1500
    ([0, 1, 2, 3], 100000, True)
    """
    if count <= _EARLY_ROWS + 4 * later:
        return np.arange(count)
    spread = np.append(np.geomspace(_EARLY_ROWS, count - 1, later), np.linspace(_EARLY_ROWS, count - 1, later))
    spread = spread.round().astype(int)
    return np.unique(np.concatenate([np.arange(_EARLY_ROWS), spread - 1, spread]))


def trajectories_of(results: Any) -> list[Trajectory]:
    """From one run, a list of them, a mapping of labels to them, or a comparison. Histories may stand among runs."""
    if isinstance(results, WithoutStatus):
        trajectories = trajectories_of(results.results)
        for each in trajectories:
            each.caption = style.with_math(each.label)
        return trajectories
    if isinstance(results, Benchmark):
        raise InputError(f"this figure takes the runs on one problem, as in result[{next(iter(results))!r}]")
    if isinstance(results, Comparison):
        trajectories = trajectories_of(results.runs)
        looks = dict(zip(results.results, style.named_styles(list(results.results)), strict=True))
        for each, name in zip(trajectories, results.runs, strict=True):
            each.style = looks[name]
        return trajectories
    runs = (
        results.values() if isinstance(results, dict) else results if isinstance(results, list | tuple) else [results]
    )
    if own := next((run for run in runs if isinstance(run, Run | History)), None):
        runs = [History(run, own.problem) if isinstance(run, np.ndarray | list) else run for run in runs]
    strays = [type(run).__name__ for run in runs if not isinstance(run, Run | History)]
    if strays or not runs:
        expected = "a run from `descend` or a `History(rows, problem)`, a list or dictionary of them, or a comparison"
        raise InputError(f"this figure takes {expected}, not {strays[0] if strays else 'none'}")
    labels = [str(key) for key in results] if isinstance(results, dict) else [run.label for run in runs]
    trajectories = [
        Trajectory(f"{label} ({place})" if labels.count(label) > 1 else label, run)
        for place, (label, run) in enumerate(zip(labels, runs, strict=True), 1)
    ]
    if len(runs) > 1:
        names = labels if isinstance(results, dict) else [run.label.partition(",")[0] for run in runs]
        for each, look in zip(trajectories, style.named_styles(names), strict=True):
            each.style = look
    return trajectories


def shared_problem(trajectories: list[Trajectory]) -> Problem:
    """The first run's problem, which every other must share for one figure to be true of all."""
    first, *others = trajectories
    for other in others:
        if not _is_same(first.run.problem, other.run.problem):
            raise UnsuitableError(f"{first.label} and {other.label} ran on different problems; draw them apart")
    return first.run.problem


def _is_same(first: Problem, second: Problem) -> bool:
    arrays = (jax.tree.leaves((each.data, each.constraints.lower, each.constraints.upper)) for each in (first, second))
    pairs = zip_longest(*arrays)
    return first is second or (
        (first.layout, first.numbers, first.l1) == (second.layout, second.numbers, second.l1)
        and _projection(first) == _projection(second)
        and BatchedObjective(first).values.program.digest == BatchedObjective(second).values.program.digest
        and all(ours is theirs or np.array_equal(ours, theirs) for ours, theirs in pairs)
    )


def _projection(problem: Problem) -> str | None:
    """By its trace, since two lambdas may be one projection."""
    if problem.project is None:
        return None
    return trace(problem.project, [problem.layout.shapes_as(np.dtype(float))], Context.current()).digest


def lowest(trajectories: list[Trajectory]) -> Trajectory:
    return min(trajectories, key=lambda each: np.inf if each.has_diverged else each.run.loss)


def frame_steps(trajectories: list[Trajectory], frames: int) -> np.ndarray:
    """The step in each frame of an animation: the first ten one by one, then a fixed ratio apart."""
    last = max(each.run.steps for each in trajectories)
    if last < frames:
        return np.arange(last + 1)
    later = np.geomspace(_FIRST_FRAMES, last, frames - _FIRST_FRAMES).round().astype(int)
    return np.append(np.arange(_FIRST_FRAMES), np.maximum(later, np.arange(_FIRST_FRAMES, frames)))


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


def minima(problem: Problem) -> np.ndarray:
    known = problem.minima or ([] if problem.optimum is None else [problem.optimum.params])
    return np.array([problem.layout.flatten(params) for params in known], float).reshape(-1, problem.layout.size)


def centre(problem: Problem, trajectories: list[Trajectory], at: Any) -> np.ndarray:
    """What a slice passes through: the end of the best run, with any changes in `at`."""
    if trajectories:
        best = lowest(trajectories)
        point = best.points[0 if best.has_diverged else -1].copy()
    else:
        with jax.enable_x64():
            point = np.vstack([minima(problem), problem.layout.flatten(problem.start())])[0]
    if at is not None:
        problem.layout.assign(point, "", at)
    return point


def along(problem: Problem, point: np.ndarray, names: list[str]) -> Plane:
    """The slice through `point` along named coordinates."""
    indices = [problem.layout.index(name) for name in names]
    if len(set(indices)) < len(indices):
        raise InputError(f"{' and '.join(names)} name the same parameter; a plane needs two")
    directions = (np.arange(len(point)) == np.array(indices)[:, None]).astype(float)
    return Plane(point * (1 - directions.sum(axis=0)), directions, names)


def choose(
    problem: Problem, trajectories: list[Trajectory], plane: PlaneChoice | None, point: np.ndarray, seed: int
) -> Plane:
    if problem.layout.size < 2:
        raise UnsuitableError("a plane needs two parameters, and this problem has one; use the figure `profile`")
    if plane is None:
        is_plain = problem.layout.size == 2 or not trajectories
        plane = [name for name, _ in zip(problem.layout.coordinates(), "xy", strict=False)] if is_plain else "path"
    if not isinstance(plane, str):
        return along(problem, point, plane)
    if plane == "random":
        return Plane(point, _filter_normalised(problem, point, seed), ["random direction 1", "random direction 2"])
    if plane == "hessian":
        steepest = np.asarray(curvature(problem, problem.layout.unflatten(point)).eigenvectors)[:, :2].T
        return Plane(point, steepest, ["Hessian eigenvector 1", "Hessian eigenvector 2"])
    if not trajectories:
        raise InputError("the plane 'path' needs a run; give one, or name two coordinates")
    return Plane(point, _principal(_offsets(trajectories, point)), ["principal direction 1", "principal direction 2"])


def _offsets(trajectories: list[Trajectory], point: np.ndarray) -> np.ndarray:
    return np.vstack([each.points[each.before_blowup] for each in trajectories]) - point


def _principal(offsets: np.ndarray) -> np.ndarray:
    # Some hundred points settle a plane. The two rows of zeros give a plane even to a path of one point.
    sample = np.vstack([offsets[:: 1 + len(offsets) // 400 | 1], np.zeros((2, offsets.shape[1]))])
    directions = np.linalg.svd(sample, full_matrices=False).Vh[:2]
    # The start lies to the left of the end and below it, whichever signs LAPACK chose.
    return directions * np.where(directions @ offsets[0] > 0, -1, 1)[:, None]


def _filter_normalised(problem: Problem, point: np.ndarray, seed: int) -> np.ndarray:
    """Random directions in which each unit's incoming weights are as long as they are at `point`."""
    directions = np.random.default_rng(seed).normal(size=(2, len(point)))
    for name, span in problem.layout.spans.items():
        shape = problem.layout.shapes[name]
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


def projection_note(plane: Plane, trajectories: list[Trajectory], point: np.ndarray) -> str:
    """How far to trust the contours under a projected path."""
    if plane.is_whole_space or not trajectories:
        return "" if plane.is_whole_space else "A slice through the parameters."
    offsets = _offsets(trajectories, point)
    outside = offsets + point - plane.lift(plane.project(offsets + point))
    share = np.sum(outside**2) / (np.sum(offsets**2) or 1)
    return f"Paths are projected: {share:.1%} of their squared spread is outside this slice."


def window_limits(problem: Problem, plane: Plane, trajectories: list[Trajectory], window: Window | None) -> np.ndarray:
    """The window, of shape (directions, 2): the minima and the paths, but of a diverged one only what is near them."""
    held = [each.points[:1] if each.has_diverged else each.points[each.before_blowup] for each in trajectories]
    anchors = plane.project(np.vstack([*held, minima(problem), *([] if trajectories else [centre(problem, [], None)])]))
    visited = np.vstack([anchors, *(plane.project(each.points[each.before_blowup]) for each in trajectories)])
    low, high = anchors.min(axis=0), anchors.max(axis=0)
    # Where the anchors have no spread, only the diverged paths can give one.
    reach = np.where(high - low > 1e-3 * np.ptp(visited, axis=0), 1.5 * (high - low), np.inf)
    low, high = np.maximum(visited.min(axis=0), low - reach), np.minimum(visited.max(axis=0), high + reach)
    span = high - low
    margin = np.where(span > 1e-9 * np.maximum(np.abs(high), span.max()), _MARGIN * span, span.max() / 2 or 1)
    limits = np.column_stack([low - margin, high + margin])
    for row, name in enumerate(plane.names):
        usual = (-1, 1) if name.startswith("random direction") else problem.window.get(name)
        if usual is not None:
            is_inside = usual[0] <= anchors[:, row].min() and anchors[:, row].max() <= usual[1]
            limits[row] = usual if is_inside else (min(usual[0], limits[row, 0]), max(usual[1], limits[row, 1]))
    return overridden(limits, plane.names, window)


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
