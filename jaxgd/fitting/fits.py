"""`fit`: a table goes in, and out come descent's coefficients beside the exact ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from jaxgd import tables
from jaxgd.analysis import Explanation
from jaxgd.analysis.wording import count
from jaxgd.api.descend import descend
from jaxgd.core.builtin import Optimum
from jaxgd.errors import InputError
from jaxgd.execution.execute import Progress
from jaxgd.execution.run import Run
from jaxgd.fitting import statistics
from jaxgd.fitting.explaining import distance, explained
from jaxgd.fitting.tuning import DescentPlanner, Tuning
from jaxgd.fitting.units import Optimizer, in_units
from jaxgd.names import Tree
from jaxgd.problems import KINDS, Problem
from jaxgd.signatures import passes_to
from jaxgd.storage.markup import html_prose
from jaxgd.tables.model import Model, Predictions, as_columns

MAX_PARAMETERS = 3000  # the exact optimum takes a dense Hessian
_LARGEST = 1e100  # so that sums of squares neither overflow nor vanish
# The tightest is tried first. Where rounding holds descent further off, it is judged by the first that it can meet.
_TOLERANCES = (1e-11, 1e-10, 1e-9, 1e-8, 1e-7)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Coefficients are {"b", "w"} in the user's units, and `w` has a row for each of `design.features`."""

    design: tables.Design
    tuning: Tuning
    run: Run

    def _coefficients(self, tree: Tree) -> dict[str, np.ndarray]:
        weights = np.asarray(tree["w"])[None] if len(self.design.features) == 1 else tree["w"]
        return {"b": tree.get("b", np.zeros(weights.shape[1:])[()]), "w": weights}

    @property
    def status(self) -> str:
        return self.run.status

    @property
    def params(self) -> dict[str, np.ndarray]:
        """Where descent ended."""
        return self._coefficients(self.run.params)

    @property
    def optimum(self) -> Optimum | None:
        found = self.run.problem.optimum
        return found and found._replace(params=self._coefficients(found.params))

    @cached_property
    def standard_errors(self) -> dict[str, np.ndarray] | None:
        found = statistics.standard_errors(self.run.problem)
        return found and self._coefficients(found)

    @cached_property
    def scores(self) -> dict[str, float]:
        """R² or accuracy, on the rows that were fitted."""
        scores = self.model.scores(self.design.x, self.design.y)
        return {name: scores[name] for name in scores.keys() - {"rows", "loss"}}

    @cached_property
    def test_scores(self) -> dict[str, float] | None:
        """The number of rows held out, their mean loss, and R² or accuracy."""
        return self.design.held_out and self.model.scores(*self.design.held_out)

    @cached_property
    def warnings(self) -> list[str]:
        """On any feature that gives the target away."""
        if "r_squared" in self.scores:
            return statistics.leak_notes(self.design, self.scores["r_squared"])
        is_suspect = self.optimum is None or self.scores["accuracy"] == 1
        return statistics.separation_notes(self.design) if is_suspect else []

    @property
    def model(self) -> Model:
        return Model(self.design.model, self.params, self.design.classes, self.design.recipe)

    def predict(self, source: Any, **reading: Any) -> Predictions:
        return self.model.predict(source, **reading)

    @cached_property
    def explanation(self) -> Explanation:
        return explained(self.run, self.tuning)

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """Headings, and a row for each coefficient."""
        terms = ["(intercept)", *self.design.features] if self.design.intercept else self.design.features
        classes = self.design.classes[1:] if self.design.model == "softmax" else []
        trees = {"descent": self.params, "exact": self.optimum and self.optimum.params}
        trees |= {"standard error": self.standard_errors}
        columns = {
            name: np.append(tree["b"] if self.design.intercept else [], tree["w"]).tolist()
            for name, tree in trees.items()
            if tree
        }
        labels = [[term, name] for term in terms for name in classes] or [[term] for term in terms]
        headings = ["term", *(f"class, against {self.design.classes[0]}" for _ in classes[:1]), *columns]
        return headings, [[*label, *numbers] for label, *numbers in zip(labels, *columns.values(), strict=True)]

    def __repr__(self) -> str:
        return f"<Fit of {self.design.target!r} by {self.design.model}: {self.status} after {count(self.run.steps)}>"

    def _repr_html_(self) -> str:
        scores = [f"{name.replace('r_squared', 'R²')} is {score:.4g}." for name, score in self.scores.items()]
        text = f"A {self.design.model.replace('_', '-')} fit of {self.design.target!r}, whose {' '.join(scores)}"
        return html_prose(" ".join([text, *self.explanation.sentences]), self.warnings, *self.table())


