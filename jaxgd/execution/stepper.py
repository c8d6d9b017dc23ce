"""A run's own start and step as pure functions, for code that takes the steps somewhere else."""

import jax
import jax.numpy as jnp

from jaxgd.core import loop
from jaxgd.core.step import StepInfo
from jaxgd.execution.carry import Carry, RunInputs, Values
from jaxgd.execution.run import Run
from jaxgd.names import Tree
from jaxgd.optimizers import adapter


class Stepper:
    """Replays the traces that the run itself was compiled from. The run must have no tolerance.

    `settings` holds values for the optimizer's traced numbers, which are `run.recipe.values`.
    """

    def __init__(self, run: Run) -> None:
        self._kernel, self._layout = run._group.kernel, run.problem.layout
        self._start, self._step = self._kernel.programs
        self.context = self._kernel.context
        self.carry_type: Carry = self._step.result[0]

    def start(self, point: jax.Array, settings: Values) -> Carry:
        """What is carried from step to step, at these flat parameters."""
        carry = self._start((point, RunInputs({}, None)), {**self._kernel.values, **settings})
        return loop.cast_like(carry, self.carry_type)

    def step(self, carry: Carry, settings: Values) -> tuple[Carry, StepInfo]:
        return self._step(carry, RunInputs({}, None), {**self._kernel.values, **settings}, self._kernel.objective.data)

    def point(self, carry: Carry) -> jax.Array:
        """The flat parameters that a run's path would hold."""
        return self._layout.flatten(adapter.eval_params(carry.state.params, carry.state.optimizer_state), jnp)

    def optimizer_state(self, carry: Carry) -> Tree:
        return carry.state.optimizer_state.inner
