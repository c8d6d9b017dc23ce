"""`jaxgd predict`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from jaxgd.cli import reading, terminal


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `jaxgd fit` wrote.")],
    file: reading.File,
    sheet: reading.Sheet = None,
    header: reading.Header = None,
    delimiter: reading.Delimiter = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new CSV or xlsx file.  [default: print]")] = None,
    as_json: terminal.AsJson = False,
) -> None:
    """Apply a saved fit to the rows of another table."""
    from jaxgd.tables import predictions

    with reading.naming_flags():
        model, saved = predictions.load(folder)
        found = model.predict(file, sheet=sheet, header=header, delimiter=delimiter, decimal=decimal, encoding=encoding)
    target, status = saved["target"], saved["status"]
    notes = list(found.notes)
    if status != "converged":
        notes.append(f"The fit did not converge: it is {status}.")
    if out is not None:
        predictions.write(found, target, out)
    if as_json:
        shares = {label: predictions.cells(values) for label, values in found.probabilities.items()}
        fields = {"rows": found.rows.tolist(), "predictions": predictions.cells(found.values), "probabilities": shares}
        terminal.print_json({"target": target, **fields, "notes": notes})
        return
    with redirect_stdout(sys.stderr):
        for note in notes:
            terminal.say(reading.with_flags(note))
        if out is not None:
            terminal.say(f"The predictions are in {out}")
    if out is None:
        terminal.say(predictions.as_csv(found, target).removesuffix("\n"))
