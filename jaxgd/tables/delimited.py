"""Delimited text becomes a table: its first lines show the delimiter and the header, and Arrow parses it."""

import csv
import io
import os
import re
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxgd.errors import InputError
from jaxgd.tables.cells import MISSING, NO_NUMBER, Cells, decimal_mark, floats, has_decimal_comma, looks_numeric, where
from jaxgd.tables.table import Column, Reading, Table, check_size, counted, listed, unique_names

_SAMPLE_ROWS = 300
_DELIMITERS = "\t;,| "  # of two that fit equally well, the earlier is the less likely to be inside a cell
_WORD = re.compile(r'(?:"[^"]*"|[^ \t\r\n])+')
HEAD_BYTES = 2**20
_TRUSTED_ROWS = 200
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average|合计|总计|合計|總計|平均):?", re.I)


@dataclass(frozen=True)
class _TextLayout:
    delimiter: str  # " " stands for any run of spaces and tabs
    names: list[str]  # blank where there is no header
    above: int  # lines above the header, or above the data if there is none
    start: int  # lines above the data


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    first: int  # it takes up lines[first:last]
    last: int


def _single_spaced(text: str) -> str:
    return "\n".join(" ".join(_WORD.findall(line)) for line in io.StringIO(text, newline=None))


def _split(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that hold anything."""
    source = map(_single_spaced, lines) if delimiter == " " else lines
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    rows, first = [], 0
    with suppress(csv.Error):  # a quote that never closes ends the sample; the full reading reports it
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]) and not lines[first].startswith(("sep=", "```")):
                rows.append(_Row(cells, first, reader.line_num))
            first = reader.line_num
    return rows


def _width(rows: list[_Row]) -> int:
    """The commonest number of cells in the lower half, below any titles."""
    return Counter(len(row.cells) for row in rows[(len(rows) - 1) // 2 :][::-1]).most_common(1)[0][0]


def _merit(lines: list[str], delimiter: str, expected: str | None) -> tuple[float, bool, float]:
    """How evenly a delimiter splits the rows, whether it is the expected one, and how many numbers it separates."""
    rows = _split(lines, delimiter)
    if not rows or (width := _width(rows)) == 1:
        return 0, False, 0
    even = [row for row in rows if len(row.cells) == width]
    cells = [cell for row in even[1:][-20:] or even for cell in row.cells]  # the first may hold names
    numbers = sum(map(looks_numeric, cells)) / len(cells)
    if delimiter == " " and (not numbers or any(cell.endswith((",", ";")) for cell in cells[-width:])):
        return 0, False, 0
    return len(even) / sum(row.first >= even[0].first for row in rows), delimiter == expected, numbers


def _counts_up(cells: list[str]) -> bool:
    """Whether the numbers run 0, 1, 2 or 2019, 2020, as names of columns do."""
    numbers = [cell for cell in cells if looks_numeric(cell)]
    if len(numbers) < 2 or not re.fullmatch(r"0|(19|20)\d\d", numbers[0]):
        return False
    run = [str(int(numbers[0]) + i) for i in range(len(numbers))]
    return numbers == run and (len(cells) > 2 or numbers[0] != "0")


def _first_row(rows: list[_Row], width: int, header: bool | None) -> tuple[_Row, bool]:
    """The table's first row, and whether it holds names."""
    even = [row for row in rows if len(row.cells) == width]
    columns = list(zip(*(row.cells for row in even[len(even) // 2 :]), strict=True))
    present = [[cell for cell in column if cell not in NO_NUMBER] for column in columns]
    numeric = [i for i, cells in enumerate(present) if 2 * sum(map(looks_numeric, cells)) >= max(len(cells), 1)]

    def kinds(row: _Row) -> set[bool]:
        """What it has where numbers belong: {True} for numbers only, {False} for words only."""
        return {looks_numeric(row.cells[i]) for i in numeric if row.cells[i] not in NO_NUMBER}

    def filled(row: _Row) -> int:
        return sum(map(bool, row.cells))

    data = next((row for row in even if kinds(row) == {True}), even[-1])
    used = sum(map(any, columns))
    top = [row for row in even if row.first < data.first and 2 * filled(row) >= used] + [data]
    wordy = [row for row in top if kinds(row) == {False}]
    if wordy and header is not False:
        # Titles are set off by a gap or have fewer cells. A row of units comes after the names.
        block = [row for i, row in enumerate(wordy, 1) if wordy[-1].first - row.first == len(wordy) - i]
        return max(block, key=filled), True
    first = top[0] if numeric else max(top, key=filled)
    if header is not None:
        return first, header
    below = [row.cells for row in even if row.first > first.first]
    if first.cells == ["", *map(str, range(width - 1))] and below and below[0][0] == "0":
        return first, True  # as pandas writes an array, with its index
    if len(kinds(first)) == 2 or (_counts_up(first.cells) and below and not _counts_up(below[0])):
        raise InputError(
            f"row {first.first + 1} ({listed(first.cells)}) may be column names or data; set header to true or false"
        )
    recurs = any(cell and cell == cells[i] for cells in below for i, cell in enumerate(first.cells))
    return first, not kinds(first) and not recurs


def _uneven_names(row: _Row, body: list[list[str]]) -> list[str] | None:
    """Names from a row with a cell more or fewer than the data, as R, NumPy and NIST write them."""
    width = len(body[0])
    has_prefix = row.cells[0] == "#" or (row.cells[0].endswith(":") and len(row.cells) > width)
    names = row.cells[1:] if has_prefix else row.cells
    names = names[:width] if not any(names[width:]) else names
    if len(names) == width - 1 and not any(cells[-1] for cells in body):
        return [*names, ""]
    row_names = {cells[0] for cells in body if cells[0].isdigit() or not looks_numeric(cells[0])}
    if len(names) == width - 1 > 1 and len(row_names) == len(body):
        return ["", *names]
    return names if len(names) == width else None


def _splits_at_commas(lines: list[str], reading: Reading) -> bool:
    """Not where they are decimal marks: as given, or as in a single column of new rows for a fit."""
    if reading.decimal == ",":
        return any('"' in line for line in lines)
    cells = [line.strip() for line in lines if line.strip()]
    is_expected = reading.fitted.get("decimal") == "," and reading.fitted["delimiter"] != ","
    is_named = any(cell in reading.like.get("columns", ()) for cell in cells)
    return not ((is_expected or is_named) and all(has_decimal_comma(cell) for cell in cells if "," in cell))


def _find_layout(head: str, reading: Reading) -> _TextLayout:
    lines = list(islice(io.StringIO(head, newline=""), reading.skip_rows + _SAMPLE_ROWS))
    lines = ["\n" if index < reading.skip_rows else line for index, line in enumerate(lines)]
    candidates = _DELIMITERS if _splits_at_commas(lines, reading) else _DELIMITERS.replace(",", "")
    header, expected = reading.header, reading.fitted.get("delimiter")
    delimiter = reading.delimiter or max(candidates, key=lambda mark: _merit(lines, mark, expected))
    if not (rows := _split(lines, delimiter)):
        raise InputError("it is empty; give a table with a row for each observation")
    check_size("its beginning", len(rows), width := _width(rows))
    first, named = _first_row(rows, width, header)
    above = [row for row in rows if row.first < first.first]
    if above and header is not False and any(map(looks_numeric, first.cells)) and not (named and header is None):
        body = [row.cells for row in rows[len(above) :] if len(row.cells) == width]
        names = _uneven_names(above[-1], body) or []
        if 2 * sum(map(bool, names)) > width and not all(map(looks_numeric, above[-1].cells)):
            return _TextLayout(delimiter, names, above[-1].first, above[-1].last)
    for row in above:
        if len(row.cells) not in (1, width) and 2 * sum(map(looks_numeric, row.cells)) > len(row.cells):
            raise _uneven(row.first + 1, len(row.cells), width)
    if named:
        names = [first.cells[0].removeprefix("# "), *first.cells[1:]]
        return _TextLayout(delimiter, names, first.first, first.last)
    return _TextLayout(delimiter, [""] * width, first.first, first.first)


def _uneven(row: int, cells: int, width: int) -> InputError:
    return InputError(
        f"row {row} has {counted(cells, 'cell')} where other rows have {width}; "
        "correct or delete the row, set delimiter, or set skip_rows to pass over lines above the table"
    )


def _whole(content: Path | bytes) -> str:
    return (content.read_bytes() if isinstance(content, Path) else content).decode("utf-8-sig")


def _encoded(text: str) -> bytes:
    return text.lstrip("\ufeff").encode() + b"\n"  # Arrow cannot skip a line that has no end


def _head(content: Path | bytes) -> bytes:
    """The first whole lines."""
    with _open(content) as stream:
        head = stream.read(HEAD_BYTES)
    return head if len(head) < HEAD_BYTES else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head


def _open(content: Path | bytes) -> pa.NativeFile:
    return pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(os.fsencode(content))


def _parse(
    content: Path | bytes, layout: _TextLayout, numeric: set[str], decimal: str = "."
) -> tuple[pa.Table, np.ndarray]:
    """The cells, as text but for the `numeric` columns, and the number of each row."""
    names = unique_names(layout.names)
    odd: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "skip" if re.match(r'[\s,;|"\x1a]*$|#|```', row.text) else "error"

    try:
        with _open(content) as stream:
            cells = pyarrow.csv.read_csv(
                stream,
                # Only a single thread knows the number of an odd row.
                pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.start, use_threads=bool(numeric)),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=len(numeric) < len(names),
                    ignore_empty_lines=False,
                    invalid_row_handler=None if numeric else set_aside,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types={name: pa.float64() if name in numeric else pa.string() for name in names},
                    null_values=MISSING,
                    decimal_point=decimal,
                ),
            )
    except pa.ArrowInvalid:
        if odd:
            raise _uneven(odd[-1].number, odd[-1].actual_columns, len(names)) from None
        raise
    rows = np.arange(len(cells) + len(odd)) + layout.start + 1
    return cells, np.delete(rows, [row.number - layout.start - 1 for row in odd])


def _parse_numbers(content: Path | bytes, layout: _TextLayout, reading: Reading) -> tuple[pa.Table, np.ndarray, str]:
    """The fast way: trust the first rows to show the decimal mark and which columns are plain numbers."""
    head = _parse(_head(content), layout, set())[0].slice(0, _TRUSTED_ROWS)
    sample = {name: set(cells).difference(MISSING) for name, cells in head.to_pydict().items()}
    decimal, fitted = reading.decimal, reading.fitted
    usual = None if layout.delimiter == ";" or fitted.get("decimal") == "," else "."

    def numeric_columns(mark: str) -> set[str]:
        number = re.compile(rf" *[-+]?[{mark}\d]*\d([eE][-+]?\d+)? *")
        plain = {name for name, cells in sample.items() if cells and all(map(number.fullmatch, cells))}
        return plain.difference(reading.labelled)

    if decimal is None and not (usual and len(numeric_columns(usual)) == len(sample)):
        decimal = decimal_mark((Cells(head[name], name, reading) for name in sample), layout.delimiter, fitted)
    has_commas = layout.delimiter != "," and any("," in cell for cells in sample.values() for cell in cells)
    decimal = decimal or (None if has_commas else usual)
    if decimal is None or not (numeric := numeric_columns(decimal)):
        raise InputError("the first rows do not show plain numbers")
    return *_parse(content, layout, numeric, decimal), decimal


def _check_quotes(content: Path | bytes, layout: _TextLayout) -> None:
    """Arrow lets a quote that never closes swallow the rows below it; the csv module does not."""
    with io.TextIOWrapper(_open(content), "utf-8", newline="") as lines:
        reader = csv.reader(lines, delimiter=layout.delimiter, strict=True)
        last = deque([0], maxlen=1)
        try:
            last.extend(reader.line_num for _ in reader)
        except csv.Error:
            raise InputError(f'row {last[0] + 1} opens a quote (") and does not close it; correct it') from None


def _has_known_label(cells: pa.Table, row: int, reading: Reading) -> bool:
    """Whether the row begins with one of a fit's categories, as a firm called Total may."""
    known = {label for labels in reading.like.get("inputs", {}).values() for label in labels or ()}
    return str(cells.column(0)[row].as_py()).strip() in known


def _ends_in_total(cells: pa.Table, last: int) -> bool:
    """Whether row `last` begins with a word such as "Total" that no other row has there."""
    for column in cells.columns:
        if cell := column[last].as_py():
            is_total = isinstance(cell, str) and _TOTAL.fullmatch(cell.strip())
            return bool(is_total) and column.to_pylist().count(cell) == 1
    return False


def parse_table(source: str, text: Path | str, reading: Reading) -> Table:
    """The table in `text`, which may be a file in UTF-8. A long file of plain numbers is streamed."""
    content = text if isinstance(text, Path) else _encoded(text)
    head = _head(content)
    layout = _find_layout(head.decode("utf-8-sig"), reading)
    if layout.delimiter == " " or f'{layout.delimiter} "'.encode() in head:
        text = _single_spaced(_whole(content)) if layout.delimiter == " " else _whole(content)
        content = _encoded(re.sub(f'(?<={re.escape(layout.delimiter)}) +"(?=[^"]*\\w)', '"', text))
    cells, decimal = None, reading.decimal
    if len(head) > HEAD_BYTES // 2:
        with suppress(pa.ArrowInvalid, InputError):
            cells, rows, decimal = _parse_numbers(content, layout, reading)
    if cells is None:
        content = _encoded(_whole(content)) if isinstance(content, Path) else content
        cells, rows = _parse(content, layout, set())
    check_size("it", len(cells), cells.num_columns)

    notes = [f"Skipped {counted(layout.above, 'line')} above the table."] if layout.above else []
    texts = {name: Cells(cells[name], name, reading) for name in cells.column_names if cells[name].type == pa.string()}
    if any(pc.any(pc.match_substring_regex(cells[name], "[\r\n]")).as_py() for name in texts):
        _check_quotes(content, layout)
    blank = np.ones(len(cells), bool)
    for name in cells.column_names:
        if blank.any():
            blank &= texts[name].absent if name in texts else np.isnan(floats(cells[name]))
    kept = np.flatnonzero(~blank)
    if len(kept) and (gaps := int(blank[: kept[-1]].sum())):
        notes.append(f"Skipped {counted(gaps, 'row')} with no values.")
    if len(kept) > 2 and _ends_in_total(cells, int(kept[-1])) and not _has_known_label(cells, int(kept[-1]), reading):
        notes.append(f"Skipped row {rows[kept[-1]]}, which sums up the others.")
        blank[kept[-1]] = True
    if blank.any():
        cells, rows = where(cells, ~blank), rows[~blank]
        texts = {name: Cells(cells[name], name, reading) for name in texts}

    delimiter = layout.delimiter if len(layout.names) > 1 else None
    decimal = decimal or decimal_mark(texts.values(), delimiter, reading.fitted)
    if decimal == ",":
        notes.append("Read commas as decimal marks.")
    columns: dict[str, Column] = {}
    for name, typed in zip(cells.column_names, layout.names, strict=True):
        column = texts.pop(name).column(decimal or ".") if name in texts else Column(floats(cells[name]))
        cells = cells.drop_columns(name) if len(cells) > 10_000 else cells  # hand memory back as we go
        if typed or not np.isnan(column.values).all():
            columns[name] = column
    pa.default_memory_pool().release_unused()
    return Table(
        source, columns, rows, any(layout.names), notes=notes, format={"delimiter": delimiter, "decimal": decimal}
    )
