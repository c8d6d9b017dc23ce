"""Sohl-Dickstein's network of one hidden layer, with as many random rows as it has weights."""

from typing import Any

import jax.numpy as jnp
import numpy as np

WIDTH = 16
ROWS = WIDTH * WIDTH + WIDTH
_draw = np.random.default_rng(0).standard_normal
X, Y = _draw((ROWS, WIDTH)), _draw(ROWS)
START = {"hidden": _draw((WIDTH, WIDTH)), "output": _draw(WIDTH)}


def start(key: Any) -> Any:
    """Every run starts alike, so that only the step sizes differ."""
    return START


def loss(params: Any) -> Any:
    hidden = jnp.tanh(np.sqrt(2 / WIDTH) * X @ params["hidden"])
    return jnp.mean((hidden @ params["output"] / WIDTH - Y) ** 2)


def trained(params: Any) -> Any:
    """1 if the loss is below the first, and otherwise 0."""
    return jnp.where(loss(params) < loss(START), 1.0, 0.0)
