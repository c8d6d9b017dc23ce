"""The first lines of delimited text show its delimiter, any titles, and whether it has a header."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from jaxgd.errors import InputError
from jaxgd.tables.cells import NO_NUMBER, has_decimal_comma, looks_numeric
from jaxgd.tables.table import Reading, check_size, counted, listed

_SAMPLE_ROWS = 300
_DELIMITERS = "\t;,| "  # of two that fit equally well, the earlier is the less likely to be inside a cell
_WORD = re.compile(r'(?:"[^"]*"|[^ \t\r\n])+')


@dataclass(frozen=True)
class TextLayout:
    delimiter: str  # " " stands for any run of spaces and tabs
    names: list[str]  # blank where there is no header
    above: int  # lines above the header, or above the data if there is none
    start: int  # lines above the data


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    first: int  # it takes up lines[first:last]
    last: int


def single_spaced(text: str) -> str:
    return "\n".join(" ".join(_WORD.findall(line)) for line in io.StringIO(text, newline=None))


def _split(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that hold anything."""
    source = map(single_spaced, lines) if delimiter == " " else lines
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


def find_layout(head: str, reading: Reading) -> TextLayout:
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
            return TextLayout(delimiter, names, above[-1].first, above[-1].last)
    for row in above:
        if len(row.cells) not in (1, width) and 2 * sum(map(looks_numeric, row.cells)) > len(row.cells):
            raise uneven_row(row.first + 1, len(row.cells), width)
    if named:
        names = [first.cells[0].removeprefix("# "), *first.cells[1:]]
        return TextLayout(delimiter, names, first.first, first.last)
    return TextLayout(delimiter, [""] * width, first.first, first.first)


def uneven_row(row: int, cells: int, width: int) -> InputError:
    return InputError(
        f"row {row} has {counted(cells, 'cell')} where other rows have {width}; "
        "correct or delete the row, set delimiter, or set skip_rows to pass over lines above the table"
    )
