"""Judges a network by the trend of its loss, and by what it has learnt beyond a constant prediction."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Graph
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.status import layers
from jaxgd.status.evidence import FEWEST_PARAMETERS
from jaxgd.status.path import END, FITTED, START, Path
from jaxgd.status.rule import Reason, first_that_holds
from jaxgd.status.trend import COLD, LITTLE_LEFT, MOST_NOISE, Trend, at_each

POINTS = 2 + len(FITTED)  # at which `judge` looks
_CHANCE, _FAIR = 0.02, 0.5  # values of the skill
_STILL = 1e-4  # a change in a unit's value, which activations keep near 1
_FEW_ROWS = 0.03
_SLIGHT_RISE = 0.02  # of what a trained start had learnt
_MANY_IDLE, _NEARLY_ALL_IDLE = 0.5, 0.9


class Training(NamedTuple):
    """How far a network is trained. Where its outputs have no targets, all but `loss` and `idle` are NaN."""

    loss: np.ndarray
    idle: np.ndarray  # the largest share of a layer's units that are the same on nearly every row
    gain: np.ndarray  # how much higher the loss is when every row is given the mean output
    correlation: np.ndarray  # of outputs and targets, squared
    # The loss's slope as the outputs spread further, over that slope at the mean output. It is 0 where their spread
    # is best, and near 1 where they have hardly begun to differ.
    slope_left: np.ndarray

    @property
    def skill(self) -> np.ndarray:
        """R², for a squared error."""
        return np.where(self.correlation == 0, 0, self.correlation * (1 - self.slope_left**2))

    @property
    def is_at_chance(self) -> np.ndarray:
        return np.where(np.isnan(self.correlation), self.idle >= _NEARLY_ALL_IDLE, ~(self.skill >= _CHANCE))


def is_network(objective: BatchedObjective) -> bool:
    """Whether the loss has a hidden layer."""
    problem = objective.problem
    if problem.layout.size < FEWEST_PARAMETERS or problem.structure.solve is not None:
        return False
    return bool(layers.readouts(objective.values.program.graph))


def training(objective: BatchedObjective, points: np.ndarray) -> Training:
    """At each point, from one compiled program."""
    try:
        idle, losses, sums = objective.measure(partial(_measured, has_gradient=True), "training", points)
    except (ValueError, NotImplementedError):  # after the outputs comes a while loop or a callback, as in an ODE solver
        idle, losses, sums = objective.measure(partial(_measured, has_gradient=False), "idle units", points)
    loss, unknown = losses[-1], np.full(points.shape[1], np.nan)
    idle = np.max([np.zeros_like(loss), *(np.mean(share <= _FEW_ROWS, axis=0) for share in idle)], axis=0)
    if not sums:
        return Training(loss, idle, unknown, unknown, unknown)
    eps, gain = np.finfo(loss.dtype).eps, losses[0] - loss
    sums = [_Sums(*each.swapaxes(0, 1)) for each in sums]
    first_slope, last_slope = np.hstack([each.slope for each in sums]).sum(axis=1)
    correlation = np.fmax.reduce([each.correlation(eps) for each in sums])
    # A loss that is convex in the outputs gains no more than its first slope. One that compares them in pairs may.
    has_targets = ~np.isnan(correlation) & (gain <= 2 * np.abs(first_slope) + 1e3 * eps * np.abs(loss))
    return Training(loss, idle, *np.where(has_targets, [gain, correlation, last_slope / first_slope], np.nan))


class _Sums(NamedTuple):
    """Over the rows, for each output: of its deviation d from its mean, and of the loss's gradient g by it."""

    slope: np.ndarray  # Σ d·g
    outputs: np.ndarray  # Σ d²
    targets: np.ndarray  # Σ (g − mean g)²
    gradients: np.ndarray  # Σ g²

    def correlation(self, eps: float) -> np.ndarray:
        """Squared, and averaged over the outputs that have targets; NaN if none has.

        At a constant output, the gradient differs from row to row only by the targets, so it stands in for them.
        """
        slope, outputs, targets, gradients = (part[0].astype(float) for part in self)
        squared = np.where(outputs > 0, slope / outputs * slope / targets, 0)
        has_targets = targets > (100 * eps) ** 2 * gradients
        return np.sum(squared, axis=0, where=has_targets) / has_targets.sum(axis=0)


