"""The loss over a grid of parameter values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution import space
from jaxgd.execution.options import Options
from jaxgd.machine import require_memory
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.signatures import public

if TYPE_CHECKING:
    import xarray as xr


@public
def surface(
    problem: Problem, axes: Mapping[str, Any], *, at: Tree = None, dtype: DTypeLike = "float64", backend: str = "auto"
) -> "xr.DataArray":
    """The loss at every combination of some coordinates.

    Args:
        problem: whose loss it is.
        axes: from coordinates, such as `b` or `w[0]`, to a list or range of values.
        at: the other coordinates; by default the problem's start.
        dtype: "float64" or "float32".
        backend: as for `descend`.

    Returns:
        An `xarray.DataArray` of losses, with one dimension for each axis.

    >>> from jaxgd import saddle, surface
    >>> surface(saddle(), {"x": [0, 1, 2], "y": [0, 1]}).values.tolist()
    [[0.0, -1.0], [1.0, 0.0], [4.0, 3.0]]
    """
    import xarray as xr

    objective = BatchedObjective(problem, Options(0, dtype=dtype, backend=backend).context)
    grid, layout = space.grid(axes), objective.layout
    if not grid.axes or any(axis.dtype == object for axis in grid.axes.values()):
        raise InputError("a surface needs a list of numbers for at least one coordinate, as in {'b': [0, 1, 2]}")
    require_memory(8 * grid.size, f"a surface of {grid.size:,} points", "use fewer values")
    indices = [layout.index(name) for name in grid.axes]
    if len(set(indices)) < len(indices):
        raise InputError(f"two of {', '.join(grid.axes)} name the same parameter")
    with objective.context.applied():
        origin = layout.flatten(problem.start()).astype(float)
    if at is not None:
        layout.assign(origin, "", at)
    for name, value in grid.fixed.items():
        layout.assign(origin, layout.bare(name), value)
    origin[indices] = 0
    directions = (np.arange(layout.size) == np.array(indices)[:, None]).astype(float)
    values = objective.on_grid(origin, directions, list(grid.axes.values()))
    return xr.DataArray(values, grid.axes, tuple(grid.axes), name="loss")
