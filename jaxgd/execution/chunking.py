"""Sums over very many rows a chunk at a time, so that each row's values are used while they are in the cache.

Only shapes decide: the rows are the program's longest axis, and a value is made in chunks if nothing needs it whole.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgd import machine
from jaxgd.execution import lanes, sizing
from jaxgd.execution.program import Op, Program
from jaxgd.names import Tree

# Below these many numbers, in one tile's value or in the data, chunks cost more in dispatch than they save.
LARGE_VALUE, LARGE_DATA = 2**19, 2**21
_FEWEST_ROWS = 256
_KEEP_ROWS = {"broadcast_in_dim", "squeeze", "transpose", "stop_gradient", "reduce_sum", "reduce_max", "reduce_min"}
_SHAPES = {"shape", "new_sizes", "limit_indices", "sizes"}


def runner(program: Program, varies: list[bool], width: int, on_cpu: bool) -> Callable[..., Tree] | None:
    """What to call in place of `lanes.run`, if chunks pay for tiles of this width."""
    rows = max((length for aval in program.avals for length in getattr(aval, "shape", ())), default=0)
    if not on_cpu or rows <= 2 * _FEWEST_ROWS:
        return None
    chunks, varying = _Chunks(program, rows), program.varying(varies)
    made = max((program.size(slot) * (width if slot in varying else 1) for slot in chunks.makers), default=0)
    read = max((program.size(slot) for op in chunks.makers.values() for slot in op.inputs), default=0)
    if made <= LARGE_VALUE and read <= LARGE_DATA:
        return None
    length = max(_FEWEST_ROWS, sizing.power_of_two_below(machine.numbers_in_cache() * rows / max(made, read)))
    return lambda *args: chunks.run(args, min(length, rows))


class _Chunks:
    def __init__(self, program: Program, rows: int) -> None:
        self.program, self.rows = program, rows
        self.makers: dict[int, Op] = {}  # of the values that are made a chunk at a time
        needed_whole = set(program.outputs)
        for op in reversed(program.ops):
            if self._is_by_row(op) and needed_whole.isdisjoint(op.outputs):
                self.makers |= dict.fromkeys(op.outputs, op)
            elif not self._is_sum(op):
                needed_whole.update(op.inputs)

    def _axes(self, slot: int) -> list[int]:
        return [axis for axis, size in enumerate(getattr(self.program.avals[slot], "shape", ())) if size == self.rows]

    def _is_sum(self, op: Op) -> bool:
        is_summed = lanes.summed_terms(self.program, op) and all(len(self._axes(slot)) == 1 for slot in op.inputs)
        # A running total in half precision would soon stop growing.
        return (
            bool(is_summed) and self.program.avals[op.outputs[0]].dtype.itemsize >= 4 and not self._axes(op.outputs[0])
        )

    def _is_by_row(self, op: Op) -> bool:
        """Whether each row of the results depends on that row of the operands alone."""
        name, given = op.primitive.name, [self._axes(slot) for slot in op.inputs]
        if any(len(self._axes(slot)) != 1 for slot in op.outputs) or any(len(axes) > 1 for axes in given):
            return False
        if name == "dot_general":
            return not any(map(set.intersection, map(set, given), op.params["dimension_numbers"][0]))
        if name == "reshape" and given[0] and op.params["dimensions"] is None:
            slots = (*op.inputs, *op.outputs)
            return len({math.prod(self.program.avals[slot].shape[: self._axes(slot)[0]]) for slot in slots}) == 1
        if name in ("slice", "split", "concatenate"):
            return all(axes == self._axes(op.outputs[0]) for axes in given)
        return name in sizing.ELEMENTWISE or name in _KEEP_ROWS

    def run(self, args: Tree, length: int) -> Tree:
        """A sum that needs an earlier sum, as a root mean square's gradient does, takes another pass over the rows."""
        program, values = self.program, lanes.arguments(self.program, args)
        passes_before: dict[int, int] = defaultdict(int)
        whole, sums = defaultdict[int, list[Op]](list), defaultdict[int, list[Op]](list)
        for op in program.ops:
            number = max((passes_before[slot] for slot in op.inputs), default=0)
            is_chunked = self._is_sum(op) and not self.makers.keys().isdisjoint(op.inputs)
            passes_before |= dict.fromkeys(op.outputs, number + is_chunked)
            if self.makers.keys().isdisjoint(op.outputs):
                (sums if is_chunked else whole)[number].append(op)
        for number in range(max(passes_before.values()) + 1):
            lanes.replay(program, whole[number], values, on_cpu=True)
            if sums[number]:
                values |= self._one_pass(sums[number], values, length)
        return lanes.results(program, values)

    def _one_pass(self, sums: list[Op], values: dict[int, Any], length: int) -> dict[int, Any]:
        needed = {slot for op in sums for slot in op.inputs}
        for slot, op in self.makers.items():  # latest first
            needed.update(op.inputs if slot in needed else ())
        ops = [op for op in self.program.ops if any(slot in needed and slot in self.makers for slot in op.outputs)]
        read = [slot for slot in sorted(needed) if slot not in self.makers and self._axes(slot)]

        def resized(shape: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(length if size == self.rows else size for size in shape)

        def shortened(ops: list[Op]) -> list[Op]:
            return [
                op._replace(params=op.params | {x: resized(op.params[x]) for x in _SHAPES & op.params.keys()})
                for op in ops
            ]

        short = copy.copy(self.program)
        short.avals = [x.update(shape=resized(x.shape)) if hasattr(x, "shape") else x for x in short.avals]

        def part(number: Any) -> dict[int, Any]:
            # The last chunk overlaps the one before it, and the rows that they share count as 0 in it.
            first = jnp.minimum(number * length, self.rows - length)
            is_new = first + jnp.arange(length) >= number * length
            mine = values | {x: lax.dynamic_slice_in_dim(values[x], first, length, self._axes(x)[0]) for x in read}
            lanes.replay(short, shortened(ops), mine, on_cpu=True)
            for slot in sorted({slot for op in sums for slot in op.inputs} & self.makers.keys()):
                mask = lax.broadcast_in_dim(is_new, mine[slot].shape, self._axes(slot))
                mine[slot] = jnp.where(mask, mine[slot], jnp.zeros_like(mine[slot]))
            lanes.replay(short, sums, mine, on_cpu=True)
            return {op.outputs[0]: mine[op.outputs[0]] for op in sums}

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0))
        return lax.fori_loop(0, -(-self.rows // length), lambda n, total: jax.tree.map(jnp.add, total, part(n)), zeros)
