"""Tables as plain text, and as HTML in which their text stays text. Numbers stand to the right."""

import textwrap
from collections.abc import Sequence
from html import escape
from itertools import zip_longest
from typing import Literal

_NARROWEST = 24  # of a column that is wrapped


def cell(value: object) -> str:
    """
    >>> cell(100000), cell(1 / 3), cell(None)
    ('100,000', '0.3333333', '')
    """
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def _sides(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> list[Literal["left", "right"]]:
    numbers = int | float | None
    return ["right" if all(isinstance(row[n], numbers) for row in rows) else "left" for n in range(len(columns))]


def text_table(columns: Sequence[str], rows: Sequence[Sequence[object]], width: int | None = None) -> str:
    """To keep within `width`, the widest column of text is wrapped.

    >>> print(text_table(["run", "loss"], [["gd", 0.5], ["adagrad", 1200]]))
    run       loss
    --------------
    gd         0.5
    adagrad  1,200
    """
    from rich.cells import cell_len, chop_cells  # a Chinese letter takes two places

    lines, sides = [[cell(value) for value in row] for row in (columns, *rows)], _sides(columns, rows)
    sizes = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if width and "left" in sides and (excess := sum(sizes) + 2 * (len(sizes) - 1) - width) > 0:
        widest = max((n for n, side in enumerate(sides) if side == "left"), key=lambda n: sizes[n])
        sizes[widest] = min(sizes[widest], max(_NARROWEST, sizes[widest] - excess))

    def wrapped(text: str, size: int) -> list[str]:
        if cell_len(text) <= size:
            return text.split("\n")
        return [part for line in textwrap.wrap(text, size, break_on_hyphens=False) for part in chop_cells(line, size)]

    def aligned(text: str, side: str, size: int) -> str:
        gap = " " * (size - cell_len(text))
        return text + gap if side == "left" else gap + text

    def shown(row: list[str]) -> str:
        row_lines = zip_longest(*map(wrapped, row, sizes), fillvalue="")
        return "\n".join("  ".join(map(aligned, line, sides, sizes)).rstrip() for line in row_lines)

    rule = "--".join("-" * size for size in sizes)
    return "\n".join([shown(lines[0]), rule, *map(shown, lines[1:])])


def html_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    sides = _sides(columns, rows)

    def line(tag: str, values: Sequence[object]) -> str:
        pairs = zip(sides, values, strict=True)
        cells = (f'<{tag} style="text-align:{side}">{escape(cell(x))}</{tag}>' for side, x in pairs)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table>"


def html_prose(
    text: str, items: Sequence[str] = (), columns: Sequence[str] = (), rows: Sequence[Sequence[object]] = ()
) -> str:
    """A paragraph, with any list and any table under it, for a notebook. An item's second line is code.

    >>> html_prose("a < b", ["c"])
    '<p>a &lt; b</p><ul><li>c</li></ul>'
    """
    lines = (escape(item).partition("\n") for item in items)
    listing = "".join(f"<li>{words}{code and f'<br><code>{code.strip()}</code>'}</li>" for words, _, code in lines)
    return f"<p>{escape(text)}</p>{f'<ul>{listing}</ul>' if items else ''}{html_table(columns, rows) if rows else ''}"
