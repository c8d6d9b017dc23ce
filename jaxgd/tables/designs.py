"""`design`: from a table to the arrays that a model is fitted to, choosing what the user leaves open."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from jaxgd.errors import InputError, unknown
from jaxgd.tables import formulas
from jaxgd.tables.recipes import Recipe, coded_columns, codes, complete_rows, indicators
from jaxgd.tables.sources import read
from jaxgd.tables.table import Column, Key, Keys, Table, fold, listed

_MODELS = ("least_squares", "logistic", "softmax")
_MAX_LEVELS = 1000
_FEW_LEVELS = 100
_MANY, _DATES, _TEXT = f"over {_FEW_LEVELS} labels", "dates or times", "free text"
_FIXES = {
    _MANY: "to use such a column, list it in categories",
    _TEXT: "to use such a column, list it in categories",
    _DATES: "to use them, give them as numbers, such as days since the first",
}
_POSITIVE = {"yes", "y", "true", "t", "+", "positive", "pos", "ja", "oui", "si", "sí", "wahr", "是", "да"}
_ROW_NAME = re.compile(
    r"(?i:column1|unnamed: 0|#|no\.?|nr\.?|idx|index|obs|row[ _.]?(names?|num|number)?|(.*[ _.])?id)"
    r"|.*[a-z]I[dD]|序号|编号|序號|編號"
)
_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}(-\d\d|年.*)|(\d\d?\.?[- ])?[^\W\d]{3,9}\.?[- ](\d\d?,? )?\d{4}"
_DATE = re.compile(rf"({_DAY})?([ T]?\d\d?:\d\d.*)?")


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
        useful = _useful_columns(table, [name for name in names if name not in outcome], notes)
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
    levels = dict.fromkeys(inputs) | {x: _levels(used, x, used.columns[x], notes) for x in labelled}
    columns = coded_columns(used, levels)
    if right:
        x, feature_names, saved = formulas.learn(right, names, used, columns)
    else:
        (x, feature_names), saved = indicators(columns, len(used)), None
        notes += [f"Took {name!r} as categories, each compared with {(levels[name] or [])[0]!r}." for name in labelled]
    if not feature_names:
        raise table.error("there are no features that vary; set features or formula")

    response = used.columns[target_name] if outcome == [target_name] else _computed(left, names, used, outcome)
    chosen = _choose_model(used, target_name, response, model)
    y, classes = response.values.copy(), []
    if chosen != "least_squares" or response.labels is not None:
        classes = _levels(used, target_name, response, notes)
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
        if kind := _unlike_categories(table, name):
            fix = "set target to the column to predict, or list this one in categories"
            raise table.error(f"the target holds {kind}, not numbers or a few classes; {fix}", column=name)


def _check_inputs(table: Table, inputs: list[str], outcome: list[str], terms: str) -> None:
    for name in inputs:
        if [name] == outcome:
            raise table.error("the target cannot also be a feature; set target to another column", column=name)
        kind = _unlike_categories(table, name)
        if kind and kind != _MANY and f"C(_c{table.names.index(name)}_" not in terms:
            raise table.error(f"it holds {kind}; leave it out or, {_FIXES[kind]}", column=name)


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


def _unlike_categories(table: Table, name: str) -> str | None:
    """What a column holds if its labels are too many, or repeat too seldom, to be categories."""
    column = table.columns[name]
    if column.labels is None or column.stray is not None or name in table.categories:
        return None
    tally = column.tally()
    distinct, cells = len(set(map(fold, tally))), tally.total()
    is_rare = distinct > max(cells / 2, 5) or distinct == cells > 2
    if not is_rare and distinct <= _FEW_LEVELS:
        return None
    first = list(tally)[:_FEW_LEVELS]
    if 2 * sum(bool(_DATE.fullmatch(label)) for label in first) > len(first):
        return _DATES
    return _TEXT if is_rare or distinct > _MAX_LEVELS else _MANY


def _numbers_the_rows(table: Table, name: str) -> bool:
    """The name must say so too: a column `x` that runs 1, 2, 3 is data."""
    values = table.columns[name].values
    if not _ROW_NAME.fullmatch(name) or table.columns[name].labels is not None or len(table.columns) < 3:
        return False
    if not table.header:
        return len(values) >= 10 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    return bool((values == values.round()).all()) and len(np.unique(values)) == len(values)


def _is_constant(column: Column) -> bool:
    if column.labels is not None:
        return len(set(map(fold, column.tally()))) < 2
    return not np.fmin.reduce(column.values) < np.fmax.reduce(column.values)


def _useful_columns(table: Table, names: list[str], notes: list[str]) -> list[str]:
    """Those of `names` that can explain something. The others are named in `notes`."""
    unfit: dict[str, list[str]] = {}
    for name in names:
        if 2 * np.isnan(table.columns[name].values).sum() > len(table):
            unfit.setdefault("mostly empty", []).append(name)
        elif _numbers_the_rows(table, name):
            unfit.setdefault("row numbers", []).append(name)
        elif kind := _unlike_categories(table, name):
            unfit.setdefault(kind, []).append(name)
        elif name not in table.categories and _is_constant(table.columns[name]):
            unfit.setdefault("constant", []).append(name)
    for why, out in unfit.items():
        notes.append(f"Left out {listed(out)} ({why}); {_FIXES.get(why, 'set features to choose')}.")
    left_out = {name for out in unfit.values() for name in out}
    return [name for name in names if name not in left_out]


def _levels(table: Table, name: str, column: Column, notes: list[str]) -> list[str]:
    """A column's labels in order, the baseline first. Each has its commonest spelling, and of equals the tidiest."""
    tally = column.tally()
    spellings: dict[str, list[str]] = {}
    for label in sorted(tally, key=lambda x: (-tally[x], len(x), x.islower(), x.isupper(), x)):
        spellings.setdefault(label if name in table.categories else fold(label), []).append(label)
    if len(spellings) > _MAX_LEVELS:
        message = f"it has {len(spellings):,} categories and the limit is {_MAX_LEVELS:,}; group them"
        raise table.error(message, column=name)
    if merged := next((group for group in spellings.values() if len(group) > 1), None):
        notes.append(f"Took {listed(merged)} in {name!r} as one label; list it in categories to part them.")
    found = [group[0] for group in spellings.values()]
    if column.labels is None:
        return sorted(found, key=float)
    return sorted(found, key=lambda label: (len(found) == 2 and fold(label) in _POSITIVE, fold(label), label))


def _choose_model(table: Table, name: str, target: Column, model: str | None) -> str:
    """Two values: logistic. More labels: softmax. Other numbers: least squares."""
    if model is not None and model not in _MODELS:
        raise unknown("model", model, _MODELS)
    if _is_constant(target):
        raise table.error("the target is the same in every row; set target to another column", column=name)
    is_text = target.labels is not None
    if is_text:
        two = len({label if name in table.categories else fold(label) for label in target.tally()}) == 2
    else:
        two = bool(((target.values == target.values.min()) | (target.values == target.values.max())).all())
    if model == "logistic" and not two:
        other = "softmax" if is_text else "least_squares or softmax"
        raise table.error(f"logistic needs two values and this has more; set model to {other}", column=name)
    if model == "least_squares" and is_text and not two:
        raise table.error("least_squares needs numbers and this has labels; set model to softmax", column=name)
    return model or ("logistic" if two else "softmax" if is_text or name in table.categories else _MODELS[0])
