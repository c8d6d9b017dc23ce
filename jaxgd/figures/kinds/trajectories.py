"""Runs as figures take them: labelled, coloured and thinned. A history from the user's own loop may stand for one."""

from itertools import zip_longest
from typing import Any

import jax
import numpy as np

from jaxgd._compiler import Context, trace
from jaxgd.comparison import Benchmark, Comparison
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.figures import style
from jaxgd.figures.scenes import UnsuitableError
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem

_EARLY_ROWS, _LATER_ROWS = 300, 300
_FIRST_FRAMES = 10
_BLOWN_UP = 1e3


class History:
    """Your own loop's path, which figures take in place of a run.

    Args:
        rows: the start and the parameters after each step. Each row is a dictionary like the problem's parameters,
            or their numbers in the order of their names.
        problem: what gives the losses: a `Problem`, or a typed function.

    >>> from jaxgd.figures import History
    >>> History([2.0, 1.0, 0.5], "x^2").losses.tolist()
    [4.0, 1.0, 0.25]
    """

    label, status = "history", "your own"

    def __init__(self, rows: Any, problem: Problem | str) -> None:
        if not isinstance(problem, Problem | str):
            raise InputError(f"a history takes a Problem or a typed function, not {type(problem).__name__}")
        self.problem = Problem(problem) if isinstance(problem, str) else problem
        layout = self.problem.layout
        try:
            named = (
                [layout.flatten(jax.tree.map(np.asarray, row)) for row in rows] if isinstance(rows[0], dict) else rows
            )
            points = np.array(named, float).reshape(len(rows), layout.size)
        except (ValueError, TypeError, LookupError):
            names = ", ".join(layout.coordinates())
            raise InputError(f"a history needs a row for each step, of {layout.size} numbers: {names:.80}") from None
        self.path, self.path_steps, self.steps = layout.unflatten(points), np.arange(len(points)), len(points) - 1
        self.losses = BatchedObjective(self.problem).loss(points.T)
        self.loss = float(self.losses[-1])
        if not np.isfinite(self.loss):
            self.status = "diverged"

    def __getattr__(self, name: str) -> Any:
        if name in Run.__dataclass_fields__ or name in vars(Run):
            raise UnsuitableError("this figure needs more than a history's parameters; give it runs alone")
        raise AttributeError(name)


class Trajectory:
    """A labelled run at some rows of its path: by default, those of `thinned_rows`."""

    def __init__(
        self, label: str, run: Run, look: dict[str, Any], shows_status: bool = True, rows: np.ndarray | None = None
    ) -> None:
        self.label, self.run, self.style = label, run, look
        self.rows = thinned_rows(len(run.path_steps)) if rows is None else rows
        self.steps, self.points = run.path_steps[self.rows], self.flatten(run.path)
        self.has_diverged = run.status == "diverged"
        self.caption = style.with_math(label) + (f": {run.status}" if shows_status else "")

    def at(self, rows: np.ndarray) -> "Trajectory":
        return Trajectory(self.label, self.run, self.style, rows=rows)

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


def trajectories_of(results: Any, shows_status: bool = True) -> list[Trajectory]:
    """From one run, a list of them, a mapping of labels to them, or a comparison. Histories may stand among runs."""
    if isinstance(results, Benchmark):
        raise InputError(f"this figure takes the runs on one problem, as in result[{next(iter(results))!r}]")
    given = results.runs if isinstance(results, Comparison) else results
    if isinstance(given, dict):
        runs, labels = _as_runs(list(given.values())), list(map(str, given))
        names = labels
    else:
        runs = _as_runs(list(given) if isinstance(given, list | tuple) else [given])
        labels, names = _labels(runs), [run.label.partition(",")[0] for run in runs]
    looks = style.named_styles(names) if len(runs) > 1 else [style.line_style(0, 1)]
    if isinstance(results, Comparison):  # an optimizer with no run keeps its colour too
        colours = dict(zip(results.results, style.named_styles(list(results.results)), strict=True))
        looks = [colours[name] for name in given]
    return [Trajectory(label, run, look, shows_status) for label, run, look in zip(labels, runs, looks, strict=True)]


def _as_runs(runs: list[Any]) -> list[Any]:
    if own := next((run for run in runs if isinstance(run, Run | History)), None):
        runs = [History(run, own.problem) if isinstance(run, np.ndarray | list) else run for run in runs]
    strays = [type(run).__name__ for run in runs if not isinstance(run, Run | History)]
    if strays or not runs:
        expected = "a run from `descend` or a `History(rows, problem)`, a list or dictionary of them, or a comparison"
        raise InputError(f"this figure takes {expected}, not {strays[0] if strays else 'none'}")
    return runs


def _labels(runs: list[Any]) -> list[str]:
    """Runs of one optimizer are told apart by the first of their traits that does so."""
    traits, labels = [_traits(run, place) for place, run in enumerate(runs, 1)], []
    for run, own in zip(runs, traits, strict=True):
        alike = [theirs for other, theirs in zip(runs, traits, strict=True) if other.label == run.label]
        telling = next(key for key in own if len({theirs.get(key) for theirs in alike}) == len(alike))
        labels.append(run.label + own[telling] if len(alike) > 1 else run.label)
    return labels


def _traits(run: Run | History, place: int) -> dict[str, str]:
    traits, layout = {}, run.problem.layout
    if isinstance(run, Run):
        traits = {"batch": f", batch_size={run.options.batch_size or 'all'}", "seed": f", seed={run.options.seed}"}
    if layout.size <= 3:
        start = layout.flatten(jax.tree.map(lambda leaf: leaf[0], run.path))
        traits["start"] = f", from ({', '.join(map(style.number, start))})"
    return traits | {"place": f" ({place})"}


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
    first = min(_FIRST_FRAMES, frames - 2)
    later = np.geomspace(first, last, frames - first).round().astype(int)
    return np.append(np.arange(first), np.maximum(later, np.arange(first, frames)))
