"""Draws the figures of sweeps."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from jaxgd.figures import style
from jaxgd.figures.drawing import axes
from jaxgd.figures.scenes import Content

# Darker is quicker, in the hue of the status.
_SPEEDS = {
    "converged": ("#08306b", "#2a7ab9", "#b5d7ee"),
    "settled": ("#00543d", "#009e73", "#c4ecd9"),
    "slow": ("#c98a0b", "#f0d264", "#fdf6d3"),
}
_MOST_MARKS = 60
_BAR_GAP = 0.08  # between two colour bars, of the axes' height


def _cells(ax: Axes, image: np.ndarray, scales: list[Content]) -> None:
    """An image, not a mesh: a million cells draw as fast as a hundred."""
    place: dict[str, Any] = {"extent": (0, 1, 0, 1), "transform": ax.transAxes, "origin": "lower", "aspect": "auto"}
    ax.imshow(image, interpolation="nearest", **place).set_in_layout(False)
    for which, each in zip("xy", scales, strict=False):
        axes.set_scale(ax, which, each["ends"][0], each["ends"][1], each["is_log"])
        if "marks" in each:
            axes.ticks(getattr(ax, f"{which}axis"), each["marks"], each["texts"])
    if len(scales) == 1:
        ax.set(yticks=[], ylim=(-1, 1))


def _overlay(image: np.ndarray, cmap: Colormap, shaded: Content) -> None:
    """Colour the cells that have a value."""
    shown = np.isfinite(shaded["values"])
    image[shown] = cmap(Normalize(*shaded["limits"])(shaded["values"][shown]), bytes=True)


def _flat_colours(codes: np.ndarray, colours: list[str]) -> np.ndarray:
    return (255 * to_rgba_array(colours)).round().astype(np.uint8)[codes]


def status_map(ax: Axes, codes: np.ndarray, regions: list[Content], scales: list[Content], **over: Any) -> None:
    image, speeds = _flat_colours(codes, [region["colour"] for region in regions]), over.get("speeds", {})
    for place, (status, shaded) in enumerate(speeds.items()):
        _overlay(image, cmap := LinearSegmentedColormap.from_list(status, _SPEEDS[status]), shaded)
        pitch = (1 + _BAR_GAP) / len(speeds)
        axes.colour_bar(ax, cmap, shaded, (1 + _BAR_GAP - (place + 1) * pitch, 1 - place * pitch))
    _cells(ax, image, scales)
    entries = [(axes.swatch(regions[code]["colour"]), regions[code]["label"]) for code in np.unique(codes)]
    halo = [withStroke(linewidth=3.2, foreground="white")]
    for name, label, dashes in [("border", "predicted border", "-"), ("mean_square", "mean-square border", "--")]:
        if name in over:
            entries.append((ax.plot(*over[name].T, color="#d55e00", lw=1.6, ls=dashes, path_effects=halo)[0], label))
    for index, (label, places) in enumerate(over.get("floors", [])):
        (contour,) = ax.plot(*places.T, color=style.INK, lw=0.9)
        known = places[np.isfinite(places[:, 0])]
        across, up = known[[(len(known) - 1) // 2, len(known) // 2]].mean(axis=0)
        ax.text(across, up, label, ha="center", va="center", size=8.5, path_effects=halo)
        if index == 0:
            entries.append((contour, "predicted noise floor"))
    for label, places in over.get("stars", []):
        entries.append((ax.plot(*places.T, **axes.STAR)[0], label))
    axes.legend(ax, entries)


def heatmap(ax: Axes, shaded: Content, scales: list[Content], blank: str) -> None:
    image = _flat_colours(np.zeros(shaded["values"].shape, int), [style.RULE])
    _overlay(image, colormaps["viridis"], shaded)
    _cells(ax, image, scales)
    if not np.isnan(shaded["values"]).all():
        axes.colour_bar(ax, colormaps["viridis"], shaded)
    if np.isnan(shaded["values"]).any():
        axes.legend(ax, [(axes.swatch(style.RULE), blank)])


def final_loss(ax: Axes, lines: list[Content], x: list[Any], y: list[Any], texts: list[str], joined: bool) -> None:
    axes.add_grid(ax)
    axes.set_scale(ax, "x", *x)
    axes.set_scale(ax, "y", *y)
    if not any(np.isfinite(line["middle"]).any() for line in lines):
        ax.set_yticks([])
    if texts:
        axes.ticks(ax.xaxis, range(len(texts)), texts)
    entries = []
    for index, line in enumerate(lines):
        line_style, across = line.get("look") or style.line_style(index, len(lines)), line["x"]
        # Dashes differ too, since lines often coincide.
        dashes = style.DASHES[index % len(style.DASHES)] if joined else ""
        look: Content = line_style | {"lw": axes.line_width(index, len(lines), taper=0.45), "ls": dashes}
        dots = {"marker": "o", "ms": 2.5 + 1.5 * look["lw"]} if len(across) <= _MOST_MARKS or not joined else {}
        (drawn,) = ax.plot(across, line["middle"], **look, **dots)
        if line["label"]:
            entries.append((drawn, line["label"]))
        if line["low"] is not None:
            band = ax.fill_between if joined else ax.vlines
            band(across, line["low"], line["high"], color=line_style["color"], alpha=0.25, lw=0 if joined else 4)
        lost = across[line["lost"]]
        lost = lost[:: 1 + len(lost) // _MOST_MARKS]
        row = {"transform": ax.get_xaxis_transform(), "marker": "x", "ms": 4.5, "ls": "", "color": line_style["color"]}
        ax.plot(lost, np.full(len(lost), 0.98 - 0.025 * index), **row)
    if any(line["lost"].any() for line in lines):
        entries.append((Line2D([], [], marker="x", ms=5, ls="", color=style.FAINT), "diverged"))
    axes.legend(ax, entries)
