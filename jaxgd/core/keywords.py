"""What a loss may ask for by declaring a keyword with no default: `key`, `step`, `training` and `model_state`."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxgd.errors import InputError
from jaxgd.names import Tree, join, named_leaves

PROVIDED = ("key", "step", "training", "model_state")


def step_key(seed: chex.Numeric, step: chex.Numeric) -> jax.Array:
    """The key that the loss is given."""
    return jax.random.fold_in(jax.random.key(seed), step)


def asked_for(function: Callable[..., Any], positional: int, numbers: Collection[str] = ()) -> tuple[str, ...]:
    """Those that it declares after so many positional arguments, unless `numbers` gives them a value.

    >>> asked_for(lambda params, *, key, step=0, l2=0.1: 0, 1)
    ('key',)
    """
    with suppress(ValueError):  # some compiled functions have no signature
        taken = list(inspect.signature(function).parameters.values())[positional:]
        return tuple(p.name for p in taken if p.name in PROVIDED and p.default is p.empty and p.name not in numbers)
    return ()


def value_and_state(result: Any, before: Tree) -> tuple[jax.Array, Tree]:
    """What a loss that takes `model_state` returned for a step, checked, with the state in the types that it had."""
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError("a loss that takes model_state must return a pair: (value, model_state)")
    value, after = result
    if jax.tree.structure(after) != jax.tree.structure(before):  # type: ignore[operator]
        found = (f"{jax.tree.structure(state)!s:.100}" for state in (before, after))
        raise InputError(
            "model_state must keep its structure, but the loss was given {} and returned {}".format(*found)
        )
    leaves = []
    for (name, old), new in zip(named_leaves(before).items(), jax.tree.leaves(after), strict=True):
        name, old, new = join("model_state", name), jnp.asarray(old), jnp.asarray(new)
        if old.shape != new.shape:
            raise InputError(f"{name} must keep its shape, but the loss changed it from {old.shape} to {new.shape}")
        if jnp.issubdtype(new.dtype, jnp.inexact) and not jnp.issubdtype(old.dtype, jnp.inexact):
            raise InputError(f"{name} starts as {old.dtype}, but the loss returns floats; start it from 0.0, not 0")
        leaves.append(new if new.dtype == old.dtype else new.astype(old.dtype))
    return value, jax.tree.unflatten(jax.tree.structure(before), leaves)
