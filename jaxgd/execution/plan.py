"""A sweep as groups of runs that compile alike, cut into blocks that can run anywhere, in any order."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd import status
from jaxgd.errors import InputError, call_user_code
from jaxgd.execution import compiling
from jaxgd.execution.cutting import cut
from jaxgd.execution.groups import Group as Group
from jaxgd.execution.groups import make_groups
from jaxgd.execution.kernel import Shape
from jaxgd.execution.options import Options
from jaxgd.execution.space import Space
from jaxgd.names import under
from jaxgd.problems import Problem
from jaxgd.validation import check_int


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

    @property
    def seed(self) -> int:
        """That of every run, unless it is an axis."""
        return int(self.space.fixed.get("seed", self.options.seed))

    def runs(self, block: Block) -> np.ndarray:
        """The block's runs, numbered as in the flattened result."""
        runs = self.groups[block.group].runs[block.first : block.stop]
        return np.arange(runs.start, runs.stop) if isinstance(runs, range) else runs


def merged(*steps: np.ndarray) -> np.ndarray:
    """The union of sorted arrays; quick when the first is long and holds most of the rest."""
    longest, rest = steps[0], np.unique(np.concatenate(steps[1:]))
    at = np.searchsorted(longest, rest)
    is_new = at == np.searchsorted(longest, rest, "right")
    return np.insert(longest, at[is_new], rest[is_new]) if is_new.any() else longest


def make_plan(
    problem: Problem, optimizer: Any, space: Space, options: Options, workers: int, block_size: int | None = None
) -> Plan:
    """Check everything, and cut the work for `workers` threads or processes."""
    require_problem(problem)
    block_size = None if block_size is None else check_int("block_size", block_size, 1)
    _check_starts(problem, space, options)
    plan = Plan(problem, optimizer, space, options, make_groups(problem, optimizer, space, options))
    for index, group in enumerate(plan.groups):
        count = len(group.runs)
        size, shape = cut(group, options, len(plan.ticks), workers, block_size)
        plan.blocks.extend(Block(index, first, min(first + size, count), shape) for first in range(0, count, size))
    return plan


def require_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"the problem must be a jaxgd.Problem, as in Problem(loss, init), not {problem!r:.60}")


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
                check_int("seed", value, 0, 2**32 - 1)
            elif number := under("problem", name):
                problem.with_numbers(**{number: value})
    if "seed" in space.axes and np.any(space.axes["seed"] % 1):
        raise InputError("every seed must be a whole number")
    if "seed" in space.axes and problem.has_random_start:
        with compiling.precision(options.dtype):
            call_user_code("init failed on a traced key", lambda: jax.eval_shape(problem.start, np.uint32(0)))