def _beside(x: Any, y: Any) -> Any:
    import pandas as pd

    if isinstance(x, str | PathLike) or isinstance(y, str):
        raise InputError("y is the target's values, beside an array; to name a column, set target")
    try:
        frame, name = pd.DataFrame(as_columns(x)), str(getattr(y, "name", None) or "y")
        frame = frame.rename(columns=lambda label: f"x{label + 1}" if isinstance(label, int) else label)
        frame.insert(
            frame.shape[1], name, pd.Series(y).array if np.ndim(y) == 1 else np.asarray(y), allow_duplicates=True
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"x must be a table with a row for each value of y ({error})") from None
    return frame


def fit_design(
    design: tables.Design,
    *,
    l2: float = 0,
    standardise: bool = True,
    optimizer: Optimizer | None = None,
    learning_rate: float | None = None,
    steps: int | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Descend the mean loss plus l2·‖w‖². `learning_rate` is in the standardised units, and `l2` in the user's."""
    _check_limits(design)
    if learning_rate is not None and not learning_rate > 0:
        raise InputError(f"learning_rate must be positive, but is {learning_rate}")
    x = design.x[:, 0] if len(design.features) == 1 else design.x  # as in a config
    problem = KINDS[design.model](x, design.y, intercept=design.intercept, l2=l2)
    design = replace(design, x=problem.data[0].reshape(design.x.shape))  # one copy is enough to keep
    for tuning in DescentPlanner(problem).tunings(standardise, optimizer, learning_rate, steps):
        run = _descend(problem, tuning, _TOLERANCES[0], progress)
        if run.status != "converged" and (met := [tol for tol in _TOLERANCES if tol > 2 * distance(run, tol)]):
            run = _descend(problem, tuning, met[0], progress)
        if run.status == "converged":
            break
    return Fit(design, tuning, run)


@passes_to(tables.design, tables.read, fit_design)
def fit(source: Any, y: Any = None, **options: Any) -> Fit:
    """Fits a linear, logistic or softmax model to a table, by a descent that needs no tuning.

    The loss is the mean squared error or cross-entropy, plus l2·‖w‖².

    Args:
        source: a path, a data frame, a dict of columns or an array.
        y: the target's values, if they are not among the columns.
        target, features, formula, model, missing, degree: as for `tables.design`.
        test: a share of the rows to hold out, another table, or, with `y`, another (x, y).
        sheet, header, delimiter, decimal, encoding, categories, skip_rows, na, like: as for `tables.read`.
        l2: the penalty, with `w` in the table's units.
        standardise: whether the optimizer steps in standardised units.
        optimizer, learning_rate: in place of those that the curvature gives. A step size alone means `gd`.
        steps: the most steps.
        progress: called with the share of the work that is done.

    Returns:
        A `Fit`, with descent's coefficients beside the exact ones. `w` has a row for each feature.

    >>> from jaxgd import fit
    >>> fit([0, 1, 2], [1, 3, 5]).params["w"].round(9)
    array([2.])
    """
    descending = {key: options.pop(key) for key in fit_design.__kwdefaults__ or () if key in options}
    if y is not None and isinstance(test := options.get("test"), tuple):
        options["test"] = _beside(*test)
    return fit_design(tables.read_design(source if y is None else _beside(source, y), **options), **descending)


def _check_limits(design: tables.Design) -> None:
    outputs = len(design.classes) - 1 if design.model == "softmax" else 1
    if (size := (len(design.features) + design.intercept) * outputs) > MAX_PARAMETERS:
        raise InputError(f"the model has {size:,} coefficients and the limit is {MAX_PARAMETERS:,}; set features")
    for name, column in zip([*design.features, design.target], [*design.x.T, design.y], strict=True):
        if (largest := max(column.max(), -column.min())) and not 1 / _LARGEST <= largest <= _LARGEST:
            raise InputError(f"{name!r} reaches {largest:.3g}, outside 1e-100 to 1e100; give it in other units")
    if not design.intercept and not design.x.any():
        raise InputError("every feature is 0 in every row; set features")


def _descend(problem: Problem, tuning: Tuning, tolerance: float, progress: Progress | None) -> Run:
    optimizer = (
        tuning.optimizer
        if tuning.preconditioner.units is None
        else in_units(tuning.optimizer, tuning.preconditioner.units)
    )
    return descend(
        problem,
        optimizer,
        tuning.settings,
        steps=tuning.steps,
        init=tuning.init,
        tolerance=tolerance,
        progress=progress,
    )
