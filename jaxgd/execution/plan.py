"""A sweep as groups of runs that compile alike, cut into blocks."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd import machine
from jaxgd._compiler import Tiles
from jaxgd.core.problem import Problem
from jaxgd.core.step import State
from jaxgd.errors import InputError, call_user_code
from jaxgd.execution import schedule
from jaxgd.execution.groups import Group, make_groups
from jaxgd.execution.options import NO_STEPS, Options
from jaxgd.execution.space import Space
from jaxgd.names import under, within
from jaxgd.objective import snapshot
from jaxgd.problems.remaking import arguments_of, made_by
from jaxgd.validation import check_int

# Nanoseconds of estimated work.
_WORTH_A_THREAD = 2e6
_WORTH_A_BLOCK = 1e7  # for each worker, as they share the interpreter
_WORTH_BALANCING = 2e8
_LONGEST_BLOCK = 2e9  # what an interruption may lose
_JUDGING_A_NUMBER = 5
# Observed numbers.
_USUAL_IN_BLOCK = 2**21  # with fewer, threads queue for the interpreter; with more, they leave the shared cache
_MOST_IN_BLOCK = 2**23
_STARTS_AT_ONCE = 2**22
_FEW_BLOCKS, _FEW_LONG_BLOCKS = 2, 16  # for each worker
_FEWEST_STRIDES, _MOST_STRIDES = 16, 2**16


class Block(NamedTuple):
    """A piece of work that can run anywhere, in any order."""

    group: int
    first: int  # positions among the group's runs
    stop: int
    tiles: Tiles
    strides: int  # in one call of the loop


class Resumption(NamedTuple):
    """Where a single run goes on from, and what is known of its way there."""

    state: State
    steps: np.ndarray
    params: np.ndarray  # flat, with a row for each of those steps


def partition(index: int, group: Group, workers: int, block_size: int | None) -> list[Block]:
    """The blocks of the group with this index."""
    cost, count, device = group.kernel.cost, len(group.runs), group.devices[0]
    width, observed = cost.tile_width(device), group.objective.layout.size * (1 + 2 * len(group.options.record))
    observed += sum(map(np.size, jax.tree.leaves(group.objective.model_state)))
    observations = len(group.observed_steps)
    history = observed * observations
    one_tile = max(1, min(width, count, _MOST_IN_BLOCK // history))
    per_run = group.options.steps * cost.of_tile(one_tile) / one_tile + _JUDGING_A_NUMBER * history

    blocks = 1 if count * per_run < _WORTH_A_THREAD else workers
    largest = max(one_tile, min(_USUAL_IN_BLOCK // history, _LONGEST_BLOCK / per_run))
    # With a block for each of a few wide runs, there is no loop over tiles to compile, and nothing to transpose.
    is_few = count <= workers * (_FEW_LONG_BLOCKS if per_run > workers * _WORTH_A_BLOCK else _FEW_BLOCKS)
    if (width == 1 and is_few) or not machine.is_cpu(device):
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
    space: Space
    options: Options  # with the steps of the longest run
    groups: list[Group]
    keeps_params: bool
    resumption: Resumption | None = None
    blocks: list[Block] = field(default_factory=list)

    def runs(self, block: Block) -> np.ndarray:
        """The block's runs, numbered as in the flattened result."""
        runs = self.groups[block.group].runs[block.first : block.stop]
        return np.arange(runs.start, runs.stop) if isinstance(runs, range) else runs

    def values(self, group: Group, runs: np.ndarray) -> dict[str, np.ndarray]:
        """The traced settings in which these runs of a group differ."""
        return {name: self.space.values(name, runs).astype(group.values[name].dtype) for name in group.swept}

    def starts(self, group: Group, runs: np.ndarray) -> np.ndarray:
        """The first parameters, as (parameters, runs): the problem's, then `init`, then any `init.…` setting."""
        problem, space, layout = group.problem, self.space, group.problem.layout
        if problem.has_random_start and "seed" in space.axes:
            seeds, back = np.unique(space.values("seed", runs), return_inverse=True)
            with self.options.context.applied():
                flat = layout.flatten(jax.vmap(problem.start)(seeds.astype(np.uint32)))[back].astype(float)
        else:
            flat = np.tile(group.first_start, (len(runs), 1))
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
    problem: Any,
    optimizer: Any,
    space: Space,
    options: Options,
    workers: int = 1,
    block_size: int | None = None,
    *,
    curve: bool | int = False,
    keep_params: bool | None = None,
    is_single: bool = False,
    every: int | None = None,
) -> Plan:
    """Checks everything, and cuts the work for `workers` threads or processes. A single run keeps its state."""
    if callable(problem) and not isinstance(problem, Problem):
        problem = made_by(problem, within("problem", space.settings(0)))
    problem = snapshot(problem)
    block_size = None if block_size is None else check_int("block_size", block_size, 1)
    _check_numbers(problem, space, options)
    options = replace(options, init=_copied(options.init))
    groups = make_groups(problem, optimizer, space, options, is_single)

    lengths = np.unique([group.options.steps for group in groups])
    if not is_single:
        usual = schedule.curve_steps(lengths[-1], curve)
        saved = schedule.merged(usual, lengths, options.save_steps) if curve else NO_STEPS
    elif every is None and options.save_steps.size:
        saved = options.save_steps
    else:
        saved = schedule.path_steps(groups[0].problem, groups[0].options, every)
    for group in groups:
        group.options.save_steps = saved if group.options.steps == lengths[-1] else saved[saved <= group.options.steps]
    options = options.replace(steps=lengths[-1], save_steps=saved, metrics=groups[0].options.metrics)

    has_one_layout = len({group.problem.layout for group in groups}) == 1
    if keep_params and not has_one_layout:
        raise InputError(
            "the runs' parameters differ in shape, so one table cannot keep them; replay a cell for its own"
        )
    plan = Plan(space.with_own_starts(), options, groups, has_one_layout if keep_params is None else keep_params)
    for index, group in enumerate(groups):
        _check_starts(plan, group)
        plan.blocks.extend(partition(index, group, workers, block_size))
    return plan


