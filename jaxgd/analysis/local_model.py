"""The minimum that a run is heading for, and the shape of the loss there."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxgd.analysis.curves import path_points
from jaxgd.analysis.inspection import TracedLoss
from jaxgd.analysis.spectrum import SMALL_BUDGET, Curvature, affordable_products, hessian_at, is_dense, spectrum
from jaxgd.execution.run import Run
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem
from jaxgd.solvers import newton
from jaxgd.solvers.conjugate_gradients import Ending, conjugate_gradients
from jaxgd.solvers.eigenvalues import decompose
from jaxgd.status.fixed_point import Feasible
from jaxgd.status.minimum import newton_step, was_thrown
from jaxgd.status.rule import distance, error_scale

_AFFORDABLE_SOLUTION = 2e9  # multiplications
_FEWEST_NEWTON_STEPS, _MOST_NEWTON_STEPS = 6, 60
_FAR_LENGTHS = 2.0 ** np.arange(-8, 90)


class _Search(NamedTuple):
    minimum: np.ndarray | None = None
    is_endless: bool = False  # the loss falls for ever, toward a level that it never reaches


@dataclass(frozen=True)
class LocalModel:
    """Flat points, in float64. `here` is where the search for a minimum begins."""

    objective: BatchedObjective
    start: np.ndarray
    here: np.ndarray
    budget: float = SMALL_BUDGET

    @classmethod
    def of(cls, run: Run) -> "LocalModel":
        # A run that blew up says most about the place where it did best.
        losses = np.where(np.isfinite(run.losses), run.losses, np.inf)
        rows = [0, int(np.argmin(losses)) if run.status == "diverged" else -1]
        return cls(Feasible.of(run.objective), *path_points(run, rows))

    def with_budget(self, budget: float) -> "LocalModel":
        """About the same minimum."""
        model = replace(self, budget=budget)
        vars(model)["minimum"] = self.minimum
        return model

    @property
    def problem(self) -> Problem:
        return self.objective.problem

    @cached_property
    def is_solved(self) -> bool:
        """Whether the problem's exact solution is used."""
        structure = self.problem.structure
        work = sum(map(np.size, jax.tree.leaves(self.problem.data))) * len(self.start)
        return structure.solve is not None and (not structure.has_rows or work < _AFFORDABLE_SOLUTION)

    @property
    def degeneracy(self) -> str | None:
        if self.is_solved:
            return self.problem.solution.degeneracy
        if self.is_unbounded:
            return "unbounded"
        return "endless" if self._search.is_endless and not self.is_on_plateau else None

    @cached_property
    def traced(self) -> TracedLoss:
        return TracedLoss(self.objective)

    @cached_property
    def is_network(self) -> bool:
        """A network's minima, which are many and far apart, say nothing about a run."""
        return not self.problem.structure.solve and bool(self.traced.readouts)

    @cached_property
    def is_unbounded(self) -> bool:
        """Whether the loss falls all the way along the line that the run is on, and never levels off."""
        way = self.here - self.start
        if self.problem.structure.solve or self.is_network or not way.any():
            return False
        way /= np.abs(way).max()
        # Coordinates that have come to rest would spoil the line, so it is also tried without them.
        for direction in (way, np.where(np.abs(way) == 1, way, 0)):
            losses = self._losses_while_falling(direction)
            falls = -np.diff(losses[np.logical_and.accumulate(np.isfinite(losses))])
            overflows = len(falls) + 1 < len(losses) and losses[len(falls) + 1] == -np.inf
            # Each length is double the last, so even the falls of −log x stay the same size.
            has_no_floor = overflows or (len(falls) + 1 == len(_FAR_LENGTHS) and falls[-1] > 0.5 * falls[-20] > 0)
            if has_no_floor and np.all(falls >= 0):
                return True
        return False

    def _losses_while_falling(self, direction: np.ndarray) -> np.ndarray:
        """Ever further from the start, a few at a time: far out, a loss such as an ODE's may take for ever."""
        losses = np.empty(0)
        for lengths in np.array_split(np.abs(self.start).max().clip(1) * _FAR_LENGTHS, 14):
            losses = np.append(losses, self.objective.loss(self.start[:, None] + direction[:, None] * lengths))
            if not np.all(losses[1:] <= losses[:-1]) or losses[0] > losses[-2] == losses[-1]:
                break
        return losses

    @cached_property
    def is_on_plateau(self) -> bool:
        """Whether neither the way here, nor a step as long as the parameters, changes the loss."""
        first, last = self.objective.loss(np.column_stack([self.start, self.here]))
        reach = np.abs(self.gradient(self.here)) @ np.abs(self.here).clip(1)
        return not self.is_solved and bool(max(reach, abs(first - last)) <= 1e-12 * abs(last))

    @cached_property
    def _search(self) -> _Search:
        """By Newton's method, from here, if the run descends this loss and nothing else."""
        if self.is_network or self.is_unbounded or self.problem.is_constrained or self.problem.asks:
            return _Search()
        size, products = len(self.here), affordable_products(self.objective, self.budget)
        dense = is_dense(self.objective, self.budget)

        def step_at(point: np.ndarray) -> np.ndarray | None:
            gradient = self.gradient(point)
            if dense:
                return newton.downhill_step(hessian_at(self.objective, point), gradient, point)
            step, (ending,) = conjugate_gradients(
                lambda vector, _: self.objective.derivatives(point[:, None], vector)[1],
                gradient[:, None],
                iterations=max(products // 2, 1),
                tolerance=1e-8,
            )
            return step[:, 0] if ending == Ending.solved else None

        def is_negligible(step: np.ndarray, point: np.ndarray) -> bool:
            floor = 1e-6 * np.abs([point, self.start]).max()
            return bool(np.all(np.abs(step) <= 1e-6 * np.maximum(np.abs(point), floor)))

        steps = int(np.clip(products // (size + size**2 // 50), _FEWEST_NEWTON_STEPS, _MOST_NEWTON_STEPS))
        point, remaining = newton.minimise(self.loss, step_at, is_negligible, self.here, steps)
        if remaining is None:
            return _Search()
        if remaining.any():
            near, far, farther = (self.loss(point - times * remaining) for times in (0, 1e3, 1e4))
            return _Search(is_endless=farther <= near + 1e-13 * abs(near) and abs(far - farther) <= 1e-9 * abs(far))
        if dense:  # only within rounding of a curved valley of minima does its Hessian show the flat direction
            point, _ = newton.minimise(self.loss, step_at, is_negligible, point, 1)
        # The status rule knows a flat minimum from a slope that has rounded to nothing.
        column = point[:, None]
        if dense and not np.isfinite(newton_step(self.objective, column, self.objective.gradient(column)).step).all():
            return _Search(is_endless=math.isfinite(self.loss(2 * point - self.start)))  # not the edge of its domain
        return _Search() if dense and was_thrown(self.objective, self.start[:, None], column)[0] else _Search(point)

    @cached_property
    def minimum(self) -> np.ndarray | None:
        """The known optimum if it is the only one, or else the minimum that Newton's method finds from here."""
        if self.is_solved and (optimum := self.problem.optimum) is None:
            return None
        if self.is_solved and optimum and not self.degeneracy:
            return self.problem.layout.flatten(optimum.params)
        found = self._search.minimum
        if found is None or not is_dense(self.objective, self.budget):
            return found
        # Of a straight valley of minima, descent reaches the nearest.
        values, vectors = decompose(hessian_at(self.objective, found))
        flat = vectors[:, values == 0]
        nearest = found + flat @ (flat.T @ (self.here - found))
        low, other, high = self.objective.loss(np.column_stack([found, nearest, self.here]))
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
        return spectrum(self.objective, point, self.budget, gains)

    @cached_property
    def hessian(self) -> np.ndarray | None:
        return hessian_at(self.objective, self.centre) if is_dense(self.objective, self.budget) else None

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the centre's Hessian holds at the start, on the way and beyond it, with no kink between."""
        if self.problem.structure.is_quadratic:
            return True
        if self.is_network or self.is_unbounded:
            return False
        direction = np.random.default_rng(0).normal(size=self.here.shape)
        gradient, product = self.derivatives(self.centre, direction)

        def holds(point: np.ndarray) -> bool:
            other_gradient, other_product = self.derivatives(point, direction)
            jump = direction @ (other_gradient - gradient) - product @ (point - self.centre)
            size = abs(product) @ (abs(point) + abs(self.centre)) + abs(direction) @ abs(gradient)
            return np.allclose(product, other_product, rtol=1e-9, atol=0) and abs(jump) <= 1e-7 * size

        beyond = self.start + direction * (1 + np.abs(self.start))
        return all(map(holds, [*np.linspace(self.centre, self.start, 6)[1:], beyond]))

    @property
    def is_convex(self) -> bool:
        """Only on a convex loss does the minimum's neighbourhood speak for the whole way there."""
        return self.problem.structure.is_linear_model or (self.is_quadratic and not self.curves_down)

    @cached_property
    def scale(self) -> np.ndarray:
        """What each coordinate's error is measured against, as in the status rule."""
        diagonal = np.ones_like(self.here) if self.hessian is None else np.diag(self.hessian)
        scale = error_scale(self.centre[:, None], self.start[:, None], diagonal[:, None])
        return np.maximum(scale[:, 0], np.finfo(float).tiny)

    def farthest(self, point: np.ndarray) -> int:
        """The coordinate with the largest relative error or, of several that are off by half, the most to go."""
        error = np.abs(point - self.centre)
        relative = error / self.scale
        return int(np.argmax(error * (relative >= min(relative.max(), 0.5))))

    def distance(self, point: np.ndarray) -> float:
        """From the centre, as a tolerance measures it."""
        return float(distance(point[:, None], self.centre[:, None], self.scale[:, None])[0])

    def loss(self, point: np.ndarray) -> float:
        return float(self.objective.loss(point[:, None])[0])

    def gradient(self, point: np.ndarray) -> np.ndarray:
        return self.objective.gradient(point[:, None])[:, 0]

    def derivatives(self, point: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
        """The gradient, and the Hessian times `direction`."""
        return [part[:, 0] for part in self.objective.derivatives(point[:, None], direction[:, None])]
