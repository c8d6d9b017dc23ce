"""The way back from a sweep's table: its best cell, and a cell as a full run."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.execution.origin import replay_cell
from jaxgd.execution.run import Run

if TYPE_CHECKING:
    import xarray as xr

EFFORTS = ("steps", "evaluations")
_EVIDENTLY_AGAINST = -0.3  # a metric's rank correlation with the loss


def best(results: "xr.Dataset", by: str = "loss", *, highest: bool | None = None) -> "xr.Dataset":
    """The best cell of a sweep.

    Args:
        results: a table from `sweep`, or a part of one.
        by: the loss or a metric, among runs that did not diverge; or "steps" or "evaluations", among converged ones.
        highest: whether the best is the highest. By default that holds of a built-in metric such as accuracy alone.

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
    score = costs(results, by, highest_is_best([results], by, highest))
    if np.min(score) == math.inf:
        why = (
            "none converged, so rank them by the loss"
            if by in EFFORTS
            else "every one diverged; try smaller step sizes"
        )
        raise InputError(f"there is no best run: {why}")
    return results.isel(dict(zip(results["loss"].dims, np.unravel_index(np.argmin(score), score.shape), strict=True)))


def costs(table: "xr.Dataset", by: str, highest: bool) -> np.ndarray:
    """Each run's score as something to minimise, which is infinite for a run that failed.

    A settled run has met no tolerance, so it has no effort to be ranked by.
    """
    status, values = table["status"].values, table[by].values
    counts = status == "converged" if by in EFFORTS else status != "diverged"
    return np.where(counts & np.isfinite(values), -values if highest else values, math.inf)


def highest_is_best(tables: Sequence["xr.Dataset"], by: str, highest: bool | None) -> bool:
    """As it was given or as the metric declares; else false, unless the metric evidently rises as the loss falls."""
    if highest is not None:
        return highest
    if by in ("loss", *EFFORTS) or "better" in tables[0][by].attrs:
        return tables[0][by].attrs.get("better") == "higher"
    import pandas as pd

    scores = {name: np.concatenate([costs(table, name, False).ravel() for table in tables]) for name in ("loss", by)}
    if pd.DataFrame(scores).replace(math.inf, math.nan).corr("spearman").loc["loss", by] < _EVIDENTLY_AGAINST:
        raise InputError(f"{by} is higher where the loss is lower; say whether its best is its highest, with `highest`")
    return False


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
