"""A recipe is plain JSON that says how columns become features. Fitting and predicting both follow it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.tables import formulas
from jaxgd.tables.cells import looks_numeric
from jaxgd.tables.table import Column, Table, check_size, counted, fold, listed

Recipe = dict[str, Any]


class MissingValueError(InputError):
    def __init__(self, place: str) -> None:
        super().__init__(f'{place}: the value is missing; fill it in, or set missing to "drop"')
        self.place = place


@dataclass(frozen=True, eq=False)
class Inputs:
    """The features of a new table. `rows` holds the source's number for each row of `x`."""

    x: np.ndarray
    rows: np.ndarray
    notes: list[str]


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
            raise MissingValueError(table.place(absent.argmax(), name))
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


def _spelling(label: str) -> str | float:
    """Equal for "Yes" and "YES", and for "01" and "1"."""
    return float(label) if label.isascii() and label.replace(".", "", 1).isdigit() else fold(label)


def codes(table: Table, name: str, column: Column, levels: list[str]) -> np.ndarray:
    """Each cell's index in `levels`."""
    column = column.labelled()
    exact = {level: code for code, level in enumerate(levels)}
    alike = {_spelling(level): code for level, code in exact.items()}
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


def indicators(columns: dict[str, Column], rows: int) -> tuple[np.ndarray, list[str]]:
    """Numbers as they are, and a 0/1 column for each label but the first."""
    names = [
        feature
        for name, column in columns.items()
        for feature in ([name] if column.labels is None else [f"{name}[{x}]" for x in column.labels[1:]])
    ]
    check_size("with a column for each category, the table", rows, len(names))
    x = np.empty((rows, len(names)), order="F")
    slots = iter(x.T)
    for column in columns.values():
        if column.labels is None:
            next(slots)[:] = column.values
        for code in range(1, len(column.labels or ())):
            next(slots)[:] = column.values == code
    return x, names


def _line_up(recipe: Recipe, table: Table) -> Table:
    """The table under the fit's names. Without a header on both sides, columns go by position."""
    inputs, fitted = recipe["inputs"], recipe["columns"]
    if table.header and recipe["header"]:
        return replace(table, columns={name: table.columns[table.find(name, by_position=False)] for name in inputs})
    orders = fitted, [x for x in fitted if x != recipe["target"]], [x for x in fitted if x in inputs]
    for names in orders:
        if len(names) == len(table.columns):
            return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
    raise table.error(f"it has {counted(len(table.columns), 'column')}; the fit needs {listed(orders[2])}")


def apply_recipe(recipe: Recipe, table: Table, *, missing: str = "drop") -> Inputs:
    """The features of a new table, made as `design` made them for the table that was fitted."""
    notes = list(table.notes)
    inputs = recipe["inputs"]
    labelled = [name for name, levels in inputs.items() if levels is not None]
    table = complete_rows(_line_up(recipe, table), list(inputs), labelled, missing, notes, "No prediction on")
    columns = coded_columns(table, inputs)
    if recipe["formula"]:
        return Inputs(formulas.replay(recipe["formula"], table, columns), table.rows, notes)
    return Inputs(indicators(columns, len(table))[0], table.rows, notes)
