"""Optional rewrites that make a batched function faster. They may change its rounding, and nothing else.

This file is the only way in. `Batched(function, …)` means `jax.jit(core.grid.over_runs(function))`, and with
`backend="reference"` it is just that. `trace` and `Snapshot` tell whether a user's function has changed.
"""

from jaxgd._compiler.batched import Batched, Tiles
from jaxgd._compiler.context import BACKENDS, Context, JaxFlags
from jaxgd._compiler.cost_model import estimate
from jaxgd._compiler.program import Graph, Interpreter, Op, Program, Var, reached
from jaxgd._compiler.snapshot import Snapshot
from jaxgd._compiler.tracing import trace

__all__ = [
    "BACKENDS",
    "Batched",
    "Context",
    "Graph",
    "Interpreter",
    "JaxFlags",
    "Op",
    "Program",
    "Snapshot",
    "Tiles",
    "Var",
    "estimate",
    "reached",
    "trace",
]
