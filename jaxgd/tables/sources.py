"""`read`: a table from a text file, a workbook, a data frame, a dict of columns or an array."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import pyarrow as pa

from jaxgd.errors import InputError, located, unknown
from jaxgd.signatures import public
from jaxgd.tables.cells import Cells, decimal_mark
from jaxgd.tables.delimited import HEAD_BYTES, Content, as_content, head_of, parse_table, text_of
from jaxgd.tables.libsvm import is_libsvm, parse_libsvm
from jaxgd.tables.recipes import matching_columns
from jaxgd.tables.table import Column, Key, Keys, Reading, Recipe, Table, check_bytes, check_size, listed, unique_names

if TYPE_CHECKING:
    import pandas as pd

_UTF8 = ["ascii", "utf-8", "utf-8-sig"]
_UNICODE = [*_UTF8, "utf-16", "utf-16-le", "utf-16-be"]
_ENCODINGS = [*_UNICODE, "cp1252", "cp1251", "gb18030", "big5", "cp932", "cp949"]  # as spreadsheets write
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_NO_ROWS = "it has no rows of data; give a table with a row for each observation"


@public
def read(
    source: Any,
    *,
    sheet: Key | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    categories: Keys = (),
    skip_rows: int = 0,
    na: str | float | Sequence[str | float] = (),
    like: Recipe | None = None,
) -> Table:
    """Read a path, a data frame, a dict of columns or a 2-D array.

    The options are for what a file leaves in doubt, and an error names the one that is needed.

    Args:
        source: the table. A file may be delimited text, xlsx or LIBSVM.
        sheet: a workbook's sheet, by its name or its position from 1.
        header: whether the first row names the columns.
        delimiter: a mark such as ";", or "tab" or "space".
        decimal: "." or ",".
        encoding: such as "cp1252".
        categories: columns whose cells are labels, even if they look like numbers or differ only in case.
        skip_rows: how many lines lie above the table.
        na: more ways in which a missing value is written.
        like: the recipe of the fit that these rows are for.

    Returns:
        A `Table`, for `design` or `apply_recipe`.

    >>> from jaxgd.tables import read
    >>> read({"hours": [1, 2, 3], "passed": ["no", "no", "yes"]}).names
    ['hours', 'passed']
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal is {decimal!r}; it must be "." or ","')
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter not in "\t !#$%&*,/:;@^|~"):
        raise InputError(f'delimiter is {delimiter!r}; it must be a mark such as ";", or "tab" or "space"')
    if not isinstance(skip_rows, int) or not 0 <= skip_rows <= HEAD_BYTES:
        raise InputError(f"skip_rows must count the lines above the table, but is {skip_rows!r}")
    like = like or {}
    na = [str(word).strip() for word in _as_list(na)] + like.get("format", {}).get("na", [])
    reading = Reading(header, delimiter, decimal, skip_rows, na, like, _labelled_by_name(categories, like))
    is_path = isinstance(source, str | os.PathLike)
    name = str(source) if is_path else "the table"
    with _explaining_errors(name):
        if is_path:
            parse, notes = _file_parser(Path(source).expanduser(), sheet, encoding, reading)
        else:
            parse, notes = partial(_from_memory, name, source), []
        table = parse(reading)
    if not table.columns:
        raise table.error(_NO_ROWS)
    labelled: dict[str, list[str] | None] = dict.fromkeys(table.find_all(categories))
    if like:
        labelled |= {
            new: levels for old, new in matching_columns(like, table).items() if (levels := like["inputs"].get(old))
        }
    # Columns that go by position are known only now. If that would change how they are read, read them again.
    late = [table.columns[key].labels for key in labelled if key not in reading.labelled]
    if any(labels is None or "NA" in labels for labels in late):
        with _explaining_errors(name):
            table = parse(replace(reading, labelled=labelled))
    if not len(table):
        raise table.error(_NO_ROWS)
    return replace(
        table,
        columns=_without_numbers(table.columns, na),
        categories=table.categories.union(labelled),
        notes=notes + table.notes,
        format=table.format | {"na": na},
    )


