"""The lessons' update rules and FISTA, written to optax's interface. To add one, write it here under `@rule`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxgd.names import Tree
from jaxgd.signatures import public

RULES: dict[str, Callable[..., optax.GradientTransformation]] = {}


class Rule(optax.GradientTransformation):
    """A transformation that remembers how it was made, so that a new step size needs no new compilation."""

    factory: Callable[..., optax.GradientTransformation]
    settings: dict[str, Any]


def rule[**Arguments](make: Callable[Arguments, optax.GradientTransformation]) -> Callable[Arguments, Rule]:
    """Offers an optimizer by name, and makes it a `Rule`."""
    signature = inspect.signature(make)

    @public
    @wraps(make)
    def factory(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Rule:
        made = Rule(*make(*args, **kwargs))
        made.factory, made.settings = factory, dict(signature.bind(*args, **kwargs).arguments)
        return made

    RULES[make.__name__] = factory
    return factory


def _rate(learning_rate: optax.ScalarOrSchedule, count: jax.Array) -> Any:
    return learning_rate(count) if callable(learning_rate) else learning_rate


class GdState(NamedTuple):
    step: jax.Array


@rule
def gd(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """Plain gradient descent: θ ← θ − η·g.

    Args:
        learning_rate: η, or a function from the step's number to it.

    Returns:
        An `optax.GradientTransformation`.

    >>> import jax.numpy as jnp
    >>> from jaxgd import gd
    >>> optimizer = gd(0.25)
    >>> print(optimizer.update(jnp.array(2.0), optimizer.init(0.0))[0])
    -0.5
    """

    def init(params: Tree) -> GdState:
        return GdState(jnp.zeros((), jnp.int32))

    def update(gradients: Tree, state: GdState, params: Tree = None) -> tuple[Tree, GdState]:
        rate = _rate(learning_rate, state.step)
        return jax.tree.map(lambda g: -rate * g, gradients), GdState(optax.safe_increment(state.step))

    return optax.GradientTransformation(init, update)


class AdagradState(NamedTuple):
    step: jax.Array
    sum_of_squares: Tree


@rule
def adagrad(
    learning_rate: optax.ScalarOrSchedule,
    initial_accumulator_value: float = 0.0,
    eps: float = 0.0,
    eps_root: float = 0.0,
) -> optax.GradientTransformation:
    """Adagrad, per coordinate: G ← G + g², θ ← θ − η·g / (√(G + eps_root) + eps), with no step while G is 0.

    The defaults are the textbook's rule. PyTorch's is `eps=1e-10`, and optax's is
    `initial_accumulator_value=0.1, eps_root=1e-7`.

    Args:
        learning_rate: η, or a function from the step's number to it.
        initial_accumulator_value: the first G.
        eps: added outside the root.
        eps_root: added inside the root.

    Returns:
        An `optax.GradientTransformation`, whose state holds G, shaped like the parameters, as `sum_of_squares`.

    >>> import jax.numpy as jnp
    >>> from jaxgd import adagrad
    >>> optimizer = adagrad(0.5)
    >>> print(optimizer.update(jnp.array([-8.0, 0.0]), optimizer.init(jnp.zeros(2)))[0] + 0)
    [0.5 0. ]
    """

    def init(params: Tree) -> AdagradState:
        squares = jax.tree.map(lambda p: jnp.full_like(p, initial_accumulator_value), params)
        return AdagradState(jnp.zeros((), jnp.int32), squares)

    def scaled(g: jax.Array, squares: jax.Array) -> jax.Array:
        squares += eps_root
        # The inner `where` keeps the derivative finite too.
        return jnp.where(squares == 0, 0, g / (jnp.sqrt(jnp.where(squares == 0, 1, squares)) + eps))

    def update(gradients: Tree, state: AdagradState, params: Tree = None) -> tuple[Tree, AdagradState]:
        rate = _rate(learning_rate, state.step)
        squares = jax.tree.map(lambda total, g: total + g * g, state.sum_of_squares, gradients)
        updates = jax.tree.map(lambda g, total: -rate * scaled(g, total), gradients, squares)
        return updates, AdagradState(optax.safe_increment(state.step), squares)

    return optax.GradientTransformation(init, update)


class FistaState(NamedTuple):
    step: jax.Array
    t: jax.Array
    params: Tree  # x, by which the run is reported; those that take the updates are y


@rule
def fista(
    learning_rate: optax.ScalarOrSchedule, restart: bool = False, prox: Callable[[Tree, Tree], Tree] | None = None
) -> optax.GradientTransformation:
    """Accelerated proximal descent (Beck and Teboulle, 2009): x′ ← prox(y − η·g), y ← x′ + (t − 1)/t′·(x′ − x).

    Args:
        learning_rate: η, at most 1/curvature.
        restart: whether to drop the momentum whenever it points uphill (O'Donoghue and Candès, 2015).
        prox: from parameters and their step sizes to the proximal point. A run supplies its problem's.

    Returns:
        The transformation. t starts at 1, and t′ = (1 + √(1 + 4t²))/2.

    >>> from jaxgd import descend, fista, least_squares
    >>> lasso = least_squares([0, 1, 2], [0, 1, 2], "half_mean", l1=0.1)
    >>> print(round(descend(lasso, fista(0.3), steps=500).params["w"], 6))
    0.85
    """

    def init(params: Tree) -> FistaState:
        return FistaState(jnp.zeros((), jnp.int32), jnp.ones(()), params)

    def update(gradients: Tree, state: FistaState, params: Tree = None) -> tuple[Tree, FistaState]:
        rate, t = _rate(learning_rate, state.step), state.t
        x = jax.tree.map(lambda y, g: y - rate * g, params, gradients)
        if prox is not None:
            x = prox(x, jax.tree.map(lambda _: rate, x))
        move = optax.tree.sub(x, state.params)
        if restart:
            t = jnp.where(optax.tree.vdot(optax.tree.sub(params, x), move) > 0, 1, t)
        next_t = (1 + jnp.sqrt(1 + 4 * t**2)) / 2
        updates = jax.tree.map(lambda x, y, move: x - y + (t - 1) / next_t * move, x, params, move)
        return updates, FistaState(optax.safe_increment(state.step), next_t, x)

    return optax.GradientTransformation(init, update)
