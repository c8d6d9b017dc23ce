"""A sweep as groups of runs that compile alike, cut into blocks that can run anywhere, in any order."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd import status
from jaxgd.engine import compiling, method, sizing
from jaxgd.engine.kernel import Kernel, Shape
from jaxgd.engine.landscape import Landscape
from jaxgd.engine.options import Options
from jaxgd.engine.space import Space, whole
from jaxgd.errors import InputError, unknown
from jaxgd.names import under
from jaxgd.optimizers import recipe
from jaxgd.problems import Problem

_BLOCK_NANOSECONDS = 2e9  # what an interruption may lose
_WORTH_A_THREAD = 1e6
_WORTH_BALANCING = 5e7
_BLOCK_NUMBERS = 2**19
_CALL_NUMBERS = 2**22
_MOST_GROUPS = 10_000


@dataclass(frozen=True)
class Group:
    """Runs that share one compiled program."""

    problem: Problem
    stepped: Landscape  # the problem as the steps see it
    judged: Landscape  # as the whole data sees it
    metrics: Mapping[str, Landscape]
    method: method.Method
    batch_size: int | None
    record: tuple[str, ...]
    shared: Mapping[str, Any]
    swept: tuple[str, ...]  # the traced settings that differ between its runs
    runs: np.ndarray | range

    @property
    def kernel(self) -> Kernel:
        each = {name: np.uint32(0) if name == "seed" else self.stepped.dtype.type(0) for name in self.swept}
        key = (self.stepped.key, self.method.digest, self.batch_size, self.record, self.swept, *self.shared)

        def trace() -> Kernel:
            with compiling.precision(self.stepped.dtype):
                return Kernel(self.stepped, self.method, self.batch_size, self.record, each, self.shared)

        return compiling.remembered(key, lambda: compiling.explained("the first step failed", trace))


class Block(NamedTuple):
    group: int
    first: int  # positions among the group's runs
    stop: int
    shape: Shape


@dataclass(frozen=True)
class Plan:
    problem: Problem
    optimizer: Any
    space: Space
    options: Options
    groups: list[Group]
    blocks: list[Block] = field(default_factory=list)

    @cached_property
    def ticks(self) -> np.ndarray:
        """The steps at which every run is observed."""
        options = self.options
        return merged(options.kept_steps, status.probe_steps(options.steps), options.tolerance_steps)

    def runs(self, block: Block) -> np.ndarray:
        """The block's runs, numbered as in the flattened result."""
        runs = self.groups[block.group].runs[block.first : block.stop]
        return np.arange(runs.start, runs.stop) if isinstance(runs, range) else runs


def merged(*steps: np.ndarray) -> np.ndarray:
    """The union of sorted arrays; quick when the first is long and holds most of the rest."""
    longest, rest = steps[0], np.unique(np.concatenate(steps[1:]))
    at = np.searchsorted(longest, rest)
    is_new = np.append(longest, -1)[at] != rest
    return np.insert(longest, at[is_new], rest[is_new]) if is_new.any() else longest


def make_plan(
    problem: Problem, optimizer: Any, space: Space, options: Options, workers: int, block_size: int | None = None
) -> Plan:
    """Check everything, and cut the work for `workers` threads or processes."""
    if not isinstance(problem, Problem):
        raise InputError(f"the problem must be a jaxgd.Problem, as in Problem(loss, init), not {problem!r:.60}")
    _check_starts(problem, space, options)
    plan = Plan(problem, optimizer, space, options, _groups(problem, optimizer, space, options))
    for index, group in enumerate(plan.groups):
        size, shape = _block_shape(plan, group, workers, block_size)
        count = len(group.runs)
        plan.blocks.extend(Block(index, first, min(first + size, count), shape) for first in range(0, count, size))
    return plan


def _check_starts(problem: Problem, space: Space, options: Options) -> None:
    scratch = np.zeros(problem.layout.size)
    if options.init is not None:
        problem.layout.assign(scratch, "", options.init)
    for name, value in {**space.fixed, **space.axes}.items():
        values = [value] if name in space.fixed else value if value.dtype == object else [value.min(), value.max()]
        for value in values:
            if (part := under("init", name)) is not None:
                problem.layout.assign(scratch, part, value)
            elif name == "seed":
                whole("seed", value, 0, 2**32 - 1)
            elif number := under("problem", name):
                problem.with_numbers(**{number: value})
    if "seed" in space.axes and np.any(space.axes["seed"] % 1):
        raise InputError("every seed must be a whole number")


