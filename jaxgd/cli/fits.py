"""`jaxgd fit` and `predict`, whose messages name options as flags."""

import math
import re
import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import jaxgd
from jaxgd.cli import terminal
from jaxgd.errors import InputError

File = Annotated[str, typer.Argument(help="A table, as text or xlsx.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, by name or position.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the first row holds names.")]
Delimiter = Annotated[str | None, Option(metavar="MARK", help='Such as ";", or "tab" or "space".')]
Decimal = Annotated[str | None, Option(metavar="MARK", help='The decimal mark, "." or ",".')]
Encoding = Annotated[str | None, Option(metavar="CODEC", help="Such as cp1252 or gb18030.")]
SkipRows = Annotated[int | None, Option(metavar="N", min=0, help="Lines to skip above the table.")]
Na = Annotated[str | None, Option(metavar="A,B", help="More ways in which a missing value is written, such as -999.")]
_READING = ("sheet", "header", "delimiter", "decimal", "encoding", "skip_rows", "na")
_FLAGS = {
    "set skip_rows": "set --skip-rows",
    "degree must": "--degree must",
    "leave out degree": "leave out --degree",
    "test must": "--test must",
    "set header to true or false": "give --header or --no-header",
    "set standardise to false": "give --no-standardise",
    "optimizer, learning_rate and steps": "--optimizer, --learning-rate and --steps",
    "learning_rate must": "--learning-rate must",
    "such as l2 =": "such as --l2",
    " in categories": " in --categories",
} | {
    f"set {key}": f"set --{key}"
    for key in ("target", "features", "model", "sheet", "delimiter", "decimal", "encoding", "na", "test")
}
# What stands in quotes is the user's own text.
_PHRASE = re.compile(r"(?<!\w)'[^']*'|" + "|".join(_FLAGS))


def with_flags(message: str) -> str:
    """
    >>> with_flags("The target is 'set model' (set target for another).")
    "The target is 'set model' (set --target for another)."
    """
    return _PHRASE.sub(lambda found: _FLAGS.get(found[0], found[0]), message)


def as_flags(keywords: str) -> str:
    """Advice to paste into a call of `fit`, as flags. A flag cannot take back another, so None is left to the reader.

    >>> as_flags('optimizer="gd", learning_rate=0.5'), as_flags("standardise=True, steps=None")
    ('--optimizer gd --learning-rate 0.5', '--standardise  # and no --steps')
    """
    given, dropped = [], []
    for name, value in re.findall(r'(\w+)="?([^",]+)', keywords):
        flag = f"--{name.replace('_', '-')}"
        if value == "None":
            dropped.append(flag)
        else:
            given.append(flag if value == "True" else f"{flag} {value}")
    return " ".join(given) + (f"  # and no {', '.join(dropped)}" if dropped else "")


@contextmanager
def naming_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(with_flags(str(error))) from error


def _given(context: typer.Context, *names: str) -> dict[str, Any]:
    return {name: context.params[name] for name in names if context.params[name] is not None}