def _measured(graph: Graph, inputs: Sequence[jax.Array], has_gradient: bool) -> Tree:
    """The share of the rows on which each hidden unit differs; then the loss and the fields of each `_Sums`.

    Those two are taken twice: with every row given the mean output, and with its own. Each operation here is slow
    to compile, so the two share a loop, and the rest is left to NumPy.
    """
    found = layers.readouts(graph)
    hidden, outputs = [each.hidden for each in found if each.hidden.rows > 1], layers.outputs(graph, found)
    values = layers.read(graph, inputs, [*graph.outputs, *(each.var for each in hidden + outputs)])
    shares = [_share_differing(values[each.var], each) for each in hidden if each.var in values]
    made, rows = {each.var: values[each.var] for each in outputs if each.var in values}, {}
    for each in outputs:  # a scan's turns count as rows
        if each.var in made and ((turns := made[each.var].ndim - len(each.var.shape)) or each.rows > 1):
            rows[each.var] = (*range(turns), *(turns + axis for axis in each.row_axes))
    if not rows or not has_gradient:
        return shares, values[graph.outputs[0]][None], []
    means = [made[var].mean(axes, keepdims=True) for var, axes in rows.items()]

    def loss_of(predictions: list[jax.Array]) -> jax.Array:
        return layers.loss_with(graph, inputs, made | dict(zip(rows, predictions, strict=True)))

    def with_outputs(is_own: jax.Array) -> Tree:
        predictions = [jnp.where(is_own, made[var], mean) for var, mean in zip(rows, means, strict=True)]
        (loss, gradients), sums = jax.value_and_grad(loss_of)(predictions), []
        for (var, axes), mean, g in zip(rows.items(), means, gradients, strict=True):
            d, centred = made[var] - mean, g - g.mean(axes, keepdims=True)
            terms = jnp.stack([d * centred, d**2, centred**2, g**2])
            sums.append(terms.sum([1 + axis for axis in axes]).reshape(len(terms), -1))
        return loss, sums

    return shares, *jax.lax.map(with_outputs, np.array([False, True]))


def _share_differing(values: jax.Array, units: layers.Units) -> jax.Array:
    axes, first_row = [axis - len(units.var.shape) for axis in units.row_axes], values
    for axis in axes:
        first_row = jax.lax.slice_in_dim(first_row, 0, 1, axis=axis)
    return jnp.mean(jnp.abs(values - first_row) > _STILL, axes).ravel()


def judge(objective: BatchedObjective, path: Path, is_noisy: bool) -> np.ndarray:
    """A network's parameters drift for ever, so only its loss and its outputs count."""
    twice_as_far = 2 * path.samples[END] - path.samples[START]
    found = at_each(training, objective, [twice_as_far, *path.samples[[START, *FITTED]]])
    beyond, start, end = (Training(*(part[at] for part in found)) for at in (0, 1, -1))
    fall, late_fall, noise = Trend.of(found.loss[1:], path)
    is_at_chance, is_half_trained = end.is_at_chance, np.abs(end.slope_left) > 0.5
    # Fitting the targets' mean can be most of the fall, and is no training. A trained start keeps what it had learnt.
    was_trained = (start.skill > 5 * _CHANCE) & (np.abs(start.slope_left) < 0.1)
    gain = np.fmin(np.maximum(end.gain, 0), fall + np.where(was_trained, start.gain, 0))
    further = end.loss - (objective.loss(twice_as_far) if objective.problem.is_constrained else beyond.loss)
    is_falling, has_more_ahead = (each > LITTLE_LEFT * gain + noise for each in (late_fall, further))
    # Even if only toward the targets' mean, a clear and steady fall is no sign of steps that are too large.
    falls_steadily = (late_fall > LITTLE_LEFT * fall) & (noise < MOST_NOISE * late_fall) & (fall > 0)
    is_restless = path.bounces & (noise > MOST_NOISE * gain) & ~falls_steadily
    has_lost_units = (end.idle >= _NEARLY_ALL_IDLE) & (start.idle < _NEARLY_ALL_IDLE) & (end.skill < _FAIR)
    # Minibatches that have put the units out of use are still shaking the rest.
    is_shaken = is_noisy & (end.idle > start.idle + 0.25)
    return first_that_holds(
        (is_at_chance & (end.idle >= _MANY_IDLE) & ~is_shaken, Reason.collapsed),
        (has_lost_units & ~falls_steadily, Reason.too_hot),
        ((further > COLD * fall) & (MOST_NOISE * fall > noise) & ~was_trained, Reason.too_cold),
        (is_restless | (fall < -_SLIGHT_RISE * gain), Reason.too_hot),
        (is_at_chance & (is_falling | is_half_trained & ~path.bounces), Reason.too_cold),
        (is_at_chance, Reason.collapsed),
        (is_falling | has_more_ahead & ~path.has_slowed(), Reason.improving),
        (has_more_ahead, Reason.too_cold),
        (is_half_trained, Reason.crawling),
        (is_noisy & (late_fall <= noise), Reason.noise_floor),
        ((not is_noisy) & (path.last_headway < 0.5) & ~path.is_still, Reason.edge_of_stability),
        otherwise=Reason.levelled_off,
    )
