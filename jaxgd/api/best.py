"""The way back from a sweep's table: its best cell, and a cell as a full run."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.execution.origin import replay_cell
from jaxgd.execution.run import Run

if TYPE_CHECKING:
    import xarray as xr


def best(results: "xr.Dataset", by: str = "loss", *, highest: bool = False) -> "xr.Dataset":
    """The best cell of a sweep.

    Args:
        results: a table from `sweep`, or a part of one.
        by: the loss or a metric, among runs that did not diverge; or "steps" or "evaluations", among converged ones.
        highest: whether the best is the highest.

    Returns:
        That cell of the table.
    """
    if "status" not in getattr(results, "data_vars", ()):
        raise InputError(f"best takes a table from sweep, not a {type(results).__name__}")
    candidates = [
        str(name)
        for name in results.data_vars
        if results[name].dims == results["loss"].dims and results[name].dtype.kind in "fi"
    ]
    if by not in candidates:
        raise unknown("result", by, candidates)
    status, score = results["status"].values, results[by].values * (-1 if highest else 1)
    by_effort = by in ("steps", "evaluations")
    score = np.where((status == "converged" if by_effort else status != "diverged") & ~np.isnan(score), score, math.inf)
    if np.min(score) == math.inf:
        raise InputError(
            "there is no best run: " + ("none converged" if by_effort else "every one diverged; try smaller step sizes")
        )
    return results.isel(dict(zip(results["loss"].dims, np.unravel_index(np.argmin(score), score.shape), strict=True)))


def replay(cell: "xr.Dataset", *, every: int | None = None, **changes: Any) -> Run:
    """Runs one cell of a sweep again, to get its path.

    Args:
        cell: from `best`, `sel` or `isel`.
        every: as for `descend`.
        changes: in place of the sweep's options, such as `steps` or `record`.

    Returns:
        The run.
    """
    return replay_cell(cell, every, changes)
