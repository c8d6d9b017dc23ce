"""Moves the cutting and joining of a long flat vector out of a program, to the host.

XLA compiles one kernel for all operations that are alike, as those of a model's layers are. Slices at different
offsets are never alike, so with hundreds of leaves they would be most of the compilation.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from jaxgd._compiler.program import Graph, Var, pruned

_FEWEST_PIECES = 4


class Boundary:
    """`graph` takes the pieces of those of its first `own` inputs that it would split, and returns pieces unjoined."""

    def __init__(self, graph: Graph, own: int) -> None:
        self._makers = {var: op for op in graph.ops for var in op.outputs}
        self._joined = [self._pieces(var) for var in graph.outputs]
        self._joined = [
            x if len(x) >= _FEWEST_PIECES else [var] for var, x in zip(graph.outputs, self._joined, strict=True)
        ]
        vectors = {var: position for position, var in enumerate(graph.inputs[:own]) if len(var.shape) == 1}
        splits = [op for op in graph.ops if op.name == "split" and op.inputs[0] in vectors]
        splits = [op for op in splits if len(op.outputs) >= _FEWEST_PIECES]
        self._cuts = [(vectors[op.inputs[0]], np.cumsum(op.params["sizes"])[:-1]) for op in splits]

        pieces = [var for op in splits for var in op.outputs]
        moved = {id(op) for op in splits}
        inputs = (*graph.inputs[:own], *pieces, *graph.inputs[own:])
        outputs = tuple(var for parts in self._joined for var in parts)
        self.graph = pruned(Graph(inputs, [op for op in graph.ops if id(op) not in moved], outputs))
        self.own = own + len(pieces)

    def _pieces(self, var: Var) -> list[Var]:
        op = self._makers.get(var)
        if op is None or op.name != "concatenate" or len(var.shape) != 1:
            return [var]
        return [piece for part in op.inputs for piece in self._pieces(part)]

    def arguments(self, own: Sequence[Any]) -> list[Any]:
        """The new graph's own arguments, from the old one's."""
        return [*own, *(piece for position, cuts in self._cuts for piece in np.split(np.asarray(own[position]), cuts))]

    def results(self, outputs: Sequence[Any]) -> list[Any]:
        """The old graph's results, from the new one's."""
        left = iter(outputs)
        return [next(left) if len(x) == 1 else np.concatenate(list(islice(left, len(x)))) for x in self._joined]