def _groups(problem: Problem, optimizer: Any, space: Space, options: Options) -> list[Group]:
    made: dict[Any, Any] = {}

    def once(key: Any, make: Callable[[], Any]) -> Any:
        return made[key] if key in made else made.setdefault(key, make())

    def group(looped: Sequence[str], runs: np.ndarray | range) -> Group:
        first = np.array(runs[:1])
        values = {"seed": options.seed, "batch_size": options.batch_size, **space.fixed}
        values |= {name: axis[space.positions(name, first)].tolist()[0] for name, axis in space.axes.items()}
        free = [name for name in space.axes if name not in looped]
        numbers = {rest: value for name, value in values.items() if (rest := under("problem", name))}
        swept_numbers = tuple(rest for name in free if (rest := under("problem", name)))
        own = {name: value for name, value in values.items() if _belongs_to_optimizer(name)}
        chosen = own.pop("optimizer", optimizer)
        settings = recipe.resolve(chosen, own, once)
        prepared = method.prepare(settings, problem.layout, options.dtype)

        its_problem = once(repr(numbers), lambda: problem.with_numbers(**numbers))
        batch_size = values["batch_size"]
        if batch_size is not None and whole("batch_size", batch_size, 1) >= problem.rows:
            batch_size = None

        def landscape(seen: Problem) -> Landscape:
            return once((seen, swept_numbers), lambda: Landscape(seen, options.dtype, swept_numbers))

        judged = landscape(its_problem.shrunk)
        stepped = landscape(its_problem) if batch_size or prepared.reads_rows else judged
        swept = tuple(name for name in free if name in (*prepared.traced, "seed") or under("problem", name))
        shared = {name: options.dtype.type(settings[name]) for name in prepared.traced}
        shared |= {f"problem.{name}": value for name, value in stepped.numbers.items()}
        shared = {
            name: value for name, value in (shared | {"seed": np.uint32(values["seed"])}).items() if name not in swept
        }
        metrics = once("metrics", lambda: _metrics(problem, options))
        return Group(
            its_problem,
            stepped,
            judged,
            metrics,
            prepared,
            batch_size and int(batch_size),
            options.record,
            shared,
            swept,
            runs,
        )

    # Choices are looped over; so is any number that one of the optimizers turns out not to let us trace.
    looped = [
        name
        for name, axis in space.axes.items()
        if under("init", name) is None and (axis.dtype == object or name == "batch_size")
    ]
    while True:
        groups = [group(looped, runs) for runs in _split(space, looped)]
        free = (name for name in space.axes if name not in looped and _belongs_to_optimizer(name))
        if not (stuck := [name for name in free if any(name not in group.swept for group in groups)]):
            return groups
        looped += stuck


def _belongs_to_optimizer(name: str) -> bool:
    return name not in ("seed", "batch_size") and under("init", name) is None and under("problem", name) is None


def _split(space: Space, looped: Sequence[str]) -> Sequence[np.ndarray | range]:
    if not looped:
        return [range(space.size)]
    runs, code = np.arange(space.size), np.zeros(space.size, int)
    for name in looped:
        seen: dict[Any, int] = {}
        choices = [
            seen.setdefault(repr(value) if isinstance(value, str | int | float | tuple) else id(value), len(seen))
            for value in space.axes[name].tolist()
        ]
        code = np.unique(code * len(seen) + np.array(choices)[space.positions(name, runs)], return_inverse=True)[1]
    if code.max() >= _MOST_GROUPS:
        raise InputError(
            f"{', '.join(looped)} cannot be traced, so the sweep needs {code.max() + 1:,} compilations; the limit is {_MOST_GROUPS:,}"
        )
    return np.split(np.argsort(code, kind="stable"), np.cumsum(np.bincount(code))[:-1])


def _metrics(problem: Problem, options: Options) -> dict[str, Landscape]:
    def measure(name: str, metric: Any) -> Problem:
        if isinstance(metric, Problem):
            if metric.layout != problem.layout:
                raise InputError(
                    f"the metric {name} has parameters {metric.layout.shapes}; expected {problem.layout.shapes}"
                )
            return metric.shrunk
        if callable(metric):
            return replace(problem, loss=metric, data=None, numbers={}, kind="custom")
        if metric not in problem.metrics:
            raise unknown("metric", metric, problem.metrics)
        return replace(problem, loss=problem.metrics[metric], numbers={})

    named = options.metrics.items()
    return {name: Landscape(measure(name, metric), options.dtype, what=f"the metric {name}") for name, metric in named}


def _block_shape(plan: Plan, group: Group, workers: int, block_size: int | None) -> tuple[int, Shape]:
    kernel, count, steps, device = group.kernel, len(group.runs), max(plan.options.steps, 1), jax.local_devices()[0]
    width = sizing.tile_width(kernel.cost, device)
    per_run = steps * kernel.cost.of_tile(min(width, count)) / min(width, count)
    observed = sum(math.prod(shape.shape) for shape in kernel.records.values())
    work = count * (per_run + 20 * observed * len(plan.ticks) ** 0.5)
    pieces = (
        1
        if work < _WORTH_A_THREAD
        else workers * (2 if work > _WORTH_BALANCING and workers > 1 and count >= 2 * workers * width else 1)
    )
    if device.platform == "cpu":
        largest = max(
            min(_BLOCK_NUMBERS // (observed * len(plan.ticks)), _BLOCK_NANOSECONDS / per_run),
            min(width, 16 * _BLOCK_NUMBERS // (observed * len(plan.ticks))),
            1,
        )
    else:
        pieces, largest = min(pieces, workers), max(min(width, 128 * _BLOCK_NUMBERS // (observed * len(plan.ticks))), 1)
    if count > pieces * largest:
        pieces = workers * math.ceil(count / largest / workers)
    size = min(count, whole("block_size", block_size, 1)) if block_size else math.ceil(count / pieces)
    tiles = math.ceil(size / width)
    # Tiles of equal width, in whole vector registers, waste few lanes on an odd count.
    width = 1 if min(size, width) < 4 else min(width, 4 * math.ceil(size / tiles / 4))
    tiles = math.ceil(size / width)
    ticks = (
        16 * 8 ** max(0, math.ceil(math.log(len(plan.ticks) / 32, 8)))
        if plan.options.tolerance is None or plan.options.kept_steps.size > 256
        else 16
    )
    return size, Shape(
        width,
        tiles,
        max(
            1,
            min(
                ticks,
                sizing.power_of_two_below(
                    _CALL_NUMBERS * (1 if device.platform == "cpu" else 32) // (observed * tiles * width)
                ),
            ),
        ),
    )
