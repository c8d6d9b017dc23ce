"""Quantities along runs: the loss, its gap, the parameters, effective step sizes and sharpness."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.figures import options as checks
from jaxgd.figures import planes, shading, style
from jaxgd.figures.registry import figure
from jaxgd.figures.scenes import Content
from jaxgd.figures.trajectories import Track, flat_rows, track, tracks

_MOST_EVEN_STEPS = 500


def paint_curves(ax: Any, lines: list[Content], rules: list[Content], last: int, x_is_log: bool, y: list[Any]) -> None:
    style.ruled(ax)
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
        dot = {"marker": "o"} if len(line["steps"]) == 1 else {}
        drawn = ax.plot(line["steps"], np.clip(line["values"], *near), lw=1.5, **line["pen"], **dot)
        entries.append((drawn[0], line["label"]))
        if "band" in line:
            ax.fill_between(line["steps"], *np.clip(line["band"], *near), color=line["pen"]["color"], alpha=0.18, lw=0)
    named = {rule["label"]: ax.axhline(rule["value"], color=rule["color"], ls=":", lw=1.2) for rule in rules}
    style.legend(ax, entries + [(handle, label) for label, handle in named.items()])


def _line(each: Track, values: np.ndarray, label: str, pen: dict[str, Any]) -> Content:
    return {"steps": each.steps, "values": values, "label": label, "pen": pen, "framed": values[each.sane]}


def over_steps(
    lines: list[Content], rules: list[Content], ylabel: str, scale: Any, xscale: Any, limits: Any
) -> Content:
    """Each line's `framed` values decide the window, so that a blow-up leaves it rather than flattening the rest."""
    framed = np.concatenate([line.pop("framed") for line in lines] + [[rule["value"] for rule in rules]])
    is_log, last = shading.wants_log(framed, scale), max(int(line["steps"][-1]) for line in lines)
    ends = shading.extent(framed, is_log) if limits is None else checks.interval("limits", limits)
    if is_log and ends[0] <= 0:
        raise InputError(f"limits on a log scale must be positive, not {limits!r}; or set scale to 'linear'")
    x_is_log = last > _MOST_EVEN_STEPS if xscale is None else shading.wants_log(framed, xscale)
    content = {"lines": lines, "rules": rules, "last": last, "x_is_log": x_is_log, "y": [*ends, is_log]}
    return content | {"xlabel": "step", "ylabel": ylabel}


@figure(paint_curves)
def loss(
    results: Any, *, value: str = "loss", scale: str | None = None, xscale: str | None = None, limits: Any = None
) -> Content:
    """The loss at each step, or the metric named by `value`."""
    followed, lines = tracks(results), []
    for index, each in enumerate(followed):
        if value != "loss" and value not in each.run.metrics:
            raise unknown("value", value, ["loss", *each.run.metrics])
        values = each.losses if value == "loss" else each.run.history[value][each.rows]
        lines.append(_line(each, values, each.caption, style.pen(index, len(followed))))
    return over_steps(lines, [], value, scale, xscale, limits)


@figure(paint_curves)
def gap(results: Any, *, scale: str = "log", xscale: str | None = None, limits: Any = None) -> Content:
    """How far the loss is above the optimum's or, where that is unknown, above the lowest that any run reached."""
    followed = tracks(results)
    optima = [each.run.problem.optimum for each in followed]
    lowest = min(float(np.min(each.losses[each.sane])) for each in followed)
    lines = []
    for index, (each, optimum) in enumerate(zip(followed, optima, strict=True)):
        gaps = shading.above(each.losses, optimum.loss, "")[0] if optimum else each.losses - lowest
        lines.append(_line(each, np.where(gaps > 0, gaps, np.nan), each.caption, style.pen(index, len(followed))))
    return over_steps(
        lines, [], "loss − " + ("optimal loss" if all(optima) else "lowest loss seen"), scale, xscale, limits
    )


