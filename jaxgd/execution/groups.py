"""Sorts a sweep's runs into groups that compile alike: numbers are traced, and other choices are looped over."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np

from jaxgd.errors import InputError, call_user_code, unknown
from jaxgd.execution import compiling, method, sizing
from jaxgd.execution.kernel import Kernel
from jaxgd.execution.memory import require_memory
from jaxgd.execution.options import Options
from jaxgd.execution.space import Space, flatten, identity
from jaxgd.names import under
from jaxgd.objective import BatchedObjective
from jaxgd.optimizers import recipe
from jaxgd.problems import Problem
from jaxgd.validation import check_int

_MOST_GROUPS = 10_000


@dataclass(frozen=True)
class Group:
    """Runs that share one compiled program."""

    problem: Problem
    stepped: BatchedObjective  # the problem as the steps see it
    judged: BatchedObjective  # as the whole data sees it
    metrics: Mapping[str, BatchedObjective]
    method: method.Method
    batch_size: int | None
    part_digests: tuple[str, ...]  # of the loss on a minibatch and on one row, where steps see those
    record: tuple[str, ...]
    shared: Mapping[str, Any]
    swept: tuple[str, ...]  # the traced settings that differ between its runs
    runs: np.ndarray | range

    @property
    def devices(self) -> list[Any]:
        return sizing.devices_for(self.kernel.cost.of_tile(len(self.runs)))

    @property
    def kernel(self) -> Kernel:
        each = {name: np.uint32(0) if name == "seed" else self.stepped.dtype.type(0) for name in self.swept}
        digests = (self.stepped.key, self.part_digests, self.method.digest)
        key = (digests, self.batch_size, self.record, self.swept, *self.shared)

        def trace() -> Kernel:
            with compiling.precision(self.stepped.dtype):
                return Kernel(self.stepped, self.method, self.batch_size, self.record, each, self.shared)

        return compiling.remembered(key, lambda: call_user_code("the first step failed", trace))


def make_groups(problem: Problem, optimizer: Any, space: Space, options: Options) -> list[Group]:
    maker = _GroupMaker(problem, optimizer, space, options)
    looped = [
        name
        for name, axis in space.axes.items()
        if under("init", name) is None and (axis.dtype == object or name == "batch_size")
    ]
    while True:
        free = [name for name in space.axes if name not in looped]
        # A number that the loss, or one of the optimizers, turns out not to let us trace is looped over as well.
        try:
            groups = [maker.group(looped, runs) for runs in _split(space, looped)]
        except InputError:
            if not (numbers := [name for name in free if under("problem", name)]):
                raise
            looped += numbers
            continue
        free = list(filter(_belongs_to_optimizer, free))
        if not (stuck := [name for name in free if any(name not in group.swept for group in groups)]):
            return groups
        looped += stuck


class _GroupMaker:
    """Makes groups that share whatever they can: a user's file is run, and their loss traced, only once."""

    def __init__(self, problem: Problem, optimizer: Any, space: Space, options: Options) -> None:
        self.problem, self.optimizer, self.space, self.options = problem, optimizer, space, options
        self.metrics = _metrics(problem, options)
        self.made: dict[Any, Any] = {}

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        return self.made[key] if key in self.made else self.made.setdefault(key, make())

    def group(self, looped: Sequence[str], runs: np.ndarray | range) -> Group:
        space, options, first = self.space, self.options, np.array(runs[:1])
        values = {"seed": options.seed, "batch_size": options.batch_size, **space.fixed}
        values |= {name: axis[space.positions(name, first)].tolist()[0] for name, axis in space.axes.items()}
        free = [name for name in space.axes if name not in looped]

        # An entry of an axis may itself be a table, such as a schedule.
        own = flatten({name: value for name, value in values.items() if _belongs_to_optimizer(name)})
        settings = recipe.resolve(self.optimizer, own, self.once)
        prepared = method.prepare(settings, self.problem.layout, options.dtype)

        numbers = {rest: value for name, value in values.items() if (rest := under("problem", name))}
        problem = self.once(identity(tuple(numbers.items())), lambda: self.problem.with_numbers(**numbers))
        batch_size = None if values["batch_size"] is None else check_int("batch_size", values["batch_size"], 1)
        if batch_size and batch_size >= problem.rows:
            batch_size = None
        swept_numbers = tuple(rest for name in free if (rest := under("problem", name)))
        judged = self.landscape(problem.shrunk, swept_numbers)
        stepped = self.landscape(problem, swept_numbers) if batch_size or prepared.reads_rows else judged
        parts = [batch_size] if batch_size else []
        if prepared.reads_rows and problem.data is not None and problem.rows > 1:
            parts.append(1)
        digests = tuple(self.once((stepped, rows), partial(stepped.digest_on, rows)) for rows in parts)

        traced: dict[str, Any] = {name: options.dtype.type(settings[name]) for name in prepared.traced}
        traced |= {f"problem.{name}": stepped.numbers.get(name) for name in (*stepped.numbers, *swept_numbers)}
        traced["seed"] = np.uint32(values["seed"])
        swept = tuple(name for name in free if name in traced)
        shared = {name: value for name, value in traced.items() if name not in swept}
        return Group(
            problem, stepped, judged, self.metrics, prepared, batch_size, digests, options.record, shared, swept, runs
        )

    def landscape(self, problem: Problem, swept: tuple[str, ...]) -> BatchedObjective:
        return self.once((problem, swept), lambda: BatchedObjective(problem, self.options.dtype, swept))


