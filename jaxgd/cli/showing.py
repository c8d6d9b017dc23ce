"""A report's parts in the terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterable

from jaxgd.cli.terminal import escape_controls, say
from jaxgd.experiment.output.report import Part
from jaxgd.storage.markup import text_table

_WIDEST = 110


def show(parts: Iterable[Part]) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None  # a pipe gets whole lines to search
    for part in parts:
        if part.heading:
            say(part.heading)
        if part.rows:
            columns = [escape_controls(name) for name in part.columns]
            rows = [[escape_controls(x) if isinstance(x, str) else x for x in row] for row in part.rows]
            say(text_table(columns, rows, width), "")
        for heading, text, *items in part.points:
            say(heading, _wrapped(text, width, "  "), *(_wrapped(item, width, "  - ") for item in items), "")
        if part.notes:
            say(*(_wrapped(note, width) for note in part.notes), "")


def _wrapped(text: str, width: int | None, indent: str = "") -> str:
    if width is None:
        return indent + text
    return textwrap.fill(
        text, min(width, _WIDEST), initial_indent=indent, subsequent_indent=" " * len(indent), break_on_hyphens=False
    )
