"""Quantities along runs: the loss, its gap, the parameters, effective step sizes and sharpness."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.figures import planes, shading, style
from jaxgd.figures.registry import figure
from jaxgd.figures.scenes import Content, Limits
from jaxgd.figures.trajectories import Trajectory, flat_rows, trajectories_of, trajectory_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_EVEN_STEPS = 500


def paint_curves(
    ax: "Axes", lines: list[Content], rules: list[Content], last: int, x_is_log: bool, y: list[Any]
) -> None:
    style.add_grid(ax)
    if x_is_log:
        # Logarithmic from the first step on, with room for the start.
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.xaxis.minorticks_off()
        marks = style.round_values(1, max(last, 301))
        style.ticks(ax.xaxis, [0, *marks], ["0", *style.power_labels(marks)])
    else:
        ax.locator_params("x", integer=True)
    # Some room, or a run that blows up at once would hide under the axis.
    ax.set_xlim(-0.1 if x_is_log else -0.01 * max(last, 1), max(last, 1))
    style.scale(ax, "y", *y)
    low, high, is_log = y
    near = (low / 1e30, high * 1e30) if is_log else (low - 1e4 * (high - low), high + 1e4 * (high - low))
    entries = []
    for line in lines:
        dot: dict[str, Any] = {"marker": "o"} if len(line["steps"]) == 1 else {}
        drawn = ax.plot(line["steps"], np.clip(line["values"], *near), lw=1.5, **line["style"], **dot)
        entries.append((drawn[0], line["label"]))
        if "band" in line:
            ax.fill_between(
                line["steps"], *np.clip(line["band"], *near), color=line["style"]["color"], alpha=0.18, lw=0
            )
    named = {rule["label"]: ax.axhline(rule["value"], color=rule["color"], ls=":", lw=1.2) for rule in rules}
    style.legend(ax, entries + [(handle, label) for label, handle in named.items()])


def _line(each: Trajectory, values: np.ndarray, label: str, line_style: dict[str, Any]) -> Content:
    return {
        "steps": each.steps,
        "values": values,
        "label": label,
        "style": line_style,
        "framed": values[each.before_blowup],
    }


def over_steps(
    lines: list[Content],
    rules: list[Content],
    ylabel: str,
    scale: str | None,
    xscale: str | None,
    limits: Limits | None,
) -> Content:
    """Each line's `framed` values decide the window, so that a blow-up leaves it rather than flattening the rest."""
    framed = np.concatenate([line.pop("framed") for line in lines] + [[rule["value"] for rule in rules]])
    is_log, last = shading.wants_log(framed, scale), max(int(line["steps"][-1]) for line in lines)
    ends = shading.extent(framed, is_log) if limits is None else limits
    if is_log and ends[0] <= 0:
        raise InputError(f"limits on a log scale must be positive, not {limits!r}; or set scale to 'linear'")
    x_is_log = last > _MOST_EVEN_STEPS if xscale is None else shading.wants_log(framed, xscale)
    content = {"lines": lines, "rules": rules, "last": last, "x_is_log": x_is_log, "y": [*ends, is_log]}
    return content | {"xlabel": "step", "ylabel": ylabel}


@figure(paint_curves)
def loss(
    results: Any,
    *,
    value: str = "loss",
    scale: str | None = None,
    xscale: str | None = None,
    limits: Limits | None = None,
) -> Content:
    """The loss at each step, or the metric named by `value`."""
    trajectories, lines = trajectories_of(results), []
    for index, each in enumerate(trajectories):
        if value != "loss" and value not in each.run.metrics:
            raise unknown("value", value, ["loss", *each.run.metrics])
        values = each.losses if value == "loss" else each.run.history[value][each.rows]
        lines.append(_line(each, values, each.caption, style.line_style(index, len(trajectories))))
    return over_steps(lines, [], value, scale, xscale, limits)


@figure(paint_curves)
def gap(results: Any, *, scale: str = "log", xscale: str | None = None, limits: Limits | None = None) -> Content:
    """How far the loss is above the optimum's or, where that is unknown, above the lowest that any run reached."""
    trajectories = trajectories_of(results)
    optima = [each.run.problem.optimum for each in trajectories]
    lowest = min(float(np.min(each.losses[each.before_blowup])) for each in trajectories)
    lines = []
    for index, (each, optimum) in enumerate(zip(trajectories, optima, strict=True)):
        gaps = shading.above(each.losses, optimum.loss, "")[0] if optimum else each.losses - lowest
        lines.append(
            _line(each, np.where(gaps > 0, gaps, np.nan), each.caption, style.line_style(index, len(trajectories)))
        )
    return over_steps(
        lines, [], "loss − " + ("optimal loss" if all(optima) else "lowest loss seen"), scale, xscale, limits
    )