def _belongs_to_optimizer(name: str) -> bool:
    return name not in ("seed", "batch_size") and under("init", name) is None and under("problem", name) is None


def _split(space: Space, looped: Sequence[str]) -> Sequence[np.ndarray | range]:
    if not looped:
        return [range(space.size)]
    require_memory(64 * space.size, f"sorting {space.size:,} runs by {looped[0]}", "sweep one choice at a time")
    runs, code = np.arange(space.size), np.zeros(space.size, int)
    for name in looped:
        seen: dict[Any, int] = {}
        choices = [seen.setdefault(identity(value), len(seen)) for value in space.axes[name].tolist()]
        code = np.unique(code * len(seen) + np.array(choices)[space.positions(name, runs)], return_inverse=True)[1]
    if code.max() >= _MOST_GROUPS:
        raise InputError(
            f"{', '.join(looped)} cannot be traced, so the sweep needs {code.max() + 1:,} compilations; "
            f"the limit is {_MOST_GROUPS:,}"
        )
    return np.split(np.argsort(code, kind="stable"), np.cumsum(np.bincount(code))[:-1])


def _metrics(problem: Problem, options: Options) -> dict[str, BatchedObjective]:
    def measure(name: str, metric: Any) -> Problem:
        if isinstance(metric, Problem):
            if metric.layout != problem.layout:
                raise InputError(
                    f"the metric {name} has parameters {metric.layout.shapes}; expected {problem.layout.shapes}"
                )
            return metric.shrunk
        if callable(metric):
            data = problem.data if _required_arguments(metric) == 2 else None
            return replace(problem, loss=metric, data=data, numbers={}, kind="custom")
        if not isinstance(metric, str) or metric not in problem.metrics:
            raise unknown("metric", metric, problem.metrics)
        return replace(problem, loss=problem.metrics[metric], numbers={})

    named = options.metrics.items()
    return {
        name: BatchedObjective(measure(name, metric), options.dtype, what=f"the metric {name}")
        for name, metric in named
    }


def _required_arguments(function: Callable[..., Any]) -> int:
    with suppress(ValueError):  # some compiled functions have no signature
        taken = signature(function).parameters.values()
        return sum(each.default is each.empty and each.kind <= Parameter.POSITIONAL_OR_KEYWORD for each in taken)
    return 1
