"""Judges a network by the trend of its loss, and by what it has learnt beyond a constant prediction."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Block
from jaxgd.objective import BatchedObjective
from jaxgd.status import layers
from jaxgd.status.path import END, START, Path
from jaxgd.status.rule import Reason
from jaxgd.status.trend import COLD, FITTED, LITTLE_LEFT, MOST_NOISE, Trend, at_each

_FEWEST_PARAMETERS = 10  # a smaller model is held to its minimum
_CHANCE, _FAIR = 0.02, 0.5  # values of the skill
_STILL = 1e-4  # a change in a unit's value, which activations keep near 1
_FEW_ROWS = 0.03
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
    if problem.layout.size < _FEWEST_PARAMETERS or problem.structure.solve is not None:
        return False
    return bool(layers.readouts(objective.values.program.block))


def training(objective: BatchedObjective, points: np.ndarray) -> Training:
    """At each point, from one compiled program."""
    try:
        return Training(*objective.measure(partial(_training, has_gradient=True), "training", points))
    except (ValueError, NotImplementedError):  # after the outputs comes a while loop or a callback, as in an ODE solver
        return Training(*objective.measure(partial(_training, has_gradient=False), "idle units", points))


def _training(block: Block, inputs: Sequence[jax.Array], has_gradient: bool) -> tuple[jax.Array, ...]:
    """The fields of a `Training`."""
    found = layers.readouts(block)
    hidden, outputs = [each.hidden for each in found if each.hidden.rows > 1], layers.outputs(block, found)
    values = layers.read(block, inputs, [*block.outputs, *(each.var for each in hidden + outputs)])
    loss = values[block.outputs[0]]
    shares = [_idle_share(values[each.var], each) for each in hidden if each.var in values]
    idle, unknown = jnp.max(jnp.array([0, *shares], loss.dtype)), jnp.full_like(loss, jnp.nan)

    # A scan's turns count as rows of the outputs.
    made = {each.var: values[each.var] for each in outputs if each.var in values}
    rows = {}
    for each in outputs:
        if each.var in made and ((turns := made[each.var].ndim - len(each.var.shape)) or each.rows > 1):
            rows[each.var] = (*range(turns), *(turns + axis for axis in each.row_axes))
    if not rows or not has_gradient:
        return loss, idle, unknown, unknown, unknown

    def loss_of(arrays: list[jax.Array]) -> jax.Array:
        return layers.loss_with(block, inputs, made | dict(zip(rows, arrays, strict=True)))

    def centred(arrays: list[jax.Array]) -> list[jax.Array]:
        return [x - x.mean(axes, keepdims=True) for x, axes in zip(arrays, rows.values(), strict=True)]

    predictions = [made[var] for var in rows]
    spreads = centred(predictions)
    means = [jnp.broadcast_to(made[var].mean(axes, keepdims=True), made[var].shape) for var, axes in rows.items()]
    # At a constant output, the gradient differs from row to row only by the targets, so it stands in for them.
    constant_loss, gradients = jax.value_and_grad(loss_of)(means)
    first_slope = sum(map(jnp.vdot, centred(gradients), spreads))
    last_slope = sum(map(jnp.vdot, jax.grad(loss_of)(predictions), spreads))
    correlation = jnp.nanmax(jnp.array(list(map(_correlation, spreads, gradients, rows.values()))))
    # A loss that is convex in the outputs gains no more than its first slope. One that compares them in pairs may.
    gain, rounding = constant_loss - loss, 1e3 * jnp.finfo(loss.dtype).eps * jnp.abs(loss)
    has_targets = ~jnp.isnan(correlation) & (gain <= 2 * jnp.abs(first_slope) + rounding)
    return loss, idle, *jnp.where(has_targets, jnp.array([gain, correlation, last_slope / first_slope]), jnp.nan)


def _idle_share(values: jax.Array, units: layers.Units) -> jax.Array:
    axes = [axis - len(units.var.shape) for axis in units.row_axes]
    first_row = values
    for axis in axes:
        first_row = jax.lax.slice_in_dim(first_row, 0, 1, axis=axis)
    return jnp.mean(jnp.mean(jnp.abs(values - first_row) > _STILL, axes) <= _FEW_ROWS)


def _correlation(spread: jax.Array, gradient: jax.Array, rows: tuple[int, ...]) -> jax.Array:
    """Squared, and averaged over the outputs that have targets; NaN if none has."""
    targets = gradient - gradient.mean(rows, keepdims=True)
    together, of_outputs, of_targets = (jnp.sum(x, rows) for x in (spread * targets, spread**2, targets**2))
    squared = jnp.where(of_outputs > 0, together / of_outputs * together / of_targets, 0)
    return jnp.mean(squared, where=of_targets > (100 * jnp.finfo(gradient.dtype).eps) ** 2 * jnp.sum(gradient**2, rows))


def judge(objective: BatchedObjective, path: Path, is_noisy: bool) -> np.ndarray:
    """A network's parameters drift for ever, so only its loss and its outputs count."""
    twice_as_far = 2 * path.samples[END] - path.samples[START]
    found = at_each(training, objective, [twice_as_far, *path.samples[[START, *FITTED]]])
    beyond, start, end = (Training(*(part[at] for part in found)) for at in (0, 1, -1))
    fall, late_fall, noise = Trend.of(found.loss[1:], path.steps)
    is_at_chance, is_half_trained = end.is_at_chance, np.abs(end.slope_left) > 0.5
    # Fitting the targets' mean can be most of the fall, and is no training. A trained start keeps what it had learnt.
    was_trained = (start.skill > 5 * _CHANCE) & (np.abs(start.slope_left) < 0.1)
    gain = np.fmin(np.maximum(end.gain, 0), fall + np.where(was_trained, start.gain, 0))
    is_falling, further = late_fall > LITTLE_LEFT * gain + noise, end.loss - beyond.loss

    # In rising order of precedence.
    reasons = np.full(fall.shape, Reason.levelled_off)
    if is_noisy:
        reasons[late_fall <= noise] = Reason.noise_floor
    else:
        reasons[(path.last_headway < 0.5) & ~path.is_still] = Reason.edge_of_stability
    reasons[is_half_trained] = Reason.crawling
    reasons[is_at_chance] = Reason.collapsed
    reasons[(further > LITTLE_LEFT * gain + noise) & ~is_at_chance] = Reason.too_cold  # its schedule has run out
    reasons[is_falling] = Reason.improving
    reasons[is_at_chance & (is_falling | is_half_trained & ~path.bounces)] = Reason.too_cold
    reasons[path.bounces & (noise > MOST_NOISE * gain) | (gain < 0)] = Reason.too_hot
    reasons[(further > COLD * fall) & (MOST_NOISE * fall > noise) & ~was_trained] = Reason.too_cold
    has_lost_units = (end.idle >= _NEARLY_ALL_IDLE) & (start.idle < _NEARLY_ALL_IDLE)
    reasons[has_lost_units & (end.skill < _FAIR)] = Reason.too_hot
    # Minibatches that have put the units out of use are still shaking the rest.
    reasons[is_at_chance & (end.idle >= _MANY_IDLE) & ~(is_noisy & (end.idle > start.idle + 0.25))] = Reason.collapsed
    return reasons
