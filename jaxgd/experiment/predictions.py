"""Predictions as CSV or as a workbook, in which the user's text stays text."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any, TextIO

from jaxgd import storage
from jaxgd.errors import InputError
from jaxgd.experiment.results import plain
from jaxgd.fitting import Predictions

_FORMULA = re.compile(r"\s*[=@＝＠＋－]|\s*[-+](?!\d+(\.\d+)?$)|[\t\r]")
_SHEET_ROWS = 2**20 - 1


def inert(cell: Any) -> Any:
    """A cell that no spreadsheet takes for a formula.

    >>> inert("=1+1"), inert("-1"), inert("a=b")
    ("'=1+1", '-1', 'a=b')
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def as_columns(found: Predictions, target: str) -> dict[str, list[Any]]:
    shares = {f"probability of {label}": values for label, values in found.probabilities.items()}
    return plain({"row": found.rows, f"predicted {target}": found.values, **shares})


def write_csv(columns: dict[str, list[Any]], stream: TextIO, line_end: str = "\r\n") -> None:
    # Text is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside it.
    writer = csv.writer(stream, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows(zip(*(map(inert, values) for values in columns.values()), strict=True))


def write(columns: dict[str, list[Any]], file: Path) -> None:
    """As a workbook if the name ends in .xlsx. A file that holds anything else is never replaced."""
    content = _workbook(columns) if file.suffix.lower() == ".xlsx" else _text(columns)
    try:
        if os.path.lexists(file) and not (file.is_file() and file.read_bytes() == content):
            raise InputError(f"{file} exists already; remove it, or choose another file with --out")
        with storage.atomic(file) as temporary:
            temporary.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {file} ({error.strerror or error}); choose another file with --out") from None


def _text(columns: dict[str, list[Any]]) -> bytes:
    write_csv(columns, text := io.StringIO())
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel reads a legacy encoding


def _workbook(columns: dict[str, list[Any]]) -> bytes:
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

    for row in (columns, *zip(*columns.values(), strict=True)):
        sheet.append([typed(value) for value in row])
    book.save(content := io.BytesIO())
    return content.getvalue()