def fit(
    context: typer.Context,
    file: File,
    target: Annotated[str | None, Option(metavar="COLUMN", help="By name or position.  [default: the last]")] = None,
    features: Annotated[str | None, Option(metavar="A,B", help="[default: the other useful columns]")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="least_squares, logistic or softmax.")] = None,
    formula: Annotated[str | None, Option(help='As in R, such as "y ~ a + I(a^2) + C(b)". It is code.')] = None,
    categories: Annotated[str | None, Option(metavar="A,B", help="Columns that hold labels.")] = None,
    degree: Annotated[int | None, Option(metavar="N", help="Add the numbers' powers and products up to N.")] = None,
    test: Annotated[str | None, Option(metavar="FILE|SHARE", help="Rows to score on, or a share such as 0.2.")] = None,
    l2: Annotated[float, Option("--l2", help="Add this times the squared weights to the mean loss.")] = 0.0,
    standardise: Annotated[
        bool, Option("--standardise/--no-standardise", "--standardize/--no-standardize", help="For descent only.")
    ] = True,
    optimizer: Annotated[str | None, Option(metavar="NAME", help="See `jaxgd list`.  [default: computed]")] = None,
    learning_rate: Annotated[float | None, Option(help="[default: from the curvature]")] = None,
    steps: Annotated[int | None, Option(help="The most to take.  [default: enough]")] = None,
    sheet: Sheet = None,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip_rows: SkipRows = None,
    na: Na = None,
    rows: Annotated[bool, Option(help="Whether the folder may hold your rows, as its figure of them does.")] = True,
    report: Annotated[bool, Option(help="Whether to draw the figures and write report.html.")] = True,
    out: terminal.Out = None,
    as_json: terminal.AsJson = False,
) -> None:
    """Fit a table by descent, and show the coefficients beside the exact ones."""
    options = _given(context, "target", "features", "model", "formula", "categories", "degree", "test", *_READING)
    if test and re.fullmatch(r"-?\d*\.?\d+", test):
        options["test"] = float(test)
    descending = _given(context, "l2", "standardise", "optimizer", "learning_rate", "steps")
    with naming_flags(), ThreadPoolExecutor(1) as beside:
        # The file is read while JAX is imported. The list lets go of the rows once the fit has its own copy.
        designs = [beside.submit(jaxgd.tables.read_design, file, **options)]
        from jaxgd.experiment import fitted
        from jaxgd.experiment.output.report import PAGE, RECORD

        notes = designs[0].result().notes
        if report:  # while NumPy and XLA work
            beside.submit(import_module, "matplotlib.figure")
        if not as_json:
            terminal.say(*map(with_flags, notes), "")
        with terminal.working() as progress:
            advance = progress and partial(progress, "fit")
            result = jaxgd.fitting.fit_design(designs.pop().result(), **descending, progress=advance)
    home = fitted.save(result, out, {"data": file, **options}, with_report=report, with_rows=rows)
    revealing = fitted.files_with_rows(home)
    if as_json:
        terminal.print_json(fitted.summary(result) | {"folder": str(home.absolute()), "files_with_rows": revealing})
        return
    terminal.show(fitted.parts(result), with_flags, as_flags)
    page = f", and the report is {home / PAGE}" if report else ""
    terminal.say(
        f"The results are in {home}{page}",
        f"  to repeat the fit:  jaxgd run {shlex.quote(str(home / RECORD))}",
        f"  to apply it:        jaxgd predict {shlex.quote(str(home))} FILE",
    )
    if revealing:
        terminal.say(f"Your rows can be read from {', '.join(revealing)}; for a folder without them, give --no-rows.")


def predict(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `jaxgd fit` wrote.")],
    file: File,
    sheet: Sheet = None,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip_rows: SkipRows = None,
    na: Na = None,
    trust: Annotated[bool, Option("--trust", help="Run the saved formula even if it holds any Python.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="A new CSV or xlsx file.  [default: print]")] = None,
    as_json: terminal.AsJson = False,
) -> None:
    """Apply a saved fit to the rows of another table."""
    from jaxgd.tables import model, writing

    with naming_flags():
        trained, saved = model.load(folder, trust)
        found = trained.predict(file, **_given(context, *_READING))
    target, status = saved["target"], saved["status"]
    notes = list(found.notes)
    if status != "converged":
        notes.append(f"The fit did not converge: it is {status}.")
    if out is not None:
        writing.write(found.columns(target), out)
    if as_json:
        shares = {label: writing.cells(values) for label, values in found.probabilities.items()}
        scores = {key: value if math.isfinite(value) else None for key, value in (found.scores or {}).items()}
        fields = {"rows": found.rows.tolist(), "predictions": writing.cells(found.values), "probabilities": shares}
        terminal.print_json({"target": target, **fields, "scores": scores or None, "notes": notes})
        return
    with redirect_stdout(sys.stderr):
        for note in notes + model.score_notes(found.scores, f"that have {target!r}"):
            terminal.say(with_flags(note))
        if out is not None:
            terminal.say(f"The predictions are in {out}")
    if out is None:
        terminal.say(writing.as_csv(found.columns(target)).removesuffix("\n"))
