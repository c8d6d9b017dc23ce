"""What a problem's parameters predict for rows of data."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError, call_user_code
from jaxgd.figures.scenes import UnsuitableError

if TYPE_CHECKING:
    from jaxgd.problems import Problem

_MOST_POINTS = 2000


class Model(NamedTuple):
    x: np.ndarray  # (rows, features): all the rows, or a sample
    y: np.ndarray  # numbers, or each row's class counted from 0
    classes: int  # 0 for a regression
    rows: int  # before sampling
    # From flat parameters and rows of x, to (rows,) values or (rows, classes) logits.
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray]


def model_of(problem: "Problem", data: Any, predict: Any, classify: bool | None) -> Model:
    """A built-in model knows its own predictions; a user's loss needs `predict(params, x)`."""
    from jaxgd import usercode
    from jaxgd.arrays import as_numbers

    is_classifier = "accuracy" in problem.metrics if classify is None else classify
    function = usercode.load(predict) if usercode.is_reference(predict) else predict or problem.predict
    if function is None:
        raise UnsuitableError("this problem makes no predictions of its own; give predict(params, x)")
    data = problem.data if data is None else data
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise UnsuitableError("this figure needs the rows, as data=(x, y)")
    x, y = as_numbers(data[0], "x"), as_numbers(data[1], "y").ravel()
    if x.shape[:1] != y.shape or not x.size:
        raise InputError(f"x and y must have the same number of rows, but have shapes {x.shape} and {y.shape}")
    count = 0
    if is_classifier:
        labels, y = np.unique(y, return_inverse=True)
        if (count := len(labels)) < 2:
            raise UnsuitableError("a classifier's figure needs rows of at least two classes")
    compiled = _compiled(function, problem, x.shape[1:])

    def outputs(point: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values = compiled(point, rows).reshape(len(rows), -1)
        if values.shape[1] not in ((count - 1, count) if count else (1,)):
            raise InputError(f"predict gives {values.shape[1]} numbers for each row; expected {count or 1}")
        # A first class with no logit of its own has the logit 0.
        return np.pad(values, [(0, 0), (count - values.shape[1], 0)]) if count else values[:, 0]

    kept = np.random.default_rng(0).choice(len(y), _MOST_POINTS, False) if len(y) > _MOST_POINTS else slice(None)
    return Model(x.reshape(len(x), -1)[kept], y[kept], count, len(y), outputs)


def _compiled(function: Any, problem: "Problem", row_shape: tuple[int, ...]) -> Callable[..., np.ndarray]:
    from jaxgd._compiler import Batched, Context

    def outputs(point: Any, rows: Any) -> Any:
        params, x = problem.layout.unflatten(point), rows.reshape(len(rows), *row_shape)
        return call_user_code("predict failed", lambda: function(params, x))

    made: dict[int, Batched] = {}

    def call(point: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if len(rows) not in made:
            made[len(rows)] = Batched(outputs, (point, rows), Context.current())
        return made[len(rows)].map(point[:, None], lambda device: rows)[..., 0]

    return call
