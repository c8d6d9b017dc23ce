"""`jaxgd fit`."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxgd.cli import reading, terminal
from jaxgd.cli.reading import given, with_flags

if TYPE_CHECKING:
    from jaxgd.fitting import Fit


def command(
    file: reading.File,
    target: Annotated[str | None, Option(metavar="COLUMN", help="By name or position.  [default: the last]")] = None,
    features: Annotated[str | None, Option(metavar="A,B", help="[default: the other useful columns]")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="least_squares, logistic or softmax.")] = None,
    formula: Annotated[str | None, Option(help='As in R, such as "y ~ a + I(a^2) + C(b)". It is code.')] = None,
    categories: Annotated[str | None, Option(metavar="A,B", help="Columns that hold labels.")] = None,
    l2: Annotated[float, Option("--l2", help="Add this times the squared weights to the mean loss.")] = 0.0,
    standardise: Annotated[
        bool, Option("--standardise/--no-standardise", "--standardize/--no-standardize", help="For descent only.")
    ] = True,
    optimizer: Annotated[str | None, Option(metavar="NAME", help="See `jaxgd list`.  [default: computed]")] = None,
    learning_rate: Annotated[float | None, Option(help="[default: from the curvature]")] = None,
    steps: Annotated[int | None, Option(help="The most to take.  [default: enough]")] = None,
    sheet: reading.Sheet = None,
    header: reading.Header = None,
    delimiter: reading.Delimiter = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    report: Annotated[bool, Option(help="Whether to draw the figures and write report.html.")] = True,
    out: terminal.Out = None,
    as_json: terminal.AsJson = False,
) -> None:
    """Fit a table by descent, and show the coefficients beside the exact ones."""
    options = given(target=target, features=features, model=model, formula=formula, categories=categories)
    options |= given(sheet=sheet, header=header, delimiter=delimiter, decimal=decimal, encoding=encoding)
    with reading.naming_flags(), ThreadPoolExecutor(1) as beside:
        from jaxgd import tables

        # The file is read while JAX is imported. The list lets go of the rows once the fit has its own copy.
        designs = [beside.submit(tables.read_design, file, **options)]
        from jaxgd import fitting
        from jaxgd.experiment import fitted

        notes = designs[0].result().notes
        if not as_json:
            terminal.say(*map(with_flags, notes), "")
        with terminal.working() as progress:
            fit = fitting.fit_design(
                designs.pop().result(),
                l2=l2,
                standardise=standardise,
                optimizer=optimizer,
                learning_rate=learning_rate,
                steps=steps,
                progress=progress and partial(progress, "fit"),
            )
        home = fitted.save(fit, out, {"data": file, **options}, with_report=report)
    if as_json:
        terminal.print_json(fitted.summary(fit) | {"folder": str(home.absolute())})
    else:
        _show(fit, home, report)


def _show(fit: "Fit", home: Path, with_report: bool) -> None:
    from jaxgd.cli import showing
    from jaxgd.experiment import fit_report
    from jaxgd.experiment.output import folder, report

    showing.show(
        replace(part, notes=list(map(with_flags, part.notes)), points=[list(map(with_flags, x)) for x in part.points])
        for part in fit_report.parts(fit)
    )
    page = f", and the report is {home / report.PAGE}" if with_report else ""
    terminal.say(
        f"The results are in {home}{page}",
        f"  to repeat the fit:  jaxgd run {shlex.quote(str(home / folder.RECORD))}",
        f"  to apply it:        jaxgd predict {shlex.quote(str(home))} FILE",
    )
