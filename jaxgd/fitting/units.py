"""Standardising as a change of units for the optimizer alone: the loss, the path and the verdict stay in the user's.

Units are a matrix over the flat parameters, whose column j is what a step of 1 in the new coordinate j adds to them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxgd.names import Layout, Tree
from jaxgd.optimizers import catalogue
from jaxgd.problems import qr

Optimizer = str | catalogue.Factory


def standardising(factor: np.ndarray, intercept: bool) -> np.ndarray:
    """The units in which each column has mean 0 and spread 1, from the triangular factor of [1 x].

    A penalty adds to a column's spread. Without an intercept, columns are scaled but cannot be centred.

    >>> standardising(qr.triangular_factor(True, np.array([10.0, 14.0])) / np.sqrt(2), True).round(9) + 0
    array([[ 1. , -6. ],
           [ 0. ,  0.5]])
    """
    spread = np.linalg.norm(factor[int(intercept) :], axis=0) / (abs(factor[0, 0]) if intercept else 1)
    mean = factor[0] / factor[0, 0] if intercept else np.zeros(len(spread))
    spread = np.where(spread > 1e-13 * abs(mean), spread, np.where(mean, abs(mean), 1))  # a constant has none
    units = np.diag(1 / spread)
    if intercept:
        units[0, 1:] = -mean[1:] / spread[1:]
    return units


def decorrelating(factor: np.ndarray) -> np.ndarray:
    """The units in which the curvature FᵀF is 1 in every direction that has any."""
    basis, null = qr.whitening(factor)
    return np.hstack([basis, 0 * null])


def in_units(optimizer: Optimizer, units: np.ndarray) -> Callable[..., optax.GradientTransformation]:
    """The function that makes `optimizer`, changed so that it sees gradients and takes steps in these units."""
    factory = catalogue.find("optimizer", optimizer, catalogue.optimizers())

    @wraps(factory)
    def make(**settings: Any) -> optax.GradientTransformation:
        inner = optax.with_extra_args_support(factory(**settings))

        def init(params: Tree) -> Tree:
            # Bare leaves, as the inner state would be misread beside parameters in other units.
            origin = jax.tree.map(jnp.zeros_like, params)
            return origin, jax.tree.leaves(inner.init(origin))

        def update(
            gradients: Tree,
            state: Tree,
            params: Tree,
            *,
            value: jax.Array,
            value_fn: Callable[[Tree], jax.Array],
            **_: Any,
        ) -> Tree:
            layout, (here, leaves) = Layout(params), state

            def times(matrix: np.ndarray, tree: Tree) -> Tree:
                flat = layout.flatten(tree, jnp)
                return layout.unflatten(jnp.asarray(matrix, flat.dtype) @ flat)

            def loss(point: Tree) -> jax.Array:
                return value_fn(optax.apply_updates(params, times(units, optax.tree.sub(point, here))))

            scaled, held = times(units.T, gradients), jax.tree.unflatten(jax.tree.structure(inner.init(here)), leaves)
            step, held = inner.update(scaled, held, here, value=value, grad=scaled, value_fn=loss)
            return times(units, step), (optax.apply_updates(here, step), jax.tree.leaves(held))

        return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]

    return make
