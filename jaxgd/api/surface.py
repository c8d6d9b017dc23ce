"""The loss over a grid of parameter values."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd.errors import InputError
from jaxgd.execution import compiling, lanes, sizing, space, xla
from jaxgd.execution.memory import require_memory
from jaxgd.execution.options import float_type
from jaxgd.execution.plan import require_problem
from jaxgd.execution.program import Program
from jaxgd.execution.threads import map_on_threads
from jaxgd.execution.tiles import padded
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem

if TYPE_CHECKING:
    import xarray as xr

_CHUNK_POINTS = 2**17
_CHUNK_NANOSECONDS = 1e8


def surface(problem: Problem, axes: Mapping[str, Any], *, at: Tree = None, dtype: Any = "float64") -> "xr.DataArray":
    """The loss at every combination of the coordinates in `axes`, with the others as in `at` or the problem's start.

    >>> from jaxgd import saddle
    >>> surface(saddle(), {"x": [0, 1, 2], "y": [0, 1]}).values.tolist()
    [[0.0, -1.0], [1.0, 0.0], [4.0, 3.0]]
    """
    import xarray as xr

    require_problem(problem)
    grid, layout, dtype = space.grid(axes), problem.layout, float_type(dtype)
    if not grid.axes or any(axis.dtype == object for axis in grid.axes.values()):
        raise InputError("a surface needs a list of numbers for at least one coordinate, as in {'b': [0, 1, 2]}")
    require_memory(8 * grid.size, f"a surface of {grid.size:,} points", "use fewer values")
    indices = [layout.index(name) for name in grid.axes]
    if len(set(indices)) < len(indices):
        raise InputError(f"two of {', '.join(grid.axes)} name the same parameter")
    with compiling.precision(dtype):
        origin = layout.flatten(problem.start()).astype(float)
    if at is not None:
        layout.assign(origin, "", at)
    for name, value in grid.fixed.items():
        layout.assign(origin, layout.bare(name), value)
    origin[indices] = 0
    directions = (np.arange(layout.size) == np.array(indices)[:, None]).astype(float)
    values = loss_on_grid(problem, origin, directions, list(grid.axes.values()), dtype)
    return xr.DataArray(values, grid.axes, tuple(grid.axes), name="loss")


def loss_on_grid(
    problem: Problem, origin: np.ndarray, directions: np.ndarray, axes: list[np.ndarray], dtype: Any = "float64"
) -> np.ndarray:
    """The loss at origin + Σ axes[k][i_k]·directions[k], for flat parameters, with one dimension for each axis."""
    landscape = BatchedObjective(problem.shrunk, dtype)
    program, cost = landscape.traced()
    device = sizing.devices_for(cost.of_tile(len(axes[-1])))[0]
    # Each tile is a stretch of the last axis, so that points are made where they are used and never stored.
    columns, rows = len(axes[-1]), math.prod(map(len, axes[:-1]))
    tiles = math.ceil(columns / sizing.tile_width(cost, device))
    width = math.ceil(columns / tiles)
    tiles = math.ceil(columns / width)
    budget = _CHUNK_POINTS * (1 if device.platform == "cpu" else 256)
    at_once = max(
        1, min(rows, budget // max(columns, len(origin)), int(_CHUNK_NANOSECONDS / (tiles * cost.of_tile(width))))
    )
    last = padded(axes[-1], width, tiles, dtype).reshape(tiles, width)
    values = np.empty((rows, columns), dtype)

    def fill(first: int) -> None:
        numbers = np.minimum(np.arange(first, first + at_once), rows - 1)
        positions = np.unravel_index(numbers, [*map(len, axes[:-1]), 1])
        bases = np.tile(origin, (at_once, 1)).astype(float)
        for axis, at, direction in zip(axes[:-1], positions, directions, strict=False):
            bases += axis[at, None] * direction
        with compiling.precision(dtype):
            arguments = (
                bases.astype(dtype),
                directions[-1].astype(dtype),
                last,
                landscape.numbers,
                landscape.data_on(device),
            )
            key = (landscape.key, "grid", at_once, tiles, width, device)
            build, options = partial(_on_rows, device), xla.options(cost, width)
            compiled = compiling.remembered(
                key, lambda: compiling.executable_of([program], build, device, *arguments, options=options)
            )
            losses = np.asarray(compiled(*arguments)).reshape(at_once, -1)
        values[first : first + at_once] = losses[: rows - first, :columns]

    map_on_threads(fill, range(0, rows, at_once))
    return values.reshape(*map(len, axes))


def _on_rows(device: Any, program: Program) -> Callable[..., jax.Array]:
    def evaluate(bases: jax.Array, direction: jax.Array, last: jax.Array, numbers: Tree, data: Tree) -> jax.Array:
        def tile(base: jax.Array, offsets: jax.Array) -> jax.Array:
            points = base[:, None] + direction[:, None] * offsets
            return jnp.broadcast_to(
                lanes.run(program, [points], {}, numbers, data, on_cpu=device.platform == "cpu")[0], offsets.shape
            )

        if sizing.cost(program, [slot == program.inputs[0] for slot in program.inputs]).is_elementwise:
            return jax.vmap(lambda base: tile(base, last.ravel()))(bases)
        return lax.map(lambda base: lax.map(lambda offsets: tile(base, offsets), last), bases)

    return evaluate
