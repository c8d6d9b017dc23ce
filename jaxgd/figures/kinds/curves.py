"""Quantities along runs: the loss, its gap, the parameters, effective step sizes and sharpness."""

from itertools import islice
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jaxgd.analysis.preconditioning import preconditioners, steepest_stable
from jaxgd.analysis.prediction import predict
from jaxgd.analysis.spectrum import largest_eigenvalue
from jaxgd.errors import InputError, unknown
from jaxgd.figures import style
from jaxgd.figures.kinds import minima
from jaxgd.figures.kinds.kind import Interval, Label, Names, Scale, figure
from jaxgd.figures.kinds.trajectories import Trajectory
from jaxgd.figures.scenes import Content
from jaxgd.objective import BatchedObjective
from jaxgd.signatures import passes_to
from jaxgd.validation import Flag, Whole

_MOST_EVEN_STEPS = 500
_Samples = Annotated[Whole, Field(ge=2, le=10_000)]


def _line(each: Trajectory, values: np.ndarray, label: str, line_style: Content) -> Content:
    # The `framed` values decide the window, so that a blow-up leaves it rather than flattening the rest.
    framed = values[each.before_blowup]
    return {"steps": each.steps, "values": values, "label": label, "style": line_style, "framed": framed}


def _over_steps(
    lines: list[Content],
    rules: list[Content],
    ylabel: str,
    *,
    scale: Scale | None = None,
    xscale: Scale | None = None,
    limits: Interval | None = None,
) -> Content:
    framed = np.concatenate([line.pop("framed") for line in lines] + [[rule["value"] for rule in rules]])
    last = max(int(line["steps"][-1]) for line in lines)
    x_is_log = xscale == "log" if xscale else last > _MOST_EVEN_STEPS
    content = {
        "lines": lines,
        "rules": rules,
        "last": last,
        "x_is_log": x_is_log,
        "y": style.axis(framed, scale, limits),
    }
    return content | {"xlabel": "step", "ylabel": ylabel}


@figure()
@passes_to(_over_steps)
def loss(trajectories: list[Trajectory], *, value: Label = "loss", **axes: Any) -> Content:
    """The loss at each step, or the metric named by `value`."""
    lines = []
    for each in trajectories:
        if value != "loss" and value not in each.run.metrics:
            raise unknown("value", value, ["loss", *each.run.metrics])
        values = each.losses if value == "loss" else each.run.history[value][each.rows]
        lines.append(_line(each, values, each.caption, each.style))
    return _over_steps(lines, [], value, **axes)


@figure()
@passes_to(_over_steps)
def gap(trajectories: list[Trajectory], *, scale: Scale = "log", theory: Flag = False, **axes: Any) -> Content:
    """How far the loss is above the optimum's or, where that is unknown, above the lowest that is found.

    `theory` adds the predicted noise floor of each run that has one, where the optimum is known.
    """
    lines, rules = [], []
    lowest = min(map(_lowest_loss, trajectories))
    for each in trajectories:
        optimum = each.run.problem.optimum
        gaps = style.above(each.losses, optimum.loss, "")[0] if optimum else each.losses - lowest
        lines.append(_line(each, np.where(gaps > 0, gaps, np.nan), each.caption, each.style))
        noise_floor = predict(each.run).noise_floor if theory and optimum and each.run.options.batch_size else None
        if noise_floor and np.isfinite(noise_floor):
            label = f"predicted floor {style.number(noise_floor, 2)}"
            rules.append({"value": noise_floor, "color": each.style["color"], "label": label})
    floor = "optimal loss" if all(each.run.problem.optimum for each in trajectories) else "lowest loss found"
    return _over_steps(lines, rules, f"loss − {floor}", scale=scale, **axes)


def _lowest_loss(each: Trajectory) -> float:
    """The run's own or, on a typed function, that of the minimum nearest to its end."""
    losses, problem = each.losses[each.before_blowup], each.run.problem
    if minima.is_searched(problem) and len(nearest := minima.of_runs([each])):
        losses = np.append(losses, BatchedObjective(problem).loss(nearest.T))
    return float(np.min(losses))


