"""Prepares once, before the loop, what every step would otherwise redo to multiply by the data.

A gradient is mostly Xᵀ·(s·g), where only g changes. A CPU does that fastest as (Xᵀ·s)·g, with the first factor stored.
"""

from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd.execution import lanes
from jaxgd.execution.program import Op, Program
from jaxgd.names import Tree


def shortcuts(program: Program, args: Tree, changing: Container[int], width: int) -> dict[int, Callable[..., Any]]:
    """For `lanes.run`: how to get some slots from the others. Only the `args` that do not change are read."""
    sides = {op.outputs[0]: (op, side) for op in program.ops for side in _data_sides(program, op, changing, width)}
    if not sides:
        return {}
    values, makers = lanes.arguments(program, args), {slot: op for op in program.ops for slot in op.outputs}
    fixed = [op for op in program.ops if not op.has_effects and not any(slot in changing for slot in op.outputs)]
    lanes.replay(program, fixed, values, on_cpu=True)

    found: dict[int, Callable[..., Any]] = {}
    for product, (op, side) in sides.items():
        data, other = values[op.inputs[side]], op.inputs[1 - side]
        scale, rest = jnp.ones(len(data), data.dtype), other
        while program.avals[rest].ndim == 1 and rest in makers and makers[rest].primitive.name == "mul":
            factor, remaining = sorted(makers[rest].inputs, key=lambda slot: slot in changing)
            if factor in changing or program.avals[remaining].shape != scale.shape:
                break
            scale, rest = scale * values[factor], remaining
        summed, place = op.params["dimension_numbers"][0][1 - side][0], side * (program.avals[product].ndim - 1)
        # Factors of at most 1 cannot make the data overflow.
        size = jnp.maximum(jnp.abs(scale).max(), jnp.finfo(scale.dtype).tiny)
        found[product] = partial(_times, lax.optimization_barrier(data.T * (scale / size)), size, rest, summed, place)
        for total in program.ops:  # an intercept's gradient, which would otherwise keep s·g alive
            if (
                rest != other
                and total.primitive.name == "reduce_sum"
                and total.inputs == (other,)
                and total.params["axes"]
            ):
                found[total.outputs[0]] = partial(_times, scale, 1, rest, 0, None)
    return found


def _data_sides(program: Program, op: Op, changing: Container[int], width: int) -> list[int]:
    """Which operand, if any, is a fixed matrix whose rows are summed into more than one column of results."""
    if op.primitive.name != "dot_general" or lanes.summed_terms(program, op) <= lanes.SHORT_SUM:
        return []
    (summed, batch), result = op.params["dimension_numbers"], program.avals[op.outputs[0]]
    is_real = result.dtype in (np.float32, np.float64) and all(
        program.avals[x].dtype == result.dtype for x in op.inputs
    )
    if batch[0] or op.outputs[0] not in changing or not is_real:
        return []
    shapes = {side: program.avals[slot].shape for side, slot in enumerate(op.inputs) if slot not in changing}
    return [side for side, x in shapes.items() if len(x) == 2 and summed[side] == (0,) and width * result.size > x[1]]


def _times(prepared: Any, size: Any, slot: int, summed: int, place: int | None, values: Mapping[int, Any]) -> Any:
    product = size * jnp.tensordot(prepared, values[slot], (prepared.ndim - 1, summed))
    return product if place is None else jnp.moveaxis(product, 0, place)
