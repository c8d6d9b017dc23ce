"""From a sweep's arguments to the work that fills its table."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution import origin, schedule, space, table
from jaxgd.execution.execute import Map, Progress, local_workers, on_threads
from jaxgd.execution.options import Options
from jaxgd.execution.plan import make_plan
from jaxgd.execution.store import Store
from jaxgd.machine import require_memory
from jaxgd.objective import snapshot
from jaxgd.validation import check_int

if TYPE_CHECKING:
    import xarray as xr


def prepare_sweep(
    problem: Problem,
    optimizer: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    curve: bool | int = False,
    points: Sequence[Mapping[str, Any]] | None = None,
    sample: int | None = None,
    threads: int | None = None,
    block_size: int | None = None,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    **run_options: Any,
) -> Callable[[Progress | None], "xr.Dataset"]:
    """Checks the arguments of `jaxgd.sweep` now, and gives the function that does the work."""
    if "record" in run_options:
        raise InputError("record is for a single run; replay a cell to record its steps")
    problem, options = snapshot(problem), Options(run_options.pop("steps")).replace(**run_options)
    options.save_steps = schedule.curve_steps(options.steps, curve)
    if type(optimizer) in (list, tuple):
        optimizer, settings = None, {"optimizer": optimizer, **space.flatten(settings)}
    if points is not None and sample is not None:
        raise InputError("give either points or sample, not both")
    if points is not None:
        runs = space.listed(settings, points)
    else:
        runs = space.grid(settings) if sample is None else space.sampled(settings, sample, options.seed)
    if store is None:
        numbers = 6 + problem.layout.size + (1 + len(options.metrics)) * (1 + options.save_steps.size)
        fix = "give `store` a path to keep the results on disk, or use fewer values"
        require_memory(8 * numbers * runs.size, f"a sweep of {runs.size:,} runs", fix)
    workers, map = _workers(threads, client)
    plan = make_plan(problem, optimizer, runs, options, workers, block_size)
    fill = partial(table.in_memory, plan) if store is None else Store(plan, store).fill
    return lambda progress: origin.attach(fill(map, progress), plan)


def _workers(threads: int | None, client: Any) -> tuple[int, Map]:
    """How many blocks can run at once, and where."""
    if client is None:
        threads = local_workers() if threads is None else check_int("threads", threads, 1, 1024)
        return threads, on_threads(threads)
    if threads is not None:
        raise InputError("give either threads or client, not both; each Dask worker has its own --nthreads")
    from jaxgd.execution.cluster import cluster_threads, on_cluster

    return cluster_threads(client) or local_workers(), on_cluster(client)
