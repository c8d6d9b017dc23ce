"""A problem as pure functions for tracing, with the arguments that they take and what identifies them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Context, Snapshot, trace
from jaxgd.arrays import data_as_keys, frozen, keys_as_data
from jaxgd.core.constraints import Constraints
from jaxgd.core.keywords import step_key
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.names import Tree
from jaxgd.objective.snapshots import frozen_state, snapshot

_CONSTRAINT_NUMBERS = {"l1": "l1", "lower": "bounds.lower", "upper": "bounds.upper"}  # by field


class Situation(NamedTuple):
    """Where in which run a loss is reported, for one that asks for `key`, `step` or `model_state`."""

    seed: Any
    step: Any
    model_state: Tree  # with its keys as data


class FlatProblem(NamedTuple):
    """Pure functions of the flat parameters."""

    smooth: Callable[[jax.Array], jax.Array]
    constraints: Constraints

    def loss(self, flat: jax.Array) -> jax.Array:
        return self.smooth(flat) if self.constraints.l1 is None else self.smooth(flat) + self.penalty(flat)

    def penalty(self, flat: jax.Array) -> Any:
        return self.constraints.penalty(self.constraints.layout.unflatten(flat))

    def prox(self, flat: jax.Array, step_sizes: jax.Array | None) -> jax.Array:
        layout = self.constraints.layout
        sizes = None if step_sizes is None else layout.unflatten(step_sizes)
        return layout.flatten(self.constraints.prox(layout.unflatten(flat), sizes), jnp)


class PureObjective:
    """Its `data`, `numbers` and `model_state` are arguments of those functions.

    Args:
        problem: of which it takes a snapshot.
        context: the precision and the backend; by default float64.
        swept: the problem's numbers that differ from point to point. `at` gives them their values.
        keeps_rows: whether the data must stay as rows, where it could be compressed.
    """

    def __init__(
        self, problem: Problem, context: Context | None = None, swept: tuple[str, ...] = (), *, keeps_rows: bool = False
    ) -> None:
        self.problem, self.context, self._swept = snapshot(problem), context or Context.current(), swept
        self.layout, self.dtype = self.problem.layout, self.context.dtype
        is_whole = keeps_rows or self.context.backend == "reference"
        self._evaluated = self.problem if is_whole else self.problem.compressed
        self.data = jax.tree.map(self._in_precision, self._evaluated.data)
        self.model_state = jax.tree.map(self._in_precision, frozen_state(self.problem.model_state))
        self._situation: Situation | None = None  # the last axis of each array is the point, or has length 1
        if {"key", "step", "model_state"}.intersection(self.problem.asks):
            state = jax.tree.map(lambda leaf: leaf[..., None], self.model_state)
            self._situation = Situation(np.zeros(1, np.uint32), np.zeros(1, np.int32), state)
        self._first_situation = self._situation

        # Numbers are arguments, so that a new value needs no new compilation.
        floats = {name: self.dtype.type(x) for name, x in self.problem.numbers.items() if isinstance(x, float)}
        always = dict.fromkeys(swept, self.dtype.type(0)) | self._constraint_numbers()
        self.numbers = floats | always
        try:
            self.identity = self.identity_on(None)
        except InputError:  # perhaps the loss branches on one of its numbers
            if floats.keys() <= set(swept):
                raise
            self.numbers = always
            self.identity = self.identity_on(None)

    def _constraint_numbers(self) -> dict[str, Any]:
        if not self.problem.is_constrained:
            return {}
        constraints = self.problem.constraints._asdict()
        named = {name: constraints[field] for field, name in _CONSTRAINT_NUMBERS.items()}
        return {name: np.asarray(value, self.dtype) for name, value in named.items() if value is not None}

    def _in_precision(self, leaf: np.ndarray) -> np.ndarray:
        return frozen(leaf, self.dtype) if leaf.dtype.kind == "f" and leaf.dtype != self.dtype else leaf

    def identity_on(self, rows: int | None, is_trained: bool = False) -> Hashable | None:
        """What decides the loss and its derivatives on so many rows, or on all. None if a trace cannot show it.

        With `is_trained` that covers the loss of a step too, which may differ from the one that is reported.
        """
        loss, constraints = self._evaluated.loss, self.problem.constraints
        fixed = {name: value for name, value in self.problem.numbers.items() if name not in self.numbers}
        if not isinstance(loss, Snapshot) and constraints.project is None:
            return loss, self.layout, repr(fixed)
        params = self.layout.shapes_as(self.dtype)
        data = self.data if rows is None else jax.tree.map(lambda column: column[:rows], self.data)

        def all_of_it(params: Tree, data: Tree, numbers: Mapping[str, jax.Array], situation: Situation) -> Tree:
            found = [
                self.loss_of(params, data, numbers, situation),
                self.constraints_with(numbers).prox(params, params),
            ]
            if self.problem.asks and is_trained:
                seed, step, model_state = situation or (0, 0, None)
                found.append(self.step_loss(params, data, step_key(seed, step), step, model_state, numbers))
            return found

        if self.problem.asks or self.problem.is_constrained:
            example = params, data, self.numbers, self._one_situation()
            program = trace(all_of_it, example, self.context, is_differentiable=True)
        else:
            program = loss.program((params,) if data is None else (params, data), self.numbers, fixed, self.context)
        return (program.digest, self.layout) if program.is_transparent and not program.has_derivative_rules else None

    def step_loss(
        self,
        params: Tree,
        data: Tree,
        key: jax.Array | None,
        step: Any,
        model_state: Tree,
        numbers: Mapping[str, jax.Array],
        training: bool = True,
    ) -> tuple[jax.Array, Tree]:
        """The pure loss in the core's form, for tracing. The arguments stand for the attributes of those names."""
        own = {name: x for name, x in numbers.items() if name in self.problem.numbers}
        arguments = params, data, key, step, data_as_keys(model_state)
        value, model_state = self._evaluated.evaluate(*arguments, training=training, numbers=own)
        return jnp.asarray(value, self.dtype), keys_as_data(model_state)

    def loss_of(
        self,
        params: Tree,
        data: Tree,
        numbers: Mapping[str, jax.Array],
        situation: Situation | None = None,
    ) -> jax.Array:
        """The smooth part of the loss as it is reported, for tracing; by default in the first point's situation."""
        seed, step, model_state = situation or self._one_situation() or (0, 0, None)
        key = step_key(seed, step) if "key" in self.problem.asks else None
        return self.step_loss(params, data, key, jnp.asarray(step, int), model_state, numbers, training=False)[0]

    def constraints_with(self, numbers: Mapping[str, jax.Array]) -> Constraints:
        constraints = self.problem.constraints
        given = {field: name for field, name in _CONSTRAINT_NUMBERS.items() if getattr(constraints, field) is not None}
        return constraints._replace(**{field: numbers[name] for field, name in given.items()})  # type: ignore[arg-type]

    def _one_situation(self) -> Situation | None:
        """The first point's, in the types that were traced."""
        return jax.tree.map(lambda x, first: x[..., 0].astype(first.dtype), self._situation, self._first_situation)

    def _flat(self, data: Tree, numbers: Mapping[str, jax.Array], situation: Situation | None) -> FlatProblem:
        def smooth(flat: jax.Array) -> jax.Array:
            return self.loss_of(self.layout.unflatten(flat), data, numbers, situation)

        return FlatProblem(smooth, self.constraints_with(numbers))
