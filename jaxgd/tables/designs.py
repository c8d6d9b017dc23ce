"""`design`: from a table to the arrays that a model is fitted to, choosing what the user leaves open."""

import inspect
import re
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from jaxgd.errors import InputError, unknown
from jaxgd.signatures import public
from jaxgd.tables import formulas
from jaxgd.tables.recipes import apply_recipe, as_number, coded_columns, codes, complete_rows, expand
from jaxgd.tables.sources import read
from jaxgd.tables.table import Column, Key, Keys, Recipe, Table, fold, listed

_MODELS = ("least_squares", "logistic", "softmax")
_MAX_LEVELS = 1000
_FEW_LEVELS = 100
_MAX_DEGREE = 100
_MANY, _DATES, _TEXT = f"over {_FEW_LEVELS} labels", "dates or times", "free text"
_FIXES = {
    _MANY: "to use such a column, list it in categories",
    _TEXT: "to use such a column, list it in categories",
    _DATES: "to use them, give them as numbers, such as days since the first",
}
_POSITIVE = {"yes", "y", "true", "t", "+", "positive", "pos", "ja", "oui", "si", "sí", "wahr", "是", "да"}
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
    columns: np.ndarray | None = None  # (n, 1) or (n, 2): the numbers that powers or a formula's terms were made from
    held_out: tuple[np.ndarray, np.ndarray] | None = None  # the x and y of the rows to test on


@public
def design(
    table: Table,
    *,
    target: Key | None = None,
    features: Keys | None = None,
    formula: str | None = None,
    model: str | None = None,
    missing: str = "drop",
    degree: int = 1,
    test: float | None = None,
) -> Design:
    """Turns a table into the arrays of a model.

    Args:
        table: from `read`.
        target: the column to predict; by default the last.
        features: the columns to predict it from; by default the other useful ones.
        formula: R's notation, in place of `target` and `features`. It is run as Python code.
        model: "least_squares", "logistic" or "softmax"; by default as the target suggests.
        missing: "drop" leaves out a row that lacks a value, and "error" refuses it.
        degree: adds the powers and products of the numeric features.
        test: a share of the rows to hold out.

    Returns:
        A `Design`, with `x` of shape (n, d) and `y` of shape (n,).

    >>> from jaxgd.tables import design, read
    >>> made = design(read({"hours": [1, 2, 3, 4], "passed": ["no", "yes", "no", "yes"]}))
    >>> made.model, made.classes, made.y.tolist()
    ('logistic', ['no', 'yes'], [0, 1, 0, 1])
    """
    notes, names = list(table.notes), table.names
    left, right = ("", "") if formula is None else formulas.aliased(formula, table)
    if (right and features is not None) or (left and target is not None):
        raise InputError("the formula already names the columns; leave out target and features, or the formula")
    if not isinstance(degree, int) or not 1 <= degree <= _MAX_DEGREE:
        raise InputError(f"degree must be a whole number from 1 to {_MAX_DEGREE}, but is {degree!r}")
    if right and degree > 1:
        raise InputError("the formula already gives the terms; leave out degree, and write poly(x, 3, raw=True) in it")
    if left:
        outcome, target_name = formulas.mentioned(left, names), formulas.restored(left, names)
    else:
        outcome = [target_name := _usual_target(table) if target is None else table.find(target)]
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
        (x, feature_names), saved = expand(columns, len(used), degree), None
        notes += [f"Took {name!r} as categories, each compared with {(levels[name] or [])[0]!r}." for name in labelled]
    notes += [
        f"Took 'NA' in {name!r} as a label; set na to NA if it means missing."
        for name in labelled
        if "NA" in (levels[name] or ())
    ]
    if not feature_names:
        raise table.error("there are no features that vary; set features or formula")

    response, saved_left = (
        (used.columns[target_name], None) if outcome == [target_name] else _computed(left, names, used, outcome)
    )
    chosen = _choose_model(used, target_name, response, model)
    y, classes = response.values.copy(), []
    if chosen != "least_squares" or response.labels is not None:
        classes = _levels(used, target_name, response, notes)
        y = codes(used, target_name, response, classes).astype(float if chosen == "least_squares" else np.int64)
    notes.insert(0, _summary(target_name, target is None and not left, names[-1], chosen, model is None, classes))
    recipe = {
        "columns": names,
        "header": table.header,
        "counts_up": bool(table.columns[names[0]].counts_up()),  # as its first column does if it numbers the rows
        "target": target_name,
        "inputs": levels,
        "formula": saved,
        "degree": degree,
        "outcome": {"columns": outcome, "classes": classes, "formula": saved_left},
        "format": table.format,
        "units": {name: column.unit for name, column in used.columns.items()},
    }
    intercept = saved["intercept"] if saved else True
    dropped = len(table) - len(used)
    made = Design(x, y, intercept, chosen, target_name, feature_names, classes, used.rows, notes, recipe, dropped)
    if feature_names != inputs and len(inputs) <= 2 and not labelled:
        made = replace(made, columns=np.column_stack([columns[name].values for name in inputs]))
    return made if test is None else _split(made, test)


