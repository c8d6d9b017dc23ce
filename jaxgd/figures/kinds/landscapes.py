"""The loss over the parameters, with paths on it: from above, in three dimensions, side on, and as a race."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.figures import planes, shading, style
from jaxgd.figures.registry import figure
from jaxgd.figures.scenes import Content, UnsuitableError
from jaxgd.figures.trajectories import Trajectory, frame_steps, shared_problem, trajectories_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from mpl_toolkits.mplot3d import Axes3D

    from jaxgd.problems import Problem

_MARKED_STEPS = 30
_OPERATIONS = 4e8  # a grid's worth of products of a parameter and a row


def _subject(results: Any) -> tuple["Problem", list[Trajectory]]:
    from jaxgd.problems import Problem

    if isinstance(results, Problem):
        return results, []
    trajectories = trajectories_of(results)
    return shared_problem(trajectories), trajectories


def _loss_grid(problem: "Problem", plane: planes.Plane, limits: np.ndarray, resolution: int | None) -> np.ndarray:
    import jax

    from jaxgd.objective import BatchedObjective

    if resolution is None:
        rows = max((len(leaf) for leaf in jax.tree.leaves(problem.compressed.data) if np.ndim(leaf)), default=1)
        resolution = int(np.clip(np.sqrt(_OPERATIONS / (rows * (problem.layout.size + 20))), 24, 240))
    axes = [np.linspace(ends[0], ends[1], resolution) for ends in limits]
    losses = BatchedObjective(problem).on_grid(plane.origin, plane.directions, axes)
    if not np.isfinite(losses).any():
        raise UnsuitableError("the loss is not finite anywhere in the window; give a window where it is")
    return np.where(np.isfinite(losses), losses, np.nan)


def _path(each: Trajectory, plane: planes.Plane, limits: np.ndarray) -> Content:
    places = planes.drawable(plane.project(each.points), limits)
    return {"label": each.caption, "places": places, "steps": each.steps, "has_end": not each.has_diverged}


def loss_contours(
    problem: "Problem",
    plane: planes.Plane,
    limits: np.ndarray,
    levels: int | None = None,
    scale: str | None = None,
    resolution: int | None = None,
    per_row: bool = False,
    label: str | None = None,
) -> Content:
    """The loss in a window, and the minima there."""
    rows = problem.rows if per_row else 1
    losses = _loss_grid(problem, plane, limits, resolution).T / rows
    label = label or (f"loss / {rows}" if per_row else "loss")
    low, middle, high = np.nanquantile(losses, [0, 0.5, 1])
    # Even levels would spend most of their colours on the walls of a valley.
    is_log = shading.wants_log(losses, scale) if scale else levels is None and middle - low < 0.3 * (high - low)
    if is_log:
        known = problem.optimum
        floor = low if known is None else min(low, known.loss / rows)
        is_negligible = 0 <= floor < np.nanquantile(losses, 0.01) - floor
        losses, label = shading.above(losses, 0 if is_negligible else floor, label)
    return {
        "losses": shading.shade(losses, str(label), bool(is_log), (0.01 if is_log else 0, 1)),
        "levels": 20 if levels is None else levels,
        "limits": limits,
        "minima": plane.project(planes.minima(problem)),
        "minimum": "optimum" if plane.is_whole_space else "optimum, projected",
    }


def paint_contours(
    ax: "Axes", losses: Content, levels: int, limits: np.ndarray, minima: np.ndarray, minimum: str
) -> Any:
    """Returns the legend's entries."""
    cmap, edges = (
        style.colormap(style.LOSS_COLOURS).resampled(levels),
        np.linspace(losses["limits"][0], losses["limits"][1], levels + 1),
    )
    across, up = (
        np.linspace(ends[0], ends[1], count) for ends, count in zip(limits, losses["values"].shape[::-1], strict=True)
    )
    # Rasterised, so that the bands look the same in every viewer of a vector file.
    bands = ax.contourf(across, up, losses["values"], edges, colors=cmap(np.arange(levels)))
    bands.set(edgecolor="#00000020", linewidth=0.3, antialiased=True, rasterized=True, in_layout=False)
    style.colour_bar(ax, cmap, losses)
    ax.set(xlim=limits[0], ylim=limits[1])
    if np.abs(limits[0]).max() >= 1e4:  # such long labels would run together
        ax.locator_params("x", nbins=5)
    return [(ax.plot(*minima.T, **style.STAR)[0], minimum)] if len(minima) else []


