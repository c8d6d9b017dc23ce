"""Tells a network from its loss alone, and whether it still makes use of its inputs."""

import jax
import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.objective import BatchedObjective
from jaxgd.solvers.conjugate_gradients import Ending, conjugate_gradients
from jaxgd.status.minimum import distinct

_FEWEST_PARAMETERS = 10
_ITERATIONS = 30  # of conjugate gradients
_SHUFFLES = 6
_DEAD = 1e-6  # of its curvature at the start, beside the parameter that has kept the most of its own


def may_be_network(problem: Problem) -> bool:
    return problem.layout.size >= _FEWEST_PARAMETERS and problem.structure.solve is None and not problem.minima


def is_network(objective: BatchedObjective, start: np.ndarray) -> np.ndarray:
    """Whether the loss is not convex where each run starts, as that of layers is not."""
    points = distinct(objective, start)
    targets = np.broadcast_to(np.random.default_rng(0).normal(size=(len(points), 1)), points.shape)

    def product(directions: np.ndarray, runs: np.ndarray) -> np.ndarray:
        return objective.select(runs).derivatives(points[:, runs], directions)[1]

    # Solving in units of the loss's own curvature makes the solver's threshold hold at any scale.
    size = np.abs(product(targets, np.arange(points.shape[1]))).max(axis=0)
    flat = np.sqrt(np.finfo(objective.dtype).eps) / 100  # below which the sign of the curvature is rounding
    _, endings = conjugate_gradients(
        lambda directions, runs: product(directions, runs) / size[runs] + flat * directions,
        targets,
        iterations=_ITERATIONS,
        tolerance=1e-6,
    )
    return np.broadcast_to(endings == Ending.curves_down, start.shape[1:])


def use_of_inputs(objective: BatchedObjective, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much each run has learnt from its inputs, and whether it ends no better than chance.

    This is a permutation test: what a model knows is the rise in its loss when the targets are shuffled. The
    largest array of the data is taken for the inputs. Where there are no targets, what was learnt has no bound,
    and a run is at chance if one of its layers is dead.
    """
    leaves, tree = jax.tree.flatten(objective.data)
    inputs = max(leaves, key=np.size, default=np.zeros(()))
    is_target = [leaf is not inputs and leaf.ndim > 0 and leaf.shape[:1] == inputs.shape[:1] for leaf in leaves]
    if not any(is_target):
        is_dead = _has_dead_layer(objective, start, end)
        return np.where(is_dead, 0, np.inf), is_dead

    def shuffled(order: np.ndarray) -> BatchedObjective:
        data = [leaf[order] if moves else leaf for leaf, moves in zip(leaves, is_target, strict=True)]
        return objective.with_data(jax.tree.unflatten(tree, data))

    random, start = np.random.default_rng(0), distinct(objective, start)
    objectives = [objective, *(shuffled(random.permutation(len(inputs))) for _ in range(_SHUFFLES))]
    first, last = (np.array([each.loss(points) for each in objectives]) for points in (start, end))
    knew, knows = (np.mean(losses[1:] - losses[0], axis=0) for losses in (first, last))
    # The rise is about √rows standard deviations, times the correlation of the outputs with the targets.
    chance = min(4, 0.3 * np.sqrt(len(inputs))) * np.std(last[1:], axis=0, ddof=1)
    is_at_chance = knows <= chance + 16 * np.finfo(last.dtype).eps * np.abs(last[0])
    return np.where(is_at_chance, np.minimum(np.abs(knows - knew), np.abs(knows)), np.abs(knows - knew)), is_at_chance


def _has_dead_layer(objective: BatchedObjective, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Whether a whole array of parameters, or nearly all of them, have lost the curvature that they started with."""
    direction = (end - start) * np.random.default_rng(0).normal(size=(len(start), 1))
    before, after = (np.abs(objective.derivatives(point, direction)[1]) for point in (start, end))
    kept = np.where(before > 0, after / before, np.nan)
    is_dead, is_alive = kept <= _DEAD * np.fmax.reduce(kept), kept > _DEAD * np.fmax.reduce(kept)
    layers = [(is_dead[span].sum(axis=0) > 1) & ~is_alive[span].any(axis=0) for span in objective.layout.spans.values()]
    return np.any(layers, axis=0) | (is_alive.mean(axis=0) < 0.1)
