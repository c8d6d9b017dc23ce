"""Runs a program in NumPy if it only cuts, fills and copies arrays, as the start of most runs does.

That saves its compilation. Every value has the run as its last axis, which has length 1 if all runs share it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgd._compiler.program import Graph, Op, Var

_MOVES = ("split", "concatenate", "reshape", "squeeze", "broadcast_in_dim", "copy")


def can_run(graph: Graph) -> bool:
    def only_moves(op: Op) -> bool:
        if op.name == "convert_element_type":
            return op.inputs[0].dtype == op.outputs[0].dtype
        return op.name in _MOVES and not (op.name == "reshape" and op.params["dimensions"])

    read = [*graph.outputs, *(var for op in graph.ops for var in op.inputs)]
    return all(map(only_moves, graph.ops)) and all(isinstance(var.dtype, np.dtype) for var in read)


def run(graph: Graph, own: Sequence[np.ndarray], shared: Sequence[Any]) -> list[np.ndarray]:
    """The graph's results, which may be views of its arguments."""
    count = own[0].shape[-1]
    values = dict(zip(graph.inputs, [*own, *(np.asarray(x)[..., None] for x in shared)], strict=True))

    def read(var: Var) -> np.ndarray:
        return values[var].astype(var.dtype, copy=False) if var in values else var.constant[..., None]

    for op in graph.ops:
        values.update(zip(op.outputs, _moved(op, list(map(read, op.inputs)), count), strict=True))
    return [np.broadcast_to(read(var), (*var.shape, count)) for var in graph.outputs]


def _moved(op: Op, operands: list[np.ndarray], count: int) -> list[np.ndarray]:
    x, shape = operands[0], op.outputs[0].shape
    if op.name == "split":
        return np.split(x, np.cumsum(op.params["sizes"])[:-1], op.params["axis"])
    if op.name == "concatenate":
        return [np.concatenate([np.broadcast_to(x, (*x.shape[:-1], count)) for x in operands], op.params["dimension"])]
    if op.name == "broadcast_in_dim":
        kept = op.params["broadcast_dimensions"]
        added = [axis for axis in range(len(shape)) if axis not in kept]
        x = np.expand_dims(x.transpose(*np.argsort(kept), len(kept)), added)
        return [np.broadcast_to(x, (*shape, x.shape[-1]))]
    return [x.reshape(*shape, x.shape[-1])]
