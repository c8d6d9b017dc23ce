"""Columns as CSV or xlsx, in which the user's text stays text."""

import csv
import io
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from jaxgd import storage
from jaxgd.errors import InputError

_FORMULA = re.compile(r"\s*[=@＝＠＋－]|\s*[-+](?!\d+(\.\d+)?$)|[\t\r]")
_SHEET_ROWS = 2**20 - 1


def escape_formula(cell: Any) -> Any:
    """A cell that no spreadsheet takes for a formula.

    >>> escape_formula("=1+1"), escape_formula("-1"), escape_formula("a=b")
    ("'=1+1", '-1', 'a=b')
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def cells(values: np.ndarray) -> list[Any]:
    """As JSON and spreadsheets hold them, with None for a number that is not finite."""
    return (values if values.dtype == object else np.ma.masked_invalid(values)).tolist()


def as_csv(columns: dict[str, np.ndarray]) -> str:
    text = io.StringIO()
    safe = (
        map(cache(escape_formula), values) if values.dtype == object else cells(values) for values in columns.values()
    )
    # Text is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside it.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows(zip(*safe, strict=True))
    return text.getvalue()


def write(columns: dict[str, np.ndarray], file: Path) -> None:
    """As a workbook if the name ends in .xlsx. A file that holds anything else is never replaced."""
    # Without the byte order mark, Excel would read the CSV in a legacy encoding.
    content = _workbook(columns) if file.suffix.lower() == ".xlsx" else as_csv(columns).encode("utf-8-sig")
    try:
        if os.path.lexists(file) and not (file.is_file() and file.read_bytes() == content):
            raise InputError(f"{file} exists already; remove it, or choose another file with --out")
        storage.write_file(file, content)
    except OSError as error:
        raise InputError(f"cannot write {file} ({error.strerror or error}); choose another file with --out") from None


def _workbook(columns: dict[str, np.ndarray]) -> bytes:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(columns["row"]) > _SHEET_ROWS:
        raise InputError(f"a sheet holds {_SHEET_ROWS:,} rows; give --out a name that ends in .csv")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def typed(value: Any) -> Any:
        if isinstance(value, str):
            value = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
            value.data_type = "s"
        return value

    for row in (columns, *zip(*map(cells, columns.values()), strict=True)):
        sheet.append([typed(value) for value in row])
    book.save(content := io.BytesIO())
    return content.getvalue()
