"""The minimum that a run is heading for, and the shape of the loss there."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from jaxgd import status
from jaxgd.analysis import search, spectrum
from jaxgd.analysis.spectrum import BRIEF, Curvature
from jaxgd.execution.run import Run
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem

_AFFORDABLE_SOLUTION = 2e9  # multiplications
LINEAR_MODELS = ("least_squares", "logistic", "softmax")


@dataclass(frozen=True)
class Valley:
    """Flat points, in float64. `here` is where the search for a minimum begins."""

    problem: Problem
    landscape: BatchedObjective
    start: np.ndarray
    here: np.ndarray
    budget: float = BRIEF

    @classmethod
    def of(cls, run: Run, budget: float = BRIEF) -> "Valley":
        # A run that blew up says most about the place where it did best.
        losses = np.where(np.isfinite(run.losses), run.losses, np.inf)
        rows = [0, int(np.argmin(losses)) if run.status == "diverged" else -1]
        start, here = run.problem.layout.flatten(jax.tree.map(lambda leaf: leaf[rows], run.path)).astype(float)
        return cls(run.problem, run.objective, start, here, budget)

    @cached_property
    def is_solved(self) -> bool:
        problem = self.problem
        work = sum(map(np.size, jax.tree.leaves(problem.data))) * problem.layout.size
        is_cheap = problem.kind == "quadratic" or work < _AFFORDABLE_SOLUTION
        return problem.structure.solve is not None and is_cheap

    @property
    def degeneracy(self) -> str | None:
        return self.problem.solution.degeneracy if self.is_solved else "endless" if self._found.is_endless else None

    @cached_property
    def _found(self) -> search.Found:
        return search.minimise(self.landscape, self.here, self.start, self.budget)

    @cached_property
    def minimum(self) -> np.ndarray | None:
        """The known optimum if it is the only one, or else the minimum that Newton's method finds from here."""
        if self.is_solved and (optimum := self.problem.optimum) is None:
            return None
        if self.is_solved and optimum and not self.degeneracy:
            return self.problem.layout.flatten(optimum.params)
        found = self._found.minimum
        if found is None or not spectrum.is_dense(self.landscape, self.budget):
            return found
        # Of a straight valley of minima, descent reaches the nearest.
        there = spectrum.decompose(spectrum.hessian(self.landscape, found))
        flat = np.asarray(there.eigenvectors)[:, there.eigenvalues == 0]
        nearest = found + flat @ (flat.T @ (self.here - found))
        low, other, high = self.landscape.loss(np.column_stack([found, nearest, self.here]))
        return nearest if other - low <= 1e-9 * (high - low) else found

    @property
    def centre(self) -> np.ndarray:
        return self.here if self.minimum is None else self.minimum

    @cached_property
    def curvature(self) -> Curvature:
        return self.curvature_at(self.centre)

    @property
    def only_looks_flat(self) -> bool:
        """Whether the minimum is known to be the only one, though its least curvature is lost in rounding."""
        return self.is_solved and not self.degeneracy and self.minimum is not None and self.curvature.smallest <= 0

    @property
    def curves_down(self) -> bool:
        return bool(self.curvature.smallest < -1e-6 * abs(self.curvature.largest))

    @cached_property
    def curvature_here(self) -> Curvature:
        return self.curvature if self.minimum is None else self.curvature_at(self.here)

    def curvature_at(self, point: np.ndarray, gains: np.ndarray | float = 1.0) -> Curvature:
        return spectrum.spectrum(self.landscape, point, self.budget, gains)

    @cached_property
    def hessian(self) -> np.ndarray | None:
        is_dense = spectrum.is_dense(self.landscape, self.budget)
        return spectrum.hessian(self.landscape, self.centre) if is_dense else None

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the centre's Hessian holds at the start, on the way and beyond it, with no kink between."""
        direction = np.random.default_rng(0).normal(size=self.here.shape)
        gradient, product = self.slopes(self.centre, direction)

        def holds(point: np.ndarray) -> bool:
            other_gradient, other_product = self.slopes(point, direction)
            jump = direction @ (other_gradient - gradient) - product @ (point - self.centre)
            size = abs(product) @ (abs(point) + abs(self.centre)) + abs(direction) @ abs(gradient)
            return np.allclose(product, other_product, rtol=1e-9, atol=0) and abs(jump) <= 1e-7 * size

        beyond = self.start + direction * (1 + np.abs(self.start))
        return all(map(holds, [*np.linspace(self.centre, self.start, 6)[1:], beyond]))

    @property
    def is_convex(self) -> bool:
        """Only on a convex loss does the minimum's neighbourhood speak for the whole way there."""
        return self.problem.kind in LINEAR_MODELS or self.is_quadratic

    @cached_property
    def scale(self) -> np.ndarray:
        """What each coordinate's error is measured against, as in the status rule."""
        diagonal = np.ones_like(self.here) if self.hessian is None else np.diag(self.hessian)
        columns = (vector[:, None] for vector in (self.centre, self.start, diagonal))
        return np.maximum(status.error_scale(*columns)[:, 0], np.finfo(float).tiny)

    def farthest(self, point: np.ndarray) -> int:
        """The coordinate with the largest relative error or, of several that are off by half, the most to go."""
        error = np.abs(point - self.centre)
        relative = error / self.scale
        return int(np.argmax(error * (relative >= min(relative.max(), 0.5))))

    def distance(self, point: np.ndarray) -> float:
        return float(np.max(np.abs(point - self.centre) / self.scale))

    def gradient(self, point: np.ndarray) -> np.ndarray:
        return self.slopes(point, point)[0]

    def slopes(self, point: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
        return spectrum.slopes(self.landscape, point, direction)
