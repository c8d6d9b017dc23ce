"""How a sweep's result depends on one setting."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import unknown
from jaxgd.figures import shading, style, sweeps
from jaxgd.figures.registry import figure
from jaxgd.figures.scenes import Content, Limits, UnsuitableError

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_MOST_LINES = 12
_MOST_MARKS = 60


def _paint_response(
    ax: "Axes", lines: list[Content], x: list[Any], y: list[Any], texts: list[str], joined: bool
) -> None:
    from matplotlib.lines import Line2D

    style.add_grid(ax)
    style.scale(ax, "x", *x)
    style.scale(ax, "y", *y)
    if not any(np.isfinite(line["middle"]).any() for line in lines):
        ax.set_yticks([])
    if texts:
        style.ticks(ax.xaxis, range(len(texts)), texts)
    entries = []
    for index, line in enumerate(lines):
        line_style, across = style.line_style(index, len(lines)), line["x"]
        # Dashes differ too, since lines often coincide.
        dashes = style.DASHES[index % len(style.DASHES)] if joined else ""
        look: Content = line_style | {"lw": 1.8 * style.width(index, len(lines)) - 1, "ls": dashes}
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
    style.legend(ax, entries)


def _line(across: np.ndarray, values: np.ndarray, label: str) -> Content:
    """From values of shape (settings, seeds), with NaN for a run that diverged."""
    ranked = np.where(np.isnan(values), np.inf, values)
    low, middle, high = ranked.min(axis=1), np.median(ranked, axis=1), ranked.max(axis=1)
    band = {"low": low, "high": high} if values.shape[1] > 1 else {"low": None, "high": None}
    return {"x": across, "middle": middle, "lost": np.isnan(values).any(axis=1), "label": label} | band


@figure(_paint_response, "sweep")
def final_loss(
    table: "xr.Dataset",
    *,
    value: str = "loss",
    x: str | None = None,
    select: Mapping[str, object] | None = None,
    scale: str | None = None,
    xscale: str | None = None,
    limits: Limits | None = None,
) -> Content:
    """The final loss, or another `value`, against one setting: a line for each value of the other axes.

    Seeds give a median and a band from the least to the greatest.
    """
    table = sweeps.selected(table, select)
    array = sweeps.column(table, value).where(table["status"] != "diverged")
    settings = [str(name) for name, labels in array.coords.items() if labels.ndim]
    if not settings:
        raise UnsuitableError("this figure needs a sweep with at least one axis")
    if x is None:
        x = max(settings, key=lambda name: (name != "seed", array[name].dtype.kind in "fiu", array[name].size))
    elif x not in settings:
        raise unknown("axis", x, settings)
    note, along, is_number = sweeps.selection_note(array), array[x].dims[0], array[x].dtype.kind in "fiu"
    array = sweeps.ordered(array, [x])
    texts = [] if is_number else list(dict.fromkeys(map(str, array[x].values)))
    across = array[x].values if is_number else np.array([texts.index(str(label)) for label in array[x].values])
    others = [str(name) for name in array.dims if name not in (along, "seed")]
    shape = [array.sizes[name] for name in others]
    if np.prod(shape) > _MOST_LINES:
        raise UnsuitableError(
            f"{', '.join(others)} would make {np.prod(shape):,} lines; use select, or the figure `phase`"
        )
    values, lines = array.transpose(*others, along, ...).values, []
    for at in np.ndindex(*shape):
        chosen = {name: array[name].values.tolist()[place] for name, place in zip(others, at, strict=True)}
        label = ", ".join(
            str(one) if name == "optimizer" else f"{name} = {sweeps.text_of(one)}" for name, one in chosen.items()
        )
        lines.append(_line(across, values[at].reshape(len(across), -1), label))
    if lines[0]["low"] is not None:
        note += f"Median and range of {array.sizes['seed']} seeds."
    is_log, x_is_log = shading.wants_log(values, scale), is_number and shading.wants_log(across, xscale)
    # Room at the top for the rows of diverged runs.
    ends = shading.extent(values, is_log, 0.05 + 0.03 * len(lines) if np.isnan(values).any() else 0.05)
    ends = (shading.extent(values, is_log)[0], ends[1]) if limits is None else limits
    x_ends = shading.extent(across, x_is_log, 0.03) if is_number else (-0.5, len(texts) - 0.5)
    content = {"lines": lines, "x": [*x_ends, x_is_log], "y": [*ends, is_log and ends[0] > 0], "texts": texts}
    words = {"xlabel": x, "ylabel": value if value in ("steps", "evaluations") else f"final {value}", "note": note}
    return content | words | {"joined": is_number and along == x}
