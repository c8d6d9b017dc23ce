"""Rewrites a function of a few small arrays as a function of scalars.

Over many runs, each scalar then becomes one plain vector, with no slicing or joining from step to step.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd._compiler.program import ELEMENTWISE, REARRANGING, Interpreter, Op, Var

LARGEST_ARRAY = 100
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


def can_split(op: Op) -> bool:
    """Whether this operation can be written with scalars."""
    variables = op.inputs + op.outputs
    if not all(map(_is_small, variables)):
        return False
    if op.name in _REDUCTIONS or op.name == "dot_general":
        # XLA adds half-precision numbers in single precision.
        dtypes = {var.dtype for var in variables}
        return len(dtypes) == 1 and op.outputs[0].dtype.itemsize != 2 and not op.params.get("precision")
    if op.name == "pad":
        return all(min(padding) >= 0 for padding in op.params["padding_config"])
    return op.name in ELEMENTWISE or op.name in REARRANGING


def _is_small(var: Var) -> bool:
    return 0 < var.size <= LARGEST_ARRAY and isinstance(var.dtype, np.dtype)


class Scalars(Interpreter):
    """A value that has been split is a flat list of scalars. What all runs share stays whole."""

    def __init__(self, varying: set[Var]) -> None:
        self.varying = varying

    def apply(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if self.varying.isdisjoint(op.outputs) or not can_split(op):
            return super().apply(op, list(map(self.array, op.inputs, operands)))
        grids = [_grid(_split(var, value), var.shape) for var, value in zip(op.inputs, operands, strict=True)]
        if op.name in ELEMENTWISE:
            return [[op.bind(*scalars) for scalars in zip(*(x.flat for x in np.broadcast_arrays(*grids)), strict=True)]]
        if op.name in _REDUCTIONS:
            return [[reduce(_REDUCTIONS[op.name], terms) for terms in _rows(grids[0], op.params["axes"])]]
        if op.name == "dot_general":
            return [_product(*grids, *op.params["dimension_numbers"])]
        return [list(grid.flat) for grid in _rearranged(op, grids)]

    def carry(self, var: Var, value: Any) -> Any:
        return _split(var, value) if var in self.varying and _is_small(var) else self.array(var, value)

    def array(self, var: Var, value: Any) -> jax.Array:
        if not isinstance(value, list):
            return value
        return jnp.stack(value).reshape(var.shape) if var.shape else value[0]


def _split(var: Var, value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if not var.shape:
        return [value]
    flat = value.reshape(-1)
    return (
        list(flat) if isinstance(flat, np.ndarray) else [lax.index_in_dim(flat, n, 0, False) for n in range(var.size)]
    )


def _grid(scalars: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """The scalars in an array of objects, for NumPy to move about."""
    grid = np.empty(len(scalars), object)
    for position, scalar in enumerate(scalars):
        grid[position] = scalar
    return grid.reshape(shape)


def _rows(grid: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """A matrix whose rows each run over all of `axes`."""
    return np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, math.prod(grid.shape[axis] for axis in axes))


def _product(left: np.ndarray, right: np.ndarray, summed: Any, batch: Any) -> list[Any]:
    def as_batches(grid: np.ndarray, side: int) -> np.ndarray:
        free = [axis for axis in range(grid.ndim) if axis not in (*batch[side], *summed[side])]
        groups = (batch[side], free, summed[side])
        ordered = grid.transpose([axis for group in groups for axis in group])
        return ordered.reshape([math.prod(grid.shape[axis] for axis in group) for group in groups])

    batches = zip(as_batches(left, 0), as_batches(right, 1), strict=True)
    return [reduce(lax.add, map(lax.mul, a, b)) for rows, columns in batches for a in rows for b in columns]


def _rearranged(op: Op, grids: list[np.ndarray]) -> list[np.ndarray]:
    grid, params, shape = grids[0], op.params, op.outputs[0].shape
    match op.name:
        case "reshape" | "squeeze":
            return [grid.transpose(params["dimensions"]) if op.name == "reshape" and params["dimensions"] else grid]
        case "transpose":
            return [grid.transpose(params["permutation"])]
        case "rev":
            return [np.flip(grid, params["dimensions"])] if grid.ndim else [grid]
        case "broadcast_in_dim":
            order = np.argsort(params["broadcast_dimensions"])
            added = [axis for axis in range(len(shape)) if axis not in params["broadcast_dimensions"]]
            return [np.broadcast_to(np.expand_dims(grid.transpose(order), added), shape)]
        case "slice":
            strides = params["strides"] or [1] * grid.ndim
            index: Any = (*map(slice, params["start_indices"], params["limit_indices"], strides), ...)
            return [grid[index]]
        case "pad":
            padded = np.broadcast_to(grids[1], shape).copy()
            sides = zip(params["padding_config"], shape, strict=True)
            index = (*(slice(low, size - high, gap + 1) for (low, high, gap), size in sides), ...)
            padded[index] = grid
            return [padded]
        case "concatenate":
            return [np.concatenate(grids, params["dimension"])]
        case "stack":
            return [np.stack(grids, params["axis"])]
        case "split":
            return np.split(grid, np.cumsum(params["sizes"])[:-1], params["axis"])
        case "unstack":
            return np.split(grid, len(op.outputs), params["axis"])
    raise NotImplementedError(op.name)
