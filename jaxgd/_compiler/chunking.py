"""Sums over very many rows a chunk at a time, so that each row's values are used while they are in the cache.

Only shapes decide: the rows are a graph's longest axis, and a value is made in chunks if nothing needs it whole.
"""

import math
from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgd import machine
from jaxgd._compiler.cost_model import power_of_two_below
from jaxgd._compiler.program import ELEMENTWISE, Graph, Interpreter, Op, Values, Var

# Below these many numbers, in one tile's value or in the data, chunks cost more in dispatch than they save.
LARGE_VALUE, LARGE_DATA = 2**19, 2**21
_FEWEST_ROWS = 256
_KEEP_ROWS = {"broadcast_in_dim", "squeeze", "transpose", "reduce_sum", "reduce_max", "reduce_min"}
_SHAPE_PARAMS = {"shape", "new_sizes", "limit_indices"}


class Chunked(Interpreter):
    def __init__(self, varying: set[Var], width: int) -> None:
        self.varying, self.width = varying, width

    def pays(self, graph: Graph) -> bool:
        """Whether this graph, or a loop in it, has sums worth cutting."""
        rows = _Rows(graph)
        return bool(self._chunk_length(rows)) or any(self.pays(inner) for op in graph.ops for inner in op.graphs)

    def execute(self, graph: Graph, values: Values) -> None:
        rows = _Rows(graph)
        if not (length := self._chunk_length(rows)):
            super().execute(graph, values)
            return
        # A sum that needs an earlier sum, as a root mean square's gradient does, takes another pass over the rows.
        passes_before: dict[Var, int] = defaultdict(int)
        whole, sums = defaultdict[int, list[Op]](list), defaultdict[int, list[Op]](list)
        for op in graph.ops:
            number = max((passes_before[var] for var in op.reads()), default=0)
            is_chunked = rows.is_sum(op) and not rows.makers.keys().isdisjoint(op.inputs)
            passes_before |= dict.fromkeys(op.outputs, number + is_chunked)
            if rows.makers.keys().isdisjoint(op.outputs):
                (sums if is_chunked else whole)[number].append(op)
        for number in range(max(passes_before.values()) + 1):
            super().execute(graph._replace(ops=whole[number]), values)
            if sums[number]:
                values |= rows.one_pass(sums[number], values, length)

    def _chunk_length(self, rows: "_Rows") -> int:
        made = max((var.size * (self.width if var in self.varying else 1) for var in rows.makers), default=0)
        read = max((var.size for op in rows.makers.values() for var in op.inputs), default=0)
        if rows.count <= 2 * _FEWEST_ROWS or (made <= LARGE_VALUE and read <= LARGE_DATA):
            return 0
        length = power_of_two_below(machine.numbers_in_cache() * rows.count / max(made, read))
        return min(max(_FEWEST_ROWS, length), rows.count)


class _Rows:
    """Which of a graph's operations work row by row, and which sum over the rows."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.count = max(
            (size for op in graph.ops if op.summed_terms for x in op.inputs for size in x.shape), default=0
        )
        self.makers: dict[Var, Op] = {}  # of the values that are made a chunk at a time
        needed_whole = set(graph.outputs)
        for op in reversed(graph.ops):
            if self._is_by_row(op) and needed_whole.isdisjoint(op.outputs):
                self.makers |= dict.fromkeys(op.outputs, op)
            elif not self.is_sum(op):
                needed_whole.update(op.reads())

    def axes(self, var: Var) -> list[int]:
        return [axis for axis, size in enumerate(var.shape) if size == self.count]

    def is_sum(self, op: Op) -> bool:
        if not op.summed_terms or any(len(self.axes(var)) != 1 for var in op.inputs) or self.axes(op.outputs[0]):
            return False
        return op.outputs[0].dtype.itemsize >= 4  # a running total in half precision would soon stop growing

    def _is_by_row(self, op: Op) -> bool:
        """Whether each row of the results depends on that row of the operands alone."""
        given = [self.axes(var) for var in op.inputs]
        if any(len(self.axes(var)) != 1 for var in op.outputs) or any(len(axes) > 1 for axes in given):
            return False
        if op.name == "dot_general":
            summed = op.params["dimension_numbers"][0]
            return all(set(axes).isdisjoint(own) for axes, own in zip(given, summed, strict=True))
        if op.name == "reshape" and given[0] and op.params["dimensions"] is None:
            return len({math.prod(var.shape[: self.axes(var)[0]]) for var in op.inputs + op.outputs}) == 1
        if op.name in ("slice", "split", "concatenate"):
            return all(axes == self.axes(op.outputs[0]) for axes in given)
        return op.name in ELEMENTWISE or op.name in _KEEP_ROWS

    def one_pass(self, sums: list[Op], values: Values, length: int) -> Values:
        """The results of the sums."""
        needed = dict.fromkeys(var for op in sums for var in op.inputs)
        terms = [var for var in needed if var in self.makers]
        for var, op in self.makers.items():  # latest first
            if var in needed:
                needed |= dict.fromkeys(op.inputs)
        making = [
            self._cut(op, length) for op in self.graph.ops if any(x in needed and x in self.makers for x in op.outputs)
        ]
        read = [var for var in needed if var not in self.makers and self.axes(var)]

        def chunk(number: Any) -> list[jax.Array]:
            # The last chunk overlaps the one before it, and the rows that they share count as 0 in it.
            first = jnp.minimum(number * length, self.count - length)
            is_new = first + jnp.arange(length) >= number * length
            own = values.copy()
            for var in read:
                own[var] = lax.dynamic_slice_in_dim(values.get(var, var.constant), first, length, self.axes(var)[0])
            Interpreter().execute(Graph((), making, ()), own)
            for var in terms:
                mask = lax.broadcast_in_dim(is_new, own[var].shape, self.axes(var))
                own[var] = jnp.where(mask, own[var], jnp.zeros_like(own[var]))
            return Interpreter().run(Graph((), sums, tuple(op.outputs[0] for op in sums)), [], own)

        def add_chunk(number: jax.Array, totals: list[jax.Array]) -> list[jax.Array]:
            return list(map(jnp.add, totals, chunk(number)))

        results = [op.outputs[0] for op in sums]
        zeros = [jnp.zeros(var.shape, var.dtype) for var in results]
        return dict(zip(results, lax.fori_loop(0, -(-self.count // length), add_chunk, zeros), strict=True))

    def _cut(self, op: Op, length: int) -> Op:
        """The operation for a chunk of this length."""
        (axis,) = self.axes(op.outputs[0])
        shapes = {name: op.params[name] for name in _SHAPE_PARAMS & op.params.keys()}
        return op._replace(params=op.params | {key: (*x[:axis], length, *x[axis + 1 :]) for key, x in shapes.items()})