def _by_coordinate(
    trajectories: list[Trajectory], tables: list[np.ndarray], coordinates: Sequence[str] | None
) -> tuple[list[Content], Any, str]:
    """A line for each run and coordinate; by default the coordinates that moved most."""
    first, layout, note = trajectories[0], trajectories[0].run.problem.layout, ""
    if any(each.run.problem.layout != layout for each in trajectories):
        raise InputError("these runs have different parameters; draw them apart")
    most = 6 if len(trajectories) == 1 else 3
    if coordinates is None:
        indices = np.sort(np.argsort(-np.ptp(first.points[first.before_blowup], axis=0), kind="stable")[:most]).tolist()
        names = [next(islice(layout.coordinates(), index, None)) or "parameter" for index in indices]
        if layout.size > most:
            note = f"The {most} of {layout.size:,} parameters that moved most."
    else:
        names = list(coordinates)
        indices = [layout.index(name) for name in names]
    lines = []
    for place, (each, table) in enumerate(zip(trajectories, tables, strict=True)):
        for order, (name, index) in enumerate(zip(names, indices, strict=True)):
            if len(trajectories) == 1:
                lines.append(_line(each, table[:, index], name, style.line_style(order, len(names))))
            else:
                line_style = style.line_style(place) | {"ls": style.DASHES[order % len(style.DASHES)]}
                lines.append(_line(each, table[:, index], f"{name}, {each.label}", line_style))
    return lines, indices, note


@figure(paint_curves)
def parameters(
    results: Any,
    *,
    coordinates: Sequence[str] | None = None,
    scale: str = "linear",
    xscale: str | None = None,
    limits: Limits | None = None,
) -> Content:
    """Parameters at each step, with their optimal values where there is one optimum."""
    trajectories = trajectories_of(results)
    lines, indices, note = _by_coordinate(trajectories, [each.points for each in trajectories], coordinates)
    known = np.unique(np.vstack([planes.minima(each.run.problem) for each in trajectories]), axis=0)
    colours = [line["style"]["color"] if len(trajectories) == 1 else style.FAINT for line in lines]
    rules = [
        {"value": known[0, index], "color": colour, "label": "optimum"}
        for index, colour in zip(indices, colours, strict=False)
        if len(known) == 1
    ]
    return over_steps(lines, rules, "value", scale, xscale, limits) | {"note": note}


@figure(paint_curves)
def step_sizes(
    results: Any,
    *,
    coordinates: Sequence[str] | None = None,
    scale: str = "log",
    xscale: str | None = None,
    limits: Limits | None = None,
) -> Content:
    """|update / gradient| in each coordinate. A run that did not record `step_sizes` is repeated to get them."""
    trajectories, tables = trajectories_of(results), []
    for place, each in enumerate(trajectories):
        if "step_sizes" not in each.run.history:
            again = each.run.rerun(record="step_sizes", save_steps=each.run.options.save_steps)
            trajectories[place] = each = trajectory_of(each.label, again)
        sizes = np.abs(flat_rows(each.run, each.run.history["step_sizes"], each.rows))
        tables.append(np.where(np.isfinite(sizes) & (sizes > 0), sizes, np.nan))
    lines, _, note = _by_coordinate(trajectories, tables, coordinates)
    return over_steps(lines, [], "effective step size, |update / gradient|", scale, xscale, limits) | {"note": note}


@figure(paint_curves)
def sharpness(
    results: Any, *, samples: int = 60, scale: str | None = None, xscale: str = "linear", limits: Limits | None = None
) -> Content:
    """The Hessian's largest eigenvalue at some steps, against the most at which the optimizer is stable.

    That is 2/η for plain descent. An optimizer that adapts or follows a schedule has no one limit.
    """
    from jaxgd.analysis.prediction import steepest_stable
    from jaxgd.analysis.spectrum import largest_eigenvalues

    trajectories, lines, rules = trajectories_of(results), [], []
    for index, each in enumerate(trajectories):
        run, line_style = each.run, style.line_style(index, len(trajectories))
        wanted = np.linspace(0, each.steps[each.before_blowup][-1], samples).round()
        sampled = trajectory_of(each.label, run, np.unique(np.searchsorted(run.path_steps, wanted)))
        lines.append(_line(sampled, largest_eigenvalues(run.objective, sampled.points), each.caption, line_style))
        if limit := steepest_stable(run):
            is_plain = isinstance(rate := run.settings.get("learning_rate"), float) and abs(limit * rate - 2) < 1e-6
            label = f"{'2/η =' if is_plain else 'stable below'} {style.number(limit)}"
            rules.append({"value": limit, "color": line_style["color"], "label": label})
    return over_steps(lines, rules, "largest Hessian eigenvalue", scale, xscale, limits)
