"""A run's first steps as a table that can be checked by hand."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from jaxgd.execution.options import RECORDABLE
from jaxgd.execution.run import Run
from jaxgd.signatures import public
from jaxgd.storage.markup import text_table
from jaxgd.validation import FirstStepCount, validate

_MOST_COORDINATES = 8


@dataclass(frozen=True)
class FirstSteps:
    """One row for each step and coordinate: what it was before the step, and the step size then applied."""

    columns: list[str]
    rows: list[list[int | str | float]]
    left_out: int  # coordinates
    note: str = ""  # on what else than the step size times the gradient moves a value

    def __repr__(self) -> str:
        more = f"\nand {self.left_out:,} more coordinates" if self.left_out else ""
        return text_table(self.columns, self.rows) + more + (f"\n{self.note}" if self.note else "")


@public
def first_steps(run: Run, count: int = 3) -> FirstSteps:
    """The start and the next `count` steps. A run that did not record them takes those steps again.

    Args:
        run: from `descend` or `replay`.
        count: the number of steps, at most 1,000.

    Returns:
        A table that prints itself, with its `columns` and `rows`.

    >>> from jaxgd import adagrad, descend, first_steps, quadratic
    >>> first_steps(descend(quadratic([4]), adagrad(0.5), steps=100), 1)
    step  parameter  value  gradient  sum_of_squares  step size
    -----------------------------------------------------------
       0  w[0]           1         4               0      0.125
       1  w[0]         0.5         2              16  0.1118034
    """
    count, layout = min(validate("first_steps", count, FirstStepCount), run.steps), run.problem.layout
    if not run.history.keys() >= {*RECORDABLE} or run.path_steps[: count + 1].tolist() != [*range(count + 1)]:
        run = run.rerun(steps=count, every=1, record=RECORDABLE, tolerance=None, metrics=())
    columns = {"value": layout.flatten(run.path), "gradient": layout.flatten(run.history["gradients"])}
    for name, values in run.history["state"].items():
        # Each part of the state that is shaped like a parameter, and named after it, stands beside it.
        owners = [leaf for leaf, shape in layout.shapes.items() if _is_of(name, leaf) and values.shape[1:] == shape]
        if owners and values.dtype.kind == "f":
            leaf = max(owners, key=len)
            column = columns.setdefault(name.removesuffix(leaf).rstrip("."), np.full_like(columns["value"], np.nan))
            column[:, layout.spans[leaf]] = values.reshape(len(values), -1)
    columns["step size"] = layout.flatten(run.history["step_sizes"])
    names = list(islice(layout.coordinates(), _MOST_COORDINATES))
    rows: list[list[int | str | float]] = [
        [step, name, *(float(column[step, index]) for column in columns.values())]
        for step in range(min(count + 1, len(run.path_steps)))
        for index, name in enumerate(names)
    ]
    return FirstSteps(["step", "parameter", *columns], rows, layout.size - len(names), _note(run))


def _note(run: Run) -> str:
    if run.recipe.takes_prox:
        return "Each gradient is taken ahead of the value, at the point to which momentum has carried it."
    if run.problem.l1 is not None:
        return "The gradient leaves out the L1 penalty. After each step, a proximal step shrinks the values."
    return "After each step, the values are projected back into the feasible set." if run.problem.is_constrained else ""


def _is_of(state: str, leaf: str) -> bool:
    return state.endswith(leaf if leaf[:1] in ("", "[") else f".{leaf}")
