"""Draws the figures of comparisons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxgd.figures import style
from jaxgd.figures.drawing import axes
from jaxgd.figures.scenes import Content

_DOT: Content = {"marker": "o", "ls": "", "alpha": 0.75, "ms": 6, "mec": "white", "mew": 0.5}


def comparison(ax: Axes, rows: list[Content], x: list[Any], marks: Sequence[str] = ("one seed", "median")) -> None:
    axes.add_grid(ax)
    axes.set_scale(ax, "x", *x)
    axes.ticks(ax.yaxis, range(len(rows)), [row["name"] for row in rows])
    ax.set_ylim(len(rows) - 0.6, -0.6)
    ax.yaxis.grid(False)
    if not any(np.isfinite(row["scores"]).any() for row in rows):
        ax.set_xticks([])
    ax.hlines(np.arange(len(rows) - 1) + 0.4, x[0], x[1], color=style.RULE, lw=1.2)
    for place, row in enumerate(rows):
        colour, scores = row.get("colour") or style.line_style(place)["color"], row["scores"]
        heights = place + _apart(ax.transAxes.inverted().transform(ax.transData.transform(np.c_[scores, scores]))[:, 0])
        ax.plot(scores, heights, color=colour, **_DOT)
        ax.plot([row["median"]] * 2, [place - 0.28, place + 0.34], color=style.INK, lw=1.4, zorder=1.9)
        above: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "xytext": (4, 2), "textcoords": "offset points"}
        ax.annotate(row["remark"], (0, place - 0.3), color=style.FAINT, **above, **axes.literal_text(row["remark"], 8))
    handles = Line2D([], [], color=style.FAINT, **_DOT), Line2D([], [], color=style.INK, marker="|", ms=12, ls="")
    axes.legend(ax, list(zip(handles, marks, strict=True)))


def _apart(places: np.ndarray) -> np.ndarray:
    """Heights within a row that keep dots from hiding each other. `places` are shares of the width."""
    heights, columns = np.zeros(len(places)), np.round(places / 0.015)
    for column in np.unique(columns[np.isfinite(columns)]):
        count = int(np.sum(columns == column))
        heights[columns == column] = (np.arange(count) - (count - 1) / 2) * min(0.11, 0.5 / count)
    return heights


def lines_with_bands(ax: Axes, lines: list[Content], x: list[Any], y: list[Any], is_whole: bool = False) -> None:
    """`is_whole` keeps the ticks at whole numbers."""
    axes.add_grid(ax)
    if is_whole:
        ax.locator_params(integer=True)
    axes.set_scale(ax, "x", *x)
    axes.set_scale(ax, "y", *y)
    entries = []
    for line in lines:
        across = np.where(line["x"] > 0, line["x"], x[0]) if x[2] else line["x"]  # a log axis shows 0 at its edge
        (drawn,) = ax.plot(across, axes.clipped(line["y"], y), lw=1.8, **line["style"], **line.get("look", {}))
        entries.append((drawn, line["label"]))
        if "low" in line:
            ends = [axes.clipped(line[end], y) for end in ("low", "high")]
            ax.fill_between(across, ends[0], ends[1], color=line["style"]["color"], alpha=0.14, lw=0)
    axes.legend(ax, entries)