def _by_coordinate(
    trajectories: list[Trajectory], tables: list[np.ndarray], coordinates: Names | None
) -> tuple[list[Content], list[int], str]:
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
    for each, table in zip(trajectories, tables, strict=True):
        for order, (name, index) in enumerate(zip(names, indices, strict=True)):
            if len(trajectories) == 1:
                lines.append(_line(each, table[:, index], name, style.line_style(order, len(names))))
            else:
                line_style = each.style | {"ls": style.DASHES[order % len(style.DASHES)]}
                lines.append(_line(each, table[:, index], f"{name}, {style.with_math(each.label)}", line_style))
    return lines, indices, note


@figure()
@passes_to(_over_steps)
def parameters(
    trajectories: list[Trajectory], *, coordinates: Names | None = None, scale: Scale = "linear", **axes: Any
) -> Content:
    """Parameters at each step, with their optimal values where there is one optimum."""
    lines, indices, note = _by_coordinate(trajectories, [each.points for each in trajectories], coordinates)
    known = np.unique(np.vstack([minima.known(each.run.problem) for each in trajectories]), axis=0)
    colours = [line["style"]["color"] if len(trajectories) == 1 else style.FAINT for line in lines]
    rules = [
        {"value": known[0, index], "color": colour, "label": "optimum"}
        for index, colour in zip(indices, colours, strict=False)
        if len(known) == 1
    ]
    return _over_steps(lines, rules, "value", scale=scale, **axes) | {"note": note}


@figure()
@passes_to(_over_steps)
def step_sizes(
    trajectories: list[Trajectory], *, coordinates: Names | None = None, scale: Scale = "log", **axes: Any
) -> Content:
    """The size of update / gradient in each coordinate. A run that did not record `step_sizes` is repeated."""
    tables = []
    for each in trajectories:
        if "step_sizes" not in each.run.history:
            each.run = each.run.rerun(record="step_sizes", save_steps=each.run.options.save_steps)  # the same path
        sizes = np.abs(each.flatten(each.run.history["step_sizes"]))
        tables.append(np.where(np.isfinite(sizes) & (sizes > 0), sizes, np.nan))
    lines, _, note = _by_coordinate(trajectories, tables, coordinates)
    return _over_steps(lines, [], "effective step size, |update / gradient|", scale=scale, **axes) | {"note": note}


@figure()
@passes_to(_over_steps)
def sharpness(
    trajectories: list[Trajectory],
    *,
    samples: _Samples = 60,
    preconditioned: Flag = False,
    xscale: Scale = "linear",
    **axes: Any,
) -> Content:
    """The Hessian's largest eigenvalue at some steps, against the most at which the optimizer is stable.

    That is 2/η for plain descent. An optimizer that adapts or follows a schedule has one limit only for the
    `preconditioned` Hessian: 38/η for Adam.
    """
    lines, rules = [], []
    for each in trajectories:
        run, line_style = each.run, each.style
        wanted = np.linspace(0, each.steps[each.before_blowup][-1], samples).round()
        rows = np.unique(np.searchsorted(run.path_steps, wanted))
        sampled = each.at(rows)
        limit: float | None
        if preconditioned:
            points, gains, limit = preconditioners(run, rows)
        else:
            points, gains, limit = sampled.points, np.ones(len(rows)), steepest_stable(run)
        values = np.array([largest_eigenvalue(run.objective, *pair) for pair in zip(points, gains, strict=True)])
        lines.append(_line(sampled, values, each.caption, line_style))
        if limit:
            label = _limit_label(limit, run.settings.get("learning_rate"))
            rules.append({"value": limit, "color": line_style["color"], "label": label})
    ylabel = "preconditioned sharpness" if preconditioned else "largest Hessian eigenvalue"
    return _over_steps(lines, rules, ylabel, xscale=xscale, **axes)


def _limit_label(limit: float, rate: object) -> str:
    if isinstance(rate, float) and abs(limit * rate / max(round(limit * rate), 1) - 1) < 1e-4:
        return f"{round(limit * rate)}/η = {style.number(limit)}"
    return f"stable below {style.number(limit)}"
