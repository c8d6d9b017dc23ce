"""The descent loop: one step function and one scan, pure and in the precision of their inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxgd.core.minibatch import batch_rows
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.optimizers import adapter
from jaxgd.problems import Problem


class State(NamedTuple):
    step: jax.Array
    iterate: adapter.Iterate
    finite_steps: jax.Array  # steps taken from finite parameters
    extra_evaluations: jax.Array


class Descent(NamedTuple):
    """One run's dynamics."""

    problem: Problem
    optimizer: optax.GradientTransformation
    batch_size: int | None = None
    seed: Any = 0

    def start(self, params: Tree) -> State:
        zero = jnp.zeros((), int)
        return State(zero, adapter.start(self.optimizer, params), zero, zero)

    def step(self, state: State) -> tuple[State, adapter.Step]:
        """The next state, and what led to it."""
        iterate, taken = adapter.step(self.optimizer, state.iterate, self._objective(state.step))
        # This is NaN exactly when a parameter is not finite, and costs less than `isfinite` and `all`.
        zero = sum(jnp.vdot(jnp.zeros_like(leaf), leaf) for leaf in jax.tree.leaves(state.iterate.params))
        extra = state.extra_evaluations
        if not (isinstance(taken.extra_evaluations, int) and taken.extra_evaluations == 0):
            extra += jnp.where(zero == 0, taken.extra_evaluations, 0)
        return State(state.step + 1, iterate, state.finite_steps + (zero == 0), extra), taken

    def _objective(self, step: jax.Array) -> adapter.Objective:
        problem, data = self.problem, self.problem.data
        if self.batch_size is not None:
            rows = batch_rows(self.seed, step, problem.rows, self.batch_size)
            data = jax.tree.map(lambda leaf: jnp.asarray(leaf).at[rows].get(mode="promise_in_bounds"), data)

        def row_gradients(params: Tree) -> Tree:
            return jax.vmap(lambda row: jax.grad(problem)(params, jax.tree.map(lambda leaf: leaf[None], row)))(data)

        has_rows = data is not None
        return adapter.Objective(
            lambda params: problem(params, data), row_gradients if has_rows else None, self.batch_size is not None
        )


def advance(step: Callable[[Tree], Tree], state: Tree, steps: Any, unroll: int = 1) -> Tree:
    """The state after `steps` more. A traced count needs no new compilation, and a fixed one allows `grad`."""

    def repeat(times: Any, state: Tree, unroll: bool | None = None) -> Tree:
        return lax.fori_loop(0, times, lambda _, state: step(state), state, unroll=unroll)

    if unroll > 1:
        state = lax.fori_loop(0, steps // unroll, lambda _, state: repeat(unroll, state, unroll=True), state)
        steps %= unroll
    return repeat(steps, state)


def settled(state: Tree, stepped: Tree) -> Tree:
    """`state` in the types that a step leaves; some optimizers start a statistic in float32 and then widen it."""
    return jax.tree.map(lambda leaf, after: leaf if is_key(after) else jnp.asarray(leaf, after.dtype), state, stepped)


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


class Trajectory(NamedTuple):
    params: Tree
    loss: jax.Array
    path: Tree  # the parameters after each `every` steps


def scan(
    problem: Problem,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    init: Tree = None,
    every: int = 1,
    batch_size: int | None = None,
    seed: Any = 0,
) -> Trajectory:
    """The bare loop, for use under your own `jit`, `vmap` and `grad`. `init` is a whole pytree of parameters.

    >>> from jaxgd import gd
    >>> final_loss = lambda rate: scan(Problem(lambda x: x**2, 1.0), gd(rate), steps=2).loss
    >>> print(final_loss(0.25), jax.grad(final_loss)(0.25))
    0.0625 -1.0
    """
    if steps < 0 or every < 1 or steps % every:
        raise InputError(f"steps must be a multiple of every, and not negative; they are {steps} and {every}")
    descent = Descent(problem, optimizer, batch_size, seed)
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf) * 1.0, problem.start(seed) if init is None else init)

    def step(state: State) -> State:
        return descent.step(state)[0]

    def stretch(state: State, _: None) -> tuple[State, Tree]:
        state = advance(step, state, every)
        return state, adapter.point(state.iterate)

    state = descent.start(params)
    state = settled(state, jax.eval_shape(step, state))
    state, path = lax.scan(stretch, state, length=steps // every)
    end = adapter.point(state.iterate)
    return Trajectory(end, problem(end), path)
