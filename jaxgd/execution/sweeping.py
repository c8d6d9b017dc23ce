"""From a sweep's arguments to the work that fills its table."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution import origin, space, table
from jaxgd.execution.execute import Map, Progress, local_workers, on_threads
from jaxgd.execution.options import AXES, options_of
from jaxgd.execution.plan import make_plan
from jaxgd.execution.store import Store
from jaxgd.machine import require_memory
from jaxgd.validation import Flag, Seed, check_int, validate

if TYPE_CHECKING:
    import xarray as xr


def prepare_sweep(
    problem: Problem | Callable[..., Problem],
    optimizer: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    curve: bool | int = False,
    keep_params: bool | None = None,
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
    settings = space.flatten(settings)
    settings |= {name: run_options.pop(name) for name in AXES if space.is_axis(name, run_options.get(name))}
    if type(optimizer) in (list, tuple):
        optimizer, settings = None, {"optimizer": optimizer, **settings}
    if points is not None and sample is not None:
        raise InputError("give either points or sample, not both")
    if points is not None:
        runs = space.listed(settings, points)
    elif sample is not None:
        runs = space.sampled(settings, sample, validate("seed", run_options.get("seed", 0), Seed))
    else:
        runs = space.grid(settings)
    options = options_of(runs, run_options)
    keep_params = None if keep_params is None else validate("keep_params", keep_params, Flag)

    def require_room(params: int, points: int) -> None:
        numbers = 6 + params + (1 + len(options.metrics)) * (1 + points)
        fix = "give `store` a path to keep the results on disk, or use fewer values"
        if store is None:
            require_memory(8 * numbers * runs.size, f"a sweep of {runs.size:,} runs", fix)

    require_room(0, 0)  # before planning, whose time grows with the runs
    workers, map = _workers(threads, client)
    plan = make_plan(problem, optimizer, runs, options, workers, block_size, curve=curve, keep_params=keep_params)
    require_room(plan.keeps_params * plan.groups[0].problem.layout.size, plan.options.save_steps.size)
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
