"""Wilson and others' least-squares problem, in which only the first of 43 features tells the label."""

from typing import Any

import jax.numpy as jnp
import numpy as np

LABELS = np.repeat([1.0, -1.0], [15, 5])
# Each positive row has one feature to itself, and each negative row has five.
PRIVATE = np.repeat(np.eye(len(LABELS)), np.where(LABELS > 0, 1, 5), axis=1)
ROWS = np.column_stack([LABELS, np.ones((len(LABELS), 2)), PRIVATE])


def zeros(key: Any) -> Any:
    return {"w": jnp.zeros(ROWS.shape[1])}


def loss(params: Any, scale: Any = 0.5) -> Any:
    """`scale` times the mean squared error."""
    return scale * jnp.mean((ROWS @ params["w"] - LABELS) ** 2)


def unseen_negative(params: Any) -> Any:
    """The score of a new row labelled −1. Its private features were never seen, so their weights are still 0."""
    return params["w"][:3] @ jnp.array([-1.0, 1.0, 1.0])
