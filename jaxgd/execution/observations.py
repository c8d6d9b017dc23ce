"""What has been observed of a block's runs, and where each one ended."""

import math
from typing import Any

import numpy as np

_FEW_STEPS = 16


class Observations:
    """Each record has shape (…, observed steps, runs)."""

    def __init__(self, observed_steps: np.ndarray, count: int) -> None:
        self.observed_steps, self.count = observed_steps, count
        self.records: dict[str, np.ndarray] = {}
        self.steps = np.full(count, observed_steps[-1])  # taken by the time that each run ended
        self.has_ended_early = np.zeros(count, bool)
        self._last: dict[str, np.ndarray] = {}  # each record where such a run ended

    def write(self, name: str, rows: slice, runs: np.ndarray, values: Any) -> None:
        """The values have shape (rows, …, runs), and may have spare rows and runs after those."""
        values = np.asarray(values)[: rows.stop - rows.start, ..., : len(runs)]
        if name not in self.records:
            self.records[name] = _empty(values.shape[1:-1], len(self.observed_steps), self.count, values.dtype)
        self.records[name][..., rows, runs if len(runs) < self.count else slice(None)] = np.moveaxis(values, 0, -2)

    def is_finite_at_end(self, runs: np.ndarray) -> np.ndarray:
        return np.isfinite(self.records["params"][:, -1]).all(axis=0)[runs]

    def end(self, runs: np.ndarray, steps: np.ndarray, last: dict[str, np.ndarray]) -> None:
        """From these steps on, the runs keep their `last` values. A record that has none is NaN, or 0 for counts."""
        self.steps[runs], self.has_ended_early[runs] = steps, True
        for name, record in self.records.items():
            if name not in self._last:
                self._last[name] = np.empty((*record.shape[:-2], self.count), record.dtype)
            self._last[name][..., runs] = last.get(name, np.nan if record.dtype.kind == "f" else 0)

    def at(self, name: str, steps: np.ndarray) -> np.ndarray:
        """A record at some of the observed steps, which are in order unless they are few."""
        record = self.records[name]
        is_all = steps is self.observed_steps or np.array_equal(steps, self.observed_steps)
        values = record if is_all else _rows(record, np.searchsorted(self.observed_steps, steps))
        if (early := np.flatnonzero(self.has_ended_early)).size:
            first = np.searchsorted(steps, self.steps[early].min()) if is_all else 0
            is_over = steps[first:, None] >= self.steps[early]
            values[..., first:, early] = np.where(
                is_over, self._last[name][..., None, early], values[..., first:, early]
            )
        return values


def _empty(shape: tuple[int, ...], steps: int, runs: int, dtype: np.dtype) -> np.ndarray:
    """Of shape (…, steps, runs). NumPy is slow along a short axis, so the steps lie outermost if they are few."""
    if steps < max(math.prod(shape), _FEW_STEPS):
        return np.moveaxis(np.empty((steps, *shape, runs), dtype), 0, -2)
    return np.empty((*shape, steps, runs), dtype)


def _rows(record: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A copy that keeps the order in memory."""
    if record.flags.c_contiguous:
        return np.take(record, rows, -2)
    return np.moveaxis(np.take(np.moveaxis(record, -2, 0), rows, 0), 0, -2)
