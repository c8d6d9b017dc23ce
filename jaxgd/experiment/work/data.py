"""A problem's rows: inline as x and y, or from a file."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.arrays import as_numbers
from jaxgd.errors import InputError
from jaxgd.experiment.config.dotted import DottedTable
from jaxgd.experiment.config.schema import DataOptions

if TYPE_CHECKING:
    from jaxgd.tables import Design

Rows = tuple[ArrayLike, ArrayLike]


def rows(table: DottedTable, kind: str) -> tuple[Rows | None, "Design | None"]:
    inline = [key for key in ("x", "y") if key in table]
    if "data" not in table:
        for key in table:
            if key in DataOptions.model_fields:
                raise InputError(f'{key} is for data from a file; give data = "FILE", or leave {key} out')
        if len(inline) == 1:
            raise InputError(f"{inline[0]} is given alone; give both x and y")
        if isinstance(y := table.get("y"), list) and any(isinstance(entry, list) for entry in y):
            as_numbers(y, "y")  # only a flat list may hold labels
        return (table["x"], table["y"]) if inline else None, None
    if inline:
        raise InputError("give either data, or x and y, not both")

    from jaxgd import tables

    model = kind if kind in ("logistic", "softmax") else "softmax" if table.get("classify") else "least_squares"
    options = {"model": model, "missing": "error"} | DataOptions.read(table)
    design = tables.read_design(options.pop("data"), **options)
    return (_features(design.x), design.y), design


def held_out(file: str, reading: DottedTable, design: "Design") -> Rows:
    """Another file's rows, with the features and classes of `design`. None may have a missing value."""
    from jaxgd import tables

    source = tables.read(file, **reading)
    only_target = design.recipe | {"inputs": {design.target: design.classes or None}, "formula": None}
    try:
        x, y = (tables.apply_recipe(recipe, source, missing="error").x for recipe in (design.recipe, only_target))
    except tables.MissingValueError as error:
        raise InputError(f"{error.place}: the value is missing; fill it in, or delete the row") from None
    # Classes come as one 0/1 column for each but the first.
    return _features(x), y @ np.arange(1.0, y.shape[1] + 1)


def as_arrays(x: ArrayLike, y: ArrayLike) -> Rows:
    """Rows for a user's loss. Class indices stay integers."""
    x = as_numbers(x, "x")
    if not (isinstance(y, np.ndarray) and y.dtype.kind == "i"):
        y = as_numbers(y, "y")
    if x.shape[:1] != y.shape[:1] or not x.ndim:
        raise InputError(f"x and y must be lists of the same length, but have shapes {x.shape} and {y.shape}")
    return x, y


def _features(x: np.ndarray) -> np.ndarray:
    """One feature has one scalar weight."""
    return x[:, 0] if x.shape[1] == 1 else x
