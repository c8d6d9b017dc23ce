"""A recipe is plain JSON that says how columns become features. Fitting and predicting both follow it."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import combinations_with_replacement

import numpy as np

from jaxgd.errors import unknown
from jaxgd.signatures import public
from jaxgd.tables import formulas
from jaxgd.tables.cells import looks_numeric
from jaxgd.tables.table import Column, Recipe, Table, check_size, counted, fold, listed


@dataclass(frozen=True, eq=False)
class Inputs:
    """The features of a new table. `rows` holds the source's number for each row of `x`."""

    x: np.ndarray
    rows: np.ndarray
    notes: list[str]
    y: np.ndarray | None = None  # as in a `Design`, if it was asked for


def _stray_message(cell: str) -> str:
    if looks_numeric(cell):
        return f"{cell!r} is not written like the other numbers; correct it, or set decimal"
    return f"{cell!r} is not a number; correct it, write NA if it is missing, or list a column of labels in categories"


def complete_rows(
    table: Table, names: list[str], labelled: Collection[str], missing: str, notes: list[str], outcome: str
) -> Table:
    """The columns `names`, checked, without the rows that lack a value. The note on those begins with `outcome`."""
    if missing not in ("drop", "error"):
        raise unknown("value of missing", missing, ["drop", "error"])
    gaps, gappy = np.zeros(len(table), bool), []
    for name in names:
        column = table.columns[name]
        if column.stray is not None and column.labels and name not in labelled:
            raise table.error(_stray_message(column.labels[int(column.values[column.stray])]), column.stray, name)
        if np.isfinite(column.values).all():
            continue
        if (infinite := np.isinf(column.values)).any():
            raise table.error("the number is infinite; correct it or empty the cell", infinite.argmax(), name)
        absent = np.isnan(column.values)
        if missing == "error":
            raise table.error('the value is missing; fill it in, or set missing to "drop"', absent.argmax(), name)
        gaps |= absent
        gappy.append(name)
    if gaps.all():
        raise table.error(f"every row lacks a value in {listed(gappy)}; fill them in, or use other columns")
    if gappy:
        notes.append(
            f"{outcome} {counted(int(gaps.sum()), 'row')} of {len(table):,}, for missing values in "
            f"{listed(gappy)}: {listed(table.rows[gaps][:9].tolist())}."
        )
    kept = ~gaps if gappy else slice(None)
    return replace(table, columns={name: table.columns[name].take(kept) for name in names}, rows=table.rows[kept])


def as_number(label: str) -> Decimal | None:
    """Exactly, so that long ids stay apart."""
    return Decimal(label.replace(",", ".")) if re.fullmatch(r"[-+]?\d+([.,]\d+)?", label) else None


def _spelling(label: str) -> str | Decimal:
    """Equal for "Yes" and "YES", and for "01" and "1"."""
    return fold(label) if (number := as_number(label)) is None else number


def codes(table: Table, name: str, column: Column, levels: list[str]) -> np.ndarray:
    """Each cell's index in `levels`."""
    column = column.labelled()
    exact = {level: code for code, level in enumerate(levels)}
    uses = Counter(map(_spelling, levels))
    alike = {_spelling(level): code for level, code in exact.items() if uses[_spelling(level)] == 1}
    labels = column.labels or ()
    found = np.array([exact.get(label, alike.get(_spelling(label), -1)) for label in labels])
    result = found[column.values.astype(int)]
    if result[at := result.argmin()] < 0:
        label = labels[int(column.values[at])]
        raise table.error(f"the fit never saw the category {label!r}; it knows {listed(levels)}", at, name)
    return result


def coded_columns(table: Table, inputs: dict[str, list[str] | None]) -> dict[str, Column]:
    """The recipe's input columns: numbers as they are, and labels coded by their levels."""
    columns = {}
    for name, levels in inputs.items():
        column = table.columns[name]
        if levels is None and column.labels is not None:
            cell = column.labels[int(column.values[0])]
            raise table.error(f"{cell!r} is not a number, and the fit had numbers here; correct it", 0, name)
        columns[name] = column if levels is None else Column(codes(table, name, column, levels), levels)
    return columns


def expand(columns: dict[str, Column], rows: int, degree: int) -> tuple[np.ndarray, list[str]]:
    """Numbers as they are, a 0/1 column for each label but the first, and the numbers' products up to `degree`."""
    names = [
        feature
        for name, column in columns.items()
        for feature in ([name] if column.labels is None else [f"{name}[{x}]" for x in column.labels[1:]])
    ]
    numeric = [name for name, column in columns.items() if column.labels is None]
    width = len(names) + math.comb(len(numeric) + degree, degree) - 1 - len(numeric)
    check_size("with a column for each category and power, the table", rows, width)
    x = np.empty((rows, width), order="F")
    slots = iter(x.T)
    for column in columns.values():
        if column.labels is None:
            next(slots)[:] = column.values
        for code in range(1, len(column.labels or ())):
            next(slots)[:] = column.values == code
    for order in range(2, degree + 1):
        for powers in map(Counter, combinations_with_replacement(numeric, order)):
            with np.errstate(over="ignore", invalid="ignore"):  # the fit refuses a column that large
                next(slots)[:] = math.prod(columns[name].values ** power for name, power in powers.items())
            names.append("*".join(name if power == 1 else f"{name}^{power}" for name, power in powers.items()))
    return x, names


