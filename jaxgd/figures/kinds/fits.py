"""The data, with what runs have made of it: a curve, a boundary, or predicted against observed."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.figures import planes, shading, style
from jaxgd.figures.models import Model, model_of
from jaxgd.figures.registry import figure
from jaxgd.figures.scenes import Content, UnsuitableError
from jaxgd.figures.trajectories import Trajectory, frame_steps, lowest, shared_problem, trajectories_of, trajectory_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 200
_MOST_IN_TABLE = 30


def _names(option: str, given: Sequence[str] | None, usual: list[str]) -> list[str]:
    if given is not None and len(given) != len(usual):
        raise InputError(f"{option} must list as many names as there are {option}, {len(usual)}, not {given!r:.60}")
    return list(given or usual)


class _View:
    """How one model's rows and predictions lie on two axes."""

    def __init__(
        self,
        model: Model,
        features: Sequence[str] | None = None,
        target: str = "y",
        classes: Sequence[str] | None = None,
        window: Any = None,
    ) -> None:
        width, self.model, self.target = model.x.shape[1], model, str(target)
        usual = ["x"] if width == 1 else [f"x[{index}]" for index in range(width)]
        features = _names("features", features, usual)
        codes = [str(code) for code in range(model.classes)]
        self.classes = _names("classes", classes, codes) if codes else []
        self.has_regions = width == 2 and 0 < model.classes <= len(style.COLOURS)
        self.has_curve = width == 1 and model.classes <= 2
        if self.has_regions:
            self.points, self.names = model.x, features
        elif self.has_curve:
            self.points = np.column_stack([model.x, model.y])
            self.names = [
                features[0],
                f"probability that {target} is {self.classes[1]}" if model.classes else self.target,
            ]
        else:
            self.points, self.names = np.column_stack([model.y, model.y]), [f"observed {target}", f"predicted {target}"]
        limits = np.array([shading.extent(column, False, 0.08) for column in self.points.T])
        self.limits = planes.overridden(limits, self.names, window)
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
            return np.vstack([shading.outline(self.axes[0], self.axes[1], lead) for lead in leads])
        values = self.model.predict(point, self.axes[0][:, None] if self.has_curve else self.model.x)
        values = (1 + np.tanh((values[:, 1] - values[:, 0]) / 2)) / 2 if self.model.classes else values
        low, high = self.limits[1] + np.ptp(self.limits[1]) * np.array([-1e5, 1e5])
        return np.column_stack([self.axes[0] if self.has_curve else self.model.y, np.clip(values, low, high)])


def _paint_table(ax: "Axes", counts: np.ndarray, classes: list[str]) -> None:
    ax.imshow(counts, cmap="Blues", origin="lower", aspect="auto", vmin=0)
    style.ticks(ax.yaxis, range(len(classes)), classes)
    slant = {"rotation": 35, "ha": "right"} if sum(map(len, classes)) > 50 else {}
    style.ticks(ax.xaxis, range(len(classes)), classes, **slant)
    for row, column in np.argwhere(counts):
        ink = "white" if counts[row, column] > 0.6 * counts.max() else style.INK
        ax.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=min(10, 130 / len(counts)))


def _paint_fit(ax: "Axes", table: Content | None = None, **content: Any) -> list[Any]:
    from matplotlib.colors import to_rgba_array

    if table:
        _paint_table(ax, **table)
        return []
    style.add_grid(ax)
    points, limits, lines, entries = content["points"], content["limits"], content["lines"], []
    dots: dict[str, Any] = {"ls": "", "ms": 5.5 if len(points) < 300 else 3, "mec": "white", "mew": 0.4}
    if (regions := content.get("regions")) is not None:
        ax.grid(False)
        tints = 0.82 + 0.18 * to_rgba_array(style.COLOURS)
        ax.imshow(tints[regions], origin="lower", extent=limits.ravel(), aspect="auto", interpolation="nearest")
    for code, name in enumerate(content["classes"]):
        look: Content = {"marker": style.MARKERS[code], "color": style.COLOURS[code]}
        entries.append((ax.plot(*points[content["codes"] == code].T, **look, **dots)[0], name))
    if content["is_scatter"]:
        entries.append((ax.plot(limits[0], limits[0], color=style.FAINT, lw=1)[0], "predicted = observed"))
    elif not content["classes"]:
        entries.append((ax.plot(*points.T, marker="o", color=style.FAINT, **dots)[0], "data"))
    drawn = []
    for index, line in enumerate(lines):
        # Dashes differ too, since boundaries often coincide.
        look = style.line_style(index + len(content["classes"]), 1 if len(lines) == 1 else 2) | {"lw": 1.7}
        look["ls"] = style.DASHES[index % len(style.DASHES)]
        if content["is_scatter"]:
            look = {
                "color": style.line_style(index)["color"],
                "marker": style.MARKERS[index % len(style.MARKERS)],
                **dots,
            }
        drawn += ax.plot(*line["places"].T, **look, zorder=4)
        entries.append((drawn[-1], line["label"]))
    if (best := content.get("optimum")) is not None:
        entries.append((ax.plot(*best.T, color="#b8bcc0", lw=4, zorder=1.9)[0], "optimum"))
    ax.set(xlim=limits[0], ylim=limits[1])
    style.legend(ax, entries)
    return drawn


