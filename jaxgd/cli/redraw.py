"""`jaxgd report`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxgd.cli import terminal


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that run or fit wrote.")]) -> None:
    """Redraw a folder's figures and report without running anything."""
    from jaxgd.experiment import report

    terminal.say(*report.redraw(folder).notes, f"The report is {folder / report.PAGE}")
