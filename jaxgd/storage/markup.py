"""Tables as plain text, and as HTML in which their text stays text. Numbers stand to the right."""

import textwrap
from collections.abc import Sequence
from html import escape
from itertools import zip_longest
from typing import Any

_NARROWEST = 24  # of a column that is wrapped


def cell(value: Any) -> str:
    """
    >>> cell(100000), cell(1 / 3), cell(None)
    ('100,000', '0.3333333', '')
    """
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def _sides(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    numbers = int | float | None
    return ["right" if all(isinstance(row[n], numbers) for row in rows) else "left" for n in range(len(columns))]


def text_table(columns: Sequence[str], rows: Sequence[Sequence[Any]], width: int | None = None) -> str:
    """To keep within `width`, the widest column of text is wrapped.

    >>> print(text_table(["run", "loss"], [["gd", 0.5], ["adagrad", 1200]]))
    run       loss
    --------------
    gd         0.5
    adagrad  1,200
    """
    from rich.cells import cell_len  # a Chinese character takes two places

    sides, lines = _sides(columns, rows), [[cell(value) for value in row] for row in (columns, *rows)]
    sizes = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if width and "left" in sides and (excess := sum(sizes) + 2 * len(sizes) - 2 - width) > 0:
        widest = max(range(len(sizes)), key=lambda n: sizes[n] * (sides[n] == "left"))
        sizes[widest] = room = min(sizes[widest], max(_NARROWEST, sizes[widest] - excess))
        rest = ([textwrap.wrap(x, room) if n == widest else [x] for n, x in enumerate(line)] for line in lines[1:])
        lines[1:] = [list(line) for stacked in rest for line in zip_longest(*stacked, fillvalue="")]

    def padded(text: str, side: str, size: int) -> str:
        gap = " " * (size - cell_len(text))
        return gap + text if side == "right" else text + gap

    top, *others = ("  ".join(map(padded, line, sides, sizes)) for line in lines)
    return "\n".join(map(str.rstrip, [top, "-" * cell_len(top), *others]))


def html_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    sides = _sides(columns, rows)

    def line(tag: str, values: Sequence[Any]) -> str:
        pairs = zip(sides, values, strict=True)
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:{side}">{escape(cell(x))}</{tag}>' for side, x in pairs)
            + "</tr>"
        )

    return (
        f"<table><thead>{line('th', columns)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )
