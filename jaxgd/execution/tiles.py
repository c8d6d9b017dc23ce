"""Arrays whose last axis is the run, cut into tiles of the runs that step together."""

from typing import Any

import jax
import numpy as np
from jax import lax

from jaxgd.buffers import aligned_empty


def padded(x: np.ndarray, width: int, tiles: int, dtype: Any = None) -> np.ndarray:
    """A copy with room for `tiles`. The last run fills the spare lanes of its tile, and later tiles are not set."""
    result, runs = aligned_empty((*x.shape[:-1], tiles * width), dtype or x.dtype), x.shape[-1]
    result[..., :runs], result[..., runs : runs + -runs % width] = x, x[..., -1:]
    return result


def take(x: jax.Array, tile: jax.Array, width: int) -> jax.Array:
    """One tile's runs. A lone run has no run axis."""
    part = lax.dynamic_slice_in_dim(x, tile * width, width, -1, allow_negative_indices=False)
    return part if width > 1 else part[..., 0]


def put(whole: jax.Array, part: jax.Array, tile: jax.Array, *row: jax.Array) -> jax.Array:
    """`whole` with one tile's runs written in, at `row` of any leading axes."""
    corner = [*row, *[0 * tile] * (part.ndim - 1), tile * part.shape[-1]]
    return lax.dynamic_update_slice(whole, lax.expand_dims(part, range(len(row))), corner, allow_negative_indices=False)