def path_lines(ax: "Axes", line_style: dict[str, Any]) -> list["Line2D"]:
    """The empty artists of one path: its line, its start and its end."""
    nowhere, dot = (np.empty((3, 0)), "") if ax.name == "3d" else (np.empty((2, 0)), "o")
    marker: dict[str, Any] = {"marker": "o", "ls": "", "color": line_style["color"]}
    look: dict[str, Any] = {"lw": 1.3} | line_style
    return [
        *ax.plot(*nowhere, **look, marker=dot, ms=2.8, markevery=slice(_MARKED_STEPS), zorder=4),
        *ax.plot(*nowhere, **marker, ms=6.5, mfc="white", mew=1.4, zorder=5),
        *ax.plot(*nowhere, **marker, ms=6, mec="white", mew=0.8, zorder=7),
    ]


def set_path(lines: list[Any], places: np.ndarray, has_end: bool) -> None:
    for line, part in zip(lines, (places, places[:1], places[-1:] if has_end else places[:0]), strict=True):
        (line.set_data_3d if places.shape[1] == 3 else line.set_data)(*part.T)


def _paint_paths(ax: "Axes", paths: list[Content], others: list[Any]) -> list[list["Line2D"]]:
    count = len(paths)
    drawn = [
        path_lines(ax, style.line_style(index, count) | {"lw": style.width(index, count)}) for index in range(count)
    ]
    for lines, path in zip(drawn, paths, strict=True):
        set_path(lines, path["places"], path["has_end"])
        lines[0].set_zorder(4 if path["has_end"] else 3)  # a diverged path sweeps over everything
    entries = [(lines[0], path["label"]) for lines, path in zip(drawn, paths, strict=True)]
    style.legend(ax, entries + [(lines[1], "start") for lines in drawn[:1]] + others)
    return drawn


def _paint_contour(ax: "Axes", paths: list[Content], **contours: Any) -> list[list["Line2D"]]:
    return _paint_paths(ax, paths, paint_contours(ax, **contours))


@figure(_paint_contour)
def contour(
    results: Any,
    *,
    plane: Any = None,
    at: Any = None,
    window: Any = None,
    levels: int | None = None,
    scale: str | None = None,
    resolution: int | None = None,
    per_row: bool = False,
    label: str | None = None,
    seed: int = 0,
) -> Content:
    """Filled contours of the loss under the paths of runs, or of a problem alone.

    `plane` is two coordinates, "path", "hessian" or "random". `per_row` divides the loss by the number of rows.
    """
    problem, trajectories = _subject(results)
    if plane is None and isinstance(window, dict) and len(window) == 2:
        plane = sorted(window, key=problem.layout.index)
    chosen = planes.choose(problem, trajectories, plane, at, seed)
    limits = planes.window_limits(problem, chosen, trajectories, window)
    return loss_contours(problem, chosen, limits, levels, scale, resolution, per_row, label) | {
        "paths": [_path(each, chosen, limits) for each in trajectories],
        "note": planes.projection_note(chosen, trajectories, planes.centre(problem, trajectories, at)),
        "xlabel": chosen.names[0],
        "ylabel": chosen.names[1],
    }


