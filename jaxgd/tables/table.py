"""A table in memory: named columns of numbers or of labels, and where each row came from."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxgd.errors import InputError, unknown

MAX_BYTES = 4 * 10**9
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000

Key = str | int
Keys = Key | Sequence[Key]
Recipe = dict[str, Any]  # plain JSON that says how a table was read, and how its columns became features

_ROW_NAME = re.compile(
    r"(?i:column1|unnamed: 0|#|idx|index|obs|row[ _.]?(names?|num|number)?|(.*[ _.])?(id|no\.?|nr\.?))"
    r"|.*[a-z]I[dD]|序号|编号|序號|編號"
)


def fold(text: str) -> str:
    """The same string for spellings that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def counted(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(items: Iterable[object], most: int = 8) -> str:
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (", …" if len(shown) > most else "")


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds {size / 1e9:.1f} GB and the limit is {MAX_BYTES / 1e9:g} GB; use fewer rows")


def check_size(what: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{what} has {rows:,} rows of {columns:,} columns; the limits are {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells, so use fewer"
        )


@dataclass(frozen=True)
class Reading:
    """The options of `read`, as its parsers take them."""

    header: bool | None
    delimiter: str | None
    decimal: str | None
    skip_rows: int
    na: list[str]
    like: Recipe  # empty unless the rows are new ones for a fit
    # The columns to take as labels, as they are written, each with its labels in the fit if there is one.
    labelled: Mapping[str, Sequence[str] | None] = field(default_factory=dict)

    @property
    def fitted(self) -> dict[str, Any]:
        """The `format` of the fit's table."""
        return self.like.get("format", {})


@dataclass(frozen=True, eq=False)
class Column:
    """float64 `values`, NaN where missing. With `labels`, the values are indices into them."""

    values: np.ndarray
    labels: Sequence[str] | None = None
    stray: int | None = None  # in a column of mostly numbers, the first cell that is not one
    unit: str = ""  # the currency or percent sign of its numbers
    is_ordered: bool = False  # whether the user declared the order of `labels`

    def could_be_ids(self) -> bool:
        values = self.values[~np.isnan(self.values)]
        return self.labels is None and bool((values == values.round()).all()) and len(np.unique(values)) == len(values)

    def counts_up(self) -> bool:
        """Whether it holds whole numbers that rise by one from row to row."""
        return self.labels is None and self.values[0] % 1 == 0 and bool((np.diff(self.values) == 1).all())

    def take(self, rows: np.ndarray | slice) -> "Column":
        return Column(self.values[rows], self.labels, None, self.unit, self.is_ordered)

    def labelled(self) -> "Column":
        """The column with each distinct number as a label."""
        if self.labels is not None:
            return Column(self.values, self.labels)
        distinct, codes = np.unique(self.values, return_inverse=True)
        labels = [repr(value + 0).removesuffix(".0") for value in distinct[~np.isnan(distinct)].tolist()]
        return Column(np.where(np.isnan(self.values), np.nan, codes), labels)

    def tally(self) -> Counter[str]:
        """How often each label occurs."""
        column = self.labelled()
        counts = np.bincount(column.values[~np.isnan(column.values)].astype(int)).tolist()
        return Counter({label: n for label, n in zip(column.labels or (), counts, strict=False) if n})


@dataclass(frozen=True, eq=False)
class Table:
    """What `read` returns. `rows` holds each row's number in the source, counted from 1."""

    source: str
    columns: dict[str, Column]
    rows: np.ndarray
    header: bool
    categories: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)
    format: dict[str, Any] = field(default_factory=dict)  # its delimiter, decimal mark and `na`, for the recipe

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def __len__(self) -> int:
        return len(self.rows)

    def numbers_the_rows(self, name: str) -> bool:
        """The name must say so too: a column `x` that runs 1, 2, 3 is data."""
        column = self.columns[name]
        if not _ROW_NAME.fullmatch(name) or not column.could_be_ids():
            return False
        return self.header or (column.values[0] in (0, 1) and column.counts_up() and len(self) >= 10)

    def find(self, key: Key, by_position: bool = True) -> str:
        """The column that `key` means: a name, in any letter case, or else a position from 1."""
        if isinstance(key, str) and key in self.columns:
            return key
        alike = [name for name in self.columns if fold(name) == fold(str(key))]
        if len(alike) == 1 and isinstance(key, str):
            return alike[0]
        positions = {str(position): name for position, name in enumerate(self.columns, 1)}
        if by_position and (name := positions.get(str(key).strip())):
            return name
        raise self.error(str(unknown("column", key, self.columns)))

    def find_all(self, keys: Keys) -> list[str]:
        """The columns in a list, or in one string with commas between them."""
        if isinstance(keys, str):
            keys = [keys] if keys in self.columns else keys.split(",")
        return list(dict.fromkeys(map(self.find, [keys] if isinstance(keys, int) else keys)))

    def error(self, message: str, at: int | np.integer | None = None, column: str | None = None) -> InputError:
        """An error that names the source, the row of index `at` and the column."""
        row = "" if at is None else f", row {self.rows[at]}"
        return InputError(f"{self.source}{row}{'' if column is None else f', column {column!r}'}: {message}")


def unique_names(typed: Iterable[str]) -> list[str]:
    """Names as typed, but `column3` for a third that is blank and `x (2)` for a second `x`."""
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for position, text in enumerate(typed, 1):
        name = stem = text.strip() or f"column{position}"
        while name in names:
            uses[stem] += 1
            name = f"{stem} ({uses[stem] + 1})"
        names[name] = None
    return list(names)