def _copied(init: Any) -> Any:
    """Leaf by leaf, as a deep copy of Flax's `Param` is its bare array. A dictionary keeps its order."""
    if type(init) is dict:
        return {name: _copied(part) for name, part in init.items()}
    if type(init) in (list, tuple):
        return type(init)(map(_copied, init))
    return jax.tree.map(copy.deepcopy, init)


def _extremes(space: Space) -> dict[str, Any]:
    """The values of each setting that would show it to be bad."""
    extremes = {name: axis if axis.dtype == object else [axis.min(), axis.max()] for name, axis in space.axes.items()}
    return {name: [value] for name, value in space.fixed.items()} | extremes


def _check_numbers(problem: Problem, space: Space, options: Options) -> None:
    """Those that the first run of a group would not show to be bad."""
    settings = _extremes(space)
    for number, values in within("problem", settings).items():
        for value in () if number in arguments_of(problem) else values:
            problem.with_numbers(**{number: value})
    if "seed" in space.axes:
        for seed in settings["seed"]:
            options.replace(seed=seed)
        if np.any(space.axes["seed"] % 1):
            raise InputError("every seed must be a whole number")
        if problem.has_random_start:
            with options.context.applied():
                call_user_code("init failed on a traced key", lambda: jax.eval_shape(problem.start, np.uint32(0)))


def _check_starts(plan: Plan, group: Group) -> None:
    problem, scratch = group.problem, np.zeros(group.problem.layout.size)
    if plan.options.init is not None:
        problem.layout.assign(scratch, "", plan.options.init)
    for part, values in within("init", _extremes(plan.space)).items():
        for value in values:
            problem.layout.assign(scratch, part, value)
    if problem.bounds is not None:
        is_varied = within("init", plan.space.axes) or (problem.has_random_start and "seed" in plan.space.axes)
        runs, size = group.runs if is_varied else group.runs[:1], max(1, _STARTS_AT_ONCE // len(scratch))
        constraints = group.objective.constraints_with(group.objective.numbers)  # rounded as the starts are
        for first in range(0, len(runs), size):
            constraints.check_start(plan.starts(group, np.asarray(runs[first : first + size])).T)