def _paint_surface(ax: "Axes3D", losses: Content, limits: np.ndarray, view: list[float], **content: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    values, ends = losses["values"], losses["limits"]
    grid = np.meshgrid(
        *(np.linspace(pair[0], pair[1], count) for pair, count in zip(limits, values.shape[::-1], strict=True))
    )
    ax.computed_zorder = False
    look = {"cmap": style.colormap(style.LOSS_COLOURS), "edgecolor": "#00000018", "lw": 0.2, "rasterized": True}
    ax.plot_surface(*grid, values, rcount=48, ccount=48, vmin=ends[0], vmax=ends[1], **look)
    minima = content["minima"]
    _paint_paths(
        ax, content["paths"], [(ax.plot(*minima.T, **style.STAR)[0], content["minimum"])] if len(minima) else []
    )
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_pane_color("white")
        axis.set_major_locator(MaxNLocator(4))
    if losses["is_log"]:
        heights = style.round_values(10 ** ends[0], 10 ** ends[1], 5)
        style.ticks(ax.zaxis, np.log10(heights), style.power_labels(heights))
    else:
        ax.zaxis.set_major_formatter(lambda value, _: style.number(value, 8))
    ax.set_zlabel(losses["label"], labelpad=8, **style.literal_text(losses["label"]))
    ax.set(xlim=limits[0], ylim=limits[1], zlim=ends)
    ax.set_box_aspect((4, 4, 2.2))
    ax.view_init(*view)


@figure(_paint_surface, projection="3d", options_of=contour)
def surface(results: Any, *, view: Any = (45, -35), **options: Any) -> Content:
    """The loss of `contour` in three dimensions, seen from `view`, an elevation and an azimuth in degrees."""
    from scipy.ndimage import map_coordinates

    from jaxgd.arrays import as_numbers

    if (view := as_numbers(view, "view")).shape != (2,):
        raise InputError("view must be two angles in degrees, [elevation, azimuth]")
    content = contour.compose(results, **{"resolution": 97} | options)
    losses, limits = content["losses"], content["limits"]
    if losses["is_log"]:
        # A valley thinner than the mesh would have a floor of spikes.
        losses["limits"][0] = min(float(np.nanquantile(losses["values"], 0.05)), losses["limits"][1] - 0.1)
    values = losses["values"] = np.maximum(losses["values"], losses["limits"][0])

    def on_surface(places: np.ndarray) -> np.ndarray:
        shares = (places - limits[:, 0]) / np.ptp(limits, axis=1)
        cells = (np.nan_to_num(shares, nan=-1) * (len(values) - 1)).T[::-1]
        return np.column_stack([places, map_coordinates(values, cells, order=1, cval=np.nan)])

    for path in content["paths"]:
        # Long steps are cut into pieces that follow the surface, and that stop at the window's edge.
        places = path["places"]
        lengths = np.nan_to_num(np.abs(np.diff(places, axis=0) / np.ptp(limits, axis=1)).max(axis=1))
        pieces = np.where(lengths < 20, 1 + 40 * lengths, 1).astype(int)
        times = np.append(0, np.cumsum(np.repeat(1 / pieces, pieces))).round(9)
        path["places"] = on_surface(
            np.column_stack([np.interp(times, np.arange(len(places)), part) for part in places.T])
        )
    return content | {"minima": on_surface(content["minima"]), "view": view.tolist()}


def _paint_profile(ax: "Axes", curve: np.ndarray, limits: np.ndarray, paths: list[Content], minima: np.ndarray) -> None:
    style.add_grid(ax)
    ax.plot(*curve.T, color=style.COLOURS[-1], lw=2.2)
    ax.set(xlim=limits[0], ylim=limits[1])
    _paint_paths(ax, paths, [(ax.plot(*minima.T, **style.STAR)[0], "optimum")] if len(minima) else [])


@figure(_paint_profile)
def profile(results: Any, *, along: Sequence[str] | None = None, at: Any = None, window: Any = None) -> Content:
    """The loss along one coordinate, with each step of the runs at its own loss."""
    problem, trajectories = _subject(results)
    point = planes.centre(problem, trajectories, at)
    line = planes.along(problem, point, list(along or [next(problem.layout.coordinates())]))
    limits = planes.window_limits(
        problem, line, trajectories, window if window is None or isinstance(window, dict) else [window]
    )
    curve = np.column_stack([np.linspace(limits[0][0], limits[0][1], 400), _loss_grid(problem, line, limits, 400)])
    known = line.project(planes.minima(problem))
    minima = np.column_stack([known, np.full(len(known), problem.optimum.loss if problem.optimum else 0)])
    # With more parameters, the steps and the optimum lie off the curve.
    off = [minima[:, 1], *(each.losses[:1] if each.has_diverged else each.losses for each in trajectories)]
    heights = np.concatenate([curve[:, 1], *off]) if window is None else curve[:, 1]
    box = np.array([limits[0], shading.extent(heights, False)])
    paths = [
        _path(each, line, limits)
        | {"places": planes.drawable(np.column_stack([line.project(each.points), each.losses]), box)}
        for each in trajectories
    ]
    return {
        "curve": curve,
        "paths": paths,
        "limits": box,
        "minima": minima,
        "note": planes.projection_note(line, trajectories, point),
        "xlabel": line.names[0] or "parameter",
        "ylabel": "loss",
    }


def _paint_race(ax: "Axes", frames: np.ndarray, paths: list[Content], **contours: Any) -> list[Any]:
    drawn, counter = _paint_contour(ax, paths, **contours), style.step_counter(ax)

    def show(step: int) -> list[Any]:
        for lines, path in zip(drawn, paths, strict=True):
            set_path(lines, path["places"][path["steps"] <= step], True)
        return [*sorted((line for lines in drawn for line in lines), key=lambda line: line.zorder), counter(step)]

    return [partial(show, step) for step in frames]


@figure(_paint_race, is_animation=True, options_of=contour)
def race(results: Any, *, frames: int = 70, **options: Any) -> Content:
    """An animation of `contour`: the first ten steps one by one, then ever faster."""
    return {"frames": frame_steps(trajectories_of(results), frames)} | contour.compose(results, **options)
