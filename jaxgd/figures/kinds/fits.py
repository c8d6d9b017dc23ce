"""The data, with what runs have made of it: a curve, a boundary, or predicted against observed."""

from typing import Any

import jax
import numpy as np

from jaxgd import usercode
from jaxgd.arrays import as_numbers
from jaxgd.errors import InputError, call_user_code
from jaxgd.figures import style
from jaxgd.figures.kinds import minima
from jaxgd.figures.kinds.kind import Frames, Label, Names, Window, figure
from jaxgd.figures.kinds.planes import overridden
from jaxgd.figures.kinds.trajectories import Trajectory, frame_steps, lowest, shared_problem
from jaxgd.figures.scenes import Content, UnsuitableError
from jaxgd.problems import Problem
from jaxgd.signatures import passes_to
from jaxgd.validation import Flag

_GRID = 200
_MOST_IN_TABLE = 30
_MOST_POINTS = 2000


class _Model:
    """A problem's rows, a sample of them to draw, and what its parameters predict. Classes are counted from 0."""

    def __init__(self, problem: Problem, data: Any, predict: Any, classify: bool | None, expand: Any) -> None:
        function = usercode.load(predict) if usercode.is_reference(predict) else predict or problem.predict
        if function is None:
            raise UnsuitableError("this problem makes no predictions of its own; give predict(params, x)")
        if data is None:  # shown in the user's units, even if the problem is standardised
            is_scaled = problem.scaling is not None and isinstance(problem.data, tuple | list)
            data = (problem.features, problem.data[1]) if is_scaled else problem.data
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise UnsuitableError("this figure needs the rows, as data=(x, y)")
        x, y = as_numbers(data[0], "x"), as_numbers(data[1], "y").ravel()
        if x.shape[:1] != y.shape or not x.size:
            raise InputError(f"x and y must have the same number of rows, but have shapes {x.shape} and {y.shape}")
        self.classes = 0  # for a regression
        if "accuracy" in problem.metrics if classify is None else classify:
            labels, y = np.unique(y, return_inverse=True)
            self.classes = len(labels)
            if self.classes < 2:
                raise UnsuitableError("a classifier's figure needs rows of at least two classes")
        kept = np.random.default_rng(0).choice(len(y), _MOST_POINTS, False) if len(y) > _MOST_POINTS else slice(None)
        self.all_x, self.all_y, self.expand = x.reshape(len(x), -1), y, expand
        self.x, self.y = self.all_x[kept], y[kept]
        row_shape = x.shape[1:] if expand is None else problem.data[0].shape[1:]
        self.note = f"A random {len(self.y):,} of {len(y):,} rows. " if len(self.y) < len(y) else ""

        def outputs(point: jax.Array, rows: jax.Array) -> jax.Array:
            params, rows = problem.layout.unflatten(point), rows.reshape(len(rows), *row_shape)
            rows = rows if problem.scaling is None else problem.scaling.apply(rows)
            return call_user_code("predict failed", lambda: function(params, rows))

        self._outputs = jax.jit(outputs)

    def predict(self, point: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From flat parameters, (rows,) values or (rows, classes) logits."""
        rows = rows if self.expand is None else call_user_code("expand failed", lambda: self.expand(rows))
        with jax.enable_x64():
            values, count = np.reshape(np.asarray(self._outputs(point, rows)), (len(rows), -1)), self.classes
        if values.shape[1] not in ((count - 1, count) if count else (1,)):
            raise InputError(f"predict gives {values.shape[1]} numbers for each row; expected {count or 1}")
        # A first class with no logit of its own has the logit 0.
        return np.pad(values, [(0, 0), (count - values.shape[1], 0)]) if count else values[:, 0]


def _names(option: str, given: Names | None, usual: list[str]) -> list[str]:
    if given is not None and len(given) != len(usual):
        raise InputError(f"{option} must list as many names as there are {option}, {len(usual)}, not {given!r:.60}")
    return given or usual


class _View:
    """How one model's rows and predictions lie on two axes."""

    def __init__(
        self,
        trajectories: list[Trajectory],
        *,
        features: Names | None = None,
        target: Label = "y",
        classes: Names | None = None,
        window: Window | None = None,
        data: Any = None,
        predict: Any = None,
        classify: Flag | None = None,
        expand: Any = None,
    ) -> None:
        self.trajectories, self.problem, self.target = trajectories, shared_problem(trajectories), target
        self.model = model = _Model(self.problem, data, predict, classify, expand)
        width = model.x.shape[1]
        features = _names("features", features, ["x"] if width == 1 else [f"x[{index}]" for index in range(width)])
        self.classes = _names("classes", classes, [str(code) for code in range(model.classes)]) if model.classes else []
        self.has_regions = width == 2 and 0 < model.classes <= len(style.COLOURS)
        self.has_curve = width == 1 and model.classes <= 2
        if self.has_regions:
            self.points, self.names = model.x, features
        elif self.has_curve:
            height = f"probability that {target} is {self.classes[1]}" if model.classes else target
            self.points, self.names = np.column_stack([model.x, model.y]), [features[0], height]
        else:
            self.points, self.names = np.column_stack([model.y, model.y]), [f"observed {target}", f"predicted {target}"]
        limits = np.array([style.extent(column, False, 0.08) for column in self.points.T])
        self.limits = overridden(limits, self.names, window)
        self.axes = [np.linspace(ends[0], ends[1], _GRID) for ends in self.limits]

    def logits(self, point: np.ndarray) -> np.ndarray:
        rows = np.stack(np.meshgrid(*self.axes), -1).reshape(-1, 2)
        return self.model.predict(point, rows).T.reshape(-1, _GRID, _GRID)

    def line(self, point: np.ndarray) -> np.ndarray:
        """The curve or boundary of one setting of the parameters, as places with NaN between separate pieces."""
        if not np.isfinite(point).all():
            return np.empty((0, 2))
        if self.has_regions:
            # Tracing where a class's lead is 0 needs no slope, so a vertical boundary is like any other.
            logits = self.logits(point)
            leads = [logits[code] - np.delete(logits, code, 0).max(axis=0) for code in range(1, len(logits))]
            return np.vstack([style.outline(self.axes[0], self.axes[1], lead) for lead in leads])
        values = self.model.predict(point, self.axes[0][:, None] if self.has_curve else self.model.x)
        values = (1 + np.tanh((values[:, 1] - values[:, 0]) / 2)) / 2 if self.model.classes else values
        low, high = self.limits[1] + np.ptp(self.limits[1]) * np.array([-1e5, 1e5])
        return np.column_stack([self.axes[0] if self.has_curve else self.model.y, np.clip(values, low, high)])

    def confusion(self, point: np.ndarray) -> Content:
        model = self.model
        if model.classes > _MOST_IN_TABLE:
            raise UnsuitableError(
                f"{model.classes} classes are too many to draw (at most {_MOST_IN_TABLE}); use `loss`"
            )
        counts = np.zeros((model.classes, model.classes), int)
        if np.isfinite(point).all():
            np.add.at(counts, (model.predict(point, model.all_x).argmax(axis=1), model.all_y), 1)
        return {"counts": counts, "classes": self.classes}

    def content(self) -> Content:
        best, note = lowest(self.trajectories), self.model.note
        content: Content = {"xlabel": self.names[0], "ylabel": self.names[1], "note": note}
        is_scatter = not (self.has_regions or self.has_curve)
        if is_scatter and self.classes:
            return content | {
                "table": self.confusion(best.points[-1]),
                "note": f"Rows counted for {best.caption}.",
            }
        content |= {"points": self.points, "limits": self.limits, "is_scatter": is_scatter}
        content |= {"codes": self.model.y, "classes": [f"{self.target} = {name}" for name in self.classes]}
        content["lines"] = [{"places": self.line(each.points[-1]), "label": each.caption} for each in self.trajectories]
        if not self.classes:  # which would need the colours
            for line, each in zip(content["lines"], self.trajectories, strict=True):
                line["look"] = each.style
        if self.problem.optimum is not None and not is_scatter:
            content["optimum"] = self.line(minima.known(self.problem)[0])
        if self.has_regions and len(self.trajectories) == 1 and not best.has_diverged:
            logits = self.logits(best.points[-1])
            if np.isfinite(logits).all():
                content["regions"] = logits.argmax(axis=0).astype(np.uint8)
        return content


@figure()
@passes_to(_View)
def fit(trajectories: list[Trajectory], **options: Any) -> Content:
    """The rows with each run's curve or decision boundary; with more features, predicted against observed.

    `features`, `target` and `classes` are names. `data=(x, y)` and `predict(params, x)` replace the problem's own.
    `expand(x)` makes the problem's features from the columns of `data`, in NumPy, so that the figure is drawn in those.
    """
    return _View(trajectories, **options).content()


@figure()
@passes_to(_View)
def fitting(trajectories: list[Trajectory], *, frames: Frames = 70, **options: Any) -> Content:
    """An animation of `fit`: the first ten steps one by one, then ever faster."""
    view = _View(trajectories, **options)
    if "table" in (content := view.content()):
        raise UnsuitableError("a moving boundary needs two features and at most eight classes; use the figure `race`")
    steps, moves = frame_steps(trajectories, frames), []
    for each in trajectories:
        rows = np.searchsorted(each.run.path_steps, steps, "right") - 1
        moves.append([view.line(point) for point in each.at(rows).points])
    return content | {"frames": steps, "moves": moves, "regions": None}
