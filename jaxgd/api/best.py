"""The way back from a sweep's table: its best cell, and a cell as a full run."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.execution.options import takes_changes
from jaxgd.execution.origin import replay_cell
from jaxgd.execution.run import Run
from jaxgd.signatures import public

if TYPE_CHECKING:
    import xarray as xr

EFFORTS = ("steps", "evaluations")
_COUNTS = (*EFFORTS, "steps_taken")
# Words in the name of a user's metric that tell which way it is better.
_LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "perplexity"}
_HIGHER = {"accuracy", "acc", "auc", "auroc", "f1", "r2", "precision", "recall", "reward", "psnr"}
_NEGATIONS = {"neg", "negative", "negated", "minus", "inv", "inverse"}  # which leave a name in doubt


@public
def best(
    results: "xr.Dataset", by: str = "loss", *, highest: bool | None = None, over: str | Sequence[str] = ()
) -> "xr.Dataset":
    """The best cell of a sweep.

    Args:
        results: a table from `sweep`, or a part of one.
        by: the loss or a metric, among runs that did not diverge; or "steps" or "evaluations", among converged ones.
        highest: whether the best is the highest. By default, as a built-in metric knows or a name such as `val_acc`
            says, and otherwise the lowest.
        over: the axes to average over, such as "seed". Of the settings with the fewest failed runs, the best mean wins.

    Returns:
        That cell of the table or, with `over`, that setting's cells.

    >>> from jaxgd import best, gd, quadratic, sweep
    >>> table = sweep(quadratic([1, 25]), gd, {"learning_rate": [0.001, 0.05, 0.1]}, steps=500)
    >>> best(table)["learning_rate"].item()
    0.05
    """
    if "status" not in getattr(results, "data_vars", ()):
        raise InputError(f"best takes a table from sweep, not a {type(results).__name__}")
    by = "steps_taken" if by == "steps" and "steps_taken" in results else by  # `steps` is then an axis
    candidates = [
        str(name)
        for name in results.data_vars
        if results[name].dims == results["loss"].dims and results[name].dtype.kind in "fi"
    ]
    if by not in candidates:
        raise InputError(
            f"{unknown('result', by, candidates)} (a metric is there only if the sweep's `metrics` names it)"
        )
    score = costs(results, by, highest_is_best([results], by, highest))
    if np.min(score) == math.inf:
        why = (
            "none converged, so rank them by the loss"
            if by in _COUNTS
            else "every one diverged; try smaller step sizes"
        )
        raise InputError(f"there is no best run: {why}")
    if over:
        return _best_on_average(results, score, [over] if isinstance(over, str) else list(over))
    return results.isel(dict(zip(results["loss"].dims, np.unravel_index(np.argmin(score), score.shape), strict=True)))


def _best_on_average(results: "xr.Dataset", score: np.ndarray, over: list[str]) -> "xr.Dataset":
    loss = results["loss"]
    axes = [str(name) for name, axis in loss.coords.items() if axis.ndim]
    if missing := [name for name in over if name not in axes]:
        raise unknown("axis", missing[0], axes)
    if not (others := [name for name in axes if name not in over]):
        return results
    # Listed or sampled points share one dimension, so runs are grouped by their settings and not by position.
    runs = loss.copy(data=score).to_dataframe().reset_index()
    setting = runs.groupby(others, sort=False, dropna=False).ngroup().to_numpy()
    counts = np.isfinite(score.ravel())
    totals, finished = np.bincount(setting, np.where(counts, score.ravel(), 0)), np.bincount(setting, counts)
    chosen = np.lexsort((totals / finished.clip(1), -finished / np.bincount(setting)))[0]
    cells = dict(zip(loss.dims, np.unravel_index(np.flatnonzero(setting == chosen), score.shape), strict=True))
    averaged = {loss[name].dims[0] for name in over}
    return results.isel({dim: np.unique(at) if dim in averaged else at[0] for dim, at in cells.items()})


def costs(table: "xr.Dataset", by: str, highest: bool) -> np.ndarray:
    """Each run's score as something to minimise, which is infinite for a run that failed.

    A settled run has met no tolerance, so it has no effort to be ranked by.
    """
    status, values = table["status"].values, table[by].values
    counts = status == "converged" if by in _COUNTS else status != "diverged"
    return np.where(counts & np.isfinite(values), -values if highest else values, math.inf)


def highest_is_best(tables: Sequence["xr.Dataset"], by: str, highest: bool | None) -> bool:
    """As it was given, or as the metric or its name says; else false, unless the run of least loss speaks against."""
    if highest is not None:
        return highest
    if by in ("loss", *_COUNTS) or "better" in tables[0][by].attrs:
        return tables[0][by].attrs.get("better") == "higher"
    words = set(re.split(r"[\W_]+", by.lower()))
    if words & (_LOWER | _HIGHER) and not words & _NEGATIONS:
        return not words & _LOWER
    losses, scores = (np.concatenate([costs(table, name, False).ravel() for table in tables]) for name in ("loss", by))
    losses, scores = losses[np.isfinite(scores)], scores[np.isfinite(scores)]
    if scores.size and scores[np.argmin(losses)] > scores.min() / 2 + scores.max() / 2:
        raise InputError(f"{by} is high where the loss is lowest; say whether its best is its highest, with `highest`")
    return False


@takes_changes
def replay(cell: "xr.Dataset", *, every: int | None = None, **changes: Any) -> Run:
    """Runs one cell of a sweep again, to get its path.

    Args:
        cell: from `best`, `sel` or `isel`.
        every: as for `descend`.
        steps, epochs, init, tolerance, batch_size, sampling, seed: as for `descend`, in place of the sweep's.
        dtype, metrics, record, backend: likewise.

    Returns:
        A `Run`.

    >>> from jaxgd import gd, quadratic, replay, sweep
    >>> table = sweep(quadratic([1, 25]), gd, {"learning_rate": [0.001, 0.05, 0.1]}, steps=500)
    >>> replay(table.sel(learning_rate=0.05)).path["w"].shape
    (501, 2)
    """
    return replay_cell(cell, every, changes)
