"""One way to start, step and read any optax transformation. Every quirk of optax lives here.

Quirks are told from the transformation's state, so a user's own chain is treated like the named optimizer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from optax import contrib

from jaxgd.errors import InputError
from jaxgd.names import Tree


class Objective(NamedTuple):
    """The loss that one step sees."""

    loss: Callable[[Tree], jax.Array]
    row_gradients: Callable[[Tree], Tree] | None = None
    is_minibatch: bool = False


class Iterate(NamedTuple):
    params: Tree  # as the optimizer keeps them, which is not always where it is to be judged
    state: Tree


class Step(NamedTuple):
    gradients: Tree
    updates: Tree
    extra_evaluations: Any  # of the loss or its gradient, beyond one a step


def start(optimizer: optax.GradientTransformation, params: Tree) -> Iterate:
    if _looks_ahead(optimizer, params):
        params = optax.LookaheadParams.init_synced(params)
    state = optimizer.init(params)
    return Iterate(params, optimizer.init(_lifted(params)) if _find(state, optax.ScaleBySM3State) else state)


def point(iterate: Iterate) -> Tree:
    """The parameters by which the run is judged."""
    params, state = iterate
    if isinstance(params, optax.LookaheadParams):
        return params.slow
    for averaging in _find(state, contrib.ScheduleFreeState):
        # Among groups of parameters, each state holds placeholders for the other groups' leaves.
        params = jax.tree.map(
            lambda y, z, averaging=averaging: (  # type: ignore[misc]
                y if isinstance(z, optax.MaskedNode) else contrib.schedule_free_eval_params(averaging._replace(z=z), y)
            ),
            params,
            averaging.z,
        )
    for sam in _find(state, contrib.SAMState):
        if sam.cache is not None:  # between two updates the parameters are the adversary's
            params = optax.tree.where(sam.steps_since_sync == 0, params, sam.cache)
    return params


def step(optimizer: optax.GradientTransformation, iterate: Iterate, objective: Objective) -> tuple[Iterate, Step]:
    params, state = iterate
    here = _stepping(params)
    extra_evaluations: Any = 0
    searches = _find(state, optax.ScaleByZoomLinesearchState)
    if len(searches) == 1 and not objective.is_minibatch:  # the last search ended here, with both in hand
        value, gradients = optax.value_and_grad_from_state(objective.loss)(here, state=state)
        extra_evaluations -= jnp.isfinite(searches[0].value).astype(int)
    else:
        value, gradients = jax.value_and_grad(objective.loss)(here)

    given, extras = gradients, {"value": value, "grad": gradients, "value_fn": objective.loss}
    if _find(state, contrib.HutchinsonState):
        extras["obj_fn"] = objective.loss
        extra_evaluations += 1
    if sams := _find(state, contrib.SAMState):
        calls: list[Any] = []

        def gradient_for_adversary(at: Tree, index: int) -> Tree:
            calls.append(index)
            return jax.grad(objective.loss)(at)

        extras = {"grad_fn": gradient_for_adversary}
    if _find(state, contrib.DifferentiallyPrivateAggregateState):
        if objective.row_gradients is None:
            raise InputError("dpsgd clips each row's gradient, so it needs a problem with rows of data")
        given = objective.row_gradients(here)

    update = optax.with_extra_args_support(optimizer).update
    if _find(state, optax.ScaleBySM3State):
        updates, state = update(_lifted(given), state, _lifted(params), **extras)
        updates = jax.tree.map(lambda change, leaf: change.reshape(leaf.shape), updates, params)
    else:
        updates, state = update(given, state, params, **extras)

    for search in _find(state, optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState):
        extra_evaluations += search.info.num_linesearch_steps
    extra_evaluations += len(calls) if sams else 0
    return Iterate(optax.apply_updates(params, updates), state), Step(gradients, _stepping(updates), extra_evaluations)


def _stepping(tree: Tree) -> Tree:
    return tree.fast if isinstance(tree, optax.LookaheadParams) else tree


def _find(state: Tree, *kinds: type) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def _lifted(tree: Tree) -> Tree:
    """SM3 keeps statistics along each axis, and a scalar has none."""
    return jax.tree.map(jnp.atleast_1d, tree)


def _looks_ahead(optimizer: optax.GradientTransformation, params: Tree) -> bool:
    try:
        state = optimizer.init(optax.LookaheadParams.init_synced(params))
    except Exception:  # an optimizer tied to the parameters' own structure
        return False
    return bool(_find(state, optax.LookaheadState))
