"""Draws the figures of runs: paths on the loss, curves over the steps, and models on their data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d import Axes3D

from jaxgd.figures import style
from jaxgd.figures.drawing import axes
from jaxgd.figures.scenes import Content

_MARKED_STEPS = 30
_MARKERS = "o^sDvPX<"
# What the painter of an animation gives: a function that shows a frame, and returns the artists that it changed.
ShowFrame = Callable[[int], list[Artist]]
Entry = tuple[Artist, str]  # of a legend
_VEIL = "#d9d9d9b0"
# Lightest where the loss is lowest, since that is where the paths go.
_LOSS_COLOURS = LinearSegmentedColormap.from_list(
    "loss", ["#fffef2", "#e3f0dc", "#c2e0dc", "#a9c8de", "#9faad1", "#968bb8"]
)


def _mesh(values: np.ndarray, limits: np.ndarray) -> list[np.ndarray]:
    up, across = values.shape
    return list(
        np.meshgrid(np.linspace(limits[0, 0], limits[0, 1], across), np.linspace(limits[1, 0], limits[1, 1], up))
    )


def path_lines(ax: Axes, line_style: dict[str, Any]) -> list[Line2D]:
    """The empty artists of one path: its line, its start and its end."""
    nowhere, dot = (np.empty((3, 0)), "") if ax.name == "3d" else (np.empty((2, 0)), "o")
    marker: dict[str, Any] = {"marker": "o", "ls": "", "color": line_style["color"]}
    look: dict[str, Any] = {"lw": 1.3} | line_style
    return [
        *ax.plot(*nowhere, **look, marker=dot, ms=2.8, markevery=slice(_MARKED_STEPS), zorder=4),
        *ax.plot(*nowhere, **marker, ms=6.5, mfc="white", mec=style.INK, mew=1.4, zorder=5),
        *ax.plot(*nowhere, **marker, ms=6, mec="white", mew=0.8, zorder=7),
    ]


def set_path(lines: list[Any], places: np.ndarray, has_end: bool) -> None:
    for line, part in zip(lines, (places, places[:1], places[-1:] if has_end else places[:0]), strict=True):
        (line.set_data_3d if places.shape[1] == 3 else line.set_data)(*part.T)


def _paths(
    ax: Axes, paths: list[Content], minima: np.ndarray, minimum: str = "optimum", keys: Sequence[Entry] = ()
) -> list[list[Line2D]]:
    """Draws the minima, the paths and the legend, and gives the artists of each path."""
    stars = [(ax.plot(*minima.T, **axes.STAR)[0], minimum)] if len(minima) else []
    drawn, entries = [], []
    for index, path in enumerate(paths):
        look = path.get("look") or style.line_style(index, len(paths))
        lines = path_lines(ax, look | {"lw": axes.line_width(index, len(paths), 1.3, 0.6)})
        set_path(lines, path["places"], path["has_end"])
        lines[0].set_zorder(4 if path["has_end"] else 3)  # a diverged path sweeps over everything
        drawn.append(lines)
        entries.append((lines[0], path["label"]))
    axes.legend(ax, entries + [(lines[1], "start") for lines in drawn[:1]] + stars + [*keys])
    return drawn


def _veil(ax: Axes, outside: np.ndarray | None, limits: np.ndarray) -> list[Entry]:
    """Greys out the part of the window that is not feasible."""
    if outside is None:
        return []
    field = np.vstack([outside, outside]) if outside.ndim == 1 else outside
    ax.contourf(*_mesh(field, limits), field, [0, np.inf], colors=[_VEIL], zorder=2.5)
    if field.min() < 0:
        ax.contour(*_mesh(field, limits), field, [0], colors=[style.FAINT], linewidths=1.1, zorder=2.6)
    return [(Patch(facecolor=_VEIL, edgecolor=style.FAINT), "not feasible")]


def contour(
    ax: Axes, losses: Content, levels: int, limits: np.ndarray, outside: np.ndarray | None = None, **paths: Any
) -> list[list[Line2D]]:
    if paths.pop("has_one_scale", False):
        ax.set_aspect("equal")
    cmap, edges = _LOSS_COLOURS.resampled(levels), np.linspace(losses["limits"][0], losses["limits"][1], levels + 1)
    bands = ax.contourf(*_mesh(losses["values"], limits), losses["values"], edges, colors=cmap(np.arange(levels)))
    bands.set(edgecolor="#00000020", linewidth=0.3, antialiased=True, in_layout=False)
    bands.set_rasterized(True)  # so that the bands look the same in every viewer of a vector file
    axes.colour_bar(ax, cmap, losses)
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.ticklabel_format(useOffset=False)
    if np.abs(limits[0]).max() >= min(1e4, 1e3 * np.ptp(limits[0])):  # such long labels would run together
        ax.locator_params("x", nbins=5)
    return _paths(ax, keys=_veil(ax, outside, limits), **paths)


def surface(ax: Axes3D, losses: Content, levels: int, limits: np.ndarray, view: list[float], **paths: Any) -> None:
    values, ends = losses["values"], losses["limits"]
    ax.computed_zorder = False
    look = {"cmap": _LOSS_COLOURS, "edgecolor": "#00000018", "lw": 0.2, "rasterized": True}
    ax.plot_surface(*_mesh(values, limits), values, rcount=48, ccount=48, vmin=ends[0], vmax=ends[1], **look)
    border = paths.pop("border", ())
    keys = [(ax.plot(*border.T, color=style.FAINT, lw=1.4)[0], "edge of the feasible set")] if len(border) else []
    _paths(ax, keys=keys, **paths)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_pane_color("white")
        axis.set_major_locator(MaxNLocator(4))
    axes.shade_ticks(ax.zaxis, losses, 5)
    for tick in ax.zaxis.get_major_ticks():
        tick.update_position(0)  # drawing places them; until then Matplotlib 3.10 would lay them out far off the page
    ax.set_zlabel(losses["label"], labelpad=8, **axes.literal_text(losses["label"]))
    ax.set(xlim=limits[0], ylim=limits[1], zlim=ends)
    ax.set_box_aspect((4, 4, 2.2))
    ax.view_init(*view)


def profile(
    ax: Axes, curve: np.ndarray, limits: np.ndarray, outside: np.ndarray | None = None, **paths: Any
) -> list[list[Line2D]]:
    axes.add_grid(ax)
    ax.plot(*curve.T, color=style.COLOURS[-1], lw=2.2)
    ax.set(xlim=limits[0], ylim=limits[1])
    return _paths(ax, keys=_veil(ax, outside, limits), **paths)


def race(ax: Axes, frames: np.ndarray, paths: list[Content], **still: Any) -> ShowFrame:
    drawn = profile(ax, paths=paths, **still) if "curve" in still else contour(ax, paths=paths, **still)

    def show(frame: int) -> list[Artist]:
        for lines, path in zip(drawn, paths, strict=True):
            set_path(lines, path["places"][path["steps"] <= frames[frame]], True)
        return sorted((line for lines in drawn for line in lines), key=lambda line: line.zorder)

    return show


def curves(ax: Axes, lines: list[Content], rules: list[Content], last: int, x_is_log: bool, y: list[Any]) -> None:
    axes.add_grid(ax)
    if x_is_log:
        # Logarithmic from the first step on, with room for the start.
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.xaxis.minorticks_off()
        marks, labels = axes.log_ticks(1, max(last, 301))
        axes.ticks(ax.xaxis, [0, *marks], ["0", *labels])
    else:
        ax.locator_params("x", integer=True)
    # Some room, or a run that blows up at once would hide under the axis.
    ax.set_xlim(-0.1 if x_is_log else -0.01 * max(last, 1), max(last, 1))
    axes.set_scale(ax, "y", *y)
    entries = []
    for index, line in enumerate(lines):
        look: Content = {"lw": axes.line_width(index, len(lines)), "marker": "o" if len(line["steps"]) == 1 else ""}
        drawn = ax.plot(line["steps"], axes.clipped(line["values"], y), **line["style"], **look)
        entries.append((drawn[0], line["label"]))
    named = {rule["label"]: ax.axhline(rule["value"], color=rule["color"], ls=":", lw=1.2) for rule in rules}
    axes.legend(ax, entries + [(handle, label) for label, handle in named.items()])


def _confusion_table(ax: Axes, counts: np.ndarray, classes: list[str]) -> None:
    ax.imshow(counts, cmap="Blues", origin="lower", aspect="auto", vmin=0)
    axes.ticks(ax.yaxis, range(len(classes)), classes)
    slant = {"rotation": 35, "ha": "right"} if sum(map(len, classes)) > 50 else {}
    axes.ticks(ax.xaxis, range(len(classes)), classes, **slant)
    for row, column in np.argwhere(counts):
        ink = "white" if counts[row, column] > 0.6 * counts.max() else style.INK
        ax.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=min(10, 130 / len(counts)))


def fit(ax: Axes, table: Content | None = None, **content: Any) -> list[Line2D]:
    """Gives the line of each run."""
    if table:
        _confusion_table(ax, **table)
        return []
    axes.add_grid(ax)
    points, limits, lines, entries = content["points"], content["limits"], content["lines"], []
    dots: Content = {"ls": "", "ms": 5.5 if len(points) < 300 else 3, "mec": "white", "mew": 0.4}
    if (regions := content.get("regions")) is not None:
        ax.grid(False)
        tints = 0.82 + 0.18 * to_rgba_array(style.COLOURS)
        ax.imshow(tints[regions], origin="lower", extent=limits.ravel(), aspect="auto", interpolation="nearest")
    for code, name in enumerate(content["classes"]):
        members = points[content["codes"] == code]
        entries.append((ax.plot(*members.T, marker=_MARKERS[code], color=style.COLOURS[code], **dots)[0], name))
    if content["is_scatter"]:
        entries.append((ax.plot(limits[0], limits[0], color=style.FAINT, lw=1)[0], "predicted = observed"))
    elif not content["classes"]:
        entries.append((ax.plot(*points.T, marker="o", color=style.FAINT, **dots)[0], "data"))
    drawn = []
    look: Content
    for index, line in enumerate(lines):
        if content["is_scatter"]:
            look = style.line_style(index) | dots | {"marker": _MARKERS[index % len(_MARKERS)]}
        else:  # dashes differ too, since boundaries often coincide
            look = line.get("look") or style.line_style(index + len(content["classes"]), len(lines))
            look = look | {"lw": 1.7, "ls": style.DASHES[index % len(style.DASHES)]}
        drawn += ax.plot(*line["places"].T, **look, zorder=4)
        entries.append((drawn[-1], line["label"]))
    if (best := content.get("optimum")) is not None:
        entries.append((ax.plot(*best.T, color="#b8bcc0", lw=4, zorder=1.9)[0], "optimum"))
    ax.set(xlim=limits[0], ylim=limits[1])
    axes.legend(ax, entries)
    return drawn


def fitting(ax: Axes, moves: list[list[np.ndarray]], **content: Any) -> ShowFrame:
    drawn = fit(ax, **content)

    def show(frame: int) -> list[Artist]:
        for line, places in zip(drawn, moves, strict=True):
            line.set_data(*places[frame].T)
        return list(drawn)

    return show
