"""`design`: from a table to the arrays that a model is fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from jaxgd.errors import InputError
from jaxgd.tables import choices, formulas
from jaxgd.tables.recipes import Recipe, coded_columns, codes, complete_rows, indicators
from jaxgd.tables.sources import read
from jaxgd.tables.table import Column, Key, Keys, Table, listed


@dataclass(frozen=True, eq=False)
class Design:
    """A table as arrays, with what was chosen on the way."""

    x: np.ndarray  # (n, d) float64, with no column for the intercept
    y: np.ndarray  # (n,) float64 for least squares, else indices into `classes`
    intercept: bool
    model: str
    target: str
    features: list[str]
    classes: list[str]  # empty where the target is a quantity
    rows: np.ndarray  # the source's number for each row of `x`
    notes: list[str]
    recipe: Recipe
    dropped: int  # rows, for missing values


def design(
    table: Table,
    *,
    target: Key | None = None,
    features: Keys | None = None,
    formula: str | None = None,
    model: str | None = None,
    missing: str = "drop",
) -> Design:
    """Arrays for fitting `target` (the last column) on `features` (the other useful ones), or a `formula`.

    >>> made = design(read({"hours": [1, 2, 3, 4], "passed": ["no", "yes", "no", "yes"]}))
    >>> made.model, made.classes, made.y.tolist()
    ('logistic', ['no', 'yes'], [0, 1, 0, 1])
    """
    notes, names = list(table.notes), table.names
    left, right = ("", "") if formula is None else formulas.aliased(formula, table)
    if (right and features is not None) or (left and target is not None):
        raise InputError("the formula already names the columns; leave out target and features, or the formula")
    if left:
        outcome, target_name = formulas.mentioned(left, names), formulas.restored(left, names)
    else:
        outcome = [target_name := names[-1] if target is None else table.find(target)]
    _check_target(table, outcome, guessed=target is None and not left)

    def others() -> list[str]:
        useful = choices.useful_columns(table, [name for name in names if name not in outcome], notes)
        if not useful:
            raise table.error(" ".join([f"no column is left to explain {target_name!r}.", *notes]))
        return useful

    if right:
        right, inputs = formulas.resolve(right, names, others)
    else:
        inputs = others() if features is None else table.find_all(features)
    if features is not None or right:
        _check_inputs(table, inputs, outcome, right)

    used = complete_rows(table, list(dict.fromkeys(inputs + outcome)), table.categories, missing, notes, "Dropped")
    labelled = [name for name in inputs if used.columns[name].labels is not None or name in table.categories]
    levels = dict.fromkeys(inputs) | {x: choices.levels(used, x, used.columns[x], notes) for x in labelled}
    columns = coded_columns(used, levels)
    if right:
        x, feature_names, saved = formulas.learn(right, names, used, columns)
    else:
        (x, feature_names), saved = indicators(columns, len(used)), None
        notes += [f"Took {name!r} as categories, each compared with {(levels[name] or [])[0]!r}." for name in labelled]
    if not feature_names:
        raise table.error("there are no features that vary; set features or formula")

    response = used.columns[target_name] if outcome == [target_name] else _computed(left, names, used, outcome)
    chosen = choices.choose_model(used, target_name, response, model)
    y, classes = response.values.copy(), []
    if chosen != "least_squares" or response.labels is not None:
        classes = choices.levels(used, target_name, response, notes)
        y = codes(used, target_name, response, classes).astype(float if chosen == "least_squares" else np.int64)
    notes.insert(0, _summary(target_name, target is None and not left, chosen, model is None, classes))
    recipe = {
        "columns": names,
        "header": table.header,
        "target": target_name,
        "inputs": levels,
        "formula": saved,
    }
    intercept = saved["intercept"] if saved else True
    dropped = len(table) - len(used)
    return Design(x, y, intercept, chosen, target_name, feature_names, classes, used.rows, notes, recipe, dropped)


def read_design(source: Any, **options: Any) -> Design:
    """`read` and then `design`, with the keywords of both. The table's memory is handed back."""
    choosing = {key: options.pop(key) for key in design.__kwdefaults__ or () if key in options}
    made = design(read(source, **options), **choosing)
    pa.default_memory_pool().release_unused()
    return made


def _check_target(table: Table, outcome: list[str], guessed: bool) -> None:
    for name in outcome:
        empty = np.isnan(table.columns[name].values).mean()
        if empty == 1 or (guessed and empty > 0.5):
            raise table.error("the target is mostly empty; set target to the column to predict", column=name)
        if kind := choices.unlike_categories(table, name):
            fix = "set target to the column to predict, or list this one in categories"
            raise table.error(f"the target holds {kind}, not numbers or a few classes; {fix}", column=name)


def _check_inputs(table: Table, inputs: list[str], outcome: list[str], terms: str) -> None:
    for name in inputs:
        if [name] == outcome:
            raise table.error("the target cannot also be a feature; set target to another column", column=name)
        kind = choices.unlike_categories(table, name)
        if kind and kind != choices.MANY and f"C(_c{table.names.index(name)}_" not in terms:
            raise table.error(f"it holds {kind}; leave it out or, {choices.FIXES[kind]}", column=name)


def _computed(left: str, names: list[str], table: Table, outcome: list[str]) -> Column:
    """A target such as log(y)."""
    if any(table.columns[name].labels is not None for name in outcome):
        raise InputError("a target of labels must stand alone on the left of the formula")
    values = formulas.learn(f"0 + {left}", names, table, {name: table.columns[name] for name in outcome})[0]
    if values.shape[1] != 1:
        raise InputError("the left of the formula must be one column, such as y or log(y)")
    return Column(values[:, 0])


def _summary(target: str, guessed_target: bool, model: str, guessed_model: bool, classes: list[str]) -> str:
    which = f"The target is {target!r}"
    if guessed_target:
        which += ", the last column (set target for another)"
    hint = " (set model for another)" if guessed_model else ""
    holds = "numbers"
    if classes:
        two = f"two values, with {classes[1]!r} as 1 and {classes[0]!r} as 0"
        holds = two if len(classes) == 2 else f"{len(classes)} classes ({listed(classes)})"
    return f"{which}. It holds {holds}, and the model is {model}{hint}."
