"""The core's loop for one kind of run, as a function that the compiler can batch."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd import machine
from jaxgd._compiler import Batched, Program, Tiles, estimate, trace
from jaxgd.core import loop
from jaxgd.core.step import Descent, State, StepInfo
from jaxgd.errors import InputError
from jaxgd.execution.carry import Arrival, Carry, RunInputs, Target, Values
from jaxgd.execution.options import Options
from jaxgd.names import Tree, named_leaves, within
from jaxgd.objective import BatchedObjective
from jaxgd.optimizers import adapter, closures, proximal
from jaxgd.optimizers.recipe import Recipe

LONG_LOOP = 1000  # steps
UNROLL = 16
_met: set[str] = set()  # digests


class Kernel:
    """Traces the start and the step now, so that bad input shows at once and `digest` covers what will run.

    Args:
        objective: the loss and its data.
        recipe: the optimizer.
        options: those of the runs.
        values: one run's traced settings.
        swept: those of them that differ between runs.
        is_single: whether there is one run, which keeps its whole state and has all the cores.
    """

    def __init__(
        self,
        objective: BatchedObjective,
        recipe: Recipe,
        options: Options,
        values: Values,
        swept: tuple[str, ...],
        is_single: bool,
    ) -> None:
        self.objective, self.recipe, self.options, self.is_single = objective, recipe, options, is_single
        self.values, self.swept, self.layout, self.context = values, swept, objective.layout, objective.context
        self._shared = {name: value for name, value in values.items() if name not in swept}
        flat = jax.ShapeDtypeStruct((self.layout.size,), objective.dtype)
        target = Target(flat, flat) if options.tolerance else None
        self._inputs = RunInputs({name: values[name] for name in swept}, target)

        self._state_structure: Any = jax.tree.structure(objective.model_state)
        identity = recipe.identity or self._identity_as_built()
        identity = identity and (identity, self.layout, options.tolerance and (is_single,), self._state_structure)
        example = (flat, self._inputs), self._shared
        self._starts = Batched(self._start, example, self.context, identity=identity and ("start", identity))
        start = self._starts.program
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(start.result))
        machine.require_memory(
            4 * size, f"the state of {recipe.name}", "give it smaller settings, or use fewer parameters"
        )
        row_counts = [options.batch_size]
        if adapter.needs_rows(start.result.state.optimizer_state):
            row_counts.append(1)
        if any(row_counts):
            self.objective = objective.with_rows()
        self._types, step = self._trace_step(start.result, identity, row_counts)
        self.programs, self.digest = (start, step), start.digest + step.digest

        arguments = _differ_between_runs(self._inputs, (self._shared, self.objective.data))
        self._varies = start.varying_outputs(_differ_between_runs(*example))
        # A part of the state that no run's own values ever reach, such as Adam's step count, is computed once for all.
        while (spread := list(map(max, self._varies, step.varying_outputs(self._varies + arguments)))) != self._varies:
            self._varies = spread
        self.cost = estimate(step, self._varies + arguments, is_long_loop=options.steps >= LONG_LOOP)
        self._loops: dict[tuple[int, int], Batched] = {}

    @property
    def counts_evaluations(self) -> bool:
        """Whether a step may evaluate the loss more than once."""
        return self._types.state.optimizer_state.extra_evaluations is not None

    def is_new(self) -> bool:
        """True the first time that it is asked of a step, which then has yet to be compiled, with rewrites."""
        is_new = self.is_known and self.digest not in _met
        _met.add(self.digest)
        return is_new

    @property
    def is_known(self) -> bool:
        """Whether its digest covers all that it does, and it is rewritten."""
        return all(program.is_transparent for program in self.programs) and self.context.backend == "auto"

    def first_carry(self, start: np.ndarray, inputs: RunInputs) -> Carry:
        """The carry of runs from these flat parameters."""
        return self._cast(self._starts.map((start, inputs), lambda device: self._shared, threads=1))

    def carry_at(self, state: State) -> Carry:
        """The carry of one run that goes on from this state."""
        with self.context.applied():
            carry = Carry(state, self._arrival(state) if self.options.tolerance else None)
        return self._cast(jax.tree.map(lambda leaf: np.asarray(leaf)[..., None], carry))

    def advance(
        self, carry: Carry, inputs: RunInputs, runs: int, strides: np.ndarray, tiles: Tiles, device: jax.Device
    ) -> tuple[Carry, dict[str, Any]]:
        """Takes each stride of steps, and observes the runs after it. Every array has the run as its last axis."""
        # A GPU pays for each kernel that it launches, and can fuse several small steps into one.
        unroll = UNROLL if self.cost.is_elementwise and not machine.is_cpu(device) else 1
        if (key := (len(strides), unroll)) not in self._loops:
            own, shared = self._split(self._types)
            example = (own, self._inputs), (shared, self._shared, self.objective.data, strides)
            identity = (
                (self.digest, jax.tree.structure(self._types), self.options.record, unroll) if self.is_known else None
            )
            function = partial(self._loop, unroll)
            batched = Batched(
                function,
                example,
                self.context,
                identity=identity,
                cost=self.cost,
                is_loop=True,
                is_alone=self.is_single,
            )
            self._loops.setdefault(key, batched)
        own, shared = self._split(carry)
        shared = {position: np.asarray(leaf)[..., 0] for position, leaf in shared.items()}
        others = shared, self._shared, self.objective.data_on(device), strides
        return self._loops[key]((own, inputs), others, runs, tiles, device)

    def _descent(self, inputs: RunInputs, shared: Values, data: Tree) -> Descent:
        values = {**shared, **inputs.values}
        problem, options, numbers = self.objective.problem, self.options, within("problem", values)
        constraints, project = self.objective.constraints_with(numbers), None
        prox = constraints.prox if problem.is_constrained and self.recipe.takes_prox else None
        is_one_loss = options.batch_size is None and set(problem.asks) <= {"training"}
        optimizer = self.recipe.build(values, self.layout, is_one_loss=is_one_loss, prox=prox)
        if problem.is_constrained and prox is None:
            project = proximal.after_update(optimizer, constraints)
        loss = partial(self.objective.step_loss, numbers=numbers)
        return Descent(loss, optimizer, data, options.batch_size, values["seed"], options.sampling, project)

    def _identity_as_built(self) -> Hashable | None:
        """A user's function, or a built optimizer, may turn out to hold nothing but optax's parts."""
        found = []

        def arrays_held(inputs: RunInputs, shared: Values) -> list[jax.Array]:
            # Twice, so that a function that gives another optimizer each time cannot pass for its first.
            description, arrays = closures.describe([self._descent(inputs, shared, None).optimizer for _ in range(2)])
            found.append(description)
            return arrays

        program = trace(arrays_held, (self._inputs, self._shared), self.context)
        is_known = found[-1] is not None and program.is_transparent
        return (found[-1], program.digest, self.recipe.takes_prox) if is_known else None

    def _start(self, own: tuple[jax.Array, RunInputs], shared: Values) -> Carry:
        start, inputs = own
        leaves = [shared[f"model_state[{n}]"] for n in range(self._state_structure.num_leaves)]
        model_state = self._state_structure.unflatten(leaves)
        state = self._descent(inputs, shared, None).init(self.layout.unflatten(start), model_state)
        return Carry(state, None if inputs.target is None else self._arrival(state))

    def _step(self, carry: Carry, inputs: RunInputs, shared: Values, data: Tree) -> tuple[Carry, StepInfo]:
        state, info = self._descent(inputs, shared, data).step(carry.state)
        if inputs.target is None:
            return Carry(state, None), info
        was_within = jnp.all(jnp.abs(self._reported(carry.state) - inputs.target.point) <= inputs.target.radius)
        return Carry(state, jax.tree.map(partial(jnp.where, was_within), carry.arrival, self._arrival(state))), info

    def _loop(self, unroll: int, own: Tree, shared: Tree) -> tuple[Carry, dict[str, Any]]:
        """What one run does in one call."""
        (own_leaves, inputs), (shared_leaves, values, data, strides) = own, shared
        # The trace means the same as the function, and cannot have been edited since the digest was taken.
        step = self.programs[1] if self.context.backend == "auto" else self._step

        def next_carry(carry: Carry) -> Carry:
            return loop.cast_like(step(carry, inputs, values, data)[0], self._types)

        def observe(carry: Carry) -> dict[str, Any]:
            record = self.options.record
            seen: dict[str, Any] = {"params": self._reported(carry.state)}
            if (evaluations := carry.state.optimizer_state.extra_evaluations) is not None:
                seen["extra_evaluations"] = evaluations
            seen |= {f"model_state[{n}]": x for n, x in enumerate(jax.tree.leaves(carry.state.model_state))}
            if "gradients" in record or "step_sizes" in record:
                gradients, updates = (self.layout.flatten(x, jnp) for x in step(carry, inputs, values, data)[1])
                seen |= {"gradients": gradients, "step_sizes": -updates / gradients}
            if "state" in record:
                seen |= {f"state:{name}": x for name, x in named_leaves(carry.state.optimizer_state.inner).items()}
            return seen

        leaves = own_leaves | shared_leaves
        carry = jax.tree.unflatten(jax.tree.structure(self._types), [leaves[n] for n in sorted(leaves)])
        return loop.run(next_carry, observe, carry, strides, len(strides), unroll)

    def _trace_step(self, types: Carry, identity: Hashable, row_counts: list[int | None]) -> tuple[Carry, Program]:
        """The step, and the types of a carry that it leaves as they are."""
        data = self.objective.data
        # Two losses that agree on all the rows may differ on some of them, as `sum / 40` and `mean` do.
        parts = [identity, *(self.objective.identity_on(rows, is_trained=True) for rows in row_counts)]
        identity = None if None in parts else ("step", self.options.batch_size, self.options.sampling, *parts)
        for _ in range(4):
            try:
                step = trace(self._step, (types, self._inputs, self._shared, data), self.context, identity=identity)
            except Exception:
                self.objective.check_gradient_exists()
                raise
            before, after = ([leaf.dtype for leaf in jax.tree.leaves(carry)] for carry in (types, step.result[0]))
            if before == after:
                return types, step
            types = step.result[0]
        raise InputError(f"{self.recipe.name} cannot work here: the types in its state change with every step")

    def _arrival(self, state: State) -> Arrival:
        evaluations = state.optimizer_state.extra_evaluations
        return Arrival(
            state.step, self._reported(state), evaluations, state.model_state, state if self.is_single else None
        )

    def _reported(self, state: State) -> jax.Array:
        return self.layout.flatten(adapter.eval_params(state.params, state.optimizer_state), jnp)

    def _cast(self, carry: Carry) -> Carry:
        """On the host, in the types that a step leaves."""
        leaves = zip(jax.tree.leaves(carry), jax.tree.leaves(self._types), strict=True)
        return jax.tree.unflatten(jax.tree.structure(self._types), [np.asarray(x, t.dtype) for x, t in leaves])

    def _split(self, carry: Carry) -> tuple[dict[int, Any], dict[int, Any]]:
        """The leaves that each run has to itself, and those that all share, by their position."""
        leaves = dict(enumerate(jax.tree.leaves(carry)))
        return {n: leaves.pop(n) for n, varies in enumerate(self._varies) if varies}, leaves


def _differ_between_runs(own: Tree, shared: Tree) -> list[bool]:
    """For each leaf of these arguments."""
    return [True] * len(jax.tree.leaves(own)) + [False] * len(jax.tree.leaves(shared))
