"""`jaxgd report`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxgd.cli import terminal


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that run or fit wrote.")],
    as_json: terminal.AsJson = False,
) -> None:
    """Redraw a folder's figures and report without running anything."""
    from jaxgd.experiment.output import report

    writer = report.redraw(folder)
    page = folder / report.PAGE
    if as_json:
        files_of = {name: [str(file.absolute()) for file in files] for name, files in writer.drawn.items()}
        terminal.print_json({"notes": writer.notes, "figures": files_of, "report": str(page.absolute())})
    else:
        terminal.say(*writer.notes, f"The report is {page}")
