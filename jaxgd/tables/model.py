"""Fitted coefficients, with what it takes to apply them to new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.tables.recipes import Recipe, apply_recipe
from jaxgd.tables.sources import read


@dataclass(frozen=True, eq=False)
class Predictions:
    """An entry for each row of the table. Where a row lacks a value that the model needs, it is NaN or None."""

    values: np.ndarray  # numbers, or labels
    probabilities: dict[str, np.ndarray]  # by class
    rows: np.ndarray  # the source's number for each
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Model:
    kind: str
    params: dict[str, np.ndarray]  # `w` has a row for each feature; softmax has a column for each class but the first
    classes: list[str]
    recipe: Recipe

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """A number for each row, or a logit for each row and class."""
        values = x @ self.params["w"] + self.params["b"]
        return values if self.kind == "least_squares" else np.column_stack([np.zeros(len(x)), values])

    def predict(self, source: Any, **reading: Any) -> Predictions:
        """For a path, a data frame, a dict of columns or an array. The keywords are those of `read`."""
        if not all(np.isfinite(leaf).all() for leaf in self.params.values()):
            raise InputError("the fit diverged, so it predicts nothing; fit again with a smaller step size")
        table = read(as_columns(source), **reading)
        inputs = apply_recipe(self.recipe, table)
        outputs, places = self.outputs(inputs.x), np.searchsorted(table.rows, inputs.rows)

        def in_place(values: np.ndarray, blank: Any = np.nan) -> np.ndarray:
            whole = np.full(len(table), blank)
            whole[places] = values
            return whole

        if self.kind == "least_squares":
            return Predictions(in_place(outputs), {}, table.rows, inputs.notes)
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        probabilities = dict(zip(self.classes, map(in_place, odds.T / odds.sum(axis=1)), strict=True))
        labels = np.array(self.classes, object)[outputs.argmax(axis=1)]
        return Predictions(in_place(labels, None), probabilities, table.rows, inputs.notes)


def as_columns(source: Any) -> Any:
    """A plain sequence of values is one column. Anything else is left for the reader."""
    if isinstance(source, list | tuple) and all(map(np.isscalar, source)):
        return [[value] for value in source]
    if getattr(source, "ndim", None) == 1 and source.dtype.kind != "V":
        return source.to_frame() if hasattr(source, "to_frame") else source[:, None]
    return source
