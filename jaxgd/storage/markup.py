"""Tables as plain text, and as HTML in which their text stays text. Numbers stand to the right."""

from collections.abc import Sequence
from html import escape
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
    from rich import box, console, table, text

    lines = [[text.Text(cell(value)) for value in row] for row in (columns, *rows)]  # as Text, "[b]" is no markup
    rule = box.Box("    \n    \n -- \n" + "    \n" * 5)
    grid = table.Table(box=rule, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
    sides, sizes = _sides(columns, rows), [max(each.cell_len for each in column) for column in zip(*lines, strict=True)]
    if width and "left" in sides and (excess := sum(sizes) + 2 * (len(sizes) - 1) - width) > 0:
        widest = max((n for n, side in enumerate(sides) if side == "left"), key=lambda n: sizes[n])
        sizes[widest] = min(sizes[widest], max(_NARROWEST, sizes[widest] - excess))
    for heading, side, size in zip(lines[0], sides, sizes, strict=True):
        grid.add_column(heading, justify=side, width=size, overflow="fold")
    for line in lines[1:]:
        grid.add_row(*line)
    # On a console this wide, rich never cuts a number short.
    rendered = console.Console(width=sum(sizes) + 2 * len(sizes)).render_lines(grid, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in rendered)


def html_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    sides = _sides(columns, rows)

    def line(tag: str, values: Sequence[object]) -> str:
        pairs = zip(sides, values, strict=True)
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:{side}">{escape(cell(x))}</{tag}>' for side, x in pairs)
            + "</tr>"
        )

    return (
        f"<table><thead>{line('th', columns)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )
