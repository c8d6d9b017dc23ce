"""Values as the text of a table's cell, and tables as HTML in which that text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any


def cell(value: Any) -> str:
    """
    >>> cell(100000), cell(1 / 3), cell(None)
    ('100,000', '0.3333333', '')
    """
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def is_numeric(rows: Iterable[Sequence[Any]], column: int) -> bool:
    return all(isinstance(row[column], int | float | None) for row in rows)


def html_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    sides = ["right" if is_numeric(rows, column) else "left" for column in range(len(columns))]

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
