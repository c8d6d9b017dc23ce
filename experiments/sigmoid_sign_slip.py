"""Lesson 2's update with a slip of sign in its sigmoid, written as the loss that it really descends."""

from typing import Any

import jax
import jax.numpy as jnp


def loss(params: Any, data: Any) -> Any:
    """Its gradient is Xᵀ(1/(1 + e^(+z)) − y), where the cross-entropy's has e^(−z). It is concave, with no minimum."""
    x, y = data
    z = params["b"] + jnp.dot(x, params["w"])
    return jnp.sum(jax.nn.log_sigmoid(z) - y * z)
