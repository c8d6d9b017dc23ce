"""A small multilayer network."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp

from jaxgd.core.problem import Problem, built_in
from jaxgd.errors import InputError, unknown
from jaxgd.names import Tree
from jaxgd.problems import linear
from jaxgd.problems.classification import MOST_CLASSES, accuracy, class_codes, cross_entropy

ACTIVATIONS: dict[str, Any] = {"tanh": jnp.tanh, "relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "gelu": jax.nn.gelu}


@built_in
def network(
    x: Any,
    y: Any,
    reduction: str = "mean",
    *,
    hidden: Sequence[int] = (16,),
    activation: str = "tanh",
    classify: bool = False,
    l2: float = 0,
) -> Problem:
    """Dense layers `layers[i].w` and `layers[i].b`, on squared error or, with `classify`, cross-entropy.

    Weights and biases start uniform in ±1/√fan-in, drawn from the run's seed. `l2` penalises the weights.
    """
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    if not isinstance(hidden, Sequence) or not all(isinstance(size, int) and size > 0 for size in hidden):
        raise InputError(f"hidden must list the positive width of each hidden layer, not {hidden!r}")
    outputs = 1
    if classify:
        y, classes = class_codes(y)
        outputs = len(classes) - 1
        if not 1 <= outputs < MOST_CLASSES:
            raise InputError(f"a classifier needs 2 to {MOST_CLASSES} classes, but y has {len(classes)}")
    x, y = linear.checked_rows(x, y, reduction)
    x = x.reshape(len(x), -1)
    problem = Problem(
        _loss(reduction, activation, classify),
        partial(_draw_layers, (x.shape[1], *hidden, outputs)),
        (x, y),
        metrics={"accuracy": _accuracy(activation)} if classify else {},
        predict=partial(forward, activation=activation),
        kind="network",
    )
    return problem.with_numbers(l2=l2) if l2 else problem


@partial(jax.jit, static_argnums=0)
def _draw_layers(widths: tuple[int, ...], key: jax.Array) -> Tree:
    shapes = list(pairwise(widths))
    # One draw for all layers, since each one costs a tenth of a second to compile.
    draws = jax.random.uniform(key, (sum((fan_in + 1) * width for fan_in, width in shapes),), minval=-1)
    layers = []
    for fan_in, width in shapes:
        mine, draws = jnp.split(draws, [(fan_in + 1) * width])
        mine = mine.reshape(fan_in + 1, width) / fan_in**0.5
        layers.append({"b": mine[0], "w": mine[1:]})
    return {"layers": layers}


def forward(params: Tree, x: jax.Array, activation: str = "tanh") -> jax.Array:
    *hidden, last = params["layers"]
    for layer in hidden:
        x = ACTIVATIONS[activation](linear.predict(layer, x))
    outputs = linear.predict(last, x)
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


@cache
def _loss(reduction: str, activation: str, classify: bool) -> Any:
    def loss(params: Tree, data: Tree, l2: Any = None) -> jax.Array:
        outputs, y = forward(params, data[0], activation), data[1]
        total = jnp.sum(cross_entropy(outputs, y) if classify else (outputs - y) ** 2)
        weights = [layer["w"] for layer in params["layers"]]
        return linear.penalised(linear.row_weight(reduction, len(y)) * total, weights, l2)

    return loss


@cache
def _accuracy(activation: str) -> Any:
    return lambda params, data: accuracy(forward(params, data[0], activation), data[1])
