"""Sorts a sweep's runs into groups that compile alike: numbers are traced, and other choices are looped over."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxgd import usercode
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, unknown
from jaxgd.execution.kernel import Kernel, Values
from jaxgd.execution.options import Options
from jaxgd.execution.space import Space, flatten
from jaxgd.machine import require_memory
from jaxgd.names import identity, under, within
from jaxgd.objective import BatchedObjective, snapshot
from jaxgd.optimizers.recipe import Recipe, resolve

_MOST_GROUPS = 10_000


@dataclass(frozen=True)
class Group:
    """Runs that share one compiled program."""

    objective: BatchedObjective
    metrics: Mapping[str, BatchedObjective]
    recipe: Recipe
    options: Options  # with the group's own batch size, and its first run's seed
    values: Values  # of its first run
    swept: tuple[str, ...]  # the values that differ between its runs
    runs: np.ndarray | range
    is_single: bool
    digest: str  # of the kernel, when it was first traced

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "kernel"}

    @cached_property
    def kernel(self) -> Kernel:
        return self.traced_again()

    def traced_again(self) -> Kernel:
        """Refuses if the user's code no longer does what it did when the group was made."""
        kernel = Kernel(self.objective, self.recipe, self.options, self.values, self.swept, self.is_single)
        if kernel.digest != self.digest:
            raise InputError(
                "the optimizer or the loss has changed since the run was made, or a value that one of them reads has; "
                "run it again"
            )
        return kernel

    @property
    def devices(self) -> list[jax.Device]:
        return self.kernel.cost.devices(len(self.runs))


def make_groups(problem: Problem, optimizer: Any, space: Space, options: Options, is_single: bool) -> list[Group]:
    """`problem` and the metrics are snapshots."""
    maker = _GroupMaker(problem, optimizer, space, options, is_single)
    looped = [
        name
        for name, axis in space.axes.items()
        if under("init", name) is None and (axis.dtype == object or name == "batch_size")
    ]
    while True:
        free = [name for name in space.axes if name not in looped]
        # A number that the loss, or one of the optimizers, turns out not to let us trace is looped over as well.
        try:
            groups = [maker.group(free, runs) for runs in _split(space, looped)]
        except InputError:
            untraceable = [name for name in free if under("problem", name)]
            if not untraceable:
                raise
        else:
            own = filter(_belongs_to_optimizer, free)
            untraceable = [name for name in own if any(name not in group.swept for group in groups)]
            if not untraceable:
                return groups
        looped += untraceable


class _GroupMaker:
    """Makes groups that share whatever they can: a user's file is run, and their data prepared, only once."""

    def __init__(self, problem: Problem, optimizer: Any, space: Space, options: Options, is_single: bool) -> None:
        self.problem, self.optimizer, self.space, self.options = problem, optimizer, space, options
        self.is_single, self.context, self.load = is_single, options.context, usercode.loader()
        self.metrics = {name: BatchedObjective(metric, self.context) for name, metric in options.metrics.items()}
        self.objectives: dict[Hashable, BatchedObjective] = {}

    def group(self, free: Sequence[str], runs: np.ndarray | range) -> Group:
        """`free` names the axes along which its runs differ."""
        settings = self.space.settings(runs[0])
        options = self.options.replace(**{name: settings[name] for name in ("seed", "batch_size") if name in settings})
        options = options.on(self.problem)

        numbers, swept_numbers = within("problem", settings), tuple(within("problem", dict.fromkeys(free)))
        if (key := (identity(tuple(numbers.items())), swept_numbers)) not in self.objectives:
            self.objectives[key] = BatchedObjective(self.problem.with_numbers(**numbers), self.context, swept_numbers)
        objective = self.objectives[key]

        # An entry of an axis may itself be a table, such as a schedule.
        own = flatten({name: value for name, value in settings.items() if _belongs_to_optimizer(name)})
        recipe = resolve(self.optimizer, own, self.load)

        def kernel_tracing(names: tuple[str, ...]) -> Kernel:
            values = {name: options.dtype.type(recipe.settings[name]) for name in names}
            values |= {f"problem.{name}": value for name, value in objective.numbers.items()}
            values["seed"] = np.uint32(options.seed)
            swept = tuple(name for name in free if name in values)
            return Kernel(objective, replace(recipe, traced=names), options, values, swept, self.is_single)

        kernel = _most_traced(recipe.numbers, kernel_tracing)
        parts = (kernel.recipe, options, kernel.values, kernel.swept, runs, self.is_single, kernel.digest)
        group = Group(objective, self.metrics, *parts)
        vars(group)["kernel"] = kernel
        return group


def _most_traced(numbers: tuple[str, ...], kernel_tracing: Callable[[tuple[str, ...]], Kernel]) -> Kernel:
    """Traces every number that the optimizer allows. One that sets a shape, as `memory_size` does, cannot be."""
    if numbers:
        with suppress(InputError):
            return kernel_tracing(numbers)
    kernel = kernel_tracing(())  # if it fails with none traced, that is the error to show
    for name in numbers:
        with suppress(InputError):
            kernel = kernel_tracing((*kernel.recipe.traced, name))
    return kernel


def _belongs_to_optimizer(name: str) -> bool:
    return name not in ("seed", "batch_size") and under("init", name) is None and under("problem", name) is None


def _split(space: Space, looped: Sequence[str]) -> Sequence[np.ndarray | range]:
    if not looped:
        return [range(space.size)]
    require_memory(64 * space.size, f"sorting {space.size:,} runs by {looped[0]}", "sweep one choice at a time")
    runs, code = np.arange(space.size), np.zeros(space.size, int)
    for name in looped:
        seen: dict[Hashable, int] = {}
        choices = [seen.setdefault(identity(value), len(seen)) for value in space.axes[name].tolist()]
        code = np.unique(code * len(seen) + np.array(choices)[space.positions(name, runs)], return_inverse=True)[1]
    if code.max() >= _MOST_GROUPS:
        raise InputError(
            f"{', '.join(looped)} cannot be traced, so the sweep needs {code.max() + 1:,} compilations; "
            f"the limit is {_MOST_GROUPS:,}"
        )
    return np.split(np.argsort(code, kind="stable"), np.cumsum(np.bincount(code))[:-1])


def metric_as_problem(problem: Problem, name: str, metric: Any) -> Problem:
    """A snapshot of a problem whose loss is the metric, which is a name, a function or a problem."""
    if isinstance(metric, Problem):
        if metric.layout != problem.layout:
            raise InputError(
                f"the metric {name} has parameters {metric.layout.shapes}; expected {problem.layout.shapes}"
            )
        is_unscaled = problem.scaling is not None and metric.scaling is not problem.scaling
        if is_unscaled and metric.features is not None and metric.features.shape[1:] == problem.data[0].shape[1:]:
            metric = metric.standardised(problem.scaling)
        return snapshot(metric, f"the metric {name}")
    if callable(metric):
        function, data = metric, problem.data if _required_arguments(metric) == 2 else None
    elif isinstance(metric, str) and metric in problem.metrics:
        function, data = problem.metrics[metric], problem.data
    else:
        raise unknown("metric", metric, problem.metrics)
    return snapshot(problem.replace(loss=function, data=data, numbers={}), f"the metric {name}")


def _required_arguments(function: Callable[..., Any]) -> int:
    with suppress(ValueError):  # some compiled functions have no signature
        taken = inspect.signature(function).parameters.values()
        return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in taken)
    return 1
