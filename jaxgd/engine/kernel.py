"""The scan compiled for tiles of runs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxgd.engine import compiling, lanes, sizing
from jaxgd.engine.landscape import Landscape
from jaxgd.engine.method import Method
from jaxgd.engine.program import Program
from jaxgd.engine.scan import Descent, State, advance, is_key, settled
from jaxgd.names import Tree, named_leaves, under
from jaxgd.optimizers import adapter

RECORDABLE = ("gradients", "state", "step_sizes")
_UNROLL = 16
_WORTH_SPLITTING = 2**17  # numbers in one value
_SMALL_STEP_NANOSECONDS = 1e4
Values = Mapping[str, Any]


class Shape(NamedTuple):
    """What an executable is specialised to, beside the program."""

    width: int  # runs that step together
    tiles: int  # such groups, one after another
    ticks: int  # observations in one call


class Kernel:
    """One kind of run, traced: how it starts, steps and is observed, from values of `each` run and `shared` ones.

    The state is a flat list. Leaves that no run's own values reach, such as Adam's step count, are kept once.
    """

    def __init__(
        self,
        landscape: Landscape,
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
        self._worth_storing = sizing.worth_storing(self._step, self.varies + own)
        self.cost = sizing.cost(self._step, self.varies + own)
        self._is_elementwise = self.cost.is_elementwise and sizing.cost(self._observe, self.varies + own).is_elementwise

    def blank_state(self, shape: Shape) -> list[np.ndarray]:
        pairs = zip(self.leaves, self.varies, strict=True)
        return [np.zeros((shape.tiles, *x.shape, shape.width) if varies else x.shape, x.dtype) for x, varies in pairs]

    def executable(self, shape: Shape, device: Any, example: Tree) -> Callable[..., Tree]:
        def compile() -> Callable[..., Tree]:
            work = "small" if self.cost.of_tile(shape.width) < _SMALL_STEP_NANOSECONDS else "usual"
            if shape.width == shape.tiles == 1 and self.cost.widest >= _WORTH_SPLITTING:
                work = "one large run"
            programs, build = (self._start, self._step, self._observe), partial(self._build, shape, device)
            return compiling.executable_of(programs, build, device, *example, work=work)

        return compiling.remembered((self, shape, device), compile)

    def _build(
        self, shape: Shape, device: Any, starting: Program, stepping: Program, observing: Program
    ) -> Callable[..., Tree]:
        on_cpu, width = device.platform == "cpu", shape.width

        stored = self._worth_storing if on_cpu and width > 1 else set()

        def in_lanes(x: jax.Array) -> jax.Array:
            return x if width > 1 else x[..., 0]

        def conform(leaves: list[Any]) -> list[jax.Array]:
            widened = lanes.for_each_run(leaves, self.leaves, width)
            return [
                in_lanes(wide) if varies else x for x, wide, varies in zip(leaves, widened, self.varies, strict=True)
            ]

        def loop(state: list[jax.Array], inputs: Tree, strides: jax.Array) -> Tree:
            def step(state: list[jax.Array]) -> list[jax.Array]:
                return conform(lanes.run(stepping, state, *inputs, on_cpu=on_cpu, stored=stored))

            def observe(state: list[jax.Array]) -> Tree:
                return lanes.for_each_run(lanes.run(observing, state, *inputs, on_cpu=on_cpu), self.records, width)

            # An accelerator pays for each kernel it launches, and can fuse several small steps into one.
            return advance(step, observe, state, strides, _UNROLL if self._is_elementwise and not on_cpu else 1)

        def call(
            state: list[jax.Array],
            start: jax.Array,
            each: Values,
            shared: Values,
            data: Tree,
            strides: jax.Array,
            is_first: jax.Array,
        ) -> Tree:
            """`strides` has a row for each tile; a tile with no live run gets zeros."""

            def tile(own: Tree) -> Tree:
                mine, start, each = jax.tree.map(in_lanes, own[0])
                inputs = (each, shared, data)
                fresh = conform(settled(lanes.run(starting, start, *inputs, on_cpu=on_cpu), self.leaves))
                kept = [old if leaf is None else leaf for leaf, old in zip(mine, state, strict=True)]
                begin = [jnp.where(is_first, *pair) for pair in zip(fresh, kept, strict=True)]
                end, seen = (_as_one_kernel(loop) if on_cpu and self._is_elementwise else loop)(begin, inputs, own[1])
                return [
                    x[..., None] if varies and width == 1 else x for x, varies in zip(end, self.varies, strict=True)
                ], seen

            mine = [leaf if varies else None for leaf, varies in zip(state, self.varies, strict=True)]
            end, seen = lax.map(tile, ((mine, start, each), strides))
            return [leaf if varies else leaf[0] for leaf, varies in zip(end, self.varies, strict=True)], seen

        return call


def _strong(leaves: list[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]


def _as_one_kernel(loop: Callable[..., Tree]) -> Callable[..., Tree]:
    """Ask XLA for one machine-code loop, in place of a dispatch for each operation of each step.

    Left alone it does so only below a size that recorded paths and wide tiles exceed.
    """

    def tagged(*args: Tree) -> Tree:
        (first, *rest), structure = jax.tree.flatten(jax.jit(loop)(*args))
        return jax.tree.unflatten(
            structure, [set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *rest]
        )

    return tagged
