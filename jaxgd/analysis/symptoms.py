"""What a run's own path shows, beside what theory predicts for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxgd.analysis.prediction import Prediction
from jaxgd.analysis.valley import Valley
from jaxgd.execution.run import Run

_LAST_ROWS, _SHARPEST_TURNS = 200, 3


@dataclass(frozen=True)
class Symptoms:
    run: Run
    valley: Valley
    prediction: Prediction

    @property
    def batch_size(self) -> int | None:
        return self.run.options.batch_size

    def points(self, rows: Any) -> np.ndarray:
        """Some rows of the path, flat."""
        return self.run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[rows], self.run.path)).astype(float)

    @cached_property
    def is_falling(self) -> bool:
        """Whether a crawling run's loss was lower at every look in its second half."""
        run = self.run
        looks = np.unique(np.searchsorted(run.path_steps, np.linspace(0.5, 1, 9) * run.steps, "right") - 1)
        return run.reason == "crawling" and bool(np.all(np.diff(run.losses[looks]) < 0))

    @cached_property
    def is_stuck(self) -> bool:
        """Whether rounding holds the worst coordinate still, though the optimizer would move it."""
        if not self.prediction.excess or self.run.status != "slow" or not self.run.steps:
            return False
        earlier, end = self.points([len(self.run.path_steps) // 2 - 1, -1])
        index = self.valley.farthest(end)
        return bool((earlier[index] == end[index] or self.run.reason == "stalled") and self.valley.gradient(end)[index])

    @cached_property
    def vanishes(self) -> bool:
        """Whether the minimum is flatter than any quadratic, as that of x⁴ is."""
        valley = self.valley
        if valley.minimum is None or valley.is_solved or self.run.status != "slow":
            return False
        error = valley.here - valley.minimum
        there, near = (error @ valley.slopes(valley.minimum + share * error, error)[1] for share in (0, 0.1))
        return bool(there < 1e-4 * near)

    @cached_property
    def has_kink(self) -> bool:
        """Whether, just before a late, sharp turn, the slope changes more than the curvature accounts for."""
        is_explained = self.batch_size or (self.prediction.excess or 0) >= 1 or self.valley.is_solved
        if self.run.status != "oscillating" or is_explained:
            return False

        def jumps(before: np.ndarray, after: np.ndarray) -> bool:
            step = after - before
            slopes, bends = (np.array([self.valley.slopes(at, step) for at in np.linspace(before, after, 5)]) @ step).T
            return bool(slopes[-1] - slopes[0] > 1.2 * np.abs(bends).max() + 3 * np.ptp(bends))

        path = self.points(slice(-min(_LAST_ROWS, len(self.run.path_steps) // 2 + 1), None))
        turns = np.argsort(np.abs(np.diff(path, 2, axis=0)).max(axis=1))[-_SHARPEST_TURNS:]
        return any(jumps(path[row], path[row + 1]) for row in turns)

    @cached_property
    def has_no_gradient(self) -> bool:
        """Whether it overflowed from an ordinary point, at which the gradient is not finite."""
        run = self.run
        if run.reason != "overflow" or len(run.losses) < 2 or not -np.inf < run.losses[-2] <= run.losses[0]:
            return False
        return not np.isfinite(self.valley.gradient(self.points([-2])[0])).all()
