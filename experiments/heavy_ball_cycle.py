"""Lessard, Recht and Packard's strongly convex function, on which the tuned heavy ball can cycle for ever."""

from typing import Any

import jax.numpy as jnp


def loss(params: Any) -> Any:
    """Curvature 25, but 1 between x = 1 and x = 2."""
    x = params["x"]
    return jnp.where(x < 1, 12.5 * x**2, jnp.where(x < 2, 0.5 * x**2 + 24 * x - 12, 12.5 * x**2 - 24 * x + 36))
