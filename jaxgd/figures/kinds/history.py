"""A path that the user's own loop recorded, standing in for a run."""

from typing import Any

import jax
import numpy as np

from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.figures.scenes import UnsuitableError


class History:
    """The start and the parameters after each step, on the problem of a run that is drawn beside them.

    Each row is a pytree like the problem's, or its numbers in the order of their names.
    """

    label, status = "history", "your own"

    def __init__(self, rows: Any, beside: Run) -> None:
        self.problem, layout = beside.problem, beside.problem.layout
        try:
            named = (
                [layout.flatten(jax.tree.map(np.asarray, row)) for row in rows] if isinstance(rows[0], dict) else rows
            )
            points = np.array(named, float).reshape(len(rows), layout.size)
        except (ValueError, TypeError, IndexError):
            names = ", ".join(layout.coordinates())
            raise InputError(f"a history needs a row for each step, of {layout.size} numbers: {names:.80}") from None
        self.path, self.path_steps, self.steps = layout.unflatten(points), np.arange(len(points)), len(points) - 1
        self.losses = beside.objective.loss(points.T)
        self.loss = float(self.losses[-1])
        if not np.isfinite(self.loss):
            self.status = "diverged"

    def __getattr__(self, name: str) -> Any:
        if name in Run.__dataclass_fields__ or name in vars(Run):
            raise UnsuitableError("this figure needs more than a history's parameters; give it runs alone")
        raise AttributeError(name)
