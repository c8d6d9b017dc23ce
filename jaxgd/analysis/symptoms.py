"""What a run's own path shows, beside what theory predicts for it."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from jaxgd.analysis.local_model import LocalModel
from jaxgd.analysis.prediction import Prediction
from jaxgd.execution.run import Run

_LAST_ROWS, _SHARPEST_TURNS = 200, 3


@dataclass(frozen=True)
class Symptoms:
    run: Run
    model: LocalModel
    prediction: Prediction

    @property
    def end(self) -> np.ndarray:
        return self.run.problem.layout.flatten(self.run.params)

    @property
    def degeneracy(self) -> str | None:
        """Why the problem has no single answer."""
        model = self.model
        if model.degeneracy:
            return "flat" if model.is_solved and not model.problem.structure.is_linear_model else model.degeneracy
        is_flat = self.run.reason == "flat_minimum" or (model.minimum is not None and model.curvature.smallest == 0)
        return "flat" if is_flat and not model.only_looks_flat else None

    @property
    def has_risen(self) -> bool:
        return bool(self.run.loss > 10 * abs(self.run.losses[0]))

    @property
    def batch_size(self) -> int | None:
        return self.run.options.batch_size

    def points(self, rows: list[int] | slice) -> np.ndarray:
        """Some rows of the path, flat."""
        return self.run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[rows], self.run.path)).astype(float)

    @cached_property
    def is_falling(self) -> bool:
        """Whether a crawling run's loss was lower at every sample in its second half."""
        run = self.run
        samples = np.unique(np.searchsorted(run.path_steps, np.linspace(0.5, 1, 9) * run.steps, "right") - 1)
        return run.reason == "crawling" and bool(np.all(np.diff(run.losses[samples]) < 0))

    @cached_property
    def is_stuck(self) -> bool:
        """Whether rounding holds the worst coordinate still, though the optimizer would move it."""
        if not self.prediction.excess or self.run.status != "slow" or not self.run.steps:
            return False
        earlier, end = self.points([len(self.run.path_steps) // 2 - 1, -1])
        index = self.model.farthest(end)
        return bool((earlier[index] == end[index] or self.run.reason == "stalled") and self.model.gradient(end)[index])

    @cached_property
    def curvature_vanishes(self) -> bool:
        """Whether the minimum is flatter than any quadratic, as that of x⁴ is."""
        model = self.model
        if model.minimum is None or model.is_solved or self.run.status != "slow":
            return False
        error = model.here - model.minimum
        there, near = (error @ model.derivatives(model.minimum + share * error, error)[1] for share in (0, 0.1))
        return bool(there < 1e-4 * near)

    @cached_property
    def has_kink(self) -> bool:
        """Whether, just before a late, sharp turn, the slope changes more than the curvature accounts for."""
        is_explained = self.batch_size or (self.prediction.excess or 0) >= 1 or self.model.is_solved
        if self.run.status != "oscillating" or is_explained:
            return False

        def jumps(before: np.ndarray, after: np.ndarray) -> bool:
            step = after - before
            slopes, curvatures = (
                np.array([self.model.derivatives(at, step) for at in np.linspace(before, after, 5)]) @ step
            ).T
            return bool(slopes[-1] - slopes[0] > 1.2 * np.abs(curvatures).max() + 3 * np.ptp(curvatures))

        path = self.points(slice(-min(_LAST_ROWS, len(self.run.path_steps) // 2 + 1), None))
        turns = np.argsort(np.abs(np.diff(path, 2, axis=0)).max(axis=1))[-_SHARPEST_TURNS:]
        return any(jumps(path[row], path[row + 1]) for row in turns)

    @cached_property
    def has_no_gradient(self) -> bool:
        """Whether it overflowed from an ordinary point, at which the gradient is not finite."""
        run = self.run
        if run.reason != "overflow" or len(run.losses) < 2 or not -np.inf < run.losses[-2] <= run.losses[0]:
            return False
        return not np.isfinite(self.model.gradient(self.points([-2])[0])).all()
