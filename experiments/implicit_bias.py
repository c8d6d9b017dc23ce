"""The direction of the weights, which settles although their length does not."""

from typing import Any

import jax.numpy as jnp


def degrees(params: Any) -> Any:
    """The angle from the first axis. The widest margin is at 45."""
    first, second = params["w"]
    return jnp.degrees(jnp.arctan2(second, first))
