"""A report's parts in the terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterable

from jaxgd.cli.terminal import print_table, say
from jaxgd.experiment.report import Part

_WIDEST = 110


def show(parts: Iterable[Part]) -> None:
    for part in parts:
        if part.heading:
            say(part.heading)
        if part.rows:
            print_table(part.columns, part.rows)
        for heading, text, *items in part.points:
            say(heading, _wrapped(text, "  "), *(_wrapped(item, "  - ") for item in items), "")
        if part.notes:
            say(*map(_wrapped, part.notes), "")


def _wrapped(text: str, indent: str = "") -> str:
    """A pipe gets whole lines, which can be searched."""
    if not sys.stdout.isatty():
        return indent + text
    width = min(_WIDEST, shutil.get_terminal_size().columns)
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=" " * len(indent), break_on_hyphens=False
    )
