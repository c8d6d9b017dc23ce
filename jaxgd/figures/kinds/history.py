"""A path that the user's own loop recorded, standing in for a run."""

from typing import Any

import jax
import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.figures.scenes import UnsuitableError
from jaxgd.objective import BatchedObjective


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
