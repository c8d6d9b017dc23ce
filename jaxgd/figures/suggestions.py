"""What an explorer shows before anything is asked of it: the minima, a window around them, and some optimizers."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxgd.analysis import curvature
from jaxgd.api.descend import descend
from jaxgd.execution.run import Run
from jaxgd.figures.kinds import minima
from jaxgd.problems import Problem

MOST_OPTIMIZERS = 6


class Suggestions:
    """For a problem and a start: that `start`, flat, and the `minima` around it."""

    def __init__(self, problem: Problem, init: Any) -> None:
        self.problem = problem
        self.start = problem.layout.flatten(descend(problem, "gd", {"learning_rate": 0.0}, steps=0, init=init).params)
        self.minima = minima.around(problem, self.start)

    def window(self, runs: Iterable[Run]) -> np.ndarray:
        """(parameters, 2): the usual window, widened by up to its own size for runs that swing wide of a minimum."""
        window = minima.usual_window(self.problem, self.start, self.minima)
        if self.problem.window or not len(self.minima):
            return window
        downhill = (self.problem.layout.flatten(run.path)[run.losses <= run.losses[0]] for run in runs)
        visited = np.vstack([self.start, *downhill])
        low, high = window.T
        span = high - low
        wanted = np.minimum(low, visited.min(axis=0) - span / 20), np.maximum(high, visited.max(axis=0) + span / 20)
        return np.clip(wanted, low - span, high + span).T

    def optimizers(self) -> dict[str, dict[str, Any]]:
        """The usual optimizers, with step sizes that are stable at the start and at the minima."""
        problem, start = self.problem, self.start
        points = np.vstack([start, minima.in_view(self.minima)])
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