def _by_coordinate(followed: list[Track], tables: list[np.ndarray], coordinates: Any) -> tuple[list[Content], Any, str]:
    """A line for each run and coordinate; by default the coordinates that moved most."""
    first, layout, note = followed[0], followed[0].run.problem.layout, ""
    if any(each.run.problem.layout != layout for each in followed):
        raise InputError("these runs have different parameters; draw them apart")
    most = 6 if len(followed) == 1 else 3
    if coordinates is None:
        indices = np.sort(np.argsort(-np.ptp(first.points[first.sane], axis=0), kind="stable")[:most]).tolist()
        names = [next(islice(layout.coordinates(), index, None)) or "parameter" for index in indices]
        note = f"The {most} of {layout.size:,} parameters that moved most." * (layout.size > most)
    else:
        names = checks.names("coordinates", coordinates)
        indices = [layout.index(name) for name in names]
    lines = []
    for place, (each, table) in enumerate(zip(followed, tables, strict=True)):
        for order, (name, index) in enumerate(zip(names, indices, strict=True)):
            if len(followed) == 1:
                lines.append(_line(each, table[:, index], name, style.pen(order, len(names))))
            else:
                pen = style.pen(place) | {"ls": style.DASHES[order % len(style.DASHES)]}
                lines.append(_line(each, table[:, index], f"{name}, {each.label}", pen))
    return lines, indices, note


@figure(paint_curves)
def parameters(
    results: Any, *, coordinates: Any = None, scale: str = "linear", xscale: str | None = None, limits: Any = None
) -> Content:
    """Parameters at each step, with their optimal values where there is one optimum."""
    followed = tracks(results)
    lines, indices, note = _by_coordinate(followed, [each.points for each in followed], coordinates)
    known = np.unique(np.vstack([planes.minima(each.run.problem) for each in followed]), axis=0)
    colours = [line["pen"]["color"] if len(followed) == 1 else style.FAINT for line in lines]
    rules = [
        {"value": known[0, index], "color": colour, "label": "optimum"}
        for index, colour in zip(indices, colours, strict=False)
        if len(known) == 1
    ]
    return over_steps(lines, rules, "value", scale, xscale, limits) | {"note": note}


@figure(paint_curves)
def step_sizes(
    results: Any, *, coordinates: Any = None, scale: str = "log", xscale: str | None = None, limits: Any = None
) -> Content:
    """|update / gradient| in each coordinate. A run that did not record `step_sizes` is repeated to get them."""
    from jaxgd.api.descend import prepare_run

    followed, tables = tracks(results), []
    for place, each in enumerate(followed):
        if "step_sizes" not in each.run.history:
            plan = each.run.plan
            options = replace(plan.options, record=("step_sizes",))
            followed[place] = each = track(
                each.label, prepare_run(plan.problem, plan.optimizer, plan.space.fixed, options)(None)
            )
        sizes = np.abs(flat_rows(each.run, each.run.history["step_sizes"], each.rows))
        tables.append(np.where(np.isfinite(sizes) & (sizes > 0), sizes, np.nan))
    lines, _, note = _by_coordinate(followed, tables, coordinates)
    return over_steps(lines, [], "effective step size, |update / gradient|", scale, xscale, limits) | {"note": note}


@figure(paint_curves)
def sharpness(
    results: Any, *, samples: int = 60, scale: str | None = None, xscale: str = "linear", limits: Any = None
) -> Content:
    """The Hessian's largest eigenvalue at some steps, against the most at which the optimizer is stable.

    That is 2/η for plain descent. An optimizer that adapts or follows a schedule has no one limit.
    """
    from jaxgd.analysis.prediction import steepest_stable
    from jaxgd.analysis.spectrum import landscape_of, largest_eigenvalues

    followed, lines, rules = tracks(results), [], []
    for index, each in enumerate(followed):
        run, pen = each.run, style.pen(index, len(followed))
        wanted = np.linspace(0, each.steps[each.sane][-1], checks.count("samples", samples)).round()
        sampled = track(each.label, run, np.unique(np.searchsorted(run.path_steps, wanted)))
        lines.append(_line(sampled, largest_eigenvalues(landscape_of(run), sampled.points), each.caption, pen))
        if limit := steepest_stable(run):
            is_plain = isinstance(rate := run.settings.get("learning_rate"), float) and abs(limit * rate - 2) < 1e-6
            label = f"{'2/η =' if is_plain else 'stable below'} {style.number(limit)}"
            rules.append({"value": limit, "color": pen["color"], "label": label})
    return over_steps(lines, rules, "largest Hessian eigenvalue", scale, xscale, limits)
