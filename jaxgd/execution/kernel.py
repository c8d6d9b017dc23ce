"""The core's loop for one kind of run, as a function that the compiler can batch."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Batched, Program, Tiles, estimate, trace
from jaxgd.core import loop
from jaxgd.core.step import Descent, State, StepInfo, stateless
from jaxgd.errors import InputError
from jaxgd.execution.options import Options
from jaxgd.machine import require_memory
from jaxgd.names import Tree, named_leaves, within
from jaxgd.objective import BatchedObjective
from jaxgd.optimizers import adapter
from jaxgd.optimizers.recipe import Recipe

# The traced settings by name: the optimizer's numbers, the problem's as `problem.<name>`, and `seed`.
Values = Mapping[str, Any]
_UNROLL = 16


class Target(NamedTuple):
    """A run meets its tolerance while every flat parameter is within `radius` of `point`. NaN is never met."""

    point: Any
    radius: Any


class Arrival(NamedTuple):
    """The run as it was at the step since which it has been within its target."""

    step: Any
    params: Any  # flat
    extra_evaluations: Any
    state: State | None  # kept for a single run


class Carry(NamedTuple):
    state: State
    arrival: Arrival | None  # kept under a tolerance


class Inputs(NamedTuple):
    """What each run has of its own, beside its carry."""

    start: Any  # flat
    values: Values
    target: Target | None


class Kernel:
    """Traces the start and the step now, so that bad input shows at once and `digest` covers what will run.

    Args:
        objective: the loss and its data.
        recipe: the optimizer.
        options: of which it reads `batch_size`, `record` and whether there is a `tolerance`.
        values: one run's traced settings.
        swept: those of them that differ between runs.
        keeps_state: whether an arrival holds the whole state.
    """

    def __init__(
        self,
        objective: BatchedObjective,
        recipe: Recipe,
        options: Options,
        values: Values,
        swept: tuple[str, ...],
        keeps_state: bool,
    ) -> None:
        self.recipe, self.options, self.values, self.swept = recipe, options, values, swept
        self.layout, self.context, self.keeps_state = objective.layout, objective.context, keeps_state
        self._flat = jax.ShapeDtypeStruct((self.layout.size,), objective.dtype)
        self.objective = objective.with_rows() if options.batch_size else objective

        identity = recipe.identity and ("start", recipe.identity, self.layout)
        self._traced_start = trace(self._start, (self._flat, values), self.context, identity=identity)
        first = self._traced_start.result
        size = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(first))
        require_memory(4 * size, f"the state of {recipe.name}", "give it smaller settings, or use fewer parameters")
        self._needs_rows = adapter.needs_rows(first.optimizer_state)
        if self._needs_rows:
            self.objective = objective.with_rows()

        self._types, self._traced_step = self._trace_step(first)
        self.programs = (self._traced_start, self._traced_step)
        self.digest = "".join(program.digest for program in self.programs)

        # A part of the state that no run's own values reach, such as Adam's step count, is computed once for all.
        inputs = {name: name in swept for name in values}, jax.tree.map(lambda _: False, self.objective.data)
        varies = self._traced_start.varying_outputs((True, inputs[0]))
        while True:
            spread = jax.tree.map(max, varies, self._traced_step.varying_outputs((varies, *inputs))[0])
            if jax.tree.leaves(spread) == jax.tree.leaves(varies):
                break
            varies = spread
        self.cost = estimate(self._traced_step, (varies, *inputs))
        self._carry_types = self._carry(self._types, self._flat)
        self._varies = jax.tree.leaves(Carry(varies, jax.tree.map(lambda _: True, self._carry_types.arrival)))
        self._loops: dict[tuple[int, int], Batched] = {}

    @property
    def observed(self) -> int:
        """About how many numbers each observation of a run holds."""
        state = sum(leaf.size for leaf in jax.tree.leaves(self._types)) if "state" in self.options.record else 0
        return self.layout.size * (1 + len(self.options.record)) + state

    def blank(self, tiles: Tiles) -> Carry:
        """The carry for a first call. A run at step 0 begins from its `start`."""
        return jax.tree.map(lambda x: np.zeros((*x.shape, tiles.runs), x.dtype), _key_data(self._carry_types))

    def advance(
        self, carry: Carry, inputs: Inputs, runs: int, strides: np.ndarray, tiles: Tiles, device: jax.Device
    ) -> tuple[Carry, dict[str, jax.Array]]:
        """Takes each stride of steps, and observes the runs after it. Every array has the run as its last axis."""
        own, shared = self._split(carry, lambda leaf: np.asarray(leaf)[..., 0])
        shared_values = {name: value for name, value in self.values.items() if name not in self.swept}
        batched = self.batched_loop(len(strides), device)
        return batched(
            (own, inputs), (shared, shared_values, self.objective.data_on(device), strides), runs, tiles, device
        )

    def state_of_first(self, state: State) -> State:
        """The first run's part of a state that `advance` gave."""
        return _as_keys(jax.tree.map(lambda leaf: np.asarray(leaf)[..., 0], state), self._types)

    def batched_loop(self, length: int, device: jax.Device) -> Batched:
        # A GPU pays for each kernel that it launches, and can fuse several small steps into one.
        unroll = _UNROLL if self.cost.is_elementwise and device.platform != "cpu" else 1
        if (length, unroll) not in self._loops:
            own, shared = self._split(_key_data(self._carry_types), lambda leaf: leaf)
            target = Target(self._flat, self._flat) if self.options.tolerance else None
            inputs = Inputs(self._flat, {name: self.values[name] for name in self.swept}, target)
            shared_values = {name: value for name, value in self.values.items() if name not in self.swept}
            example = (own, inputs), (shared, shared_values, self.objective.data, np.zeros(length, np.int32))
            traits = self.digest, jax.tree.structure(self._carry_types), self.options.record, unroll
            is_known = self.context.backend == "auto" and all(program.is_transparent for program in self.programs)
            self._loops[length, unroll] = Batched(
                partial(self._loop, unroll),
                example,
                self.context,
                identity=traits if is_known else None,
                turn=self.cost,
            )
        return self._loops[length, unroll]

    def _descent(self, values: Values, data: Tree) -> Descent:
        loss = partial(self.objective.loss_of, numbers=within("problem", values))
        optimizer = self.recipe.build(values, self.layout, is_one_loss=self.options.batch_size is None)
        return Descent(stateless(loss), optimizer, data, self.options.batch_size, values["seed"])

    def _start(self, flat: jax.Array, values: Values) -> State:
        return self._descent(values, None).init(self.layout.unflatten(flat))

    def _step(self, state: State, values: Values, data: Tree) -> tuple[State, StepInfo]:
        return self._descent(values, data).step(state)

    def _trace_step(self, types: State) -> tuple[State, Program]:
        """The step, and the types of a state that it leaves as they are."""
        data, batch_size = self.objective.data, self.options.batch_size
        # Two losses that agree on all the rows may differ on some of them, as `sum / 40` and `mean` do.
        seen = [batch_size, 1] if self._needs_rows and data is not None else [batch_size]
        losses = [self.objective.identity_on(jax.tree.map(lambda x, n=n: x[:n] if n else x, data)) for n in seen]
        parts = (self.recipe.identity, *losses)
        identity = None if None in parts else ("step", batch_size, *parts)
        for _ in range(4):
            types = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), types)
            try:
                program = trace(self._step, (types, self.values, data), self.context, identity=identity)
            except Exception:
                self.objective.check_gradient_exists()
                raise
            stepped = program.result[0]
            if [leaf.dtype for leaf in jax.tree.leaves(stepped)] == [leaf.dtype for leaf in jax.tree.leaves(types)]:
                return types, program
            types = stepped
        raise InputError(f"{self.recipe.name} cannot work here: the types in its state change with every step")

    def _loop(self, unroll: int, own: Tree, shared: Tree) -> tuple[Carry, dict[str, jax.Array]]:
        """What one run does in one call."""
        (own_leaves, inputs), (shared_leaves, shared_values, data, strides) = own, shared
        values = {**shared_values, **inputs.values}
        # The traces mean the same as the functions, and cannot have been edited since the digest was taken.
        is_traced = self.context.backend == "auto"
        start, step = (self._traced_start, self._traced_step) if is_traced else (self._start, self._step)

        def next_carry(carry: Carry) -> Carry:
            state = loop.cast_like(step(carry.state, values, data)[0], self._types)
            if inputs.target is None:
                return Carry(state, None)
            was_within = jnp.all(jnp.abs(self._reported(carry.state) - inputs.target.point) <= inputs.target.radius)
            arrival = self._carry(state, self._reported(state)).arrival
            return Carry(state, jax.tree.map(partial(jnp.where, was_within), carry.arrival, arrival))

        def observe(carry: Carry) -> dict[str, jax.Array]:
            return self._observe(carry.state, lambda: step(carry.state, values, data)[1])

        leaves = own_leaves | shared_leaves
        given = jax.tree.unflatten(jax.tree.structure(self._carry_types), [leaves[n] for n in sorted(leaves)])
        first = loop.cast_like(start(inputs.start, values), self._types)
        fresh = _key_data(self._carry(first, self._reported(first)))
        carry = _as_keys(jax.tree.map(partial(jnp.where, given.state.step == 0), fresh, given), self._carry_types)
        carry, observations = loop.run(next_carry, observe, carry, strides, len(strides), unroll)
        return _key_data(carry), observations

    def _carry(self, state: State, reported: Any) -> Carry:
        """The carry of a run that has just come within its target."""
        if not self.options.tolerance:
            return Carry(state, None)
        evaluations = state.optimizer_state.extra_evaluations
        return Carry(state, Arrival(state.step, reported, evaluations, state if self.keeps_state else None))

    def _reported(self, state: State) -> jax.Array:
        return self.layout.flatten(adapter.eval_params(state.params, state.optimizer_state), jnp)

    def _observe(self, state: State, next_step: Callable[[], StepInfo]) -> dict[str, jax.Array]:
        record, seen = self.options.record, {"params": self._reported(state)}
        if "gradients" in record or "step_sizes" in record:
            gradients, updates = (self.layout.flatten(tree, jnp) for tree in next_step())
            both = {"gradients": gradients, "step_sizes": -updates / gradients}
            seen |= {name: value for name, value in both.items() if name in record}
        if "state" in record:
            held = named_leaves(state.optimizer_state.inner)
            seen |= {f"state:{name}": leaf for name, leaf in held.items() if not loop.is_key(leaf)}
        return seen

    def _split(self, carry: Carry, one_run: Callable[[Any], Any]) -> tuple[dict[int, Any], dict[int, Any]]:
        """The leaves that each run has to itself, and those that all share, by their position."""
        leaves = list(enumerate(jax.tree.leaves(carry)))
        own = {n: leaf for n, leaf in leaves if self._varies[n]}
        return own, {n: one_run(leaf) for n, leaf in leaves if not self._varies[n]}


def _key_data(tree: Tree) -> Tree:
    """Random keys leave the loop as plain integers, which NumPy can hold."""

    def as_integers(key: Any) -> Any:
        is_shape = isinstance(key, jax.ShapeDtypeStruct)
        return jax.eval_shape(jax.random.key_data, key) if is_shape else jax.random.key_data(key)

    return jax.tree.map(lambda leaf: as_integers(leaf) if loop.is_key(leaf) else leaf, tree)


def _as_keys(tree: Tree, types: Tree) -> Tree:
    return jax.tree.map(
        lambda x, to: jax.random.wrap_key_data(x, dtype=to.dtype) if loop.is_key(to) else x, tree, types
    )
