"""A fit's folder: its numbers and report, the model for `predict`, and the config that repeats it."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxgd import figures, storage, usercode
from jaxgd.errors import InputError
from jaxgd.experiment.config.dotted import DottedTable, dotted_table
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.config.sections import Section
from jaxgd.experiment.output import folder, report
from jaxgd.experiment.output.report import Part, Writer
from jaxgd.experiment.output.results import verdict
from jaxgd.experiment.output.strict_json import json_ready
from jaxgd.fingerprint import fingerprint
from jaxgd.fitting import Fit
from jaxgd.optimizers import catalogue
from jaxgd.signatures import public
from jaxgd.tables import Design
from jaxgd.tables.model import SAVED, score_notes
from jaxgd.tables.recipes import features_of
from jaxgd.tables.table import Column, Table
from jaxgd.tables.writing import escape_formula

_ROWS, _UNITS, _OPTIMIZER = "rows.csv", "units.npy", "units.py"
_CODE = '''"""The fit's optimizer, which takes its steps in standardised units."""

from pathlib import Path

import numpy as np

from jaxgd.fitting import in_units

{name} = in_units({optimizer!a}, np.load(Path(__file__).with_name("{units}")))
'''
_FORMATS = {name: ["png"] for name in ("fit", "gap", "loss", "contour")}
_MAX_SLICED = 12  # of more coefficients, one slice says little
_MAX_IN_CONTOUR = 100_000  # numbers that each point of the grid must pass over


def summary(fit: Fit) -> dict[str, Any]:
    """The fit as strict JSON holds it."""
    design, run, optimum = fit.design, fit.run, fit.optimum
    return json_ready(
        {"target": design.target, "features": design.features, "rows": len(design.y)}
        | {"model": design.model, "classes": design.classes, "notes": [*design.notes, str(fit.tuning), *fit.warnings]}
        | {key: getattr(run, key) for key in ("status", "reason", "steps", "loss")}
        | {"params": fit.params, "optimum": optimum and {"loss": optimum.loss, "params": optimum.params}}
        | {"standard_errors": fit.standard_errors, **fit.scores, "test": fit.test_scores}
        | {"explanation": fit.explanation.as_dict()}
    )


def parts(fit: Fit) -> list[Part]:
    """What follows the notes on the data."""
    notes = score_notes({"rows": len(fit.design.y), "loss": fit.run.loss, **fit.scores}, "fitted")
    if fit.run.problem.numbers.get("l2"):
        notes.append("The loss includes the penalty, under which there are no standard errors.")
    notes += score_notes(fit.test_scores, "held out")
    return [
        Part("The descent", notes=[str(fit.tuning)]),
        Part("Coefficients", *fit.table(), notes=notes),
        Part("Outcome", points=[verdict(fit.status, fit.explanation)], notes=fit.warnings),
    ]


@public
def save(
    fit: Fit,
    out: str | Path | None = None,
    source: Mapping[str, Any] | None = None,
    *,
    with_report: bool = True,
    with_rows: bool = True,
) -> Path:
    """Write a fit's folder.

    Args:
        fit: what `jaxgd.fit` gives.
        out: the folder; by default results/NAME.
        source: the table's file as `data`, and the options that it was read with. Without it the rows are copied.
        with_report: whether to draw the figures and write report.html.
        with_rows: whether the folder may hold the rows, as a copy or in the figure `fit`.

    Returns:
        The folder.

    >>> import jaxgd
    >>> jaxgd.experiment.fitted.save(jaxgd.fit([0, 1, 2], [1, 3, 5]), "line", with_report=False).name
    'line'
    """
    name, optimizer = Path(source["data"]).stem if source else "fit", _optimizer(fit)
    record = _record(fit, optimizer, source or {}, with_rows)
    files = [Path(file) for file in (SAVED, _ROWS, _UNITS, _OPTIMIZER)] + report.files(_FORMATS)
    home = folder.claim(name, out, record, files)
    with report.writing(home):
        if with_rows and record["problem"]["data"] == _ROWS:
            _write_rows(fit, home / _ROWS)
        if (units := fit.tuning.preconditioner.units) is not None:
            with storage.atomic(home / _UNITS) as temporary:
                np.save(temporary, units)
            code = _CODE.format(name=_identifier(optimizer), optimizer=optimizer, units=_UNITS)
            storage.write_file(home / _OPTIMIZER, code.encode())
        saved = summary(fit) | {"recipe": fit.design.recipe, "format_version": storage.FORMAT_VERSION}
        storage.write_file(home / SAVED, json.dumps(saved, indent=1).encode())
        if with_report:
            writer = Writer(home, _FORMATS)
            _add_figures(fit, writer, with_rows)
            shown = [Part("The data", notes=fit.design.notes), *parts(fit)]
            writer.finish(report.Report(name, "", shown))
    return home


def files_with_rows(home: Path) -> list[str]:
    """Those in a fit's folder from which its rows can be read."""
    scene = Path("scenes", "fit.npz")
    is_drawn = (home / scene).exists() and "points" in figures.load_scene(home / scene).content
    files = [_ROWS, *([str(scene), str(Path("figures", "fit.png")), report.PAGE] if is_drawn else [])]
    return [file for file in files if (home / file).exists()]


def _view(design: Design) -> dict[str, Any]:
    """The options of the figure `fit`. Powers and formulas are drawn in the table's own columns, where they can be."""
    names = {"features": design.features, "target": design.target, "classes": design.classes or None}
    formula, inputs = design.recipe["formula"], list(design.recipe["inputs"])
    if design.columns is None or (formula and (formula["levels"]["pairs"] or not formula["rowwise"])):
        return names

    ends = design.columns.min(axis=0), design.columns.max(axis=0)

    def expand(rows: np.ndarray) -> np.ndarray:
        inside = np.clip(rows, *ends) if formula else rows  # log or a spline may be undefined beyond the data
        columns = dict(zip(inputs, map(Column, inside.T), strict=True))
        x = features_of(design.recipe, Table("the figure's grid", columns, np.arange(len(rows)), True))
        return np.where((inside == rows).all(axis=1, keepdims=True), x, np.nan)

    return names | {"features": inputs, "data": (design.columns, design.y), "expand": expand}


def _add_figures(fit: Fit, writer: Writer, with_rows: bool) -> None:
    """Hand `writer` each figure that suits this fit."""
    problem = fit.run.problem
    options: dict[str, dict[str, Any]] = {"fit": _view(fit.design)} if with_rows else {}
    options["gap" if fit.optimum else "loss"] = {}
    if (
        1 < problem.layout.size <= _MAX_SLICED
        and problem.compressed.data[1].size * problem.layout.size <= _MAX_IN_CONTOUR
    ):
        options["contour"] = {}
    for name, own in options.items():
        writer.add(name, partial(figures.scene, name, {"descent": fit.run}, **own), is_optional=True)


def _record(fit: Fit, optimizer: str, source: Mapping[str, Any], with_rows: bool) -> dict[str, Any]:
    """The config reads the same file again, or else, for data that came from no file, a copy of the rows used."""
    design, problem = fit.design, fit.run.problem
    if source and Path(source["data"]).is_file():
        rows = dotted_table(source, Path.cwd()) | {"missing": "drop"}
        if isinstance(rows.get("test"), str):  # a file, which takes no part in the descent
            del rows["test"]
    else:
        rows = {"data": _ROWS, "header": True, "delimiter": ",", "decimal": ".", "intercept": design.intercept}
        rows["features"] = list(range(1, len(design.features) + 1))
    description = f"The descent that jaxgd fit chose. {fit.tuning}"
    config = Config("fit", "fit", description, {"kind": design.model, **problem.numbers}, {"optimizer": optimizer})
    record = folder.record(config, [Section("runs", "fit", _settings(fit, optimizer), frozenset(), [])], problem)
    # The record holds a hash of the arrays. The same numbers from elsewhere, or under other names, are another fit.
    provenance = record["provenance"]
    provenance["fingerprint"] = fingerprint(
        provenance["fingerprint"], rows, design.recipe, design.classes, design.notes, design.held_out, with_rows
    )
    if usercode.is_reference(optimizer):  # whatever its file imports, another result is another fit
        provenance["fingerprint"] = fingerprint(provenance["fingerprint"], problem.layout.flatten(fit.run.params))
    record["problem"] |= rows
    return record


def _optimizer(fit: Fit) -> str:
    optimizer = fit.tuning.optimizer
    if not isinstance(optimizer, str) and not catalogue.is_library(optimizer):
        raise InputError('a config cannot name this optimizer; give it as "file.py:function"')
    if usercode.is_reference(optimizer):
        return dotted_table({"optimizer": optimizer}, Path.cwd())["optimizer"]
    return catalogue.name_of(catalogue.find("optimizer", optimizer, catalogue.optimizers()))


def _identifier(optimizer: str) -> str:
    return f"{optimizer.rpartition(':')[2].replace('.', '_')}_in_units"


def _settings(fit: Fit, optimizer: str) -> DottedTable:
    tuning = fit.tuning
    optimizer = optimizer if tuning.preconditioner.units is None else f"{_OPTIMIZER}:{_identifier(optimizer)}"
    settings = {"optimizer": optimizer, **tuning.settings, "steps": tuning.steps}
    settings["tolerance"] = fit.run.options.tolerance
    return json_ready(settings | {f"init.{name}": value for name, value in (tuning.init or {}).items()})


def _write_rows(fit: Fit, file: Path) -> None:
    design = fit.design
    names = [escape_formula(name) for name in (*design.features, design.target)]
    with storage.atomic(file) as temporary:
        pyarrow.csv.write_csv(pa.table([*design.x.T, design.y], names), temporary)
