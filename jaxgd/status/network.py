"""Tells a network from its loss alone, and whether it still makes use of its inputs."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from jaxgd.core.builtin import BuiltIn
from jaxgd.core.problem import Problem
from jaxgd.objective import BatchedObjective
from jaxgd.solvers.conjugate_gradients import Ending, conjugate_gradients
from jaxgd.status.minimum import distinct

_FEWEST_PARAMETERS = 10
_ITERATIONS = 30  # of conjugate gradients
_TRIALS = 8
_SLIGHT = 0.05  # of a constant's errors
_WEAK = 0.35  # a correlation
_FEW_ROWS = 0.2  # the most of its fall that a network which is dead on most rows may owe to the others
_DEAD = 1e-6  # of its curvature at the start, beside the parameter that has kept the most of its own


class InputUse(NamedTuple):
    gain: np.ndarray  # the part of the loss's fall that a constant prediction would not have had
    is_at_chance: np.ndarray
    is_weak: np.ndarray  # its outputs go with the targets too loosely to call it trained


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


def use_of_inputs(objective: BatchedObjective, start: np.ndarray, end: np.ndarray, fall: np.ndarray) -> InputUse:
    """What each run, whose loss has changed by `fall`, has learnt from its inputs.

    The largest array of the data is taken for the inputs. Where there are no targets beside it, or several
    arrays could be the inputs, a run is at chance if one of its layers is dead.
    """
    leaves, tree = jax.tree.flatten(objective.data)
    inputs = max(leaves, key=np.size, default=np.zeros(()))
    sizes = [leaf.size for leaf in leaves if leaf.ndim > 0 and leaf.shape[:1] == inputs.shape[:1]]
    if len(sizes) < 2 or (len(sizes) > 2 and sizes.count(inputs.size) > 1):
        is_dead = _has_dead_layer(objective, start, end)
        return InputUse(np.where(is_dead, 0, fall), is_dead, is_dead)

    def rises(points: np.ndarray, orders: Iterable[np.ndarray], of: BatchedObjective = objective) -> np.ndarray:
        """Of the loss, with the inputs' rows taken in each order."""
        data = (jax.tree.unflatten(tree, [x[order] if x is inputs else x for x in leaves]) for order in orders)
        return np.array([of.with_data(each).loss(points) for each in data]) - of.loss(points)

    # With one row's inputs in every row, the model predicts a constant.
    random, rows = np.random.default_rng(0), len(inputs)
    constants = [np.full(rows, row) for row in random.integers(rows, size=_TRIALS)]
    before, after = rises(distinct(objective, start), constants), rises(end, constants)
    learnt = np.minimum(np.abs(after.min(axis=0)), np.abs(after.min(axis=0) - before.min(axis=0)))
    is_dead = (np.mean(after == np.median(after, axis=0), axis=0) > 0.7) & (learnt <= _FEW_ROWS * np.abs(fall))
    # A permutation test. The rise is about √rows standard deviations, times the outputs' correlation with the targets.
    shuffled = rises(end, (random.permutation(rows) for _ in range(_TRIALS)))
    deviations = shuffled.mean(axis=0) / shuffled.std(axis=0, ddof=1)
    is_weak = deviations <= _WEAK * np.sqrt(rows)
    is_at_chance = is_dead | (after.min(axis=0) <= 0) | (is_weak & (deviations <= 4))
    if isinstance(metric := objective.problem.metrics.get("accuracy"), BuiltIn):
        # A classifier can lower its loss on some rows and still give every row the commonest label.
        accuracy = BatchedObjective(objective.problem.replace(loss=metric, numbers={}), objective.context)
        lead = -rises(end, constants, accuracy).max(axis=0)
        is_at_chance |= lead < _SLIGHT * (1 - accuracy.loss(end) + lead)
    return InputUse(np.minimum(learnt, fall), is_at_chance, is_weak)


def _has_dead_layer(objective: BatchedObjective, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Whether a whole array of parameters, or nearly all of them, have lost the curvature that they started with."""
    direction = (end - start) * np.random.default_rng(0).normal(size=(len(start), 1))
    before, after = (np.abs(objective.derivatives(point, direction)[1]) for point in (start, end))
    kept = np.where(before > 0, after / before, np.nan)
    is_dead, is_alive = kept <= _DEAD * np.fmax.reduce(kept), kept > _DEAD * np.fmax.reduce(kept)
    layers = [(is_dead[span].sum(axis=0) > 1) & ~is_alive[span].any(axis=0) for span in objective.layout.spans.values()]
    return np.any(layers, axis=0) | (is_alive.mean(axis=0) < 0.1)
