"""The one loop: `lax.scan` over the steps of a run."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxgd.names import Tree


def run(
    step: Callable[[Tree], Tree],
    observe: Callable[[Tree], Tree],
    state: Tree,
    strides: jax.Array | int,
    length: int,
    unroll: int = 1,
) -> tuple[Tree, Tree]:
    """Takes `length` strides of steps, and observes the state after each.

    Args:
        step: from a state to the next.
        observe: from a state to what should be kept of it.
        state: the first state.
        strides: how many steps each stride takes. With an array, one compilation serves any number of steps.
            With one int for all, `jax.grad` can differentiate the run.
        length: the number of strides.
        unroll: how many steps a GPU may fuse into one kernel.

    Returns:
        The last state, and the observations stacked along a new first axis.

    >>> run(lambda x: 2 * x, lambda x: x, 1, jnp.array([0, 1, 3]), 3)[1].tolist()
    [1, 2, 16]
    """

    def stride(state: Tree, steps: jax.Array | None) -> tuple[Tree, Tree]:
        state = repeat(step, state, strides if steps is None else steps, unroll)
        return state, observe(state)

    if isinstance(strides, int):
        return lax.scan(stride, state, length=length)
    chex.assert_shape(strides, (length,))
    return lax.scan(stride, state, strides)


def repeat(step: Callable[[Tree], Tree], state: Tree, times: jax.Array | int, unroll: int = 1) -> Tree:
    """The state after so many steps."""

    def unrolled(state: Tree) -> Tree:
        return lax.fori_loop(0, unroll, lambda _, state: step(state), state, unroll=True)

    if unroll > 1:
        state, times = repeat(unrolled, state, times // unroll), times % unroll
    return lax.fori_loop(0, times, lambda _, state: step(state), state)


def cast_like(state: Tree, stepped: Tree) -> Tree:
    """`state` in the types that a step leaves, as a loop needs. An optimizer may start a float from the int 0."""
    return jax.tree.map(lambda leaf, after: jnp.asarray(leaf, after.dtype), state, stepped)
