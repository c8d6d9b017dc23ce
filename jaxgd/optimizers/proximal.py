"""Pairs an optimizer with a proximal step, and refuses a pair that would solve another problem than the one given.

Whether a pair is right is found from what the optimizer does with a few made-up gradients, so a user's own is treated
like optax's. An optimizer whose function takes `prox`, as `fista` does, applies the step itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxgd.core import loop
from jaxgd.core.constraints import Constraints
from jaxgd.errors import InputError
from jaxgd.names import Layout, Tree
from jaxgd.optimizers import adapter

type Optimizer = optax.GradientTransformationExtraArgs  # adapted
_ROUNDING = 1e-4
# Of one gradient, in three runs: steady, reversed, and so varied that memory and clipping both show.
_MULTIPLES = [[1.0] * 6, [-1.0] * 6, [1.0, -1e4, 1e-4, 3.0, -1.0, 1.0]]


class Traits(NamedTuple):
    """Of an optimizer's updates. Each of the last three implies those before it."""

    is_final: jax.Array  # the parameters that it updates are those that it reports, and it makes no search
    keeps_signs: jax.Array  # each coordinate moves against its own gradient
    is_parallel: jax.Array  # to a steady gradient
    is_plain: jax.Array  # a step size times this step's gradient; looked for only under l1


def after_update(optimizer: Optimizer, constraints: Constraints) -> Callable[[optax.Params, Tree], optax.Params]:
    """The proximal step in the form of `Descent.project`."""

    def project(params: optax.Params, state: adapter.AdaptedState) -> optax.Params:
        return constraints.prox(params, None if constraints.l1 is None else _step_sizes(optimizer, state, params))

    return project


def traits(optimizer: Optimizer, layout: Layout, has_l1: bool) -> Traits:
    """Found by a few steps from parameters that are all 0, where weight decay does nothing."""
    position = jnp.arange(layout.size, dtype=float)
    gradient, zeros = jnp.sin(1 + position**2 % 1000) * 10 ** jnp.cos(position), layout.unflatten(0 * position)
    first: Tree = optimizer.init(zeros)
    if adapter.ignores_constraints(zeros, first):
        return Traits(*jnp.zeros(4, bool))

    def step(state: Tree, multiple: jax.Array) -> tuple[Tree, tuple[jax.Array, jax.Array]]:
        """Gives −update/gradient for each coordinate, and the step size that `after_update` would assume."""
        assumed = layout.flatten(_step_sizes(optimizer, state, zeros), jnp) if has_l1 else gradient
        updates, state = _update(optimizer, layout.unflatten(multiple * gradient), state, zeros)
        return state, (-layout.flatten(updates, jnp) / (multiple * gradient), assumed)

    first = loop.cast_like(first, jax.eval_shape(step, first, 1.0)[0])
    gains, assumed = jax.lax.map(lambda multiples: jax.lax.scan(step, first, multiples)[1], jnp.array(_MULTIPLES))
    steady = (gains[0, :2] + gains[1, :2]) / 2  # in which added noise cancels
    return Traits(
        jnp.array(True),
        jnp.all(steady >= 0),
        jnp.all(jnp.ptp(steady, axis=1) <= _ROUNDING * steady.max(axis=1)),
        # A step size that is searched for on the loss cannot be known to `after_update`.
        (has_l1 and first.extra_evaluations is None)
        & jnp.all(jnp.abs(gains[2] - assumed[2]) <= _ROUNDING * assumed[2]),
    )


def check_pair(name: str, found: Traits, constraints: Constraints) -> None:
    """Raises InputError unless the fixed points of the optimizer and the proximal step are the problem's minima."""
    what = "l1" if constraints.l1 is not None else "bounds" if constraints.project is None else "project"
    if not found.is_final.all() or not found.keeps_signs.all():
        why = "it searches, looks ahead, averages or mixes coordinates as though there were no constraint"
    elif what == "project" and not found.is_parallel.all():
        why = "it scales each coordinate in its own way, and the projection does not"
    elif what == "l1" and not found.is_plain.all():
        why = "its step is not a known step size times the gradient, so the penalty would be weighed wrongly"
    else:
        return
    fitting = {"l1": "gd or fista", "project": "gd, fista or sgd with momentum", "bounds": "gd, fista, sgd or adam"}
    raise InputError(f"{name} with {what} would solve another problem, as {why}; use {fitting[what]}")


def _step_sizes(optimizer: Optimizer, state: adapter.AdaptedState, like: optax.Params) -> Tree:
    """Of each coordinate, for an optimizer that is plain."""
    ones, zeros = (jax.tree.map(fill, like) for fill in (jnp.ones_like, jnp.zeros_like))
    return jax.tree.map(jnp.negative, _update(optimizer, ones, state, zeros)[0])


def _update(optimizer: Optimizer, gradients: Tree, state: Tree, params: optax.Params) -> tuple[optax.Updates, Tree]:
    def loss(params: optax.Params) -> jax.Array:
        """Linear, but its gradient is reversed away from 0, which shows a step along a gradient taken elsewhere."""
        rise = jnp.asarray(optax.tree.vdot(gradients, params))
        return 1 + rise + jnp.where(rise == 0, 0, 4) * (jax.lax.stop_gradient(rise) - rise)

    return optimizer.update(gradients, state, params, value=loss(params), grad=gradients, value_fn=loss, batch=None)
