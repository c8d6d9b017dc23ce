"""`read`: a table from a text file, a workbook, a data frame, a dict of columns or an array."""

import csv
import io
import os
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxgd.errors import InputError, unknown
from jaxgd.tables.cells import Cells, decimal_mark
from jaxgd.tables.delimited import HEAD_BYTES, parse_table
from jaxgd.tables.table import Column, Key, Keys, Table, check_size, listed, unique_names

MAX_BYTES = 4 * 10**9

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_ENCODINGS = [*_UNICODE, "cp1252", "cp1251", "gb18030", "big5", "cp932", "cp949"]  # as spreadsheets write
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def read(
    source: Any,
    *,
    sheet: Key | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    categories: Keys = (),
) -> Table:
    """Read a path, a data frame, a dict of columns or a 2-D array.

    The options are for what a file leaves in doubt, and an error names the one that is needed.
    `categories` lists columns whose cells are labels, exactly as typed, even if they look like numbers.

    >>> read({"hours": [1, 2, 3], "passed": ["no", "no", "yes"]}).names
    ['hours', 'passed']
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal is {decimal!r}; it must be "." or ","')
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter not in "\t !#$%&*,/:;@^|~"):
        raise InputError(f'delimiter is {delimiter!r}; it must be a mark such as ";", or "tab" or "space"')
    is_path = isinstance(source, str | os.PathLike)
    name = str(source) if is_path else "the table"
    try:
        if is_path:
            table = _from_file(Path(source).expanduser(), sheet, header, delimiter, decimal, encoding)
        else:
            table = _from_memory(name, source, decimal)
    except OSError as error:
        raise InputError(f"{name}: cannot read it ({error.strerror or error}); check the path") from None
    except pa.ArrowInvalid as error:
        raise InputError(f"{name}: cannot read it as a table ({error}); save it as CSV or xlsx") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not len(table) or not table.columns:
        raise table.error("it has no rows of data; give a table with a row for each observation")
    return replace(table, categories=frozenset(table.find_all(categories)))


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds {size / 1e9:.1f} GB and the limit is {MAX_BYTES / 1e9:g} GB; use fewer rows")


def _from_file(
    path: Path,
    sheet: Key | None,
    header: bool | None,
    delimiter: str | None,
    decimal: str | None,
    encoding: str | None,
) -> Table:
    _check_bytes(size := path.stat().st_size)
    if path.is_file() and zipfile.is_zipfile(path):
        text, notes = _sheet_text(path, sheet, decimal)
        delimiter = "\t"
    elif sheet is not None:
        raise InputError("it is not an xlsx workbook, so it has no sheets; leave sheet out")
    else:
        if size > HEAD_BYTES and encoding is None:
            with suppress(UnicodeDecodeError, pa.ArrowInvalid):  # most large files need no decoding
                return parse_table(str(path), path, delimiter, header, decimal)
        text, notes = _decode(path.read_bytes(), encoding)
    table = parse_table(str(path), text.lstrip("\ufeff").encode() + b"\n", delimiter, header, decimal)
    return replace(table, notes=notes + table.notes)


def _decode(content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    import chardet

    used = encoding or chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if used is None:
        raise InputError("it is neither text nor xlsx; save it as CSV or xlsx, or set encoding")
    try:
        text = content.decode(used)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"cannot read it as {used} ({error}); set encoding to the right one") from None
    certain = encoding or used.lower().startswith(("utf", "ascii"))
    return text, [] if certain else [f"Read the text as {used}; set encoding if names look wrong."]


def _sheet_text(path: Path, sheet: Key | None, decimal: str | None) -> tuple[str, list[str]]:
    """A sheet as tab-separated text, so that titles, headers and stray words are treated as in any file."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_bytes(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                pages = {page.title: page for page in book.worksheets}
                shown = [title for title, page in pages.items() if page.sheet_state == "visible"]
                positions = {str(position): title for position, title in enumerate(shown, 1)}
                title = sheet if sheet in pages else positions.get("1" if sheet is None else str(sheet))
                if title is None:
                    raise unknown("sheet", sheet, pages)
                pages[title].reset_dimensions()  # many programs record the wrong ones
                rows = list(pages[title].values)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails in zip, XML or openpyxl, each in its own way
        raise InputError(f"cannot read it as a workbook ({error}); save it as CSV or xlsx") from None

    def written(cell: object) -> object:
        # The exponent keeps a number such as 1.234 from being taken for thousands.
        return f"{cell:.16e}".replace(".", decimal or ".") if isinstance(cell, float) else cell

    check_size(f"sheet {title!r}", len(rows), width := max(map(len, rows), default=0))
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows([*map(written, row), *[""] * (width - len(row))] for row in rows)
    others = [name for name in shown if name != title]
    if others and not width:
        raise InputError(f"sheet {title!r} is empty; set sheet to one of {listed(others)}")
    note = f"Read sheet {title!r}; set sheet for {listed(others)}."
    return text.getvalue(), [note] if others and sheet is None else []


def _from_memory(name: str, source: Any, decimal: str | None) -> Table:
    import pandas as pd

    try:
        if isinstance(source, Mapping):  # by position: pandas would align series by their index
            frame = pd.DataFrame({key: pd.Series(v).reset_index(drop=True) for key, v in source.items()})
            if any(len(values) != len(frame) for values in source.values()):
                raise ValueError("the columns differ in length")
        else:
            frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(_as_rows(source))
    except (TypeError, ValueError) as error:
        raise InputError(f"give a path, a data frame, a dict of columns or a 2-D array ({error})") from None
    check_size("it", *frame.shape)
    header = list(frame.columns) != list(range(frame.shape[1]))
    names = unique_names(str(label) if header else "" for label in frame.columns)
    series = dict(zip(names, (values for _, values in frame.infer_objects().items()), strict=True))
    texts = {
        key: Cells(pa.array(values.astype("string").fillna(""), pa.string()))
        for key, values in series.items()
        if values.dtype.kind not in "iuf"
    }
    decimal = decimal or decimal_mark(texts.items(), ".") or "."
    columns = {
        key: texts[key].column(decimal) if key in texts else Column(values.to_numpy(float, na_value=np.nan))
        for key, values in series.items()
    }
    return Table(name, columns, np.arange(1, len(frame) + 1), header)


def _as_rows(source: Any) -> np.ndarray:
    rows = np.array(source, dtype=object) if isinstance(source, list | tuple) else np.asarray(source)
    if rows.ndim != (1 if rows.dtype.names else 2):
        raise ValueError(f"this has shape {rows.shape}")
    return rows
