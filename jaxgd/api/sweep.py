"""Many runs at once."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from jaxgd.errors import InputError
from jaxgd.execution import space, table
from jaxgd.execution.block import Outcome
from jaxgd.execution.execute import Map, Progress, execute, local_workers, on_threads
from jaxgd.execution.memory import require_memory
from jaxgd.execution.options import Options, thinned
from jaxgd.execution.plan import Plan, make_plan
from jaxgd.execution.store import Store
from jaxgd.names import Tree
from jaxgd.problems import Problem
from jaxgd.validation import check_int

if TYPE_CHECKING:
    import xarray as xr

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_DEFAULT_CURVE = 100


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
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: Progress | None = None,
) -> Callable[..., "xr.Dataset"]:
    """Check the arguments of `sweep` now, and give the function that does the work. It may be given a `progress`."""
    options = Options(steps, init, tolerance, batch_size, seed, dtype, metrics)
    if curve:
        options.kept_steps = thinned(options.steps, _DEFAULT_CURVE if curve is True else check_int("curve", curve, 2))
    if type(optimizer) in (list, tuple):
        optimizer, settings = None, {"optimizer": optimizer, **space.flatten(settings)}
    if points is not None and sample is not None:
        raise InputError("give either points or sample, not both")
    if points is not None:
        runs = space.listed(settings, points)
    else:
        runs = space.grid(settings) if sample is None else space.sampled(settings, sample, options.seed)
    if store is None and isinstance(problem, Problem):
        numbers = 6 + problem.layout.size + (1 + len(options.metrics)) * (1 + options.kept_steps.size)
        mend = "give `store` a path to keep the results on disk, or use fewer values"
        require_memory(8 * numbers * runs.size, f"a sweep of {runs.size:,} runs", mend)
    workers, map = _workers(threads, client)
    plan = make_plan(problem, optimizer, runs, options, workers, block_size)
    fill = partial(_in_memory, plan) if store is None else Store(plan, store).fill
    return lambda progress=progress: fill(map, progress)


def _with_arguments_of(
    model: Callable[Arguments, Any],
) -> Callable[[Callable[..., Result]], Callable[Arguments, Result]]:
    """Show another function's arguments to `help`, editors and type checkers."""

    def decorate(function: Any) -> Any:
        function.__signature__ = signature(model).replace(return_annotation=signature(function).return_annotation)
        return function

    return decorate


@_with_arguments_of(prepare_sweep)
def sweep(*arguments: Any, **options: Any) -> "xr.Dataset":
    """Run every combination of the settings that are lists or ranges; the others are the same for all runs.

    Args:
        problem: what to minimise.
        optimizer: a function from settings to an optimizer, or its name. A list of them is an axis.
        settings: the optimizer's own, and `init`, `init.b`, `problem.l2`, `seed` or `batch_size`.
        steps: how many steps each run takes.
        init: the start, in place of the problem's. A scalar fills every parameter under it.
        tolerance: stop a run once it is within this relative error of a minimum.
        batch_size: the rows that each step sees; by default all.
        seed: for minibatches, random starts and `sample`.
        dtype: "float64" or "float32".
        metrics: names of the problem's metrics, or a mapping from names to functions or problems.
        curve: keep the loss and metrics at this many steps, or at 100 if True.
        points: a list of settings, one for each run, in place of the full grid.
        sample: draw this many runs at random in place of the full grid.
        threads: by default one for each core or accelerator.
        block_size: the runs in one piece of work; by default sized from their cost.
        store: a netCDF file for the result. An interrupted sweep carries on, and a finished one is just opened.
        client: a Dask client, or a scheduler's address, whose workers run the blocks.
        progress: called with the share of the work that is done, from any thread.

    >>> from jaxgd import gd, quadratic
    >>> sweep(quadratic([1, 25]), gd, {"learning_rate": [0.001, 0.05, 0.1]}, steps=500)["status"].values.tolist()
    ['slow', 'converged', 'diverged']
    """
    return prepare_sweep(*arguments, **options)()


def _workers(threads: int | None, client: Any) -> tuple[int, Map]:
    """How many blocks can run at once, and where."""
    if client is None:
        threads = local_workers() if threads is None else check_int("threads", threads, 1, 1024)
        return threads, on_threads(threads)
    if threads is not None:
        raise InputError("give either threads or client, not both; each Dask worker has its own --nthreads")
    from jaxgd.execution.cluster import cluster_threads, on_cluster

    return cluster_threads(client) or local_workers(), on_cluster(client)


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
