"""A fit as the tables, sentences and figures that the terminal and the report show."""

import math
from functools import partial
from typing import Any

from jaxgd import figures
from jaxgd.experiment.output.report import Part, Writer
from jaxgd.experiment.output.runs import verdict
from jaxgd.fitting import Fit

FORMATS = {name: ["png"] for name in ("fit", "gap", "loss", "contour")}
_SCORES = {"r_squared": "R²", "accuracy": "accuracy"}
_MOST_SLICED = 12  # of more coefficients, one slice says little
_MOST_IN_CONTOUR = 100_000  # numbers that each point of the grid must pass over


def parts(fit: Fit) -> list[Part]:
    """What follows the notes on the data."""
    scores = {"mean loss": fit.run.loss} | {_SCORES[name]: score for name, score in fit.scores.items()}
    known = " and ".join(f"the {name} is {score:.7g}" for name, score in scores.items() if math.isfinite(score))
    notes = [f"On the {len(fit.design.y):,} rows fitted, {known}."] if known else []
    if fit.run.problem.numbers.get("l2"):
        notes.append("The loss includes the penalty, under which there are no standard errors.")
    return [
        Part("The descent", notes=[str(fit.tuning)]),
        Part("Coefficients", *fit.table(), notes=notes),
        Part("Outcome", points=[verdict(fit.status, fit.explanation)]),
    ]


def compose(fit: Fit, writer: Writer) -> None:
    """Hand `writer` each figure that suits this fit."""
    design, problem = fit.design, fit.run.problem
    options: dict[str, dict[str, Any]] = {
        "fit": {"features": design.features, "target": design.target, "classes": design.classes or None},
        "gap" if fit.optimum else "loss": {},
    }
    if (
        1 < problem.layout.size <= _MOST_SLICED
        and problem.compressed.data[1].size * problem.layout.size <= _MOST_IN_CONTOUR
    ):
        options["contour"] = {}
    for name, own in options.items():
        writer.add(name, partial(figures.scene, name, {"descent": fit.run}, **own), is_optional=True)
