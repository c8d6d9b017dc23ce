"""`jaxgd report`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxgd.cli import terminal
from jaxgd.cli.workers import painter


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that run or fit wrote.")],
    as_json: terminal.AsJson = False,
) -> None:
    """Redraw a folder's figures and report without running anything."""
    with painter() as drawing:
        from jaxgd.experiment.output import report

        writer = report.redraw(folder, drawing)
    page = folder / report.PAGE
    if as_json:
        pictures = {name: [str(file.absolute()) for file in files] for name, files in writer.drawn.items()}
        terminal.print_json({"notes": writer.notes, "figures": pictures, "report": str(page.absolute())})
    else:
        terminal.say(*writer.notes, f"The report is {page}")
