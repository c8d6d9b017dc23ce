"""A sweep as groups of runs that compile alike, cut into blocks."""

import copy
import math
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd._compiler import Tiles
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, call_user_code
from jaxgd.execution import schedule
from jaxgd.execution.groups import Group, make_groups, metric_as_problem
from jaxgd.execution.options import Options
from jaxgd.execution.space import Space
from jaxgd.names import under, within
from jaxgd.objective import snapshot
from jaxgd.status import sample_steps
from jaxgd.validation import check_int

# Nanoseconds of estimated work.
_WORTH_A_THREAD = 2e6
_WORTH_BALANCING = 2e8
_LONGEST_BLOCK = 2e9  # what an interruption may lose
_JUDGING_A_NUMBER = 5
# Observed numbers.
_USUAL_IN_BLOCK = 2**21  # with fewer, threads queue for the interpreter; with more, they leave the shared cache
_MOST_IN_BLOCK = 2**23
_FEWEST_STRIDES, _MOST_STRIDES = 16, 2**16


class Block(NamedTuple):
    """A piece of work that can run anywhere, in any order."""

    group: int
    first: int  # positions among the group's runs
    stop: int
    tiles: Tiles
    strides: int  # in one call of the loop


def partition(index: int, group: Group, observations: int, workers: int, block_size: int | None) -> list[Block]:
    """The blocks of the group with this index, whose runs are each observed so many times."""
    cost, count, device = group.kernel.cost, len(group.runs), group.devices[0]
    width, observed = cost.tile_width(device), group.objective.layout.size * (1 + 2 * len(group.options.record))
    history = observed * observations
    one_tile = max(1, min(width, count, _MOST_IN_BLOCK // history))
    per_run = group.options.steps * cost.of_tile(one_tile) / one_tile + _JUDGING_A_NUMBER * history

    blocks = 1 if count * per_run < _WORTH_A_THREAD else workers
    largest = max(one_tile, min(_USUAL_IN_BLOCK // history, _LONGEST_BLOCK / per_run))
    if device.platform != "cpu":
        blocks = math.ceil(count / one_tile)
    elif count > workers * largest:
        blocks = workers * math.ceil(count / largest / workers)
    elif count * per_run > _WORTH_BALANCING and workers > 1 and count >= 2 * workers * width:
        blocks *= 2  # so that a thread whose runs end early finds more to do
    size = min(count, block_size) if block_size else math.ceil(count / blocks)

    tiles = Tiles.even(size, width)
    strides = _strides(observations, observed * size, is_cheap=not group.options.record)
    return [Block(index, first, min(first + size, count), tiles, strides) for first in range(0, count, size)]


def _strides(observations: int, numbers: int, is_cheap: bool) -> int:
    """Each count of strides is another compilation, so a few serve every number of steps. Spare ones take no step."""
    ratio = 8 if is_cheap and numbers < 64 else 2
    strides = _FEWEST_STRIDES
    while 2 * strides < observations and strides < _MOST_STRIDES and ratio * strides * numbers <= _USUAL_IN_BLOCK:
        strides *= ratio
    return max(1, min(strides, _MOST_IN_BLOCK // numbers))


@dataclass(frozen=True)
class Plan:
    problem: Problem  # a snapshot, as is each of the options' metrics
    optimizer: Any
    space: Space
    options: Options
    groups: list[Group]
    first_start: np.ndarray  # the problem's own, for the first run's seed
    blocks: list[Block] = field(default_factory=list)

    @cached_property
    def observed_steps(self) -> np.ndarray:
        """The steps at which every run is observed: for its path or curve, for its status and for its tolerance."""
        options = self.options
        return schedule.merged(options.save_steps, sample_steps(options.steps), schedule.check_steps(options))

    def runs(self, block: Block) -> np.ndarray:
        """The block's runs, numbered as in the flattened result."""
        runs = self.groups[block.group].runs[block.first : block.stop]
        return np.arange(runs.start, runs.stop) if isinstance(runs, range) else runs

    def values(self, group: Group, runs: np.ndarray) -> dict[str, np.ndarray]:
        """The traced settings in which these runs of a group differ."""
        return {name: self.space.values(name, runs).astype(group.values[name].dtype) for name in group.swept}

    def starts(self, runs: np.ndarray) -> np.ndarray:
        """The first parameters, as (parameters, runs): the problem's, then `init`, then any `init.…` setting."""
        problem, space, layout = self.problem, self.space, self.problem.layout
        if problem.has_random_start and "seed" in space.axes:
            seeds, back = np.unique(space.values("seed", runs), return_inverse=True)
            with self.options.context.applied():
                flat = layout.flatten(jax.vmap(problem.start)(seeds.astype(np.uint32)))[back].astype(float)
        else:
            flat = np.tile(self.first_start, (len(runs), 1))
        if self.options.init is not None:
            layout.assign(flat, "", self.options.init)
        # The more particular name wins, as `init.b` over `init`.
        for name in sorted([*space.fixed, *space.axes], key=len):
            if (part := under("init", name)) is None:
                continue
            if name in space.fixed:
                layout.assign(flat, part, space.fixed[name])
            elif space.axes[name].dtype != object:
                flat[:, layout.locate(part)[0]] = space.values(name, runs)[:, None]
            else:
                for row, value in zip(flat, space.values(name, runs), strict=True):
                    layout.assign(row, part, value)
        return flat.T.astype(self.options.dtype, order="C")


def make_plan(
    problem: Problem,
    optimizer: Any,
    space: Space,
    options: Options,
    workers: int = 1,
    block_size: int | None = None,
    *,
    is_single: bool = False,
) -> Plan:
    """Checks everything, and cuts the work for `workers` threads or processes. A single run keeps its state."""
    problem = snapshot(problem)
    block_size = None if block_size is None else check_int("block_size", block_size, 1)
    _check_settings(problem, space, options)
    metrics = {name: metric_as_problem(problem, name, metric) for name, metric in options.metrics.items()}
    options = copy.copy(options)
    options.metrics, options.init = metrics, copy.deepcopy(options.init)
    groups = make_groups(problem, optimizer, space, options, is_single)
    plan = Plan(problem, optimizer, space.with_own_starts(), options, groups, own_start(problem, groups[0].options))
    for index, group in enumerate(plan.groups):
        plan.blocks.extend(partition(index, group, len(plan.observed_steps), workers, block_size))
    return plan


def own_start(problem: Problem, options: Options) -> np.ndarray:
    """The problem's start for the options' seed, flat."""
    with options.context.applied() if problem.has_random_start else nullcontext():
        return problem.layout.flatten(problem.start(options.seed)).astype(float)


def _check_settings(problem: Problem, space: Space, options: Options) -> None:
    """Those that are not the optimizer's, and that the first run of a group would not show to be bad."""
    scratch = np.zeros(problem.layout.size)
    if options.init is not None:
        problem.layout.assign(scratch, "", options.init)
    extremes = {name: axis if axis.dtype == object else [axis.min(), axis.max()] for name, axis in space.axes.items()}
    settings = {name: [value] for name, value in space.fixed.items()} | extremes
    for part, values in within("init", settings).items():
        for value in values:
            problem.layout.assign(scratch, part, value)
    for number, values in within("problem", settings).items():
        for value in values:
            problem.with_numbers(**{number: value})
    if "seed" in space.axes:
        for seed in settings["seed"]:
            options.replace(seed=seed)
        if np.any(space.axes["seed"] % 1):
            raise InputError("every seed must be a whole number")
        if problem.has_random_start:
            with options.context.applied():
                call_user_code("init failed on a traced key", lambda: jax.eval_shape(problem.start, np.uint32(0)))
