"""Delimited text becomes a table, through Arrow's parser."""

import csv
import io
import os
import re
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxgd.errors import InputError
from jaxgd.tables.cells import MISSING, Cells, decimal_mark, floats, looks_numeric, where
from jaxgd.tables.layout import TextLayout, find_layout, single_spaced, uneven_row
from jaxgd.tables.table import Column, Reading, Table, check_size, counted, unique_names

Content = Path | bytes  # in UTF-8; a file can be streamed
HEAD_BYTES = 2**20
_TRUSTED_ROWS = 200
_FOOTER_ROWS = 10
_TOTAL = re.compile(
    r"(\w+ )?(totals?|sum|summe|gesamt|mean|average|median|mittelwert|moyenne|合计|总计|合計|總計|平均):?", re.I
)
_STATISTIC = re.compile(r"(min|max)(imum)?:?|count:?|variance:?|sd:?|st(d|andard|\.? ?dev).*", re.I)


def text_of(content: Content) -> str:
    return (content.read_bytes() if isinstance(content, Path) else content).decode("utf-8-sig")


def as_content(text: str) -> bytes:
    return text.lstrip("\ufeff").encode() + b"\n"  # Arrow cannot skip a line that has no end


def head_of(content: Content) -> bytes:
    """The first whole lines."""
    with _open(content) as stream:
        head = stream.read(HEAD_BYTES)
    return head if len(head) < HEAD_BYTES else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head


def _open(content: Content) -> pa.NativeFile:
    return pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(os.fsencode(content))


def _parse(content: Content, layout: TextLayout, numeric: set[str], decimal: str = ".") -> tuple[pa.Table, np.ndarray]:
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
            raise uneven_row(odd[-1].number, odd[-1].actual_columns, len(names)) from None
        raise
    rows = np.arange(len(cells) + len(odd)) + layout.start + 1
    return cells, np.delete(rows, [row.number - layout.start - 1 for row in odd])


def _parse_numbers(content: Content, layout: TextLayout, reading: Reading) -> tuple[pa.Table, np.ndarray, str]:
    """The fast way: trust the first rows to show the decimal mark and which columns are plain numbers."""
    head = _parse(head_of(content), layout, set())[0].slice(0, _TRUSTED_ROWS)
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


def _check_quotes(content: Content, layout: TextLayout) -> None:
    """Arrow lets a quote that never closes swallow the rows below it; the csv module does not."""
    with io.TextIOWrapper(_open(content), "utf-8", newline="") as lines:
        reader = csv.reader(lines, delimiter=layout.delimiter, strict=True)
        last = deque([0], maxlen=1)
        try:
            last.extend(reader.line_num for _ in reader)
        except csv.Error:
            raise InputError(f'row {last[0] + 1} opens a quote (") and does not close it; correct it') from None


def _footer(cells: pa.Table, filled: list[int], rows: np.ndarray, reading: Reading) -> list[int]:
    """The last of the `filled` rows that are no data: totals, statistics below them, and remarks that stand apart."""
    labels = {label for known in reading.like.get("inputs", {}).values() for label in known or ()}
    footer: list[int] = []
    for position in range(len(filled) - 1, 1, -1):
        row = filled[position]
        column, *others = (column for column in cells.columns if column[row].as_py() not in (None, "", " "))
        cell = str(column[row]).strip()
        is_total = bool(_TOTAL.fullmatch(cell))
        is_remark = _STATISTIC.fullmatch(cell) if others else cells.num_columns > 1 and not looks_numeric(cell)
        # A firm may be called Total: then the fit knows that label, or it recurs.
        if not (is_total or is_remark) or cell in labels or column.to_pylist().count(column[row].as_py()) > 1:
            break
        if is_total or (not others and rows[row] > rows[filled[position - 1]] + 1):
            footer = filled[position:]
    return footer


def _skipped(
    cells: pa.Table, texts: dict[str, Cells], rows: np.ndarray, reading: Reading
) -> tuple[np.ndarray, list[str]]:
    """Which rows are blank or a footer, and notes that say so."""
    is_skipped = np.ones(len(cells), bool)
    for name in cells.column_names:
        if is_skipped.any():
            is_skipped &= texts[name].absent if name in texts else np.isnan(floats(cells[name]))
    filled = np.flatnonzero(~is_skipped)
    footer = _footer(cells, filled[-_FOOTER_ROWS:].tolist(), rows, reading)
    gaps = int(is_skipped[: filled[-1 - len(footer)]].sum()) if len(filled) else 0
    notes = [f"Skipped {counted(gaps, 'row')} with no values."] if gaps else []
    if footer:
        notes.append(f"Skipped {counted(len(footer), 'row')} of totals or remarks, from row {rows[footer[0]]}.")
    is_skipped[footer] = True
    return is_skipped, notes


def _ends_in_sums(columns: dict[str, Column]) -> bool:
    """Whether the last row is a spreadsheet's row of sums, which needs no label. Few rows may add up by chance."""
    numbers = [each.values for each in columns.values() if each.labels is None and np.isfinite(each.values[-1:]).any()]
    if len(numbers) < 2 or len(numbers[0]) < 5:
        return False
    with np.errstate(all="ignore"):
        return all(x[-1] != 0 and np.isclose(np.nansum(x[:-1]), x[-1], rtol=1e-9, atol=0) for x in numbers)


def parse_table(source: str, content: Content, reading: Reading) -> Table:
    """A long file of plain numbers is streamed. Any other is read as text first."""
    head = head_of(content)
    layout = find_layout(head.decode("utf-8-sig"), reading)
    if layout.delimiter == " " or f'{layout.delimiter} "'.encode() in head:
        text = single_spaced(text_of(content)) if layout.delimiter == " " else text_of(content)
        content = as_content(re.sub(f'(?<={re.escape(layout.delimiter)}) +"(?=[^"]*\\w)', '"', text))
    cells, decimal = None, reading.decimal
    if len(head) > HEAD_BYTES // 2:
        with suppress(pa.ArrowInvalid, InputError):
            cells, rows, decimal = _parse_numbers(content, layout, reading)
    if cells is None:
        content = as_content(text_of(content)) if isinstance(content, Path) else content
        cells, rows = _parse(content, layout, set())
    check_size("it", len(cells), cells.num_columns)

    texts = {name: Cells(cells[name], name, reading) for name in cells.column_names if cells[name].type == pa.string()}
    if any(pc.any(pc.match_substring_regex(cells[name], "[\r\n]")).as_py() for name in texts):
        _check_quotes(content, layout)
    is_skipped, notes = _skipped(cells, texts, rows, reading)
    if layout.above:
        notes.insert(0, f"Skipped {counted(layout.above, 'line')} above the table.")
    if is_skipped.any():
        cells, rows = where(cells, ~is_skipped), rows[~is_skipped]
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
    if not reading.like and _ends_in_sums(columns):
        notes.append(f"Skipped row {rows[-1]}, which holds the sums of the others.")
        columns, rows = (
            {name: replace(column, values=column.values[:-1]) for name, column in columns.items()},
            rows[:-1],
        )
    pa.default_memory_pool().release_unused()
    return Table(
        source, columns, rows, any(layout.names), notes=notes, format={"delimiter": delimiter, "decimal": decimal}
    )
