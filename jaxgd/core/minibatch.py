"""Which rows a step sees: a function of the seed and the step alone."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SAMPLINGS = ("reshuffle", "independent", "in_order")
_ROUNDS = 6


def batch_rows(
    seed: chex.Numeric, step: chex.Numeric, rows: int, batch_size: int, sampling: str = "reshuffle"
) -> jax.Array:
    """The indices of the rows in this step's batch.

    "independent" draws each row with replacement. Otherwise batches are cut from the epochs laid end to end, so every
    row is seen once an epoch, and a batch that the rows do not fill is completed from the next epoch.

    >>> sorted(np.concatenate([batch_rows(7, step, 6, 2) for step in range(3)]).tolist())
    [0, 1, 2, 3, 4, 5]
    >>> batch_rows(7, 1, 6, 4, "in_order").tolist()
    [4, 5, 0, 1]
    """
    key = _mix(jnp.asarray(seed).astype(np.uint32) + np.uint32(0x9E3779B9))
    slots = jnp.arange(batch_size, dtype=np.uint32)
    if sampling == "independent":
        return _mix(_mix(key + _mix(jnp.asarray(step).astype(np.uint32))) ^ _mix(key ^ slots)) % np.uint32(rows)
    # `rows` batches take exactly `batch_size` epochs; splitting there keeps the products small.
    cycles, within = jnp.divmod(jnp.asarray(step, int), rows)
    first_epoch, first = (x.astype(np.uint32) for x in jnp.divmod(within * batch_size, rows))
    # For each row, unsigned 32-bit division is the kind that a CPU does in vector lanes.
    epoch, place = jnp.divmod(first + slots, np.uint32(rows))
    epoch += first_epoch + (cycles * batch_size).astype(np.uint32)
    return place if sampling == "in_order" else _shuffled(place, _mix(key + epoch), rows)


def _shuffled(place: jax.Array, key: jax.Array, rows: int) -> jax.Array:
    """The row at each place of a random permutation. `jax.random.permutation` would sort all the rows."""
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
    return lax.while_loop(lambda state: state[1].any(), walk, (place, jnp.ones(len(place), bool)))[0]


def _mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
