"""`vmap` over many runs, and over a plane of parameters."""

from collections.abc import Callable

import chex
import jax

from jaxgd.names import Tree

# function(own, shared) does the work of one run, from values of its own and values that all runs share.
RunFunction = Callable[[Tree, Tree], Tree]


def over_runs(function: RunFunction) -> RunFunction:
    """`function` for many runs at once. Its `own` values and its results gain a last axis, which is the run.

    With the run last, one parameter's values over all the runs lie side by side, as vector instructions need them.
    """
    return jax.vmap(function, in_axes=(-1, None), out_axes=-1)


def column_of_losses(
    loss: Callable[[jax.Array], jax.Array], bases: jax.Array, direction: jax.Array, offset: jax.Array, at_once: int
) -> jax.Array:
    """One column of a surface. `over_runs` of this, with an offset for each column, is the whole grid.

    Args:
        loss: of the flat parameters.
        bases: where each row of the grid begins, of shape (rows, parameters).
        direction: along which the rows run.
        offset: how far along them this column lies.
        at_once: how many rows go through `vmap` together, which bounds the memory.

    Returns:
        The loss in each row.
    """
    chex.assert_shape(bases, (None, len(direction)))
    chex.assert_rank(offset, 0)
    return jax.lax.map(loss, bases + offset * direction, batch_size=at_once)