def _split(made: Design, share: float) -> Design:
    """Holds out a random share of the rows, the same each time. Each class and each 0/1 feature keeps a row."""
    if not 0 < share < 1:
        raise InputError(f"test must be a file or a share of the rows between 0 and 1, but is {share!r}")
    order = np.random.default_rng(0).permutation(len(made.y))
    needed = [order[column[order].argmax()] for column in made.x.T if np.isin(column, (0, 1)).all()]
    if made.classes:
        needed += list(order[np.unique(made.y[order], return_index=True)[1]])
    count, free = round(share * len(order)), order[~np.isin(order, needed)]
    if not 0 < count <= min(len(free), len(order) - 2):
        raise InputError(f"{len(order):,} rows are too few to hold out {share:g} of them; set test to another share")
    is_held = np.isin(np.arange(len(order)), free[-count:])
    kept = {
        name: value[~is_held] for name in ("x", "y", "rows", "columns") if (value := getattr(made, name)) is not None
    }
    note = f"Held out {count:,} of the {len(order):,} rows, chosen at random."
    return replace(made, **kept, held_out=(made.x[is_held], made.y[is_held]), notes=[*made.notes, note])


def read_design(source: Any, *, test: Any = None, **options: Any) -> Design:
    """`read` and then `design`, with the keywords of both. `test` may also be another table, which is read alike."""
    choosing = {key: options.pop(key) for key in inspect.unwrap(design).__kwdefaults__ if key in options}
    is_share = test is None or isinstance(test, int | float)
    made = design(read(source, **options), **choosing, test=test if is_share else None)
    if not is_share:
        shared = {key: value for key, value in options.items() if key not in ("sheet", "categories", "skip_rows")}
        rows = apply_recipe(made.recipe, read(test, **shared, like=made.recipe), with_target=True)
        name = test if isinstance(test, str | PathLike) else "the test table"
        notes = made.notes + [f"In {name}: {note}" for note in rows.notes]
        made = replace(made, held_out=(rows.x, np.asarray(rows.y)), notes=notes)
    pa.default_memory_pool().release_unused()  # the table's
    return made


def _usual_target(table: Table) -> str:
    """The last column, unless it is an x and another is y."""
    has_x_last = re.fullmatch(r"x\d*", fold(table.names[-1]))
    return next((name for name in table.names if has_x_last and fold(name) == "y"), table.names[-1])


def _check_target(table: Table, outcome: list[str], guessed: bool) -> None:
    for name in outcome:
        empty = np.isnan(table.columns[name].values).mean()
        if empty == 1 or (guessed and empty > 0.5):
            raise table.error("the target is mostly empty; set target to the column to predict", column=name)
        if guessed and len(table.columns) > 2 and table.numbers_the_rows(name):
            raise table.error("the last column holds row numbers; set target to the column to predict", column=name)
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


def _computed(left: str, names: list[str], table: Table, outcome: list[str]) -> tuple[Column, Recipe]:
    """A target such as log(y), and how to make it again."""
    if any(table.columns[name].labels is not None for name in outcome):
        raise InputError("a target of labels must stand alone on the left of the formula")
    values, _, saved = formulas.learn(f"0 + {left}", names, table, {name: table.columns[name] for name in outcome})
    if values.shape[1] != 1:
        raise InputError("the left of the formula must be one column, such as y or log(y)")
    return Column(values[:, 0]), saved


def _summary(target: str, guessed_target: bool, last: str, model: str, guessed_model: bool, classes: list[str]) -> str:
    which = f"The target is {target!r}"
    if guessed_target:
        which += ", the last column (set target for another)" if target == last else " (set target for another)"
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
        elif len(table.columns) > 2 and table.numbers_the_rows(name):
            unfit.setdefault("row numbers", []).append(name)
        elif kind := _unlike_categories(table, name):
            unfit.setdefault(kind, []).append(name)
        elif name not in table.categories and _is_constant(table.columns[name]):
            unfit.setdefault("constant", []).append(name)
    for why, out in unfit.items():
        notes.append(f"Left out {listed(out)} ({why}); {_FIXES.get(why, 'set features to choose')}.")
    left_out = {name for out in unfit.values() for name in out}
    useful = [name for name in names if name not in left_out]
    first = table.names[0]
    if (
        not table.header
        and first in useful
        and len(useful) > 1
        and len(table) >= 10
        and table.columns[first].could_be_ids()
    ):
        notes.append(f"Took {first!r} as a feature; if its whole numbers are ids, set features to leave it out.")
    return useful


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
    if column.is_ordered:
        return sorted(found, key=column.labels.index)
    if all(as_number(label) is not None for label in found):
        return sorted(found, key=lambda label: (as_number(label), label))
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
