"""A sweep's results as a labelled table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxgd.execution.block import Outcome
from jaxgd.execution.execute import Map, Progress, execute
from jaxgd.execution.plan import Plan
from jaxgd.names import identity, join, under
from jaxgd.optimizers import catalogue
from jaxgd.optimizers.recipe import is_built
from jaxgd.status import Reason

if TYPE_CHECKING:
    import xarray as xr

REASON_WORDS = np.array([reason.name for reason in Reason], object)
STATUS_WORDS = np.array([reason.status for reason in Reason], object)


class ResultColumn(NamedTuple):
    """One result of each run."""

    dims: dict[str, int]  # beyond those of the sweep
    dtype: np.dtype


def columns(plan: Plan) -> dict[str, ResultColumn]:
    """What each run keeps. `reason` holds a `Reason`, from which the table has both its words."""
    options, real = plan.options, plan.options.dtype
    found = {name: ResultColumn({}, real) for name in ("loss", *options.metrics)}
    if options.save_steps.size:
        found |= {f"{name}_curve": ResultColumn({"step": options.save_steps.size}, real) for name in found}
    if options.save_steps.size and any(group.kernel.counts_evaluations for group in plan.groups):
        found["evaluations_curve"] = ResultColumn({"step": options.save_steps.size}, np.dtype(np.int64))
    found["reason"] = ResultColumn({}, np.dtype(np.int8))
    counts = ("steps_taken" if "steps" in plan.space.axes else "steps", "evaluations")
    found |= dict.fromkeys(counts, ResultColumn({}, np.dtype(np.int64)))
    for leaf, shape in plan.groups[0].problem.layout.shapes.items() if plan.keeps_params else ():
        name = join("params", leaf)
        found[name] = ResultColumn({f"{name}.axis{axis}": size for axis, size in enumerate(shape)}, real)
    return found


def rows(plan: Plan, outcome: Outcome) -> dict[str, np.ndarray]:
    """A block's part of each column, with the run first."""
    layout, arrays = plan.groups[outcome.block.group].problem.layout, outcome.arrays
    arrays = arrays | {"steps_taken": arrays["steps"]}
    if missing := plan.options.save_steps.size - len(arrays.get("loss_curve", ())):
        beyond = [(0, missing), (0, 0)]  # a run that is shorter than others has no loss after its end
        for name in ("loss", *plan.options.metrics):
            arrays[f"{name}_curve"] = np.pad(arrays[f"{name}_curve"], beyond, constant_values=np.nan)
        arrays["evaluations_curve"] = np.pad(arrays["evaluations_curve"], beyond, "edge")
    params = {
        join("params", leaf): arrays["params"][span].T.reshape(len(arrays["loss"]), *layout.shapes[leaf])
        for leaf, span in layout.spans.items()
    }
    return {name: params[name] if name in params else arrays[name].T for name in columns(plan)}


def coordinates(plan: Plan) -> dict[str, tuple[str, np.ndarray]]:
    space = plan.space
    found = {name: ("point" if space.is_list else name, _labels(name, axis)) for name, axis in space.axes.items()}
    return found | ({"step": ("step", plan.options.save_steps)} if plan.options.save_steps.size else {})


def _labels(name: str, axis: np.ndarray) -> np.ndarray:
    """An axis as values that can index a table and be stored: whole starts are numbered, and other choices named."""
    if axis.dtype != object:
        return axis
    if under("init", name) is not None:
        return np.arange(len(axis))
    if all(isinstance(value, bool) for value in axis):
        return axis.astype(bool)
    names: dict[Any, str] = {}
    for value in axis:
        if callable(value) or is_built(value):
            text = catalogue.name_of(getattr(value, "factory", value))
        else:  # widths read as they are written, "[16]"
            text = str(list(value) if isinstance(value, tuple) and under("problem", name) else value)
        if (key := identity(value)) not in names:
            names[key] = f"{text} ({len(names) + 1})" if text in names.values() else text
    return np.array([names[identity(value)] for value in axis], object)


def variables(plan: Plan) -> dict[str, tuple[str, dict[str, int], Any]]:
    """For each variable of the table: its column, all its dimensions, and the words that the column numbers, if any."""
    found: dict[str, tuple[str, dict[str, int], Any]] = {}
    for name, column in columns(plan).items():
        spelled = {"status": STATUS_WORDS, "reason": REASON_WORDS} if name == "reason" else {name: None}
        found |= {variable: (name, plan.space.dims | column.dims, words) for variable, words in spelled.items()}
    return found


def notes(plan: Plan) -> dict[str, dict[str, str]]:
    """The attributes of variables: which way each built-in metric is better."""
    metrics = plan.options.metrics
    return {name: {"better": metric.structure.better} for name, metric in metrics.items() if metric.is_built_in}


def frame(plan: Plan, results: Mapping[str, "xr.Variable"] | None = None) -> "xr.Dataset":
    """The table's labels and attributes, around any results."""
    import xarray as xr

    return xr.Dataset(results, coordinates(plan), {"steps": plan.options.steps})


def in_memory(plan: Plan, map: Map, progress: Progress | None) -> "xr.Dataset":
    """Carries out the plan, and gives its table."""
    values = {name: np.empty((plan.space.size, *c.dims.values()), c.dtype) for name, c in columns(plan).items()}

    def keep(outcome: Outcome) -> None:
        runs = plan.runs(outcome.block)
        where = slice(runs[0], runs[-1] + 1) if runs[-1] - runs[0] + 1 == len(runs) else runs
        for name, part in rows(plan, outcome).items():
            values[name][where] = part

    execute(plan, map, keep, progress)
    return as_dataset(plan, values)


def as_dataset(plan: Plan, values: Mapping[str, np.ndarray]) -> "xr.Dataset":
    """The table, from each column's values with the run first."""
    import xarray as xr

    results = {}
    for name, (column, dims, words) in variables(plan).items():
        flat = values[column] if words is None else words[values[column]]
        results[name] = xr.Variable(dims, flat.reshape(tuple(dims.values())), notes(plan).get(name), fastpath=True)
    return frame(plan, results)
