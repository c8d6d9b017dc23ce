"""What is chosen for the user: the columns worth using, the order of labels, and the model."""

import re

import numpy as np

from jaxgd.errors import unknown
from jaxgd.tables.cells import looks_numeric
from jaxgd.tables.table import Column, Table, fold, listed

MODELS = ("least_squares", "logistic", "softmax")
MAX_LEVELS = 1000

_FEW_LEVELS = 100
MANY, _DATES, _TEXT = f"over {_FEW_LEVELS} labels", "dates or times", "free text"
FIXES = {
    MANY: "to use such a column, list it in categories",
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


def unlike_categories(table: Table, name: str) -> str | None:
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
    return _TEXT if is_rare or distinct > MAX_LEVELS else MANY


def _numbers_the_rows(table: Table, name: str) -> bool:
    """The name must say so too: a column `x` that runs 1, 2, 3 is data."""
    values = table.columns[name].values
    if not _ROW_NAME.fullmatch(name) or table.columns[name].labels is not None or len(table.columns) < 3:
        return False
    if not table.header:
        return len(values) >= 10 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    return bool((values == values.round()).all()) and len(np.unique(values)) == len(values)


def is_constant(column: Column) -> bool:
    if column.labels is not None:
        return len(set(map(fold, column.tally()))) < 2
    return not np.fmin.reduce(column.values) < np.fmax.reduce(column.values)


def useful_columns(table: Table, names: list[str], notes: list[str]) -> list[str]:
    """Those of `names` that can explain something. The others are named in `notes`."""
    unfit: dict[str, list[str]] = {}
    for name in names:
        if 2 * np.isnan(table.columns[name].values).sum() > len(table):
            unfit.setdefault("mostly empty", []).append(name)
        elif _numbers_the_rows(table, name):
            unfit.setdefault("row numbers", []).append(name)
        elif kind := unlike_categories(table, name):
            unfit.setdefault(kind, []).append(name)
        elif name not in table.categories and is_constant(table.columns[name]):
            unfit.setdefault("constant", []).append(name)
    for why, out in unfit.items():
        notes.append(f"Left out {listed(out)} ({why}); {FIXES.get(why, 'set features to choose')}.")
    left_out = {name for out in unfit.values() for name in out}
    return [name for name in names if name not in left_out]


def levels(table: Table, name: str, column: Column, notes: list[str]) -> list[str]:
    """A column's labels in order, the baseline first. Each has its commonest spelling, and of equals the tidiest."""
    tally = column.tally()
    spellings: dict[str, list[str]] = {}
    for label in sorted(tally, key=lambda x: (-tally[x], len(x), x.islower(), x.isupper(), x)):
        spellings.setdefault(label if name in table.categories else fold(label), []).append(label)
    if len(spellings) > MAX_LEVELS:
        message = f"it has {len(spellings):,} categories and the limit is {MAX_LEVELS:,}; group them"
        raise table.error(message, column=name)
    if merged := next((group for group in spellings.values() if len(group) > 1), None):
        notes.append(f"Took {listed(merged)} in {name!r} as one label; list it in categories to part them.")
    found = [group[0] for group in spellings.values()]
    if column.labels is None:
        return sorted(found, key=float)
    return sorted(found, key=lambda label: (len(found) == 2 and fold(label) in _POSITIVE, fold(label), label))


def choose_model(table: Table, name: str, target: Column, model: str | None) -> str:
    """Two values: logistic. More labels: softmax. Other numbers: least squares."""
    if model is not None and model not in MODELS:
        raise unknown("model", model, MODELS)
    if is_constant(target):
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
    return model or ("logistic" if two else "softmax" if is_text or name in table.categories else MODELS[0])


def stray_message(cell: str) -> str:
    if looks_numeric(cell):
        return f"{cell!r} is not written like the other numbers; correct it, or set decimal"
    return f"{cell!r} is not a number; correct it, write NA if it is missing, or list a column of labels in categories"