def _confusion(view: _View, best: Trajectory) -> Content:
    model = view.model
    if model.classes > _MOST_IN_TABLE:
        raise UnsuitableError(f"{model.classes} classes are too many to draw (at most {_MOST_IN_TABLE}); use `loss`")
    counts = np.zeros((model.classes, model.classes), int)
    if np.isfinite(best.points[-1]).all():
        np.add.at(counts, (model.predict(best.points[-1], model.x).argmax(axis=1), model.y), 1)
    return {"counts": counts, "classes": view.classes}


def _compose(
    trajectories: list[Trajectory], data: Any = None, predict: Any = None, classify: bool | None = None, **looks: Any
) -> tuple[_View, Content]:
    problem, best = shared_problem(trajectories), lowest(trajectories)
    model = model_of(problem, data, predict, classify)
    view = _View(model, **looks)
    note = f"A random {len(model.y):,} of {model.rows:,} rows. " if model.rows > len(model.y) else ""
    words = {"xlabel": view.names[0], "ylabel": view.names[1], "note": note}
    is_scatter = not (view.has_regions or view.has_curve)
    if is_scatter and model.classes:
        return view, words | {"table": _confusion(view, best), "note": f"{note}Rows counted for {best.caption}."}
    content = words | {"points": view.points, "limits": view.limits, "is_scatter": is_scatter}
    content |= {"codes": model.y, "classes": [f"{view.target} = {name}" for name in view.classes]}
    content["lines"] = [{"places": view.line(each.points[-1]), "label": each.caption} for each in trajectories]
    if problem.optimum is not None and not is_scatter:
        content["optimum"] = view.line(planes.minima(problem)[0])
    if view.has_regions and len(trajectories) == 1 and not best.has_diverged:
        content["regions"] = view.logits(best.points[-1]).argmax(axis=0).astype(np.uint8)
    return view, content


@figure(_paint_fit)
def fit(
    results: Any,
    *,
    features: Sequence[str] | None = None,
    target: str = "y",
    classes: Sequence[str] | None = None,
    window: Any = None,
    data: Any = None,
    predict: Any = None,
    classify: bool | None = None,
) -> Content:
    """The rows with each run's curve or decision boundary; with more features, predicted against observed.

    `features`, `target` and `classes` are names. `data=(x, y)` and `predict(params, x)` replace the problem's own.
    """
    looks = {"features": features, "target": target, "classes": classes, "window": window}
    return _compose(trajectories_of(results), data, predict, classify, **looks)[1]


def _paint_fitting(ax: "Axes", frames: np.ndarray, moves: list[list[np.ndarray]], **content: Any) -> list[Any]:
    drawn, counter = _paint_fit(ax, **content), style.step_counter(ax)

    def show(frame: int) -> list[Any]:
        for line, places in zip(drawn, moves, strict=True):
            line.set_data(*places[frame].T)
        return [*drawn, counter(frames[frame])]

    return [partial(show, frame) for frame in range(len(frames))]


@figure(_paint_fitting, is_animation=True, options_of=fit)
def fitting(results: Any, *, frames: int = 70, **options: Any) -> Content:
    """An animation of `fit`: the first ten steps one by one, then ever faster."""
    trajectories = trajectories_of(results)
    view, content = _compose(trajectories, **options)
    if "table" in content:
        raise UnsuitableError("a moving boundary needs two features and at most eight classes; use the figure `race`")
    steps, moves = frame_steps(trajectories, frames), []
    for each in trajectories:
        rows = np.searchsorted(each.run.path_steps, steps, "right") - 1
        moves.append([view.line(point) for point in trajectory_of(each.label, each.run, rows).points])
    return content | {"frames": steps, "moves": moves, "regions": None}
