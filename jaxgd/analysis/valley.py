"""The minimum that a run is heading for, and the shape of the loss there."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from jaxgd import status
from jaxgd.analysis import spectrum
from jaxgd.analysis.spectrum import BRIEF, Curvature
from jaxgd.engine.descend import Run
from jaxgd.engine.landscape import Landscape
from jaxgd.engine.minimum import unit_diagonal
from jaxgd.problems import Problem

_MOST_NEWTON_STEPS = 60
_AFFORDABLE_SOLUTION = 2e9  # multiplications
_SHARES = 0.5 ** np.arange(40)


@dataclass(frozen=True)
class Valley:
    """Flat points, in float64. `here` is where the search for a minimum begins."""

    problem: Problem
    landscape: Landscape
    start: np.ndarray
    here: np.ndarray
    budget: float = BRIEF

    @classmethod
    def of(cls, run: Run, budget: float = BRIEF) -> "Valley":
        # A run that blew up says most about the place where it did best.
        losses = np.where(np.isfinite(run.losses), run.losses, np.inf)
        rows = [0, int(np.argmin(losses)) if run.status == "diverged" else -1]
        start, here = run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[rows], run.path)).astype(float)
        return cls(run.problem, spectrum.landscape_of(run), start, here, budget)

    @cached_property
    def is_solved(self) -> bool:
        problem = self.problem
        work = sum(map(np.size, jax.tree.leaves(problem.data))) * problem.layout.size
        is_cheap = problem.kind == "quadratic" or "solution" in vars(problem) or work < _AFFORDABLE_SOLUTION
        return problem.solve is not None and is_cheap

    @property
    def degeneracy(self) -> str | None:
        return self.problem.solution.degeneracy if self.is_solved else None

    @cached_property
    def minimum(self) -> np.ndarray | None:
        """The known optimum if it is the only one, or else the minimum that Newton's method finds from here."""
        if self.is_solved and (optimum := self.problem.optimum) is None:
            return None
        if self.is_solved and optimum and not self.degeneracy:
            return self.problem.layout.flatten(optimum.params)
        return self._newton()

    @property
    def centre(self) -> np.ndarray:
        return self.here if self.minimum is None else self.minimum

    @cached_property
    def curvature(self) -> Curvature:
        return self.curvature_at(self.centre)

    def curvature_at(self, point: np.ndarray, gains: np.ndarray | float = 1.0) -> Curvature:
        return spectrum.spectrum(self.landscape, point, self.budget, gains)

    @cached_property
    def hessian(self) -> np.ndarray | None:
        is_dense = spectrum.is_dense(self.landscape, self.budget)
        return spectrum.hessian(self.landscape, self.centre) if is_dense else None

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the Hessian is the same at the start, and beyond it, as at the centre."""
        direction = np.random.default_rng(0).normal(size=self.here.shape)
        points = (self.centre, self.start, self.start + direction * (1 + np.abs(self.start)))
        first, *others = (self.slopes(point, direction)[1] for point in points)
        return all(np.allclose(first, other, rtol=1e-9, atol=0) for other in others)

    @cached_property
    def scale(self) -> np.ndarray:
        """What each coordinate's error is measured against, as in the status rule."""
        diagonal = np.ones_like(self.here) if self.hessian is None else np.diag(self.hessian)
        columns = (vector[:, None] for vector in (self.centre, self.start, diagonal))
        return np.maximum(status.error_scale(*columns, zero=1e-12)[:, 0], np.finfo(float).tiny)

    def distance(self, point: np.ndarray) -> float:
        return float(np.max(np.abs(point - self.centre) / self.scale))

    def slopes(self, point: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
        """The gradient, and the Hessian times `direction`."""
        return [part[:, 0] for part in self.landscape.derivatives(point[:, None], direction[:, None])]

    def _newton(self) -> np.ndarray | None:
        point, size = self.here, len(self.here)
        products = spectrum.affordable_products(self.landscape, self.budget)
        steps = int(np.clip(products // (size + size**2 // 100), 4, _MOST_NEWTON_STEPS))
        for _ in range(steps):
            if (step := self._newton_step(point, products // 2)) is None:
                return None
            reach = np.maximum(np.abs(point), 1e-6 * np.abs(np.stack([point, self.start])).max())
            if np.all(np.abs(step) <= 1e-6 * reach):
                return point - step
            # The longest share of the step that does not raise the loss beyond its rounding.
            loss = self.landscape.loss(point[:, None])[0]
            trials = (point - share * step for share in _SHARES)
            lower = (trial for trial in trials if self.landscape.loss(trial[:, None])[0] <= loss + 1e-13 * abs(loss))
            if (point := next(lower, None)) is None:  # type: ignore[assignment]
                return None
        return None

    def _newton_step(self, point: np.ndarray, products: int) -> np.ndarray | None:
        """Downhill even where the loss curves down; None at a saddle, on a slope with no end, or beyond the budget."""
        gradient = self.slopes(point, point)[0]
        if not spectrum.is_dense(self.landscape, self.budget):
            from scipy.sparse import linalg

            shape = (len(point),) * 2
            hessian = linalg.LinearOperator(shape, lambda v: self.slopes(point, v.ravel())[1], dtype=float)
            step, unfinished = linalg.cg(hessian, gradient, rtol=1e-8, maxiter=max(products, 1))
            return None if unfinished or not step @ gradient >= 0 else step
        scaled, units = unit_diagonal(spectrum.hessian(self.landscape, point))
        if not np.isfinite(scaled).all() or not scaled.any():
            return None
        found = spectrum.decompose(scaled)
        assert found.eigenvectors is not None
        parts, flat = found.eigenvectors.T @ (gradient / units), found.eigenvalues == 0
        step = found.eigenvectors[:, ~flat] @ (parts / np.abs(found.eigenvalues))[~flat]
        size = np.linalg.norm(point * units)
        is_saddle = found.smallest < -1e-6 and np.linalg.norm(step) <= 1e-5 * size
        return None if is_saddle or np.linalg.norm(parts[flat]) > 1e-8 * size else step / units
