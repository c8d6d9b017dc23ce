"""Which rows a step sees: a function of the seed and the step alone.

Each epoch is a fresh permutation of the rows, and batches are cut from the epochs laid end to end. Every row is
therefore seen once an epoch, and a batch that the rows do not fill is completed from the next epoch. The
permutation is computed row by row, since `jax.random.permutation` would sort all the rows for every batch.
"""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_ROUNDS = 6


def batch_rows(seed: chex.Numeric, step: chex.Numeric, rows: int, batch_size: int) -> jax.Array:
    """The indices of the rows in this step's batch.

    >>> sorted(np.concatenate([batch_rows(7, step, 6, 2) for step in range(3)]).tolist())
    [0, 1, 2, 3, 4, 5]
    """
    # `rows` batches take exactly `batch_size` epochs; splitting there keeps the products small.
    cycles, within = jnp.divmod(jnp.asarray(step, int), rows)
    first_epoch, first = (x.astype(np.uint32) for x in jnp.divmod(within * batch_size, rows))
    # For each row, unsigned 32-bit division is the kind that a CPU does in vector lanes.
    epoch, place = jnp.divmod(first + jnp.arange(batch_size, dtype=np.uint32), np.uint32(rows))
    epoch += first_epoch + (cycles * batch_size).astype(np.uint32)
    key = _mix(_mix(jnp.asarray(seed).astype(np.uint32) + np.uint32(0x9E3779B9)) + epoch)
    # A Feistel network permutes a square of at least `rows` cells, at one row's cost and with no sort.
    side = np.uint32(max(math.isqrt(rows - 1) + 1, 4))

    def permute(cell: jax.Array) -> jax.Array:
        left, right = lax.div(cell, side), lax.rem(cell, side)
        for number in range(_ROUNDS):
            noise = _mix(key + right * np.uint32(_ROUNDS) + np.uint32(number)) >> 16
            total = left + (noise * side >> 16)
            left, right = right, jnp.where(total >= side, total - side, total)
        return left * side + right

    def walk(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        cell = jnp.where(state[1], permute(state[0]), state[0])
        return cell, cell >= rows

    # A cell past the last row is permuted again until it lands on one, which keeps the map one to one.
    return lax.while_loop(lambda state: state[1].any(), walk, (place, jnp.ones(batch_size, bool)))[0]


def _mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
