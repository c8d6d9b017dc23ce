"""One run, with its path."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import optax

from jaxgd.execution import space
from jaxgd.execution.block import Outcome
from jaxgd.execution.execute import Progress, execute, local_workers, on_threads
from jaxgd.execution.memory import require_memory
from jaxgd.execution.options import Options, thinned
from jaxgd.execution.plan import Plan, make_plan, merged
from jaxgd.execution.scan import Descent, State
from jaxgd.names import Tree
from jaxgd.optimizers import catalogue
from jaxgd.problems import Problem
from jaxgd.status import Reason
from jaxgd.status.minimum import in_float64
from jaxgd.storage.markup import html_table
from jaxgd.validation import check_int

# By default a path holds every step, up to this many rows and this many numbers.
_MOST_ROWS = 200_001
_MOST_NUMBERS = 2**23
_FEWEST_ROWS = 32
_SMALL_DATA_PASSES = 1e7
_SHOWN_COORDINATES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A finished run. Arrays are NumPy's; those along the path have one row for each of `path_steps`."""

    params: Tree
    loss: float
    status: str
    reason: str
    steps: int
    evaluations: int  # of the loss or its gradient, line searches included
    path: Tree
    path_steps: np.ndarray
    losses: np.ndarray
    metrics: Mapping[str, float]
    # Along the path: each metric, and whatever `record` asked for ("gradients", "step_sizes", "state").
    history: Mapping[str, Tree]
    plan: Plan = field(repr=False)
    _state: State = field(repr=False)

    @property
    def problem(self) -> Problem:
        return self.plan.groups[0].problem

    @property
    def settings(self) -> dict[str, Any]:
        """The optimizer's name and the settings that it was given."""
        settings = dict(self.plan.groups[0].method.fixed)
        return settings | {"optimizer": catalogue.name_of(settings["optimizer"])}

    @property
    def label(self) -> str:
        """A short name for a legend, such as `gd, learning_rate=1e-06`."""
        shown = {name: value for name, value in self.settings.items() if isinstance(value, str | int | float)}
        name = str(shown.pop("optimizer"))
        return ", ".join(
            [
                name,
                *(f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in shown.items()),
            ]
        )

    def descent(self, **settings: Any) -> Descent:
        """The run's pure dynamics, with any of its traced settings replaced. Use it in the run's precision."""
        group = self.plan.groups[0]
        optimizer: optax.GradientTransformation = group.method.build({**group.shared, **settings}, self.problem.layout)
        return Descent(group.stepped.bound(group.stepped.data, {}), optimizer, group.batch_size, group.shared["seed"])

    @cached_property
    def state(self) -> State:
        """The loop's state at the end; `state.iterate.state` is the optimizer's."""
        if self._state.step == self.steps or self.status == "diverged":
            return self._state
        # The tolerance was tested some steps after it was met.
        options = replace(self.plan.options, steps=self.steps, tolerance=None, kept_steps=np.array([self.steps]))
        return prepare_run(self.plan.problem, self.plan.optimizer, self.plan.space.fixed, options)(None).state

    def __repr__(self) -> str:
        return f"<Run of {self.label}: {self.status} ({self.reason}) after {self.steps:,} steps, loss {self.loss:.6g}>"

    def _repr_html_(self) -> str:
        layout = self.problem.layout
        ends = zip(layout.coordinates(), layout.flatten(self.params)[:_SHOWN_COORDINATES].tolist(), strict=False)
        facts = [("status", f"{self.status} ({self.reason})"), ("steps", self.steps), ("loss", self.loss)]
        more = [("other parameters", layout.size - _SHOWN_COORDINATES)] * (layout.size > _SHOWN_COORDINATES)
        return html_table(["run", self.label], [*facts, *self.metrics.items(), *ends, *more])


