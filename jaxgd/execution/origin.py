"""The way back from a sweep's table to what made it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution import table
from jaxgd.execution.block import time_block
from jaxgd.execution.groups import Group, own_start
from jaxgd.execution.options import Options
from jaxgd.execution.plan import Plan, partition
from jaxgd.execution.run import Run, run_again
from jaxgd.execution.space import is_table
from jaxgd.names import under
from jaxgd.optimizers.recipe import Recipe
from jaxgd.problems.remaking import arguments_of

if TYPE_CHECKING:
    import xarray as xr

_KEY = "jaxgd"


class CellGroup(NamedTuple):
    """Cells of a table that differ only in traced numbers."""

    positions: np.ndarray  # in the flattened table
    problem: Problem
    recipe: Recipe
    options: Options
    values: Mapping[str, np.ndarray]  # each traced setting: a scalar, or one for each cell
    swept_numbers: tuple[str, ...]  # the problem's, among those
    start_of: Callable[[int], np.ndarray]  # the flat start of the cell at a position


class _Origin:
    """The plan behind a table. It follows selections and copies, but is neither stored nor pickled."""

    def __init__(self, plan: Plan | None = None, loss: Any = None) -> None:
        self.plan, self.loss = plan, loss

    def __deepcopy__(self, memo: Any) -> "_Origin":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Origin, ()


def attach(results: "xr.Dataset", plan: Plan) -> "xr.Dataset":
    # xarray's `where` drops the table's own encoding, and keeps that of its coordinates.
    results.encoding[_KEY] = origin = _Origin(plan, results.variables["loss"])
    for name in plan.space.axes:
        results.variables[name].encoding[_KEY] = origin
    return results


def has_origin(results: "xr.Dataset") -> bool:
    """False for a table that was read from a file, or computed from others."""
    return _origin(results).plan is not None


def common_problem(results: "xr.Dataset") -> Problem | None:
    """The problem, if the table still knows it and every cell has the same."""
    plan = _origin(results).plan
    if plan is None or any(under("problem", name) for name in plan.space.axes):
        return None
    return plan.groups[0].objective.problem


def cells_of(results: "xr.Dataset") -> Iterator[CellGroup]:
    """The table's cells, group by group."""
    plan = _plan(results)
    runs = _run_numbers(plan, results).ravel()

    def start_of(group: Group, position: int) -> np.ndarray:
        return plan.starts(group, runs[[position]])[:, 0].astype(float)

    for group in plan.groups:
        positions = np.flatnonzero(np.isin(runs, group.runs) if len(plan.groups) > 1 else np.ones(len(runs)))
        if positions.size:
            group.traced_again()
            own, objective = runs[positions], group.objective
            values = {**group.values, **plan.values(group, own)}
            start = partial(start_of, group)
            yield CellGroup(positions, objective.problem, group.recipe, group.options, values, objective.swept, start)


def replay_cell(cell: "xr.Dataset", every: int | None, changes: Mapping[str, Any]) -> Run:
    plan = _plan(cell)
    if cell["loss"].size != 1:
        raise InputError(f"choose one cell with sel, isel or jaxgd.best; this table has {cell['loss'].size:,}")
    number = _run_numbers(plan, cell).item()
    group = next(group for group in plan.groups if number in group.runs)
    # The group has its own options and problem already.
    applied = {"steps", "epochs", "sampling", *(f"problem.{name}" for name in arguments_of(group.problem))}
    settings = {name: value for name, value in plan.space.settings(number).items() if name not in applied}
    settings = {name: value for name, value in settings.items() if not is_table(name, value)}
    settings |= {name: value for name, value in group.recipe.settings.items() if name not in group.swept}
    # The cell's own `seed`, `batch_size` or `init.b` would win over an option.
    replaced = changes.keys() & {"seed", "batch_size", "init"}
    settings = {name: value for name, value in settings.items() if all(under(key, name) is None for key in replaced)}
    if not np.array_equal(own_start(group.problem, group.options), group.first_start):
        raise InputError("the problem's init has changed since the sweep was made; run it again")
    return run_again(group, group.problem, settings, every, changes)


def seconds_per_step(cells: "xr.Dataset", steps: int) -> float:
    """Times some cells of one group as a block of their own, and gives one run's share of one step."""
    plan = _plan(cells)
    numbers = _run_numbers(plan, cells).ravel()
    index = next(index for index, group in enumerate(plan.groups) if numbers[0] in group.runs)
    group = replace(plan.groups[index], runs=numbers)
    vars(group)["kernel"] = plan.groups[index].kernel
    block = partition(0, group, 1, len(numbers))[0]
    return time_block(replace(plan, groups=[group]), block, steps)


def _origin(results: Any) -> _Origin:
    holders = (results, *getattr(results, "coords", {}).values())
    origins = [holder.encoding[_KEY] for holder in holders if _KEY in getattr(holder, "encoding", {})]
    return origins[0] if origins else _Origin()


def _plan(results: Any) -> Plan:
    if (plan := _origin(results).plan) is None:
        raise InputError("this table no longer knows its problem; use one as `sweep` returned it, or a part of that")
    return plan


def _run_numbers(plan: Plan, results: "xr.Dataset") -> np.ndarray:
    """Where each cell of a table lies in the whole sweep, of which it may be a part."""
    import pandas as pd
    import xarray as xr

    labels, numbers = table.coordinates(plan), xr.DataArray(0)
    for dim, size in plan.space.dims.items():
        names = list(plan.space.axes) if plan.space.is_list else [dim]
        if missing := [name for name in names if name not in results.coords]:
            raise InputError(f"this table has lost its coordinate {missing[0]}; select without `drop`")
        every = pd.MultiIndex.from_arrays([labels[name][1] for name in names])
        first = np.flatnonzero(~every.duplicated())
        found = every[first].get_indexer(pd.MultiIndex.from_arrays([np.ravel(results[name]) for name in names]))
        if np.any(found < 0):
            raise InputError(f"this table holds a value of {dim} that its sweep did not have")
        along = results[names[0]]
        numbers = numbers * size + xr.DataArray(first[found].reshape(along.shape), dims=along.dims)
    runs, loss = numbers.variable.set_dims(results["loss"].sizes).values, results["loss"].values
    if np.any((_origin(results).loss.values.ravel()[runs] != loss) & ~np.isnan(loss)):
        raise InputError("this table holds losses that its sweep did not give; if it joins several, use each by itself")
    return runs
