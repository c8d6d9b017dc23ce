"""Standardising the columns of a problem's data."""

from typing import Any, NamedTuple

import numpy as np


class Scaling(NamedTuple):
    """What `Problem.standardised` did to each column of x."""

    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, is_centred: bool) -> "Scaling":
        """That which gives each column a spread of 1 and, if `is_centred`, a mean of 0."""
        mean = np.mean(x, axis=0, dtype=float) if is_centred else np.zeros(x.shape[1:])
        spread = np.sqrt(np.mean((x - mean) ** 2, axis=0))
        return cls(mean, np.where(spread > 1e-13 * np.abs(mean), spread, 1))  # a constant has none

    def apply(self, x: Any) -> Any:
        return (x - self.mean) / self.spread

    def undo(self, x: Any) -> Any:
        return x * self.spread + self.mean
