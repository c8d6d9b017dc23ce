"""What a run whose loss has levelled off must also show before it has settled, where the loss is not a known network's.

A level loss proves little: a model may rest on a saddle, predict a constant, or crawl in one of its parameters.
"""

import jax
import numpy as np

from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.status.minimum import nearest_minimum
from jaxgd.status.path import END, LATE, START, Path
from jaxgd.status.rule import Reason

FEWEST_PARAMETERS = 10  # a smaller model is held to its minimum
_DRAWS = 8
_WEAKEST = 0.03  # of the spread of the rows' losses; an R² of 0.02
_NEAR = 0.25  # as a tolerance


def is_mostly_frozen(objective: BatchedObjective, path: Path) -> np.ndarray:
    """Whether the late steps left half the parameters of a larger model untouched, as they do with dead units."""
    problem = objective.problem
    if problem.layout.size < FEWEST_PARAMETERS or problem.is_constrained or problem.structure.is_linear_model:
        return np.zeros(path.samples.shape[-1], bool)
    return np.mean(np.ptp(path.samples[LATE], axis=0) == 0, axis=0) >= 0.5


def gain_ahead(objective: BatchedObjective, path: Path) -> np.ndarray:
    """What the loss would fall by if the parameters that move at a steady pace went on, for as long as that helps."""
    end, legs = path.samples[END], np.diff(path.samples[LATE], axis=0)
    pace = legs.mean(axis=0)
    pace[np.any(np.abs(legs - pace) >= 0.5 * np.abs(pace), axis=0)] = 0
    runs, gain = np.flatnonzero(pace.any(axis=0)), np.zeros(end.shape[1])
    if not runs.size:
        return gain
    last = objective.loss(end)
    for legs_ahead in 8.0 ** np.arange(1, 9):
        if runs.size:
            found = last[runs] - objective.select(runs).loss(end[:, runs] + legs_ahead * pace[:, runs])
            runs, found = runs[found > gain[runs]], found[found > gain[runs]]
            gain[runs] = found
    return gain


def has_learnt(objective: BatchedObjective, path: Path, least: np.ndarray) -> np.ndarray:
    """Whether the loss is known to be convex, or has a minimum close by, or the run has fitted its rows.

    The last is a permutation test, which needs no knowledge of the model. A constant prediction does as well on
    mismatched rows, so the loss must rise on them, by more than its own scatter and by more than `least`.
    """
    problem, end = objective.problem, path.samples[END]
    if problem.structure.is_linear_model or problem.structure.is_quadratic:
        return np.ones(end.shape[1], bool)
    found, lengths = np.zeros(end.shape[1], bool), {leaf.shape[:1] for leaf in jax.tree.leaves(objective.data)}
    has_rows = len(lengths) == 1 and lengths != {()}
    if has_rows:
        random, last = np.random.default_rng(0), objective.loss(end).astype(float)
        rises = [objective.loss_on(_mismatched(objective.data, random), end) - last for _ in range(_DRAWS)]
        scatter = np.std(rises, axis=0, ddof=1) * max(2, _WEAKEST * np.sqrt(problem.rows))
        found = np.mean(rises, axis=0) > np.maximum(scatter, least)
    # A large model that a penalty has shrunk to a constant is at a minimum too.
    if not found.all() and (problem.layout.size < FEWEST_PARAMETERS or not has_rows):
        centre = np.where(found, np.nan, path.samples[LATE[-3:]].mean(axis=0))
        nearest = nearest_minimum(objective, centre, path.samples[START], _NEAR)
        found |= np.isfinite(nearest.point).all(axis=0) & (nearest.reason == Reason.at_minimum)
    return found


def _mismatched(data: Tree, random: np.random.Generator) -> Tree:
    """The rows of each array drawn on their own, with replacement. Of a lone array, those of each column."""
    leaves = jax.tree.leaves(data)

    def drawn(leaf: np.ndarray) -> np.ndarray:
        if len(leaves) > 1:
            return leaf[random.integers(len(leaf), size=len(leaf))]
        return np.take_along_axis(leaf, random.integers(len(leaf), size=leaf.shape), axis=0)

    return jax.tree.map(drawn, data)
