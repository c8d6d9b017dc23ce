"""A change that should help a run, in a form that a program can follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgd.execution.run import Run
from jaxgd.problems import Problem


@dataclass(frozen=True)
class Advice:
    """A new run from the same start, as `follow` makes it."""

    action: str
    text: str
    # "converged", "lower_loss" (than the run that was explained) or "single_minimum".
    expects: str
    steps: int
    optimizer: str | None = None  # None keeps the run's own, with `settings` laid over its own
    settings: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int | None = None


def follow(run: Run, advice: Advice) -> Run:
    """Run again as the advice says, in float64."""
    settings = dict(run.recipe.settings if advice.optimizer is None else {"optimizer": advice.optimizer})
    if "learning_rate.schedule" in advice.settings:
        settings.pop("learning_rate", None)
    changes: dict[str, Any] = {"steps": advice.steps, "batch_size": advice.batch_size, "dtype": "float64"}
    if advice.action == "standardise":
        changes |= {"problem": standardised(run.problem), "init": 0}
    return run.rerun(settings | dict(advice.settings), metrics=(), record=(), **changes)


def moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and spread."""
    return x.mean(axis=0), np.where((spread := x.std(axis=0)) > 0, spread, 1)


def standardised(problem: Problem) -> Problem:
    x, y = problem.data
    mean, spread = moments(x)
    return replace(problem, data=((x - mean) / spread, y))