def _without_numbers(columns: dict[str, Column], na: list[str]) -> dict[str, Column]:
    """Makes the numbers among `na` missing however they are written, as -999.0 for -999."""
    numbers = [float(word) for word in na if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", word)]
    numbers += [float(np.float32(number)) for number in numbers if abs(number) < 1e38]  # as a float32 column holds it
    return columns | {
        name: replace(column, values=np.where(np.isin(column.values, numbers), np.nan, column.values))
        for name, column in columns.items()
        if numbers and column.labels is None
    }


def _as_list(items: Any) -> list[Any]:
    return items.split(",") if isinstance(items, str) else np.ravel(np.array(items, object)).tolist()


def _labelled_by_name(categories: Keys, like: Recipe) -> dict[str, list[str] | None]:
    """Columns that are known to be no quantities, so that a code such as 1.10 says nothing about decimal marks."""
    names: dict[str, list[str] | None] = dict.fromkeys(map(str, _as_list(categories)))
    for name in like.get("columns", ()):
        is_quantity = name in like["outcome"]["columns"] or like["inputs"].get(name, ()) is None
        if not is_quantity and not re.fullmatch(r"column\d+", name):  # such a name gives only a position
            names[name] = like["inputs"].get(name)
    return names


@contextmanager
def _explaining_errors(name: str) -> Iterator[None]:
    with located(name):
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read it ({error.strerror or error}); check the path") from None
        except UnicodeError as error:
            raise InputError(f"cannot read its text ({error}); set encoding, such as cp1252") from None
        except pa.ArrowInvalid as error:
            raise InputError(f"cannot read it as a table ({error}); save it as CSV or xlsx") from None


def _file_parser(
    path: Path, sheet: Key | None, encoding: str | None, reading: Reading
) -> tuple[Callable[[Reading], Table], list[str]]:
    check_bytes(path.stat().st_size)
    if path.is_file() and is_zipfile(path):
        cells, notes = _sheet_text(path, sheet, reading.decimal or ".")
        return lambda options: parse_table(str(path), as_content(cells), replace(options, delimiter="\t")), notes
    if sheet is not None:
        raise InputError("it is not an xlsx workbook, so it has no sheets; leave sheet out")
    content, notes = _as_utf8(path, encoding)
    if reading.delimiter is None and is_libsvm(head_of(content).decode("utf-8-sig", "ignore")):
        if not reading.like.get("header", True):
            raise InputError("it is in LIBSVM's format, and the fit's table was not; write it as the fit's was")
        return lambda options: parse_libsvm(str(path), text_of(content), options.like.get("columns", ())), notes
    return partial(parse_table, str(path), content), notes


def _as_utf8(path: Path, encoding: str | None) -> tuple[Content, list[str]]:
    """The file's content, and a note if its encoding is a guess."""
    import chardet

    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        words = re.sub(rb"[-\d.,;]{2,}", b" ", head)  # or the numbers would drown the few letters
        used = encoding or chardet.detect(words, max_bytes=HEAD_BYTES, include_encodings=_ENCODINGS)["encoding"]
        if used is None:
            raise InputError("it is neither text nor xlsx; save it as CSV or xlsx, or set encoding")
        if used.lower() in _UTF8 and path.is_file():
            return path, []
        try:
            content = as_content((head + file.read()).decode("utf-8" if used.lower() in _UTF8 else used))
        except LookupError:
            raise unknown("encoding", used, _ENCODINGS) from None
    is_guess = not encoding and used.lower() not in _UNICODE
    return content, [f"Read the text as {used}; set encoding if names look wrong."] if is_guess else []


def _from_memory(name: str, source: Any, reading: Reading) -> Table:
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
    declared = frozenset(key for key, values in series.items() if values.dtype == "category")
    texts = {
        key: Cells(pa.array(_as_text(values, key in reading.labelled), pa.string()), key, reading)
        for key, values in series.items()
        if key not in declared and values.dtype.kind not in ("f" if key in reading.labelled else "iuf")
    }
    decimal = reading.decimal or decimal_mark(texts.values(), None, reading.fitted)
    columns = {}
    for key, values in series.items():
        if key in declared:
            columns[key] = _from_categorical(values, key, reading)
        elif key in texts:
            columns[key] = texts[key].column(decimal or ".")
        else:
            columns[key] = Column(values.to_numpy(float, na_value=np.nan))
    format = {"delimiter": None, "decimal": decimal}
    return Table(name, columns, np.arange(1, len(frame) + 1), header, declared, format=format)


def _from_categorical(values: "pd.Series", name: str, reading: Reading) -> Column:
    """Its declared labels are read as cells, so that the same words mean a missing value."""
    labels = pa.array([str(label) for label in values.cat.categories], pa.string())
    declared = Cells(labels, name, replace(reading, labelled={name: None, **reading.labelled})).column(".")
    codes = np.append(declared.values, np.nan)[values.cat.codes]  # pandas gives a missing value the code -1
    return Column(codes, declared.labels, is_ordered=True)


def _as_text(values: "pd.Series", is_labelled: bool) -> "pd.Series":
    if values.dtype == object and not is_labelled:
        values = values.map(lambda cell: _unambiguous(cell) if isinstance(cell, float | Decimal) else cell, "ignore")
    return values.astype("string").fillna("")


def _unambiguous(number: float | Decimal) -> str:
    """A fourth decimal keeps a number such as 1.234 from being taken for thousands."""
    return re.sub(r"\.\d{3}$", r"\g<0>0", str(number))


def _as_rows(source: Any) -> np.ndarray:
    rows = np.array(source, dtype=object) if isinstance(source, list | tuple) else np.asarray(source)
    if rows.ndim != (1 if rows.dtype.names else 2):
        raise ValueError(f"this has shape {rows.shape}")
    return rows


def _sheet_text(path: Path, sheet: Key | None, decimal: str) -> tuple[str, list[str]]:
    """A sheet as tab-separated text, so that its titles and stray words are treated as in any file, and a note."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            check_bytes(sum(member.file_size for member in ZipFile(file).infolist()))
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        pages = [page for page in book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
        titles = [page.name for page in pages]
        shown = [page.name for page in pages if page.visible == SheetVisibleEnum.Visible]
        positions = {str(position): title for position, title in enumerate(shown, 1)}
        title = str(sheet) if sheet in titles else positions.get("1" if sheet is None else str(sheet))
        if title is None:
            raise unknown("sheet", sheet, titles)
        cells = book.get_sheet_by_name(title, load_merged_cells=False)
    except (CalamineError, BadZipFile) as error:
        raise InputError(f"cannot read it as a workbook ({error}); save it as CSV or xlsx") from None
    check_size(f"sheet {title!r}", cells.total_height + 1, cells.total_width + 1)
    others = [name for name in shown if name != title]
    if others and not cells.width:
        raise InputError(f"sheet {title!r} is empty; set sheet to one of {listed(others)}")

    def written(cell: object) -> object:
        if not isinstance(cell, float):
            return cell.value if isinstance(cell, CellError) else cell
        return int(cell) if cell.is_integer() else _unambiguous(cell).replace(".", decimal)

    rows, text = cells.to_python(skip_empty_area=False, preserve_errors=True), io.StringIO()
    csv.writer(text, delimiter="\t").writerows(map(written, row) for row in rows)
    note = f"Read sheet {title!r}; set sheet for {listed(others)}."
    return text.getvalue(), [note] if others and sheet is None else []
