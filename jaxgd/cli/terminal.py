"""What the commands share: flags, errors, progress and printing."""

import json
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgd.cli import STOPPED
from jaxgd.errors import InputError
from jaxgd.storage.markup import text_table

if TYPE_CHECKING:
    from jaxgd.experiment.output.report import Part

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The output folder.  [default: results/NAME]")]
_SECONDS_BEFORE_BAR = 1.0
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_WIDEST = 110


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input and Ctrl-C end in one line and an exit status."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except InputError as error:
            print(f"jaxgd: {escape_controls(str(error))}", file=sys.stderr)
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            print(STOPPED, file=sys.stderr)
            raise typer.Exit(130) from None

    return run


@contextmanager
def working() -> Iterator[Callable[[str, float], None] | None]:
    """Gives a progress callback, whose bar appears on long work. What a user's code prints goes to standard error."""
    with redirect_stdout(sys.stderr):
        if not sys.stderr.isatty():
            yield None
            return
        from rich import progress
        from rich.console import Console

        name = progress.TextColumn("{task.description}", markup=False)
        columns = name, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
        bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
        task, started = bar.add_task("", total=1), time.monotonic()

        def advance(title: str, share: float) -> None:
            if bar.tasks[0].description != escape_controls(title):
                bar.reset(task, description=escape_controls(title))
            bar.update(task, completed=share)
            if time.monotonic() - started > _SECONDS_BEFORE_BAR:
                bar.start()

        try:
            yield advance
        finally:
            bar.stop()


def progress_in_lines() -> Callable[[str, float], None]:
    """For a log, where a bar cannot be drawn: a line for each tenth of the work."""
    shown: set[tuple[str, int]] = set()

    def advance(title: str, share: float) -> None:
        if (tenth := (title, int(10 * share))) not in shown:
            shown.add(tenth)
            print(f"{escape_controls(title)}: {10 * tenth[1]}%", file=sys.stderr, flush=True)

    return advance


def escape_controls(text: str) -> str:
    """Text whose control characters are shown, not obeyed."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(*lines: object) -> None:
    print(*(escape_controls(str(line)) for line in lines), sep="\n")


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def _width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None  # a pipe gets whole lines to search


def show_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    rows = [[escape_controls(x) if isinstance(x, str) else x for x in row] for row in rows]
    say(text_table([escape_controls(name) for name in columns], rows, _width()), "")


def show(parts: Iterable["Part"], reword: Callable[[str], str] = str, repaste: Callable[[str], str] = str) -> None:
    """A report's parts, with `reword` applied to their sentences."""

    def wrapped(text: str, indent: str = "") -> str:
        if (width := _width()) is None:
            return indent + reword(text)
        indents: dict[str, Any] = {"initial_indent": indent, "subsequent_indent": " " * len(indent)}
        return textwrap.fill(reword(text), min(width, _WIDEST), break_on_hyphens=False, **indents)

    for part in parts:
        if part.heading:
            say(part.heading)
        if part.rows:
            show_table(part.columns, part.rows)
        for heading, text, *items in part.points:
            say(heading, wrapped(text, "  "))
            for words, _, paste in (item.partition("\n") for item in items):
                say(wrapped(words, "  - "), *([f"      {repaste(paste)}"] if paste else []))  # whole, to be copied
            say("")
        if part.notes:
            say(*map(wrapped, part.notes), "")
