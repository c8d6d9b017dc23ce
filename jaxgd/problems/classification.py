"""Logistic and softmax regression."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.core.problem import Problem, built_in
from jaxgd.errors import InputError
from jaxgd.names import Tree, as_numbers
from jaxgd.problems import linear
from jaxgd.problems.likelihood import maximise_likelihood

MOST_CLASSES = 1000


@built_in
def logistic(x: Any, y: Any, reduction: str = "mean", *, intercept: bool = True, l2: float = 0) -> Problem:
    """The cross-entropy of P(y) = σ(b + x·w), reduced over the rows, plus l2·‖w‖².

    `y` holds any two values; the one that sorts last (1, True, "yes") is the class that σ predicts.
    """
    codes, classes = class_codes(y)
    if len(classes) != 2:
        raise InputError(f"logistic regression needs two classes, but y has {_listing(classes)}")
    return _classifier("logistic", x, codes, (), reduction, intercept, l2)


@built_in
def softmax(x: Any, y: Any, reduction: str = "mean", *, intercept: bool = True, l2: float = 0) -> Problem:
    """The cross-entropy of several classes, reduced over the rows.

    The class that sorts first has the logit 0 and the others b + x·w, which makes the optimum unique.
    The penalty is l2 times the squared distance of each class's weights from the mean over all classes.
    """
    codes, classes = class_codes(y)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(f"softmax regression needs 2 to {MOST_CLASSES} classes, but y has {_listing(classes)}")
    return _classifier("softmax", x, codes, (len(classes) - 1,), reduction, intercept, l2)


def class_codes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    labels = np.asarray(y)
    if labels.dtype.kind == "f":
        as_numbers(labels, "y")
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("y mixes text with numbers or missing values; give one kind of label") from None
    return codes.reshape(labels.shape), classes


def _listing(classes: np.ndarray) -> str:
    return f"{len(classes)}: {', '.join(map(str, classes[:5]))}{', …' if len(classes) > 5 else ''}"


def _classifier(
    kind: str, x: Any, codes: np.ndarray, outputs: tuple[int, ...], reduction: str, intercept: bool, l2: float
) -> Problem:
    x, y = linear.checked_rows(x, codes, reduction)
    problem = Problem(
        _loss(reduction),
        linear.zero_params(x, intercept, outputs),
        (x, y),
        metrics={"accuracy": _accuracy},
        predict=linear.predict,
        kind=kind,
        solve=partial(maximise_likelihood, reduction),
    )
    return problem.with_numbers(l2=l2) if l2 else problem


@jax.custom_jvp
def _softplus(z: jax.Array) -> jax.Array:
    return jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z)))


# The direct derivative is one sigmoid, and is exact at 0, where max and abs have none.
_softplus.defjvps(lambda tangent, _, z: jax.nn.sigmoid(z) * tangent)


def cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """Each row's loss, from one logit (two classes) or from the logits of all classes but the first."""
    if logits.ndim == 1:
        return _softplus((1 - 2 * y) * logits)
    logits = _with_first_class(logits)
    chosen = jnp.sum(jnp.where(y[:, None] == jnp.arange(logits.shape[1]), logits, 0), axis=1)
    return jax.nn.logsumexp(logits, axis=1) - chosen


def accuracy(logits: jax.Array, y: jax.Array) -> jax.Array:
    predicted = logits > 0 if logits.ndim == 1 else jnp.argmax(_with_first_class(logits), axis=1)
    return jnp.mean(predicted == y, dtype=logits.dtype)


def _with_first_class(others: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.zeros_like(others[..., :1]), others], axis=-1)


@cache
def _loss(reduction: str) -> Any:
    def loss(params: Tree, data: Tree, l2: Any = None) -> jax.Array:
        x, y = data
        logits, weights = linear.predict(params, x), params["w"]
        if logits.ndim == 2:
            weights = _with_first_class(weights)
            weights -= weights.mean(axis=-1, keepdims=True)
        total = jnp.sum(cross_entropy(logits, y))
        return linear.penalised(linear.row_weight(reduction, len(y)) * total, weights, l2)

    return loss


def _accuracy(params: Tree, data: Tree) -> jax.Array:
    return accuracy(linear.predict(params, data[0]), data[1])
