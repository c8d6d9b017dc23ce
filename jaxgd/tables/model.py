"""Fitted coefficients and their predictions, which need no JAX."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxgd import storage
from jaxgd.errors import InputError
from jaxgd.tables.formulas import code_in
from jaxgd.tables.recipes import apply_recipe, matching_columns
from jaxgd.tables.sources import read
from jaxgd.tables.table import Recipe, Table, counted

SAVED = "fit.json"
_SCORES = {"loss": "mean loss", "r_squared": "R²", "accuracy": "accuracy"}


@dataclass(frozen=True, eq=False)
class Predictions:
    """An entry for each row of the table. Where a row lacks a value that the model needs, it is NaN or None."""

    values: np.ndarray  # numbers, or labels
    probabilities: dict[str, np.ndarray]  # by class
    rows: np.ndarray  # the source's number for each
    notes: list[str]
    scores: dict[str, float] | None = None  # if the table has the target

    def columns(self, target: str) -> dict[str, np.ndarray]:
        """As `jaxgd predict` writes them."""
        probabilities = {f"probability of {label}": values for label, values in self.probabilities.items()}
        return {"row": self.rows, f"predicted {target}": self.values, **probabilities}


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

    def scores(self, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        """The rows, the mean loss with no penalty, and R² or accuracy. With no intercept R² is about 0, as is usual."""
        with np.errstate(all="ignore"):  # a run may have diverged
            outputs = self.outputs(x)
            if self.kind == "least_squares":
                has_intercept = not self.recipe["formula"] or self.recipe["formula"]["intercept"]
                loss, spread = np.mean((y - outputs) ** 2), np.var(y) if has_intercept else np.mean(y**2)
                return {"rows": len(y), "loss": float(loss), "r_squared": float(1 - loss / spread)}
            loss = np.mean(np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(len(y)), y.astype(int)])
        accuracy = np.mean(outputs.argmax(axis=1) == y) if np.isfinite(outputs).all() else np.nan
        return {"rows": len(y), "loss": float(loss), "accuracy": float(accuracy)}

    def _scored(self, table: Table, notes: list[str]) -> dict[str, float] | None:
        """A target that cannot be used costs only the score."""
        outcome = self.recipe["outcome"]["columns"]
        if not outcome or not set(outcome) <= set(matching_columns(self.recipe, table)):
            return None
        try:
            rows = apply_recipe(self.recipe, table, with_target=True)
        except InputError as error:
            notes.append(f"No score: {error}")
            return None
        return self.scores(rows.x, np.asarray(rows.y))

    def predict(self, source: Any, **reading: Any) -> Predictions:
        """For a path, a data frame, a dict of columns or an array. The keywords are those of `read`."""
        if not all(np.isfinite(leaf).all() for leaf in self.params.values()):
            raise InputError("the fit diverged, so it predicts nothing; fit again with a smaller step size")
        table = read(as_columns(source), **reading, like=self.recipe)
        inputs = apply_recipe(self.recipe, table)
        scores = self._scored(table, inputs.notes)
        outputs, places = self.outputs(inputs.x), np.searchsorted(table.rows, inputs.rows)

        def in_place(values: np.ndarray, blank: Any = np.nan) -> np.ndarray:
            whole = np.full(len(table), blank)
            whole[places] = values
            return whole

        if self.kind == "least_squares":
            return Predictions(in_place(outputs), {}, table.rows, inputs.notes, scores)
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        probabilities = dict(zip(self.classes, map(in_place, odds.T / odds.sum(axis=1)), strict=True))
        labels = np.array(self.classes, object)[outputs.argmax(axis=1)]
        return Predictions(in_place(labels, None), probabilities, table.rows, inputs.notes, scores)


def score_notes(scores: dict[str, float] | None, which: str) -> list[str]:
    """
    >>> score_notes({"rows": 4, "loss": 0.5, "accuracy": 0.75}, "held out")
    ['On the 4 rows held out, the mean loss is 0.5 and the accuracy is 0.75.']
    """
    known = {_SCORES[key]: value for key, value in (scores or {}).items() if key in _SCORES and np.isfinite(value)}
    if not scores or not known:
        return []
    values = " and ".join(f"the {name} is {value:.7g}" for name, value in known.items())
    return [f"On the {counted(int(scores['rows']), 'row')} {which}, {values}."]


def as_columns(source: Any) -> Any:
    """A plain sequence of values is one column. Anything else is left for the reader."""
    if isinstance(source, list | tuple) and all(map(np.isscalar, source)):
        return [[value] for value in source]
    if getattr(source, "ndim", None) == 1 and source.dtype.kind != "V":
        if isinstance(source, np.ndarray):
            return source[:, None]
        return source.to_frame() if hasattr(source, "to_frame") else {0: source}
    return source


def load(home: Path, trust: bool = False) -> tuple[Model, dict[str, Any]]:
    """The model that `fitted.save` wrote, and the fit's summary. A formula that holds any code needs `trust`."""
    file = home / SAVED
    try:
        saved = json.loads(file.read_text("utf-8"))
        if saved["format_version"] > storage.FORMAT_VERSION:
            raise InputError(f"{file} was written by a later jaxgd; upgrade")
        recipe = saved["recipe"] if saved["format_version"] > 1 else _upgraded(saved, file)
        for formula in recipe["formula"], recipe["outcome"]["formula"]:
            if formula and not trust and (code := code_in(formula)):
                raise InputError(
                    f"{file} holds the term {code[0]!r}, which would run as Python; "
                    "give --trust if you trust whoever wrote the folder"
                )
        params = {name: np.array(saved["params"][name], float) for name in ("b", "w")}
        return Model(saved["model"], params, saved["classes"], recipe), saved
    except OSError as error:
        cause = f"{home} is a file" if os.path.isfile(home) else f"{file}: cannot read it ({error.strerror})"
        raise InputError(f"{cause}; give the folder that `jaxgd fit` wrote, and then the table") from None
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is not a saved fit ({error!r}); run `jaxgd fit` again") from None


def _upgraded(saved: dict[str, Any], file: Path) -> Recipe:
    """The recipe of version 1, which knew no units and could not make a target such as log(y) again."""
    recipe = saved["recipe"]
    if recipe["formula"] and re.search(r"\bexp10\s*\(", recipe["formula"]["terms"]):
        raise InputError(f"{file} was fitted with x¹⁰ in place of exp10(x); run `jaxgd fit` again")
    columns = [name for name in recipe["columns"] if name == recipe["target"]]
    outcome = {"columns": columns, "classes": saved["classes"], "formula": None}
    return recipe | {"degree": 1, "outcome": outcome, "format": {}, "units": {}}
