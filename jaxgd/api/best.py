"""The way back from a sweep's table: its best cell, and a cell as a full run."""

import math
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.api.descend import Run, prepare_run
from jaxgd.errors import InputError, unknown
from jaxgd.execution import table
from jaxgd.names import under

if TYPE_CHECKING:
    import xarray as xr


def best(results: "xr.Dataset", by: str = "loss", *, highest: bool = False) -> "xr.Dataset":
    """The cell with the lowest `by`, among runs that did not diverge. By steps or evaluations, among converged ones."""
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


def settings_of(cell: "xr.Dataset") -> dict[str, Any]:
    """All the settings of one cell, as `descend` takes them."""
    plan = table.plan_of(cell)
    if cell["loss"].size != 1:
        raise InputError(f"choose one cell with sel, isel or jaxgd.best; this table has {cell['loss'].size:,}")
    labels, chosen = table.coordinates(plan), {}
    for name, axis in plan.space.axes.items():
        position = np.flatnonzero(labels[name][1] == cell[name].values.item())[0]
        chosen[name] = axis[position : position + 1].tolist()[0]
    return plan.space.fixed | chosen


def replay(cell: "xr.Dataset", *, every: int | None = None, **changes: Any) -> Run:
    """One cell of a sweep as a full run. `changes` replace options, such as `steps` or `record`."""
    plan = table.plan_of(cell)
    valid = [option.name for option in fields(plan.options) if option.name != "kept_steps"]
    for name in changes.keys() - valid:
        raise unknown("option", name, valid)
    options = replace(plan.options, kept_steps=np.zeros(0, int), **changes)
    # The cell's own `seed`, `batch_size` or `init.b` would win over an option.
    replaced, settings = changes.keys() & {"seed", "batch_size", "init"}, settings_of(cell)
    settings = {name: value for name, value in settings.items() if all(under(key, name) is None for key in replaced)}
    return prepare_run(plan.problem, plan.optimizer, settings, options, every)(None)
