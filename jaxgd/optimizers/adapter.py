"""Makes any optax transformation fit the core's step. Every quirk of optax lives here.

Quirks are told from the transformation's state, so a user's own chain is treated like the named optimizer.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from optax import contrib

from jaxgd.arrays import data_as_keys, keys_as_data
from jaxgd.core.step import all_finite
from jaxgd.errors import InputError, call_user_code
from jaxgd.names import Tree
from jaxgd.optimizers.counting import Loss, count_calls
from jaxgd.optimizers.handwritten import FistaState

_LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)
_INTERFACE = (
    "Write update(gradients, state, params) or, in an optax.GradientTransformationExtraArgs, "
    "update(gradients, state, params, *, value_fn, **others)"
)


class AdaptedState(NamedTuple):
    inner: optax.OptState  # the transformation's own
    slow_params: optax.Params | None  # Lookahead's; the core holds the fast ones
    extra_evaluations: jax.Array | None  # of the loss or its gradient so far, beyond one a step


def adapt(
    optimizer: optax.GradientTransformation, name: str = "the optimizer", *, is_one_loss: bool = True
) -> optax.GradientTransformationExtraArgs:
    """The transformation in the one form that `core.step.Descent` calls.

    Args:
        optimizer: any transformation.
        name: for messages.
        is_one_loss: whether every step sees the same loss, and its update is applied as it is.

    Returns:
        A transformation whose state is an `AdaptedState`.
    """
    failure = f"{name} cannot work here"
    reuses_gradient = is_one_loss and _ends_in_line_search(optimizer.update)

    def init(params: optax.Params) -> AdaptedState:
        slow = params if _is_lookahead(optimizer, params) else None
        inner = call_user_code(failure, lambda: optimizer.init(_joined(params, slow)))
        if _find(inner, optax.ScaleBySM3State):
            inner = call_user_code(failure, lambda: optimizer.init(_at_least_1d(params)))
        inner = call_user_code(f"{failure}, as its state must hold arrays", lambda: jax.tree.map(jnp.asarray, inner))
        probes_loss = _find(inner, *_LINE_SEARCHES, contrib.SAMState) or _calls_loss(optimizer, inner, params, slow)
        return AdaptedState(keys_as_data(inner), slow, jnp.zeros((), int) if probes_loss else None)

    def update(
        gradients: optax.Updates,
        state: AdaptedState,
        params: optax.Params,
        *,
        value: jax.Array,
        grad: optax.Updates,
        value_fn: Loss,
        batch: Tree,
    ) -> tuple[optax.Updates, AdaptedState]:
        before, slow, evaluations = data_as_keys(state.inner), state.slow_params, state.extra_evaluations
        is_sm3 = bool(_find(before, optax.ScaleBySM3State))
        given = _at_least_1d(_joined(params, slow)) if is_sm3 else _joined(params, slow)

        def inner_update(loss: Loss) -> tuple[optax.Updates, optax.OptState]:
            here, slope = value, gradients
            if reuses_gradient:  # the last search ended at these parameters, with both in hand
                search = _find(before, optax.ScaleByZoomLinesearchState)[-1]
                here, slope = optax.value_and_grad_from_state(loss)(params, state=search)
            keywords = _keywords(before, here, slope, loss)
            if needs_rows(state):
                slope = _row_gradients(value_fn, params, batch)
            slope = _at_least_1d(slope) if is_sm3 else slope
            return _checked_update(optimizer, failure, (slope, before, given), keywords)

        if evaluations is None:
            updates, inner = inner_update(value_fn)
        else:
            (updates, inner), calls = count_calls(inner_update, value_fn)
            # Where the gradient is reused, the core's own is never computed.
            evaluations += jnp.where(all_finite(params), calls - int(reuses_gradient), 0)
        unlike = f"{failure}, as its updates are not shaped like the parameters"
        updates = call_user_code(unlike, lambda: jax.tree.map(_as_update_of, given, updates))
        if jax.tree.map(jnp.shape, inner) != jax.tree.map(jnp.shape, before):
            raise InputError(f"{failure}: a step changes the shape of its state")

        if slow is not None:
            updates, slow = updates.fast, optax.apply_updates(slow, updates.slow)
        if is_sm3:
            updates = jax.tree.map(lambda change, leaf: change.reshape(leaf.shape), updates, params)
        return updates, AdaptedState(keys_as_data(inner), slow, evaluations)

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


def eval_params(params: optax.Params, state: AdaptedState) -> optax.Params:
    """The parameters by which a run is reported, which are not always those at which it takes gradients."""
    if state.slow_params is not None:
        return state.slow_params
    if isinstance(state.inner, FistaState):
        return state.inner.params
    for averaging in _find(state.inner, contrib.ScheduleFreeState):
        params = _schedule_free_average(params, averaging)
    for sam in _find(state.inner, contrib.SAMState):
        if sam.cache is not None:  # between two updates the parameters are the adversary's
            params = optax.tree.where(sam.steps_since_sync == 0, params, sam.cache)
    return params


def ignores_constraints(params: optax.Params, state: AdaptedState) -> bool:
    """Whether it searches, or keeps parameters of its own, which a projection after its update would not reach."""
    kinds = (*_LINE_SEARCHES, optax.ScaleByLBFGSState, FistaState)
    return eval_params(params, state) is not params or bool(_find(state.inner, *kinds))


def needs_rows(state: AdaptedState) -> bool:
    """Whether the optimizer takes each row's own gradient, which compressed data cannot give."""
    return bool(_find(state.inner, contrib.DifferentiallyPrivateAggregateState))


