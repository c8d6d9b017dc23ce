"""A small multilayer network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxgd.core import losses
from jaxgd.core.builtin import BuiltIn
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.problems.classification import MOST_CLASSES, Accuracy, class_codes, with_first_class
from jaxgd.problems.registry import built_in, checked_rows, with_l2
from jaxgd.validation import Count, Flag, expected, one_of, validate

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "gelu": jax.nn.gelu,
}
MOST_PARAMETERS = 10**8
_Activation = Annotated[str, one_of(*ACTIVATIONS)]
_Widths = Annotated[list[Count], expected("a list of the positive width of each hidden layer")]


def forward(params: Tree, x: jax.Array, activation: str = "tanh") -> jax.Array:
    """The outputs for each row: of shape (n,) if there is one, and otherwise (n, outputs)."""
    *hidden, last = params["layers"]
    for layer in hidden:
        x = ACTIVATIONS[activation](losses.linear(layer, x))
    outputs = losses.linear(last, x)
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


@dataclass(frozen=True)
class Logits:
    """A classifier's, of shape (n, k). Unlike a `partial`, it equals another of the same activation."""

    activation: str

    def __call__(self, params: Tree, x: jax.Array) -> jax.Array:
        return with_first_class(forward(params, x, self.activation).reshape(len(x), -1))


@dataclass(frozen=True)
class Network(BuiltIn):
    reduction: str
    activation: str
    classify: bool

    kind = "network"

    def __call__(self, params: Tree, data: Tree, l2: chex.Numeric | None = None) -> jax.Array:
        x, y = data
        outputs = forward(params, x, self.activation)
        if not self.classify:
            errors = losses.squared_error(outputs, y)
        elif outputs.ndim == 1:
            errors = losses.binary_cross_entropy(outputs, y)
        else:
            errors = losses.softmax_cross_entropy(with_first_class(outputs), y)
        weights = [layer["w"] for layer in params["layers"]]
        return losses.total(errors, self.reduction) + losses.l2_penalty(weights, l2)


@built_in
def network(
    x: ArrayLike,
    y: ArrayLike,
    reduction: str = "mean",
    *,
    hidden: Sequence[int] = (16,),
    activation: str = "tanh",
    classify: bool = False,
    l2: float = 0,
) -> Problem:
    """Dense layers, h ← activation(h·w + b) but for a linear last one, on the squared error or the cross-entropy.

    Args:
        x: the features, of shape (n,) or (n, d).
        y: the targets or labels, of shape (n,).
        reduction: "mean", "sum" or "half_mean".
        hidden: the width of each hidden layer.
        activation: "tanh", "relu", "sigmoid" or "gelu".
        classify: whether `y` holds labels. The problem then has the metric "accuracy".
        l2: the penalty on the weights.
        bounds, project, l1: as for `Problem`.

    Returns:
        A problem over `layers[i].w` and `layers[i].b`, which start uniform in ±1/√fan-in, drawn from the run's seed.

    >>> from jaxgd import network
    >>> network([0, 1, 2], [0, 1, 4], hidden=[8]).layout.shapes["layers[0].w"]
    (1, 8)
    """
    activation, classify = validate("activation", activation, _Activation), validate("classify", classify, Flag)
    hidden = validate("hidden", list(hidden) if np.iterable(hidden) else hidden, _Widths)
    y, classes = class_codes(y, MOST_CLASSES) if classify else (y, 2)
    x, y = checked_rows(x, y, reduction)
    x = x.reshape(len(x), -1)
    widths = (x.shape[1], *hidden, classes - 1)  # a regression has one output, as two classes have
    if (size := _size(widths)) > MOST_PARAMETERS:
        raise InputError(f"the network has {size:,} parameters, and the limit is {MOST_PARAMETERS:,}; make it narrower")
    problem = Problem(
        Network(reduction, activation, classify),
        partial(_start, widths),
        (x, y),
        metrics={"accuracy": Accuracy(Logits(activation))} if classify else {},
        predict=Logits(activation) if classify else partial(forward, activation=activation),
    )
    return with_l2(problem, l2)


def _size(widths: Sequence[int]) -> int:
    return sum((fan_in + 1) * width for fan_in, width in pairwise(widths))


def _start(widths: tuple[int, ...], key: jax.Array) -> Tree:
    return jax.jit(_draw_layers, static_argnums=0)(widths, key)


def _draw_layers(widths: tuple[int, ...], key: jax.Array) -> Tree:
    # One draw for all layers, since each one costs a tenth of a second to compile.
    draws = jax.random.uniform(key, (_size(widths),), minval=-1)
    layers = []
    for fan_in, width in pairwise(widths):
        own, draws = jnp.split(draws, [(fan_in + 1) * width])
        own = own.reshape(fan_in + 1, width) / fan_in**0.5
        layers.append({"b": own[0], "w": own[1:]})
    return {"layers": layers}
