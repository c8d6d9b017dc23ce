"""The textbook losses of a linear model. `x` has shape (n,) or (n, d), and each loss gives one value for each row."""

import chex
import jax
import jax.numpy as jnp

from jaxgd.names import Tree

# Each row's loss is multiplied by this, as a function of the number of rows.
REDUCTIONS = {"sum": lambda rows: 1.0, "mean": lambda rows: 1 / rows, "half_mean": lambda rows: 0.5 / rows}


def linear(params: Tree, x: jax.Array) -> jax.Array:
    """b + x·w for each row, or x·w if there is no b."""
    chex.assert_rank(x, {1, 2})
    product = jnp.tensordot(x, params["w"], axes=x.ndim - 1)
    return product + params["b"] if "b" in params else product


def squared_error(predictions: jax.Array, y: jax.Array) -> jax.Array:
    """(prediction − y)²."""
    chex.assert_equal_shape([predictions, y])
    return (predictions - y) ** 2


def binary_cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """−y·log σ(z) − (1 − y)·log(1 − σ(z)) for y of 0 or 1, which is log(1 + e^∓z) and never overflows."""
    chex.assert_equal_shape([logits, y])
    return softplus((1 - 2 * y) * logits)


def softmax_cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """−log softmax(z)[y], for logits of shape (n, classes) and class indices y."""
    chex.assert_shape(logits, (len(y), None))
    is_label = y[:, None] == jnp.arange(logits.shape[1])
    return jax.nn.logsumexp(logits, axis=1) - jnp.sum(jnp.where(is_label, logits, 0), axis=1)


def total(losses: jax.Array, reduction: str) -> jax.Array:
    """The rows' losses as one number."""
    chex.assert_rank(losses, 1)
    return REDUCTIONS[reduction](len(losses)) * jnp.sum(losses)


def l2_penalty(weights: Tree, l2: chex.Numeric | None) -> chex.Numeric:
    """l2·‖weights‖²."""
    if l2 is None:
        return 0.0
    return l2 * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(weights))


@jax.custom_jvp
def softplus(z: jax.Array) -> jax.Array:
    """log(1 + e^z)."""
    return jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z)))


# The derivative is σ(z). That costs less than differentiating the line above, and is right at 0 too.
softplus.defjvps(lambda tangent, _, z: jax.nn.sigmoid(z) * tangent)
