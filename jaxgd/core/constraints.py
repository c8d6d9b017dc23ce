"""Bounds, a projection or an L1 penalty, and the proximal step that applies them after each update."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxgd.errors import InputError, call_user_code
from jaxgd.names import Layout, Tree


class Constraints(NamedTuple):
    """The part of a problem that is not smooth. The bounds are flat, and any number in here may be traced."""

    layout: Layout
    lower: chex.Array | None = None
    upper: chex.Array | None = None
    l1: chex.Numeric | None = None
    penalised: tuple[bool, ...] = ()  # whether `l1` applies to each leaf
    project: Callable[[optax.Params], optax.Params] | None = None

    def penalty(self, params: optax.Params) -> chex.Numeric:
        """l1·‖weights‖₁."""
        if self.l1 is None:
            return 0.0
        leaves = zip(jax.tree.leaves(params), self.penalised, strict=True)
        return self.l1 * sum(jnp.sum(jnp.abs(leaf)) for leaf, is_penalised in leaves if is_penalised)

    def prox(self, params: optax.Params, step_sizes: Tree = None) -> optax.Params:
        """The feasible x that minimises penalty(x) + ‖x − params‖²/(2η). With no step sizes, the nearest one."""
        if self.project is not None:
            return _projected(self.project, params)
        if self.l1 is not None and step_sizes is not None:
            shares = self.layout.structure.unflatten(self.penalised)
            params = jax.tree.map(self._soft_threshold, params, step_sizes, shares)
        if self.lower is not None:
            params = jax.tree.map(_clip, params, *map(self.layout.unflatten, (self.lower, self.upper)))
        return params

    def _soft_threshold(self, leaf: jax.Array, step_size: chex.Numeric, is_penalised: bool) -> jax.Array:
        assert self.l1 is not None
        threshold = step_size * self.l1
        return jnp.where(jnp.abs(leaf) < threshold, 0, leaf - jnp.sign(leaf) * threshold) if is_penalised else leaf

    def check_start(self, flat: np.ndarray) -> None:
        """Refuses starts, of shape (runs, parameters), that lie outside the bounds."""
        if self.lower is None or self.upper is None:
            return
        if (outside := np.argwhere((flat < self.lower) | (flat > self.upper))).size:
            run, index = outside[0]
            raise InputError(
                f"{self.layout.name_at(index)} starts at {flat[run, index]:g}, outside its bounds of "
                f"{self.lower[index]:g} to {self.upper[index]:g}; give an init inside them"
            )


def flat_bounds(layout: Layout, bounds: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Each side is None, a number, or a pytree that may leave parameters out.

    >>> [side.tolist() for side in flat_bounds(Layout({"b": 0, "w": [0, 0]}), ({"w": 0}, 5))]
    [[-inf, 0.0, 0.0], [5.0, 5.0, 5.0]]
    """
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise InputError(f"bounds must be a pair (lower, upper), as in (0, np.inf), not {bounds!r:.60}")
    lower, upper = np.full(layout.size, -np.inf), np.full(layout.size, np.inf)
    for flat, side in zip((lower, upper), bounds, strict=True):
        if side is not None:
            layout.assign(flat, "", side, "bounds", may_be_infinite=True)
    if (crossed := np.flatnonzero((lower > upper) | np.isposinf(lower) | np.isneginf(upper))).size:
        index = crossed[0]
        raise InputError(
            f"the bounds of {layout.name_at(index)} cross: no number lies from {lower[index]:g} to {upper[index]:g}"
        )
    return lower, upper


def _clip(x: jax.Array, lower: chex.Array, upper: chex.Array) -> jax.Array:
    """Unlike `jnp.clip`, its derivative is 1 on a bound, so that a peak there is not taken for a minimum."""
    return jnp.where(x < lower, lower, jnp.where(x > upper, upper, x))


def _projected(project: Callable[[optax.Params], optax.Params], params: optax.Params) -> optax.Params:
    projected = call_user_code("project failed", lambda: project(params))
    before, after = (jax.tree.map(jnp.shape, tree) for tree in (params, projected))
    if before != after:
        raise InputError(f"project must return parameters with the shapes {before}, but returned {after}")
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), projected, params)