def _checked_update(
    optimizer: optax.GradientTransformation, failure: str, arguments: tuple[Tree, ...], keywords: dict[str, Any]
) -> tuple[optax.Updates, optax.OptState]:
    """`optimizer.update`, with one message for an update that does not follow optax's interface."""
    keywords = keywords if isinstance(optimizer, optax.GradientTransformationExtraArgs) else {}
    if inspect.isfunction(optimizer.update):
        signature = inspect.signature(optimizer.update, follow_wrapped=False)
        if "value_fn" in signature.parameters and not keywords:
            raise InputError(f"{failure}: a plain GradientTransformation is not given value_fn. {_INTERFACE}")
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise InputError(f"{failure}: {error}. {_INTERFACE}") from None
    result = call_user_code(failure, lambda: optimizer.update(*arguments, **keywords))
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(f"{failure}: its update must return the pair (updates, state)")
    return result[0], result[1]


def _keywords(state: optax.OptState, value: jax.Array, gradients: optax.Updates, value_fn: Loss) -> dict[str, Any]:
    """What optax's transformations ask for beside the gradient."""

    def loss(params: optax.Params) -> jax.Array:
        return value_fn(params)

    if _find(state, contrib.SAMState):
        return {"grad_fn": lambda params, index: jax.grad(loss)(params)}
    keywords = {"value": value, "grad": gradients, "value_fn": loss}
    if _find(state, contrib.HutchinsonState):
        keywords["obj_fn"] = loss
    return keywords


def _calls_loss(
    optimizer: optax.GradientTransformation, state: optax.OptState, params: optax.Params, slow: optax.Params | None
) -> bool:
    """Whether an update evaluates the loss by itself, as extragradient does. One is traced to see."""
    if not isinstance(optimizer, optax.GradientTransformationExtraArgs):
        return False
    calls = []

    def loss(point: optax.Params) -> jax.Array:
        calls.append(point)
        return optax.tree.sum(point)

    def update() -> None:
        optimizer.update(params, state, _joined(params, slow), **_keywords(state, optax.tree.sum(params), params, loss))

    with suppress(Exception):  # the real step reports whatever is wrong
        jax.eval_shape(update)
    return bool(calls)


def _row_gradients(value_fn: Loss, params: optax.Params, batch: Tree) -> optax.Updates:
    if batch is None:
        raise InputError("dpsgd clips each row's gradient, so it needs a problem with rows of data")
    return jax.vmap(jax.grad(value_fn), (None, 0))(params, jax.tree.map(lambda rows: rows[:, None], batch))


def _ends_in_line_search(update: Callable[..., Any]) -> bool:
    """Whether nothing changes the update after optax's zoom line search. A state cannot show that; the code can."""
    if not inspect.isfunction(update) or not update.__module__.startswith("optax."):
        return False
    if update.__qualname__.startswith("chain."):
        links = inspect.getclosurevars(update).nonlocals.get("update_fns", ())
        return bool(links) and _ends_in_line_search(links[-1])
    return update.__qualname__.startswith("scale_by_zoom_linesearch.")


def _schedule_free_average(params: optax.Params, state: contrib.ScheduleFreeState) -> optax.Params:
    def average(y: jax.Array, z: Any) -> Any:
        # Among groups of parameters, each state holds placeholders for the other groups' leaves.
        return y if isinstance(z, optax.MaskedNode) else contrib.schedule_free_eval_params(state._replace(z=z), y)

    return jax.tree.map(average, params, state.z)


def _find(state: optax.OptState, *kinds: type) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def _as_update_of(leaf: jax.Array, update: chex.Numeric) -> jax.Array:
    return jnp.broadcast_to(update, leaf.shape)


def _at_least_1d(tree: Tree) -> Tree:
    """SM3 keeps statistics along each axis, and a scalar has none."""
    return jax.tree.map(jnp.atleast_1d, tree)


def _joined(params: optax.Params, slow: optax.Params | None) -> Tree:
    return params if slow is None else optax.LookaheadParams(params, slow)


def _is_lookahead(optimizer: optax.GradientTransformation, params: optax.Params) -> bool:
    try:
        state = optimizer.init(optax.LookaheadParams.init_synced(params))
    except Exception:  # an optimizer tied to the parameters' own structure
        return False
    return bool(_find(state, optax.LookaheadState))
