"""Delimited text becomes a table. Arrow parses it: straight to floats where it can, else as text."""

import csv
import io
import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxgd.errors import InputError
from jaxgd.tables.cells import MISSING, Cells, decimal_mark, floats, where
from jaxgd.tables.layout import TextLayout, find_layout, single_spaced, uneven
from jaxgd.tables.table import Column, Table, check_size, counted, unique_names

HEAD_BYTES = 2**20

_TRUSTED_ROWS = 200
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average|合计|总计|合計|總計|平均):?", re.I)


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
    content: Path | bytes, layout: TextLayout, numeric: set[str], decimal: str = "."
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
            raise uneven(odd[-1].number, odd[-1].actual_columns, len(names)) from None
        raise
    rows = np.arange(len(cells) + len(odd)) + layout.start + 1
    return cells, np.delete(rows, [row.number - layout.start - 1 for row in odd])


def _parse_numbers(
    content: Path | bytes, layout: TextLayout, decimal: str | None, usual: str | None
) -> tuple[pa.Table, np.ndarray, str]:
    """The fast way: trust the first rows to show the decimal mark and which columns are plain numbers."""
    head = _parse(_head(content), layout, set())[0].slice(0, _TRUSTED_ROWS)
    sample = {name: set(cells).difference(MISSING) for name, cells in head.to_pydict().items()}

    def numeric_columns(mark: str) -> set[str]:
        number = re.compile(rf" *[-+]?[{mark}\d]*\d([eE][-+]?\d+)? *")
        return {name for name, cells in sample.items() if cells and all(map(number.fullmatch, cells))}

    if decimal is None and not (usual and len(numeric_columns(usual)) == len(sample)):
        decimal = decimal_mark(((name, Cells(head[name])) for name in sample), usual)
    has_commas = layout.delimiter != "," and any("," in cell for cells in sample.values() for cell in cells)
    decimal = decimal or (None if has_commas else usual)
    if decimal is None or not (numeric := numeric_columns(decimal)):
        raise InputError("the first rows do not show plain numbers")
    return *_parse(content, layout, numeric, decimal), decimal


def _check_quotes(content: Path | bytes, layout: TextLayout) -> None:
    """Arrow lets a quote that never closes swallow the rows below it; the csv module does not."""
    with io.TextIOWrapper(_open(content), "utf-8", newline="") as lines:
        reader = csv.reader(lines, delimiter=layout.delimiter, strict=True)
        last = deque([0], maxlen=1)
        try:
            last.extend(reader.line_num for _ in reader)
        except csv.Error:
            raise InputError(f'row {last[0] + 1} opens a quote (") and does not close it; correct it') from None


def _ends_in_total(cells: pa.Table, last: int) -> bool:
    """Whether row `last` begins with a word such as "Total" that no other row has there."""
    for column in cells.columns:
        if cell := column[last].as_py():
            is_total = isinstance(cell, str) and _TOTAL.fullmatch(cell.strip())
            return bool(is_total) and column.to_pylist().count(cell) == 1
    return False


def parse_table(
    source: str, text: Path | str, delimiter: str | None, header: bool | None, decimal: str | None
) -> Table:
    """The table in `text`, which may be a file in UTF-8. A long file of plain numbers is streamed."""
    content = text if isinstance(text, Path) else _encoded(text)
    head = _head(content)
    layout = find_layout(head.decode("utf-8-sig"), delimiter, header, decimal)
    if layout.delimiter == " " or f'{layout.delimiter} "'.encode() in head:
        text = single_spaced(_whole(content)) if layout.delimiter == " " else _whole(content)
        content = _encoded(re.sub(f'(?<={re.escape(layout.delimiter)}) +"(?=[^"]*\\w)', '"', text))
    usual = None if layout.delimiter == ";" else "."
    cells = None
    if len(head) > HEAD_BYTES // 2:
        with suppress(pa.ArrowInvalid, InputError):
            cells, rows, decimal = _parse_numbers(content, layout, decimal, usual)
    if cells is None:
        content = _encoded(_whole(content)) if isinstance(content, Path) else content
        cells, rows = _parse(content, layout, set())
    check_size("it", len(cells), cells.num_columns)

    notes = [f"Skipped {counted(layout.above, 'line')} above the table."] if layout.above else []
    texts = {name: Cells(cells[name]) for name in cells.column_names if cells[name].type == pa.string()}
    if any(pc.any(pc.match_substring_regex(cells[name], "[\r\n]")).as_py() for name in texts):
        _check_quotes(content, layout)
    blank = np.ones(len(cells), bool)
    for name in cells.column_names:
        if blank.any():
            blank &= texts[name].absent if name in texts else np.isnan(floats(cells[name]))
    kept = np.flatnonzero(~blank)
    if len(kept) and (gaps := int(blank[: kept[-1]].sum())):
        notes.append(f"Skipped {counted(gaps, 'row')} with no values.")
    if len(kept) > 2 and _ends_in_total(cells, int(kept[-1])):
        notes.append(f"Skipped row {rows[kept[-1]]}, which sums up the others.")
        blank[kept[-1]] = True
    if blank.any():
        cells, rows = where(cells, ~blank), rows[~blank]
        texts = {name: Cells(cells[name]) for name in texts}

    decimal = decimal or decimal_mark(texts.items(), usual) or "."
    if decimal == ",":
        notes.append("Read commas as decimal marks.")
    columns: dict[str, Column] = {}
    for name, typed in zip(cells.column_names, layout.names, strict=True):
        column = texts.pop(name).column(decimal) if name in texts else Column(floats(cells[name]))
        cells = cells.drop_columns(name) if len(cells) > 10_000 else cells  # hand memory back as we go
        if typed or not np.isnan(column.values).all():
            columns[name] = column
    pa.default_memory_pool().release_unused()
    return Table(source, columns, rows, any(layout.names), notes=notes)
