"""Puts the rewrites together. There are three strategies, by the size of one run's values:

- tiny: each value is split into scalars, and those become vectors over a tile of runs;
- in between: arrays keep their shape, with the run as a last axis;
- wide, as in a network: a tile is one run, whose arrays fill the vector lanes as they are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler.chunking import Chunked
from jaxgd._compiler.program import Graph, Interpreter, Var, reached
from jaxgd._compiler.run_last import RunLast
from jaxgd._compiler.scalars import Scalars
from jaxgd._compiler.tracing import retrace
from jaxgd._compiler.unrolling import SharedAhead, is_unrolled

# From one tile's own arrays to its results, each with the run as its last axis.
TileFunction = Callable[[Sequence[jax.Array]], list[jax.Array]]
_TOO_NARROW = range(2, 9)  # runs, which leave a scalar's vector half empty
_MOST_EMBEDDED = 16  # numbers in a constant


class Rewritten:
    """A graph, whose first `own` inputs differ between runs, for tiles of this width."""

    def __init__(self, graph: Graph, own: int, width: int, *, uses_scalars: bool, on_cpu: bool) -> None:
        # A closed-over table becomes an argument, so that it neither slows XLA nor ends up in its cache on disk.
        read = dict.fromkeys([*graph.outputs, *(var for op in graph.ops for var in op.reads())])
        tables = [var for var in read if isinstance(var.constant, np.ndarray) and var.size > _MOST_EMBEDDED]
        self.tables = [var.constant for var in tables]
        graph = graph._replace(inputs=(*graph.inputs, *tables))

        varying = reached(graph, graph.inputs[:own])
        if uses_scalars and width not in _TOO_NARROW:
            graph = _replayed(graph, Scalars(varying))
        elif on_cpu and (chunked := Chunked(varying, width)).pays(graph):
            graph = _replayed(graph, chunked)
        self.graph, self.own, self.width, self.on_cpu = graph, own, width, on_cpu

    @property
    def is_elementwise(self) -> bool:
        return all(op.fuses or op.body for op in self.graph.walk()) and all(var.size for var in self.graph.inputs)

    def for_tiles(self, shared: Sequence[Any]) -> TileFunction:
        """Call once, outside the loop over tiles, with the shared arguments and then the `tables`."""
        if self.on_cpu or self.width == 1 or not any(map(is_unrolled, self.graph.walk())):
            return self._run_last(shared)
        # Batching makes shared values of its own, such as reciprocals, so this rewrite comes after it.
        own = [Var(jax.ShapeDtypeStruct((*var.shape, self.width), var.dtype)) for var in self.graph.inputs[: self.own]]
        graph = retrace(
            lambda *args: self._run_last(args[self.own :])(args[: self.own]), [*own, *self.graph.inputs[self.own :]]
        )
        wide = [var for op in graph.walk() for var in op.outputs if self.width in var.shape]
        ahead = SharedAhead(reached(graph, [*graph.inputs[: self.own], *wide]))
        return lambda own: ahead.run(graph, [*own, *shared], {})

    def _run_last(self, shared: Sequence[Any]) -> TileFunction:
        graph, width = self.graph, self.width
        batching = RunLast(graph, reached(graph, graph.inputs[: self.own]) if width > 1 else set(), width, self.on_cpu)
        batching.transpose_data(dict(zip(graph.inputs[self.own :], shared, strict=True)), width)

        def tile(own: Sequence[jax.Array]) -> list[jax.Array]:
            arguments = own if width > 1 else [jnp.squeeze(x, -1) for x in own]
            return list(map(batching.widened, graph.outputs, batching.run(graph, [*arguments, *shared], {})))

        return tile


def _replayed(graph: Graph, interpreter: Interpreter) -> Graph:
    def function(*args: jax.Array) -> list[jax.Array]:
        return list(map(interpreter.array, graph.outputs, interpreter.run(graph, args, {})))

    return retrace(function, graph.inputs)
