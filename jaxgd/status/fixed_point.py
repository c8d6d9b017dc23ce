"""Lets Newton's method find the fixed point of a projected or proximal step.

The forward–backward envelope of a constrained problem is a smooth function with the same minima and no constraint
(Patrinos and Bemporad, 2013). With a step t under 1/curvature, its gradient is (I − t·H)·G, where G is the gradient
mapping (x − prox(x − t·∇f))/t, which is 0 exactly at a fixed point.
"""

import copy

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.objective import BatchedObjective, FlatProblem

_POWER_ITERATIONS = 8


class Feasible(BatchedObjective):
    """The loss at the nearest feasible point, so that no look beyond a run sees what the run cannot reach."""

    @classmethod
    def of(cls, objective: BatchedObjective) -> BatchedObjective:
        return objective.as_a(cls) if objective.problem.is_constrained else objective

    def loss(self, points: np.ndarray) -> np.ndarray:
        return self.apply(_feasible_value, points)


class Envelope(BatchedObjective):
    """Its Hessian is exact at a fixed point."""

    step_sizes: np.ndarray

    @classmethod
    def near(cls, objective: BatchedObjective, points: np.ndarray, start: np.ndarray) -> BatchedObjective:
        """With a step size for each of these points. An objective with no constraint is its own envelope."""
        if not objective.problem.is_constrained:
            return objective
        image = np.broadcast_to(np.sin(1.0 + np.arange(len(points)))[:, None], points.shape)
        for _ in range(_POWER_ITERATIONS):
            gradient, image = objective.derivatives(points, image / np.linalg.norm(image, axis=0))
        # With little curvature, a step that went far beyond the parameters would round them away.
        size = np.linalg.norm(np.maximum(abs(points), abs(start)), axis=0)
        longest = np.where(size > 0, size, 1) / np.linalg.norm(gradient, axis=0)
        envelope = objective.as_a(cls)
        envelope.step_sizes = np.nan_to_num(np.fmin(0.25 / np.linalg.norm(image, axis=0), longest), nan=1, posinf=1)
        return envelope

    def select(self, points: np.ndarray | slice) -> "Envelope":
        selected = copy.copy(super().select(points))
        selected.step_sizes = self.step_sizes[points]
        return selected

    def loss(self, points: np.ndarray) -> np.ndarray:
        return self.apply(_envelope, points, points, np.broadcast_to(self.step_sizes, points.shape))[0]

    def derivatives(self, points: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.apply(_envelope, points, directions, np.broadcast_to(self.step_sizes, points.shape))[1:]


def _feasible_value(problem: FlatProblem, point: jax.Array) -> jax.Array:
    return problem.loss(problem.prox(point, None))


def _envelope(problem: FlatProblem, point: jax.Array, direction: jax.Array, t: jax.Array) -> tuple[jax.Array, ...]:
    """Its value, its gradient, and its Hessian times the direction."""
    gradient, hessian_times = jax.linearize(jax.grad(problem.smooth), point)

    def mapping(point: jax.Array, gradient: jax.Array) -> jax.Array:
        # Written so that a coordinate which the constraint does not touch keeps its gradient to the last bit.
        forward = point - t * gradient
        return gradient + (forward - problem.prox(forward, t)) / t

    residual, change = jax.jvp(mapping, (point, gradient), (direction, hessian_times(direction)))
    if problem.constraints.project is not None:
        # With no gradient, nothing presses the point against the edge of the set, and it may be on a peak.
        change = jnp.where(gradient.any(), change, hessian_times(direction))
    value = problem.smooth(point) + jnp.sum(t * residual * (residual / 2 - gradient))
    value += problem.penalty(point - t * residual)
    return value, residual - t * hessian_times(residual), change - t * hessian_times(change)
