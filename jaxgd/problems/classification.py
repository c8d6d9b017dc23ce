"""Logistic and softmax regression."""

from collections.abc import Callable
from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxgd.arrays import as_numbers
from jaxgd.core import losses
from jaxgd.core.builtin import BuiltIn
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.problems.constrained import constrained_optimum
from jaxgd.problems.likelihood import is_separable, maximise_likelihood
from jaxgd.problems.registry import built_in, checked_rows, with_l2, zero_params

MOST_CLASSES = 1000


@dataclass(frozen=True)
class Logistic(BuiltIn):
    reduction: str

    kind = "logistic"
    is_linear_model = True
    solve = staticmethod(maximise_likelihood)
    solve_constrained = staticmethod(constrained_optimum)
    is_separable = staticmethod(is_separable)

    def __call__(self, params: Tree, data: Tree, l2: chex.Numeric | None = None) -> jax.Array:
        x, y = data
        errors = losses.binary_cross_entropy(losses.linear(params, x), y)
        return losses.total(errors, self.reduction) + losses.l2_penalty(params["w"], l2)


class Softmax(Logistic):
    kind = "softmax"

    def __call__(self, params: Tree, data: Tree, l2: chex.Numeric | None = None) -> jax.Array:
        x, y = data
        errors = losses.softmax_cross_entropy(with_first_class(losses.linear(params, x)), y)
        weights = with_first_class(params["w"])
        centred = weights - weights.mean(axis=-1, keepdims=True)
        return losses.total(errors, self.reduction) + losses.l2_penalty(centred, l2)


@dataclass(frozen=True)
class Accuracy(BuiltIn):
    """The share of rows whose largest logit is their class's."""

    logits: Callable[[Tree, jax.Array], jax.Array]

    better = "higher"

    def __call__(self, params: Tree, data: Tree) -> jax.Array:
        x, y = data
        logits = self.logits(params, x)
        chex.assert_rank(logits, 2)
        predicted = logits[:, 1] > logits[:, 0] if logits.shape[1] == 2 else jnp.argmax(logits, axis=1)
        return jnp.mean(predicted == y, dtype=logits.dtype)


@built_in
def logistic(x: ArrayLike, y: ArrayLike, reduction: str = "mean", *, intercept: bool = True, l2: float = 0) -> Problem:
    """The cross-entropy of P(y) = σ(b + x·w), reduced over the rows, plus l2·‖w‖².

    With z = b + x·w, a row's loss is log(1 + eᶻ) − y·z.

    Args:
        x: the features, of shape (n,) or (n, d).
        y: labels of shape (n,), with two values. σ predicts the one that sorts last (1, True, "yes").
        reduction: "mean", "sum" or "half_mean".
        intercept: whether there is a `b`.
        l2: the penalty, which spares `b`.
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over `b` and `w`, of shape (d,), which start at 0, with the metric "accuracy".

    >>> from jaxgd import logistic
    >>> best = logistic([0, 1, 2, 3], ["no", "yes", "no", "yes"]).optimum.params
    >>> print(round(-best["b"] / best["w"], 6))  # where both classes are equally likely
    1.5
    """
    codes, _ = class_codes(y, 2)
    return _classifier(Logistic(reduction), x, codes, (), intercept, l2)


@built_in
def softmax(x: ArrayLike, y: ArrayLike, reduction: str = "mean", *, intercept: bool = True, l2: float = 0) -> Problem:
    """The cross-entropy of k classes, reduced over the rows.

    The class that sorts first has the logit 0 and the others b + x·w, which makes the optimum unique.
    With the logits z, a row's loss is log Σ exp(z) − z[y].

    Args:
        x: the features, of shape (n,) or (n, d).
        y: the labels, of shape (n,).
        reduction: "mean", "sum" or "half_mean".
        intercept: whether there is a `b`.
        l2: the penalty on the squared distance of each class's weights from the mean over all classes.
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over `b`, of shape (k − 1,), and `w`, of shape (d, k − 1), with the metric "accuracy".

    >>> from jaxgd import softmax
    >>> softmax([[0, 1], [1, 0], [1, 1]], ["a", "b", "c"]).layout.shapes
    {'b': (2,), 'w': (2, 2)}
    """
    codes, classes = class_codes(y, MOST_CLASSES)
    return _classifier(Softmax(reduction), x, codes, (classes - 1,), intercept, l2)


def class_codes(y: ArrayLike, most: int) -> tuple[np.ndarray, int]:
    """Each label's index among the sorted classes, and their number, which must be from 2 to `most`."""
    labels = np.asarray(y)
    if labels.dtype.kind == "f":
        as_numbers(labels, "y")
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("y mixes text with numbers or missing values; give one kind of label") from None
    if not 2 <= len(classes) <= most:
        needed = "two" if most == 2 else f"2 to {most}"
        found = ", ".join(map(str, classes[:5])) + (", …" if len(classes) > 5 else "")
        raise InputError(f"this model needs {needed} classes, but y has {len(classes)}: {found}")
    return codes.reshape(labels.shape), len(classes)


def linear_logits(params: Tree, x: jax.Array) -> jax.Array:
    """Of shape (n, k), for two classes too."""
    return with_first_class(losses.linear(params, x).reshape(len(x), -1))


def with_first_class(others: jax.Array) -> jax.Array:
    """Puts the first class's zeros in front, along the last axis."""
    return jnp.concatenate([jnp.zeros_like(others[..., :1]), others], axis=-1)


def _classifier(
    loss: Logistic, x: ArrayLike, codes: np.ndarray, outputs: tuple[int, ...], intercept: bool, l2: float
) -> Problem:
    x, y = checked_rows(x, codes, loss.reduction)
    start = zero_params(x, intercept, outputs)
    return with_l2(
        Problem(loss, start, (x, y), metrics={"accuracy": Accuracy(linear_logits)}, predict=linear_logits), l2
    )
