"""Sorts a sweep's runs into groups that compile alike: numbers are traced, and other choices are looped over."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxgd import usercode
from jaxgd._compiler import Batched, Context, Tiles
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution import schedule
from jaxgd.execution.carry import Values
from jaxgd.execution.kernel import Kernel
from jaxgd.execution.metrics import metric_as_problem
from jaxgd.execution.options import AXES, Options
from jaxgd.execution.space import Space, flatten
from jaxgd.machine import require_memory
from jaxgd.names import identity, under, within
from jaxgd.objective import BatchedObjective, snapshot
from jaxgd.optimizers import proximal
from jaxgd.optimizers.recipe import Recipe, resolve
from jaxgd.problems.remaking import arguments_of, remade
from jaxgd.status import sample_steps

_MOST_GROUPS = 10_000


@dataclass(frozen=True)
class Group:
    """Runs that share one compiled program."""

    problem: Problem  # a snapshot, without the numbers that the settings give
    objective: BatchedObjective
    metrics: Mapping[str, BatchedObjective]
    recipe: Recipe
    options: Options  # with the group's own steps, batches and metrics, and its first run's seed
    values: Values  # of its first run
    swept: tuple[str, ...]  # the values that differ between its runs
    runs: np.ndarray | range
    is_single: bool
    digest: str  # of the kernel, when it was first traced
    first_start: np.ndarray  # the problem's own, for the first run's seed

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

    @cached_property
    def observed_steps(self) -> np.ndarray:
        """The steps at which every run is observed: for its path or curve, for its status and for its tolerance."""
        options = self.options
        return schedule.merged(options.save_steps, sample_steps(options.steps), schedule.check_steps(options))

    @property
    def devices(self) -> list[jax.Device]:
        return self.kernel.cost.devices(len(self.runs))


def make_groups(problem: Problem, optimizer: Any, space: Space, options: Options, is_single: bool) -> list[Group]:
    """`problem` is a snapshot."""
    maker = _GroupMaker(problem, optimizer, space, options, is_single)
    looped = [
        name
        for name, axis in space.axes.items()
        if under("init", name) is None and name != "seed" and (axis.dtype == object or name in (*AXES, *maker.remaking))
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
            own = filter(maker.belongs_to_optimizer, free)
            untraceable = [name for name in own if any(name not in group.swept for group in groups)]
            if not untraceable:
                return groups
        looped += untraceable


class _GroupMaker:
    """Makes groups that share whatever they can: a user's file is run, and their data prepared, only once."""

    def __init__(self, problem: Problem, optimizer: Any, space: Space, options: Options, is_single: bool) -> None:
        self.problem, self.optimizer, self.space, self.options = problem, optimizer, space, options
        self.is_single, self.context, self.load = is_single, options.context, usercode.loader()
        self.remaking = {f"problem.{name}" for name in arguments_of(problem)}
        self.problems: dict[Hashable, tuple[Problem, dict[str, BatchedObjective]]] = {}
        self.objectives: dict[Hashable, BatchedObjective] = {}

    def group(self, free: Sequence[str], runs: np.ndarray | range) -> Group:
        """`free` names the axes along which its runs differ."""
        settings = self.space.settings(runs[0])
        arguments = within("problem", {name: settings.pop(name) for name in [*settings] if name in self.remaking})
        problem, metrics = self.problem_with(arguments)
        options = self.options.replace(**{name: x for name, x in settings.items() if self.is_option(name)}).on(problem)
        options = replace(options, metrics={name: metric.problem for name, metric in metrics.items()})

        numbers, swept_numbers = within("problem", settings), tuple(within("problem", dict.fromkeys(free)))
        if (key := (id(problem), identity(tuple(numbers.items())), swept_numbers)) not in self.objectives:
            self.objectives[key] = BatchedObjective(problem.with_numbers(**numbers), self.context, swept_numbers)
        objective = self.objectives[key]

        # An entry of an axis may itself be a table, such as a schedule.
        own = flatten({name: value for name, value in settings.items() if self.belongs_to_optimizer(name)})
        recipe = resolve(self.optimizer, own, self.load, options.steps, problem.layout)

        def kernel_tracing(names: tuple[str, ...]) -> Kernel:
            values = {name: options.dtype.type(recipe.settings[name]) for name in names}
            values |= {f"problem.{name}": value for name, value in objective.numbers.items()}
            values |= {f"model_state[{n}]": leaf for n, leaf in enumerate(jax.tree.leaves(objective.model_state))}
            values["seed"] = np.uint32(options.seed)
            swept = tuple(name for name in free if name in values)
            return Kernel(objective, replace(recipe, traced=names), options, values, swept, self.is_single)

        kernel = _most_traced(recipe.numbers, kernel_tracing)
        if objective.problem.is_constrained and not recipe.takes_prox and not recipe.is_plain_descent:
            self.check_pair(kernel)
        parts = (kernel.recipe, options, kernel.values, kernel.swept, runs, self.is_single, kernel.digest)
        group = Group(problem, objective, metrics, *parts, own_start(problem, options))
        vars(group)["kernel"] = kernel
        return group

    def problem_with(self, arguments: Mapping[str, Any]) -> tuple[Problem, dict[str, BatchedObjective]]:
        """The problem that its function makes from these arguments, and its metrics."""
        if (key := identity(tuple(arguments.items()))) not in self.problems:
            problem = snapshot(remade(self.problem, arguments))
            if problem.model_state is not None and "model_state" not in problem.asks:
                raise InputError("the loss must take model_state, as a keyword with no default, and return it too")
            if problem.model_state is None and "model_state" in problem.asks:
                raise InputError("the loss takes model_state, so give the first one, as in Problem(…, model_state=…)")
            metrics = {
                name: metric_as_problem(problem, name, x, self.problem) for name, x in self.options.metrics.items()
            }
            self.problems[key] = problem, {name: BatchedObjective(x, self.context) for name, x in metrics.items()}
        return self.problems[key]

    def check_pair(self, kernel: Kernel) -> None:
        """With every swept setting at its least, and at its greatest."""
        recipe, layout, axes = kernel.recipe, kernel.layout, self.space.axes
        has_l1 = kernel.objective.problem.l1 is not None
        ends = {name: np.full(2, value) for name, value in recipe.values.items()} | {"seed": np.zeros(2, np.uint32)}
        ends |= {
            name: np.array([axes[name].min(), axes[name].max()], float)
            for name in recipe.traced
            if name in kernel.swept
        }

        def traits(values: Values, _: None) -> proximal.Traits:
            return proximal.traits(recipe.build(values, layout, is_one_loss=False), layout, has_l1)

        example, known = ({name: x[0] for name, x in ends.items()}, None), recipe.identity
        batched = Batched(traits, example, Context.current(), identity=known and ("traits", known, layout, has_l1))
        found = batched(ends, None, 2, Tiles(2, 1), batched.cost.devices(2)[0])
        proximal.check_pair(recipe.name, jax.tree.map(np.asarray, found), kernel.objective.problem.constraints)

    def is_option(self, name: str) -> bool:
        """An optimizer may have a `steps` of its own, which is fixed."""
        return name in ("seed", "batch_size") or (name in AXES and name in self.space.axes)

    def belongs_to_optimizer(self, name: str) -> bool:
        return not self.is_option(name) and under("init", name) is None and under("problem", name) is None


def own_start(problem: Problem, options: Options) -> np.ndarray:
    """The problem's start for the options' seed, flat."""
    with options.context.applied() if problem.has_random_start else nullcontext():
        return problem.layout.flatten(problem.start(options.seed)).astype(float)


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
