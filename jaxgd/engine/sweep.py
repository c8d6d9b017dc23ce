"""Many runs at once, and the way back from a cell of the result to a full run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.engine import space, table
from jaxgd.engine.block import Outcome
from jaxgd.engine.descend import Run, prepare_run
from jaxgd.engine.execute import Map, Progress, execute, local_workers, on_threads
from jaxgd.engine.memory import require_memory
from jaxgd.engine.options import Options, thinned
from jaxgd.engine.plan import Plan, make_plan
from jaxgd.errors import InputError, unknown
from jaxgd.names import Tree
from jaxgd.problems import Problem

if TYPE_CHECKING:
    import xarray as xr

_DEFAULT_CURVE = 100


def sweep(
    problem: Problem,
    optimizer: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> "xr.Dataset":
    """Run every combination of the settings that are lists or ranges; the others are the same for all runs.

    The options are those of `prepare_sweep`.

    >>> from jaxgd import gd, quadratic
    >>> sweep(quadratic([1, 25]), gd, {"learning_rate": [0.001, 0.05, 0.1]}, steps=500)["status"].values.tolist()
    ['slow', 'converged', 'diverged']
    """
    return prepare_sweep(problem, optimizer, settings, **options)(progress)


def prepare_sweep(
    problem: Problem,
    optimizer: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    steps: int,
    init: Tree = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    dtype: Any = "float64",
    metrics: Any = (),
    curve: bool | int = False,
    points: Sequence[Mapping[str, Any]] | None = None,
    sample: int | None = None,
    threads: int | None = None,
    block_size: int | None = None,
) -> Callable[[Progress | None], "xr.Dataset"]:
    """Check everything now, and give the function that does the work.

    `optimizer` may be a list, which makes it an axis. `points` lists the runs and `sample` draws that many, in
    place of the full grid. `curve` keeps the loss and metrics at that many steps.
    """
    options = Options(steps, init, tolerance, batch_size, seed, dtype, metrics)
    if curve:
        options.kept_steps = thinned(options.steps, _DEFAULT_CURVE if curve is True else space.whole("curve", curve, 2))
    if type(optimizer) in (list, tuple):
        optimizer, settings = None, {"optimizer": optimizer, **space.flatten(settings)}
    if points is not None and sample is not None:
        raise InputError("give either points or sample, not both")
    if points is not None:
        runs = space.listed(settings, points)
    else:
        runs = space.grid(settings) if sample is None else space.sampled(settings, sample, options.seed)
    if isinstance(problem, Problem):
        numbers = 6 + problem.layout.size + (1 + len(options.metrics)) * (1 + options.kept_steps.size)
        require_memory(8 * numbers * runs.size, f"a sweep of {runs.size:,} runs", "use fewer values")
    threads = local_workers() if threads is None else space.whole("threads", threads, 1, 1024)
    plan = make_plan(problem, optimizer, runs, options, threads, block_size)
    return lambda progress: _in_memory(plan, on_threads(threads), progress)


def _in_memory(plan: Plan, map: Map, progress: Progress | None) -> "xr.Dataset":
    values = {
        name: np.empty((plan.space.size, *column.dims.values()), column.dtype)
        for name, column in table.columns(plan).items()
    }

    def keep(outcome: Outcome) -> None:
        runs = plan.runs(outcome.block)
        where = slice(runs[0], runs[-1] + 1) if runs[-1] - runs[0] + 1 == len(runs) else runs
        for name, part in table.rows(plan, outcome).items():
            values[name][where] = part

    execute(plan, map, keep, progress)
    return table.as_dataset(plan, values)


def best(results: "xr.Dataset", by: str = "loss", *, highest: bool = False) -> "xr.Dataset":
    """The cell with the lowest `by`, among runs that did not diverge. By steps or evaluations, among converged ones."""
    candidates = [
        str(name)
        for name in results.data_vars
        if results[name].dims == results["loss"].dims and results[name].dtype.kind in "fi"
    ]
    if by not in candidates:
        raise unknown("result", by, candidates)
    status, score = results["status"].values, results[by].values * (-1 if highest else 1)
    by_effort = by in ("steps", "evaluations")
    score = np.where((status == "converged" if by_effort else status != "diverged") & ~np.isnan(score), score, math.inf)
    if np.min(score) == math.inf:
        raise InputError(
            "there is no best run: " + ("none converged" if by_effort else "every one diverged; try smaller step sizes")
        )
    return results.isel(dict(zip(results["loss"].dims, np.unravel_index(np.argmin(score), score.shape), strict=True)))


def settings_of(cell: "xr.Dataset") -> dict[str, Any]:
    """All the settings of one cell, as `descend` takes them."""
    plan = table.plan_of(cell)
    if cell["loss"].size != 1:
        raise InputError(f"choose one cell with sel, isel or jaxgd.best; this table has {cell['loss'].size:,}")
    labels, chosen = table.coordinates(plan), {}
    for name, axis in plan.space.axes.items():
        position = np.flatnonzero(labels[name][1] == cell[name].values.item())[0]
        chosen[name] = axis[position : position + 1].tolist()[0]
    return plan.space.fixed | chosen


def replay(cell: "xr.Dataset", *, every: int | None = None, **changes: Any) -> Run:
    """One cell of a sweep as a full run. `changes` replace options, such as `steps` or `record`."""
    plan = table.plan_of(cell)
    return prepare_run(plan.problem, plan.optimizer, settings_of(cell), replace(plan.options, **changes), every)(None)
