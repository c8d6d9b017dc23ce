"""A sweep in summary: its statuses counted, and its best run. It need not fit in memory."""

from typing import TYPE_CHECKING

import numpy as np

from jaxgd.api.best import best
from jaxgd.experiment.output.report import Part
from jaxgd.status import STATUSES

if TYPE_CHECKING:
    import xarray as xr

_CELLS_AT_ONCE = 2**20


def _chunks(table: "xr.Dataset") -> "list[xr.Dataset]":
    """A sweep in pieces that fit in memory."""
    if not (sizes := table["loss"].sizes):
        return [table]
    longest = max(sizes, key=lambda dim: sizes[dim])
    width = max(1, _CELLS_AT_ONCE * sizes[longest] // table["loss"].size)
    return [table.isel({longest: slice(first, first + width)}) for first in range(0, sizes[longest], width)]


def status_counts(table: "xr.Dataset") -> dict[str, int]:
    counts = dict.fromkeys(STATUSES, 0)
    for words in (chunk["status"].values for chunk in _chunks(table)):
        counts = {status: count + int(np.sum(words == status)) for status, count in counts.items()}
    return counts


def sweep_part(name: str, table: "xr.Dataset") -> Part:
    axes = [str(axis) for axis in table.coords if axis != "step"]
    shape = " x ".join(f"{size:,} {dim}" for dim, size in table["loss"].sizes.items())
    parts = {"all": table}
    if "optimizer" in table.dims:
        parts = {str(label): table.isel(optimizer=n) for n, label in enumerate(table["optimizer"].values)}
        axes.remove("optimizer")
    rows = []
    for label, part in parts.items():
        counts = status_counts(part)
        cells = [best(chunk) for chunk in _chunks(part[["loss", "status"]]) if has_best(chunk)]
        winner = min(cells, key=lambda found: found["loss"].item(), default=None)
        found = [None if winner is None else winner[key].values.item() for key in ("loss", *axes)]
        rows.append([label, *counts.values(), *found])
    columns = ["runs", *counts, "best loss", *(f"at {axis}" for axis in axes)]
    return Part(f"Sweep {name}: {shape or 'one run'}", columns, rows)


def has_best(table: "xr.Dataset") -> bool:
    return bool(np.any((table["status"].values != "diverged") & np.isfinite(table["loss"].values)))
