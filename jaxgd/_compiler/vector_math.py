"""float64 functions rewritten so that a CPU evaluates them several lanes at a time.

The sigmoid and tanh are both ratios of the same two short polynomials, so each needs one division.
They are right to a few units in the last place.
"""

import math
from collections.abc import Callable
from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# ln 2 in two parts, so that k·ln 2 is subtracted without rounding.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
# The numerator of the [6/6] Padé approximant of exp, whose error for |r| ≤ ln 2 / 2 is 2e-19.
_PADE = [math.comb(6, k) / math.perm(12, k) for k in range(7)]
# Adding this leaves a whole number, with the exponent's bias, in a float's lowest bits.
_EXPONENT_SHIFT = 2.0**52 + 1023
_ONE_BITS, _ROOT_HALF_BITS, _SHIFT_BITS = np.array([1, 0.5**0.5, 2.0**52]).view(np.int64)
WORTH_A_LOOP = range(2**9, 2**19)  # numbers; beyond the caches, another pass costs more than it saves
_LARGEST_EXPONENT = 1023 * math.log(2)


def _split(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """(scale, even, odd) such that exp(x) = scale · (even + odd) / (even − odd)."""
    k = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    square = r * r
    even = ((_PADE[6] * square + _PADE[4]) * square + _PADE[2]) * square + 1
    odd = ((_PADE[5] * square + _PADE[3]) * square + _PADE[1]) * r
    bits = lax.bitcast_convert_type(k + _EXPONENT_SHIFT, np.int64) << 52
    return lax.bitcast_convert_type(bits, np.float64), even, odd


def _within(x: jax.Array, limit: float) -> jax.Array:
    # Two selects are two instructions; `clip` spends more on passing NaN through, which these do anyway.
    x = jnp.where(x > limit, limit, x)
    return jnp.where(x < -limit, -limit, x)


def _in_own_loop(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """A long chain of dependent operations runs faster from stored values than fused with what makes them."""
    if x.size not in WORTH_A_LOOP:
        return function(x)
    return function(lax.optimization_barrier(x))


def sigmoid(x: jax.Array) -> jax.Array:
    def of_negated(x: jax.Array) -> jax.Array:
        scale, even, odd = _split(x)
        return (even - odd) / ((even - odd) + scale * (even + odd))

    # At the limit the scale is 0 on one side, and on the other the quotient is flushed to 0.
    return _in_own_loop(of_negated, _within(-x, _LARGEST_EXPONENT))


def tanh(x: jax.Array) -> jax.Array:
    def of_doubled(x: jax.Array) -> jax.Array:
        scale, even, odd = _split(x)
        return ((scale - 1) * even + (scale + 1) * odd) / ((scale + 1) * even + (scale - 1) * odd)

    return _in_own_loop(of_doubled, _within(2 * x, 50.0))


def log1p(x: jax.Array) -> jax.Array:
    def of(x: jax.Array) -> jax.Array:
        # 1 + x = 2^k · (1 + f), with 1 + f within a factor √2 of 1, and log(1 + f) = 2·atanh(f / (2 + f)).
        bits = lax.bitcast_convert_type(1 + x, np.int64)
        biased = lax.shift_right_logical(bits + (_ONE_BITS - _ROOT_HALF_BITS), np.int64(52))
        k = lax.bitcast_convert_type(biased | _SHIFT_BITS, np.float64) - _EXPONENT_SHIFT
        f = jnp.where(k == 0, x, lax.bitcast_convert_type(bits - (biased << 52) + _ONE_BITS, np.float64) - 1)
        s = f / (2 + f)
        series = reduce(lambda total, odd: total * (s * s) + 2 / odd, range(19, 0, -2), jnp.full_like(s, 2 / 21))
        beyond = jnp.where(x == -1, -np.inf, jnp.where(x > 0, np.inf, np.nan))
        return jnp.where((x > -1) & (x < np.inf), k * math.log(2) + s * series, beyond)

    return _in_own_loop(of, x)


def integer_power(x: jax.Array, count: jax.Array) -> jax.Array:
    """x to the power of a step count, as in Adam's bias correction, which XLA computes one lane at a time."""
    size = jnp.where(count == 0, 1, jnp.exp(count.astype(x.dtype) * jnp.log(jnp.abs(x))))
    return jnp.where((x < 0) & (count & 1 == 1), -size, size)


@cache
def _has_vector_rsqrt() -> bool:
    """Only AVX-512 has a float64 reciprocal root; elsewhere XLA falls back to one lane at a time."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return not {"AVX512F", "X86_V4"}.isdisjoint(extensions.get("found", []))


def sqrt(x: jax.Array) -> jax.Array:
    # The select changes no value. It keeps XLA from turning a division by this into an rsqrt.
    return jnp.where(x == 0, x, lax.sqrt(x))


def rsqrt(x: jax.Array) -> jax.Array:
    return 1 / sqrt(x)


def replacement(primitive: str) -> Callable[[jax.Array], jax.Array] | None:
    roots = {} if _has_vector_rsqrt() else {"sqrt": sqrt, "rsqrt": rsqrt}
    own: dict[str, Callable[..., jax.Array]] = {"logistic": sigmoid, "tanh": tanh, "log1p": log1p, **roots}
    return own.get(primitive)
