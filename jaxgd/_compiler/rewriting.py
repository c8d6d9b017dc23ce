"""Puts the rewrites together. There are three strategies, by the size of one run's values:

- tiny: each value is split into scalars, and those become vectors over a tile of runs;
- in between: arrays keep their shape, with the run as a last axis;
- wide, as in a network: a tile is one run, whose arrays fill the vector lanes as they are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxgd._compiler.chunking import Chunked
from jaxgd._compiler.program import Block, Interpreter, reached
from jaxgd._compiler.run_last import RunLast
from jaxgd._compiler.scalars import Scalars
from jaxgd._compiler.tracing import retrace

# From one tile's own arrays to its results, each with the run as its last axis.
TileFunction = Callable[[Sequence[jax.Array]], list[jax.Array]]
_MOST_EMBEDDED = 16  # numbers in a constant


def constants_as_inputs(block: Block) -> tuple[Block, list[np.ndarray]]:
    """A closed-over table then neither slows XLA nor ends up in its cache on disk."""
    read = dict.fromkeys([*block.outputs, *(var for op in block.ops for var in op.reads())])
    tables = [var for var in read if isinstance(var.constant, np.ndarray) and var.size > _MOST_EMBEDDED]
    return block._replace(inputs=(*block.inputs, *tables)), [var.constant for var in tables]


def rewritten(block: Block, shared: Sequence[Any], width: int, *, uses_scalars: bool, on_cpu: bool) -> TileFunction:
    """The block for one tile of runs. Its last inputs are the `shared` values, and its first are each run's own."""
    count = len(block.inputs) - len(shared)
    varying = reached(block, block.inputs[:count])
    if uses_scalars:
        block = _replayed(block, Scalars(varying))
    elif on_cpu and (chunked := Chunked(varying, width)).pays(block):
        block = _replayed(block, chunked)

    batching = RunLast(block, reached(block, block.inputs[:count]) if width > 1 else set(), width, on_cpu)
    batching.transpose_data(dict(zip(block.inputs[count:], shared, strict=True)), width)

    def tile(own: Sequence[jax.Array]) -> list[jax.Array]:
        arguments = own if width > 1 else [lax.squeeze(x, [-1]) for x in own]
        return list(map(batching.widened, block.outputs, batching.run(block, [*arguments, *shared], {})))

    return tile


def _replayed(block: Block, interpreter: Interpreter) -> Block:
    def function(*args: jax.Array) -> list[jax.Array]:
        return list(map(interpreter.array, block.outputs, interpreter.run(block, args, {})))

    return retrace(function, block.inputs)
