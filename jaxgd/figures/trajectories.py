"""Runs as figures take them: labelled and thinned, with each point of the path as one vector."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError
from jaxgd.figures.scenes import UnsuitableError

if TYPE_CHECKING:
    from jaxgd.execution.run import Run
    from jaxgd.problems import Problem

_EARLY_ROWS, _LATER_ROWS = 300, 300
_FIRST_FRAMES = 10
_BLOWN_UP = 1e3


class Trajectory(NamedTuple):
    label: str
    run: "Run"
    rows: np.ndarray  # of the run's path
    points: np.ndarray  # (rows, parameters)

    @property
    def steps(self) -> np.ndarray:
        return self.run.path_steps[self.rows]

    @property
    def losses(self) -> np.ndarray:
        return self.run.losses[self.rows]

    @property
    def has_diverged(self) -> bool:
        return self.run.status == "diverged"

    @property
    def caption(self) -> str:
        return f"{self.label}: {self.run.status}"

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


def trajectory_of(label: str, run: "Run", rows: np.ndarray | None = None) -> Trajectory:
    rows = thinned_rows(len(run.path_steps)) if rows is None else rows
    return Trajectory(label, run, rows, flat_rows(run, run.path, rows))


def flat_rows(run: "Run", tree: Any, rows: np.ndarray) -> np.ndarray:
    import jax

    return run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[rows], tree)).astype(float)


def trajectories_of(results: Any) -> list[Trajectory]:
    """From one run, a list of them, a mapping of labels to them, or a comparison."""
    from jaxgd.execution.run import Run

    results = results.runs if hasattr(results, "standings") else results
    runs = list(results.values()) if isinstance(results, dict) else results
    runs = list(runs) if isinstance(runs, list | tuple) else [runs]
    if not runs or not all(isinstance(run, Run) for run in runs):
        got = "none" if not runs else type(next(run for run in runs if not isinstance(run, Run))).__name__
        raise InputError(
            f"this figure takes a run from `descend`, a list or dictionary of runs, or a comparison, not {got}"
        )
    labels = [str(key) for key in results] if isinstance(results, Mapping) else [run.label for run in runs]
    repeats = Counter(labels)
    return [
        trajectory_of(f"{label} ({place + 1})" if repeats[label] > 1 else label, run)
        for place, (label, run) in enumerate(zip(labels, runs, strict=True))
    ]


def shared_problem(trajectories: list[Trajectory]) -> "Problem":
    """The first run's problem, which every other must share for one figure to be true of all."""
    import jax

    from jaxgd.objective import BatchedObjective

    first = trajectories[0].run.problem
    for other in trajectories[1:]:
        problem = other.run.problem
        pairs = zip(jax.tree.leaves(first.data), jax.tree.leaves(problem.data), strict=False)
        if problem is not first and not (
            (problem.layout, problem.numbers) == (first.layout, first.numbers)
            and len({BatchedObjective(each).values.program.digest for each in (first, problem)}) == 1
            and all(ours is theirs or np.array_equal(ours, theirs) for ours, theirs in pairs)
        ):
            raise UnsuitableError(
                f"{trajectories[0].label} and {other.label} ran on different problems; draw them apart"
            )
    return first


def lowest(trajectories: list[Trajectory]) -> Trajectory:
    return min(trajectories, key=lambda each: np.inf if each.has_diverged else each.run.loss)


def frame_steps(trajectories: list[Trajectory], frames: int) -> np.ndarray:
    """The step in each frame of an animation: the first ten one by one, then a fixed ratio apart."""
    last = max(each.run.steps for each in trajectories)
    if last < frames:
        return np.arange(last + 1)
    later = np.geomspace(_FIRST_FRAMES, last, frames - _FIRST_FRAMES).round().astype(int)
    return np.append(np.arange(_FIRST_FRAMES), np.maximum(later, np.arange(_FIRST_FRAMES, frames)))