def features_of(recipe: Recipe, table: Table) -> np.ndarray:
    """From complete rows under the fit's names."""
    columns = coded_columns(table, recipe["inputs"])
    if recipe["formula"]:
        return formulas.replay(recipe["formula"], table, columns)
    return expand(columns, len(table), recipe["degree"])[0]


def matching_columns(recipe: Recipe, table: Table) -> dict[str, str]:
    """The table's name for each of the fit's columns that it has. Without a header on both sides, by position."""
    fitted, given = recipe["columns"], table.names
    if table.header and (recipe["header"] or set(given) <= set(fitted)):
        outcome = [name for name in recipe["outcome"]["columns"] if fold(name) in map(fold, given)]
        return {name: table.find(name, by_position=False) for name in (*recipe["inputs"], *outcome)}
    inputs = [name for name in fitted if name in recipe["inputs"]]
    if len(given) > len(inputs) and table.header and table.numbers_the_rows(given[0]):
        given = given[1:]
    elif len(given) > len(inputs) and _is_first_column_in_doubt(recipe, table):
        fix = f"keep only the fit's inputs, or name them {listed(inputs)}"
        raise table.error(f"the columns go by position, and {given[0]!r} may be an id or an input; {fix}")
    for names in fitted, [name for name in fitted if name != recipe["target"]], inputs:
        if len(names) == len(given):
            return dict(zip(names, given, strict=True))
    raise table.error(f"it has {counted(len(table.columns), 'column')}; the fit needs {listed(inputs)}")


def _is_first_column_in_doubt(recipe: Recipe, table: Table) -> bool:
    """Whether a table that goes by position may have gained a column of ids, or lost the one that the fit's had."""
    fitted, first = recipe["columns"], table.columns[table.names[0]]
    if fitted[0] not in (*recipe["inputs"], recipe["target"]):
        # With a column fewer, it may lack the row numbers or the target.
        return len(table.columns) == len(fitted) - 1 and recipe.get("counts_up", False) and not first.counts_up()
    if table.header:
        return fitted[0] in recipe["inputs"] and first.could_be_ids()
    return len(table) > 1 and first.values[0] in (0, 1) and first.counts_up() and not recipe.get("counts_up", True)


def _check_units(recipe: Recipe, table: Table) -> None:
    """A currency sign may be left off, but 0.12 where the fit had 12% may mean either."""
    for name, column in table.columns.items():
        fitted = recipe["units"].get(name, column.unit)
        if (
            column.labels is None
            and fitted != column.unit
            and ("%" in fitted + column.unit or (fitted and column.unit))
        ):
            here, there = (f"are in {unit}" if unit else "have no sign" for unit in (column.unit, fitted))
            raise table.error(f"its numbers {here}, and the fit's {there}; write them as the fit's are", column=name)


@public
def apply_recipe(recipe: Recipe, table: Table, *, missing: str = "drop", with_target: bool = False) -> Inputs:
    """The features of a new table, and `with_target` its target, made as `design` made them for the fit.

    Args:
        recipe: a `Design`'s.
        table: from `read(source, like=recipe)`.
        missing: as for `design`.
        with_target: whether to read the target too.

    Returns:
        `x`, of shape (n, d); `y`, or None; `rows`, the source's number for each row; and `notes`.

    >>> from jaxgd.tables import apply_recipe, design, read
    >>> recipe = design(read({"x": [1, 2, 3, 5], "y": [2.5, 4, 7, 9]}), degree=2).recipe
    >>> apply_recipe(recipe, read({"x": [4]}, like=recipe)).x.tolist()
    [[4.0, 16.0]]
    """
    notes, inputs, outcome = list(table.notes), recipe["inputs"], recipe["outcome"]
    matches = matching_columns(recipe, table)
    if not (table.header and recipe["header"]) and len(table.columns) > len(inputs):
        places = ", ".join(str(table.names.index(matches[name]) + 1) for name in list(inputs)[:8])
        notes.append(f"Without names on both sides, took {listed(inputs)} from column {places}.")
    needed = list(dict.fromkeys([*inputs, *outcome["columns"]] if with_target else inputs))
    if lacking := [name for name in needed if name not in matches]:
        raise table.error(f"it lacks the target, {listed(lacking)}; add that column")
    table = replace(table, columns={name: table.columns[matches[name]] for name in needed})
    labelled = [name for name in needed if inputs.get(name) or (name not in inputs and outcome["classes"])]
    table = complete_rows(table, needed, labelled, missing, notes, "No prediction on")
    _check_units(recipe, table)
    return Inputs(features_of(recipe, table), table.rows, notes, _target(outcome, table) if with_target else None)


def _target(outcome: Recipe, table: Table) -> np.ndarray:
    name, classes = outcome["columns"][0], outcome["classes"]
    if outcome["formula"]:
        columns = coded_columns(table, dict.fromkeys(outcome["columns"]))
        table = replace(table, columns={name: Column(formulas.replay(outcome["formula"], table, columns)[:, 0])})
    return coded_columns(table, {name: classes or None})[name].values
