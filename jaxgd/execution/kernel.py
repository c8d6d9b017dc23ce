"""The scan compiled for tiles of runs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd.execution import chunking, compiling, hoisting, lanes, sizing, tiles, xla
from jaxgd.execution.method import Method
from jaxgd.execution.program import Program
from jaxgd.execution.scan import Descent, State, advance, is_key, settled
from jaxgd.names import Tree, named_leaves, under
from jaxgd.objective import BatchedObjective
from jaxgd.optimizers import adapter

RECORDABLE = ("gradients", "state", "step_sizes")
_UNROLL = 16
Values = Mapping[str, Any]


class Shape(NamedTuple):
    """What an executable is specialised to, beside the program."""

    width: int  # runs that step together
    tiles: int  # such groups, one after another
    ticks: int  # observations in one call

    @property
    def runs(self) -> int:
        return self.width * self.tiles


class Kernel:
    """One kind of run, traced: how it starts, steps and is observed, from values of `each` run and `shared` ones.

    The state is a flat list. Leaves that no run's own values reach, such as Adam's step count, are kept once.
    """

    def __init__(
        self,
        landscape: BatchedObjective,
        method: Method,
        batch_size: int | None,
        record: tuple[str, ...],
        each: Values,
        shared: Values,
    ) -> None:
        layout = landscape.layout
        template: list[Any] = []

        def descent(each: Values, shared: Values, data: Tree) -> Descent:
            values = {**each, **shared}
            numbers = {rest: value for name, value in values.items() if (rest := under("problem", name))}
            return Descent(landscape.bound(data, numbers), method.build(values, layout), batch_size, values["seed"])

        def pack(state: State) -> list[jax.Array]:
            # Random keys travel as plain integers, which NumPy can hold.
            leaves, structure = jax.tree.flatten(state)
            template[:] = [structure, [jax.random.key_impl(leaf) if is_key(leaf) else None for leaf in leaves]]
            return [jax.random.key_data(leaf) if is_key(leaf) else jnp.asarray(leaf) for leaf in leaves]

        def unpack(leaves: list[Any]) -> State:
            pairs = zip(leaves, template[1], strict=True)
            return template[0].unflatten(jax.random.wrap_key_data(x, impl=impl) if impl else x for x, impl in pairs)

        def observe(leaves: list[jax.Array], *inputs: Tree) -> dict[str, jax.Array]:
            state = unpack(leaves)
            here = layout.flatten(adapter.point(state.iterate), jnp)
            seen = {"params": here}
            if self._counts_evaluations:
                seen["extra_evaluations"] = state.extra_evaluations
            if record:
                taken = descent(*inputs).step(state)[1]
                gradients = layout.flatten(taken.gradients, jnp)
                sizes = -layout.flatten(taken.updates, jnp) / gradients
                seen |= {
                    key: value for key, value in {"gradients": gradients, "step_sizes": sizes}.items() if key in record
                }
            if "state" in record:
                held = named_leaves(state.iterate.state)
                seen |= {f"state:{name}": jnp.asarray(leaf) for name, leaf in held.items() if not is_key(leaf)}
            return seen

        flat = jax.ShapeDtypeStruct((layout.size,), landscape.dtype)
        inputs = compiling.shapes((each, shared, landscape.data))
        self._start = Program(lambda flat, *inputs: pack(descent(*inputs).start(layout.unflatten(flat))), flat, *inputs)
        self.leaves = _strong(self._start.result)
        while True:
            self._step = Program(
                lambda state, *inputs: pack(descent(*inputs).step(unpack(state))[0]), self.leaves, *inputs
            )
            if (after := _strong(self._step.result)) == self.leaves:
                break
            self.leaves = after
        self._counts_evaluations = self._step.outputs[-1] != self._step.inputs[len(self.leaves) - 1]
        self._observe = Program(observe, self.leaves, *inputs)
        self.records, self.unpack = self._observe.result, unpack

        own = [True] * len(each) + [False] * len(jax.tree.leaves(inputs[1:]))
        reached = self._start.varying([True, *own])
        self.varies = [slot in reached for slot in self._start.outputs]
        while True:
            reached = self._step.varying(self.varies + own)
            spread = [flag or slot in reached for flag, slot in zip(self.varies, self._step.outputs, strict=True)]
            if spread == self.varies:
                break
            self.varies = spread
        self._own = self.varies + own
        self._worth_storing = sizing.worth_storing(self._step, self._own)
        self.cost = sizing.cost(self._step, self._own)
        others = sizing.cost(self._start, [True, *own]), sizing.cost(self._observe, self._own)
        self._is_elementwise = all(cost.is_elementwise for cost in (self.cost, *others))

    def blank_state(self, shape: Shape) -> list[np.ndarray]:
        pairs = zip(self.leaves, self.varies, strict=True)
        return [np.zeros((*x.shape, shape.runs) if varies else x.shape, x.dtype) for x, varies in pairs]

    def executable(self, shape: Shape, device: Any, example: Tree) -> Callable[..., Tree]:
        def compile() -> Callable[..., Tree]:
            options = xla.options(self.cost, shape.width, is_loop=True, is_alone=shape.runs == 1)
            programs, build = (self._start, self._step, self._observe), partial(self._build, shape, device)
            is_plain = device.platform == "cpu" and self._is_elementwise and all(map(np.size, jax.tree.leaves(example)))
            return compiling.executable_of(programs, build, device, *example, options=options, as_one_kernel=is_plain)

        return compiling.remembered((self, shape, device), compile)

    def _build(
        self, shape: Shape, device: Any, starting: Program, stepping: Program, observing: Program
    ) -> Callable[..., Tree]:
        on_cpu, width = device.platform == "cpu", shape.width
        stored = self._worth_storing if on_cpu and width > 1 else set()
        in_chunks = chunking.runner(stepping, self._own, width, on_cpu)
        changing = stepping.varying([n < len(self.leaves) or own for n, own in enumerate(self._own)], effects=True)
        # An accelerator pays for each kernel it launches, and can fuse several small steps into one.
        unroll = _UNROLL if self._is_elementwise and not on_cpu else 1

        def conform(leaves: list[Any]) -> list[jax.Array]:
            widened = lanes.for_each_run(leaves, self.leaves, width) if width > 1 else leaves
            return [wide if varies else x for x, wide, varies in zip(leaves, widened, self.varies, strict=True)]

        def call(
            state: list[jax.Array],
            start: jax.Array,
            each: Values,
            shared: Values,
            data: Tree,
            strides: jax.Array,
            counts: jax.Array,
        ) -> Tree:
            """Take each stride of steps in turn, and observe the state after it."""
            used_tiles, used_strides, is_first = counts
            step = in_chunks or partial(lanes.run, stepping, on_cpu=on_cpu, stored=stored)
            if on_cpu and not in_chunks:
                step = partial(
                    step, shortcuts=hoisting.shortcuts(stepping, (state, each, shared, data), changing, width)
                )

            def run_tile(tile: jax.Array, done: Tree) -> Tree:
                take = partial(tiles.take, tile=tile, width=width)
                inputs = (jax.tree.map(take, each), shared, data)

                def stride(number: jax.Array, carried: Tree) -> Tree:
                    mine = advance(lambda mine: conform(step(mine, *inputs)), carried[0], strides[number], unroll)
                    now = lanes.for_each_run(lanes.run(observing, mine, *inputs, on_cpu=on_cpu), self.records, width)
                    return mine, {name: tiles.put(seen, now[name], tile, number) for name, seen in carried[1].items()}

                fresh = conform(settled(lanes.run(starting, take(start), *inputs, on_cpu=on_cpu), self.leaves))
                kept = [take(x) if varies else x for x, varies in zip(state, self.varies, strict=True)]
                mine = [jnp.where(is_first, *pair) for pair in zip(fresh, kept, strict=True)]
                mine, seen = lax.fori_loop(0, used_strides, stride, (mine, done[1]))
                ends = zip(done[0], mine, lanes.for_each_run(mine, self.leaves, width), self.varies, strict=True)
                return [tiles.put(whole, wide, tile) if varies else x for whole, x, wide, varies in ends], seen

            seen = {name: jnp.zeros((shape.ticks, *x.shape, shape.runs), x.dtype) for name, x in self.records.items()}
            return lax.fori_loop(0, used_tiles, run_tile, (state, seen))

        return call


def _strong(leaves: list[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