def descend(
    problem: Problem,
    optimizer: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    steps: int,
    init: Tree = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    dtype: Any = "float64",
    metrics: Any = (),
    record: Any = (),
    every: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Run one optimizer on one problem.

    `optimizer` is a transformation, or a function or name that makes one from `settings`. The path keeps each
    `every`-th step; by default all of them, thinning the later part of a very long run.

    >>> from jaxgd import gd, quadratic
    >>> descend(quadratic([1, 25]), gd(0.05), steps=500).status
    'converged'
    """
    options = Options(steps, init, tolerance, batch_size, seed, dtype, metrics, record)
    return prepare_run(problem, optimizer, settings, options, every)(progress)


def prepare_run(
    problem: Problem, optimizer: Any, settings: Mapping[str, Any] | None, options: Options, every: int | None = None
) -> Callable[[Progress | None], Run]:
    """Check everything now, and give the function that does the work. Without `every`, `options` may list the steps."""
    if isinstance(problem, Problem) and (every is not None or not options.kept_steps.size):
        options = replace(options, kept_steps=_path_steps(problem, options, settings, every))
    plan = make_plan(problem, optimizer, space.single(settings), options, 1)
    return lambda progress: _run(plan, progress)


def _path_steps(
    problem: Problem, options: Options, settings: Mapping[str, Any] | None, every: int | None
) -> np.ndarray:
    steps, numbers = options.steps, problem.layout.size * (1 + 2 * len(options.record))
    if every is not None:
        every = check_int("every", every, 1)
        require_memory(
            (steps // every + 2) * (numbers + 2) * 8 * 3, f"a path of {steps // every + 1:,} rows", "raise `every`"
        )
        return merged(np.arange(0, steps + 1, every), np.array([steps]))
    most = min(_MOST_ROWS, _MOST_NUMBERS // numbers)
    batch_size = space.flatten(settings).get("batch_size", options.batch_size)
    if batch_size is not None:
        # Each row of the path costs a pass over all the data, which must not outweigh the minibatches.
        passes = steps * check_int("batch_size", batch_size, 1) / problem.rows
        size = sum(map(np.size, jax.tree.leaves(problem.shrunk.data)))
        most = min(most, math.ceil(max(passes, _SMALL_DATA_PASSES / size)))
    if steps < (most := max(most, _FEWEST_ROWS)):
        return np.arange(steps + 1)
    return merged(thinned(steps, most // 2), np.linspace(0, steps, most // 2).astype(int))


def _run(plan: Plan, progress: Progress | None) -> Run:
    outcomes: list[Outcome] = []
    execute(plan, on_threads(local_workers()), outcomes.append, progress)
    arrays = {name: array[..., 0] for name, array in outcomes[0].arrays.items()}
    layout, steps, reason = plan.problem.layout, int(arrays["steps"]), Reason(int(arrays["reason"]))
    # The first kept step at or after the end shows the end.
    rows = slice(int(np.searchsorted(plan.options.kept_steps, steps)) + 1)
    kept = plan.options.kept_steps[rows]
    history: dict[str, Tree] = {name: arrays[f"{name}_curve"][rows] for name in plan.options.metrics}
    for name in plan.options.record:
        states = {
            key.removeprefix("path:state:"): value[rows]
            for key, value in arrays.items()
            if key.startswith("path:state:")
        }
        history[name] = states if name == "state" else layout.unflatten(arrays[f"path:{name}"][rows])
    assert outcomes[0].state is not None
    in_float64(plan.groups[0].judged).pin()  # for `explain`
    return Run(
        params=layout.unflatten(arrays["params"]),
        loss=float(arrays["loss"]),
        status=reason.status,
        reason=reason.name,
        steps=steps,
        evaluations=int(arrays["evaluations"]),
        path=layout.unflatten(arrays["path:params"][rows]),
        path_steps=kept if kept[-1] == steps else np.minimum(kept, steps),
        losses=arrays["loss_curve"][rows],
        metrics={name: float(arrays[name]) for name in plan.options.metrics},
        history=history,
        plan=plan,
        _state=outcomes[0].state,
    )
