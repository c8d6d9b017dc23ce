"""One step of one run: draw a batch, take the gradient, ask the optimizer, update, project."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxgd.core.keywords import step_key
from jaxgd.core.minibatch import batch_rows
from jaxgd.names import Tree

# loss(params, batch, key, step, model_state) gives the loss and the model's next state.
StepLoss = Callable[[optax.Params, Tree, jax.Array, jax.Array, Tree], tuple[jax.Array, Tree]]


class State(NamedTuple):
    step: jax.Array  # how many have been taken
    params: optax.Params
    optimizer_state: optax.OptState
    model_state: Tree
    finite_steps: jax.Array  # how many were taken from finite parameters, which tells when a run overflowed


class StepInfo(NamedTuple):
    gradients: optax.Updates
    updates: optax.Updates


class Descent(NamedTuple):
    """The dynamics of one run. Any array in here may be traced."""

    loss: StepLoss
    optimizer: optax.GradientTransformationExtraArgs
    data: Tree = None
    batch_size: int | None = None
    seed: chex.Numeric = 0
    sampling: str = "reshuffle"
    # A projection or proximal step. It is given the optimizer's state too, which tells the step size.
    project: Callable[[optax.Params, optax.OptState], optax.Params] | None = None

    def init(self, params: optax.Params, model_state: Tree = None) -> State:
        """The state before the first step."""
        zero = jnp.zeros((), int)
        return State(zero, params, self.optimizer.init(params), model_state, zero)

    def step(self, state: State) -> tuple[State, StepInfo]:
        """The next state, and what led to it."""
        batch = self.batch(state.step)
        key = step_key(self.seed, state.step)

        def loss(params: optax.Params, rows: Tree = batch) -> tuple[jax.Array, Tree]:
            return self.loss(params, rows, key, state.step, state.model_state)

        (value, model_state), gradients = jax.value_and_grad(loss, has_aux=True)(state.params)
        chex.assert_rank(value, 0)

        # Most optimizers ignore the keywords; a line search needs them. The few that need more are wrapped in
        # `optimizers/adapter.py`.
        updates, optimizer_state = self.optimizer.update(
            gradients,
            state.optimizer_state,
            state.params,
            value=value,
            grad=gradients,
            value_fn=lambda *arguments: loss(*arguments)[0],
            batch=batch,
        )
        chex.assert_trees_all_equal_shapes(updates, state.params)
        params = optax.apply_updates(state.params, updates)
        if self.project is not None:
            params = self.project(params, state.optimizer_state)

        finite_steps = state.finite_steps + all_finite(state.params)
        return State(state.step + 1, params, optimizer_state, model_state, finite_steps), StepInfo(gradients, updates)

    def batch(self, step: jax.Array) -> Tree:
        """The rows of the data that this step sees."""
        if self.batch_size is None:
            return self.data
        columns = jax.tree.leaves(self.data)
        chex.assert_equal_shape_prefix(columns, 1)
        rows = batch_rows(self.seed, step, len(columns[0]), self.batch_size, self.sampling)
        return jax.tree.map(lambda column: jnp.asarray(column).at[rows].get(mode="promise_in_bounds"), self.data)


def stateless(loss: Callable[[optax.Params, Tree], jax.Array]) -> StepLoss:
    """A loss of the parameters and the batch alone, in the form that `Descent` takes."""
    return lambda params, batch, key, step, model_state: (loss(params, batch), model_state)


def all_finite(params: optax.Params) -> jax.Array:
    # 0·x is NaN unless x is finite. A dot product is quicker than `isfinite`, and one serves all leaves of a shape.
    by_shape: dict[tuple[int, ...], jax.Array] = {}
    for leaf in jax.tree.leaves(params):
        by_shape[leaf.shape] = by_shape[leaf.shape] + 0 * leaf if leaf.shape in by_shape else leaf
    return jnp.equal(sum(jnp.vdot(jnp.zeros_like(leaf), leaf) for leaf in by_shape.values()), 0)
