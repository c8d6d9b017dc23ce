"""What has been seen of a block's runs, and how each one ended."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class History:
    """Each record has shape (…, ticks, runs)."""

    def __init__(self, records: Mapping[str, Any], ticks: np.ndarray, count: int) -> None:
        self.ticks, self.count = ticks, count
        self.records = {name: np.empty((*x.shape, len(ticks), count), x.dtype) for name, x in records.items()}
        self.steps = np.full(count, ticks[-1])  # taken by the time that each run ended
        self.overflowed = np.zeros(count, bool)
        self.arrived = np.full(count, -1, np.int8)  # the reason, for a run stopped by the tolerance

    def write(self, name: str, ticks: slice, runs: np.ndarray, values: np.ndarray) -> None:
        """`values` has shape (ticks, …, runs)."""
        self.records[name][..., ticks, runs if len(runs) < self.count else slice(None)] = np.moveaxis(values, 0, -2)

    def at(self, name: str, steps: np.ndarray) -> np.ndarray:
        """A record at some of the ticks. After its end a run stays where it stopped, or is NaN if it overflowed."""
        record = self.records[name]
        values = record if steps is self.ticks else np.take(record, np.searchsorted(self.ticks, steps), -2)
        if (early := np.flatnonzero(self.overflowed | (self.steps < self.ticks[-1]))).size:
            last = record[..., np.searchsorted(self.ticks, self.steps[early]), early]
            last = np.where(self.overflowed[early], np.nan if record.dtype.kind == "f" else 0, last)
            after = np.searchsorted(steps, self.steps[early].min()) if steps is self.ticks else 0
            is_over = steps[after:, None] >= self.steps[early]
            values[..., after:, early] = np.where(is_over, last[..., None, :], values[..., after:, early])
        return values
