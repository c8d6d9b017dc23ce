"""Optimizers side by side, each at the best of its trials."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.figures import shading, style, sweeps
from jaxgd.figures.registry import figure
from jaxgd.figures.scenes import Content

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _paint_comparison(ax: "Axes", rows: list[Content], x: list[Any]) -> None:
    style.add_grid(ax)
    style.scale(ax, "x", *x)
    style.ticks(ax.yaxis, range(len(rows)), [row["name"] for row in rows])
    ax.set_ylim(len(rows) - 0.6, -0.6)
    ax.yaxis.grid(False)
    if not any(np.isfinite(row["scores"]).any() for row in rows):
        ax.set_xticks([])
    ax.hlines(np.arange(len(rows) - 1) + 0.4, x[0], x[1], color=style.RULE, lw=1.2)
    for place, row in enumerate(rows):
        colour, scores = style.line_style(place)["color"], row["scores"]
        seeds = ax.plot(scores, np.full(len(scores), place), "o", color=colour, alpha=0.55, ms=7, mew=0)[0]
        median = ax.plot(row["median"], place, "|", color=style.INK, ms=16, mew=1.8)[0]
        above: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "xytext": (4, 12), "textcoords": "offset points"}
        ax.annotate(row["remark"], (0, place), color=style.FAINT, **above, **style.literal_text(row["remark"], 8))
    style.legend(ax, [(seeds, "one seed"), (median, "median")])


@figure(_paint_comparison, "comparison")
def comparison(result: Any, *, scale: str | None = None) -> Content:
    """Each optimizer's score on every seed, the best first, with its tuned settings and its failures."""
    if not hasattr(result, "standings"):
        raise InputError(f"this figure takes what `compare` returns, not {type(result).__name__}")
    rows = []
    for one in result.standings:
        remarks = [f"median {style.number(one.median, 6)}"] if np.isfinite(one.median) else []
        for key, value in one.settings.items():
            edge = f" ({one.edges[key]} edge)" if key in one.edges else ""
            remarks.append(f"{key} = {sweeps.text_of(value)}{edge}")
        if one.failures:
            remarks.append(f"failed on {one.failures} of {len(one.scores)} seeds")
        rows.append({"name": one.name, "scores": one.scores, "median": one.median, "remark": ", ".join(remarks)})
    scores = np.concatenate([row["scores"] for row in rows])
    is_log = shading.wants_log(scores, scale)
    ends = shading.extent(scores, is_log, 0.08)
    if is_log and np.any(scores == 0):
        # A score of exactly 0 stands at the edge rather than vanishing.
        for row in rows:
            row["scores"], row["median"] = np.maximum(row["scores"], ends[0]), max(row["median"], ends[0])
    xlabel = f"{result.by} to converge" if result.by in ("steps", "evaluations") else f"final {result.by}"
    note = f"The best of up to {max(one.trials for one in result.standings)} trials each, of {result.steps:,} steps."
    return {"rows": rows, "x": [*ends, is_log], "xlabel": xlabel, "note": note}
