"""One run with its path, and the one way to run it again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxgd.arrays import data_as_keys
from jaxgd.core.problem import Problem
from jaxgd.core.step import State
from jaxgd.execution import pickling, schedule, space
from jaxgd.execution.block import Outcome
from jaxgd.execution.execute import Progress, execute, local_workers, on_threads
from jaxgd.execution.groups import Group
from jaxgd.execution.options import NO_STEPS, Options, takes_changes
from jaxgd.execution.plan import Plan, Resumption, make_plan
from jaxgd.names import Tree, under
from jaxgd.objective import BatchedObjective, Situation
from jaxgd.optimizers.recipe import Recipe
from jaxgd.status import Reason, sample_steps
from jaxgd.storage.markup import html_table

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
    state: State  # the loop's, at the end; `state.optimizer_state.inner` is the optimizer's own
    _group: Group = field(repr=False)
    _samples: np.ndarray = field(repr=False)  # the flat parameters that its status was judged by
    _every: int | None = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # It holds functions that plain pickle refuses, such as those of a built optimizer.
        return _unpickled, (pickling.pack(vars(self)),)

    @property
    def problem(self) -> Problem:
        """As it was when the run was made, whatever has been edited since."""
        return self._group.objective.problem

    @property
    def objective(self) -> BatchedObjective:
        """The problem's loss and derivatives at any points, in float64."""
        last = Situation(np.uint32(self.options.seed), np.int32(self.steps), self.state.model_state)
        return self._group.objective.in_float64().within(jax.tree.map(lambda leaf: leaf[..., None], last))

    @property
    def model_state(self) -> Tree:
        """As the last step left it."""
        return data_as_keys(self.state.model_state)

    @property
    def options(self) -> Options:
        """What it was asked for. `batch_size` is None if every step saw all the rows."""
        return self._group.options

    @property
    def recipe(self) -> Recipe:
        """The optimizer's function and its settings. Call `check_unchanged` before building it."""
        return self._group.recipe

    @property
    def settings(self) -> dict[str, Any]:
        """The optimizer's name and the settings that it was given."""
        return {**self.recipe.settings, "optimizer": self.recipe.name}

    @property
    def label(self) -> str:
        """A short name for a legend, such as `gd, learning_rate=1e-06`."""
        shown = {name: value for name, value in self.settings.items() if isinstance(value, str | int | float)}
        parts = [str(shown.pop("optimizer"))]
        parts += [
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}" for name, value in shown.items()
        ]
        return ", ".join(parts)

    def check_unchanged(self) -> None:
        """Raises InputError if the optimizer's code, or a value that it reads, has been edited since the run."""
        self._group.traced_again()

    @takes_changes
    def rerun(
        self,
        settings: Mapping[str, Any] | None = None,
        *,
        problem: Problem | None = None,
        every: int | None = None,
        **options: Any,
    ) -> "Run":
        """Runs again from the same start, with changes.

        Args:
            settings: laid over the run's own or, if they name an "optimizer", in place of them all.
            problem: in place of the run's own.
            every: as for `descend`.
            steps, epochs, init, tolerance, batch_size, sampling, seed: as for `descend`, in place of the run's own.
            dtype, metrics, record, backend: likewise.

        Returns:
            The new run.
        """
        options = {"init": _start(self)} | options
        settings = space.flatten(settings)
        if "optimizer" not in settings:
            # A schedule replaces a number, as `learning_rate.schedule` does `learning_rate`, and the reverse.
            own = self.recipe.settings
            replaced = {old for old in own for new in settings if under(old, new) or under(new, old)}
            settings = {name: value for name, value in own.items() if name not in replaced} | settings
        return run_again(self._group, problem or self.problem, settings, every, options)

    def __repr__(self) -> str:
        return f"<Run of {self.label}: {self.status} ({self.reason}) after {self.steps:,} steps, loss {self.loss:.6g}>"

    def _repr_html_(self) -> str:
        layout = self.problem.layout
        rows = [("status", f"{self.status} ({self.reason})"), ("steps", self.steps), ("loss", self.loss)]
        rows += self.metrics.items()
        rows += zip(layout.coordinates(), layout.flatten(self.params)[:_SHOWN_COORDINATES].tolist(), strict=False)
        if layout.size > _SHOWN_COORDINATES:
            rows.append(("other parameters", layout.size - _SHOWN_COORDINATES))
        return html_table(["run", self.label], rows)


def _unpickled(packed: bytes) -> Run:
    return Run(**pickling.unpack(packed))


def prepare_run(
    problem: Any, optimizer: Any, settings: Mapping[str, Any] | None, options: Options, every: int | None = None
) -> Callable[[Progress | None], Run]:
    """Checks everything now, and gives the function that does the work. `options` may list the path's steps."""
    plan = make_plan(problem, optimizer, space.single(settings), options, is_single=True, every=every)
    return lambda progress: _run(plan, progress, every)


def run_again(
    group: Group, problem: Problem, settings: Mapping[str, Any], every: int | None, changes: Mapping[str, Any]
) -> Run:
    """A new run with a group's options but for the `changes`. `settings` name the optimizer."""
    group.traced_again()
    settings = dict(settings)
    options = group.options.replace(**{"save_steps": NO_STEPS, **changes})
    return prepare_run(problem, settings.pop("optimizer"), settings, options, every)(None)


def resumed(run: Run, more: Options, progress: Progress | None) -> Run:
    """The run, taken further by the steps or epochs of `more`."""
    group, done, layout = run._group, run.steps, run.problem.layout
    group.traced_again()
    if done < run.options.steps or not np.isfinite(layout.flatten(run.params)).all():
        return run  # an unbroken run would have ended here too
    if run.options.tolerance and run.status == "converged":
        return run
    if more.epochs is not None:  # counted from the start, so that part batches do not add up
        batches = run.problem.rows / run.options.batch_size if run.options.batch_size else 1
        whole = round(done / batches) if 0 <= done - round(done / batches) * batches < 1 else done / batches
        options = run.options.replace(epochs=whole + more.epochs).on(run.problem)
    else:
        options = run.options.replace(steps=done + more.steps)
    saved = schedule.path_steps(run.problem, options, run._every)
    options.save_steps = np.append(done, saved[saved > done])
    settings = dict(run.recipe.settings)
    plan = make_plan(
        run.problem,
        settings.pop("optimizer"),
        space.single(settings),
        options.replace(init=_start(run)),
        is_single=True,
    )
    known = np.append(sample_steps(done), run.path_steps), np.vstack([run._samples, layout.flatten(run.path)])
    later = _run(replace(plan, resumption=Resumption(run.state, *known)), progress, run._every)

    # The last row of the first part is the first of the second, and stays only if an unbroken run would keep it.
    first = 0 if done in saved else 1
    kept = np.unique(np.searchsorted(run.path_steps, saved[saved < done]))  # a longer path may be thinner
    kept = kept[kept < len(run.path_steps) - 1]
    along = [(part.path, part.path_steps, part.losses, part.history) for part in (run, later)]
    path, steps, losses, history = jax.tree.map(lambda old, new: np.concatenate([old[kept], new[first:]]), *along)
    return replace(later, path=path, path_steps=steps, losses=losses, history=history)


def _start(run: Run) -> Tree:
    return jax.tree.map(lambda leaf: leaf[0], run.path)


def _run(plan: Plan, progress: Progress | None, every: int | None) -> Run:
    outcomes: list[Outcome] = []
    execute(plan, on_threads(local_workers()), outcomes.append, progress)
    (_, arrays, state), options, layout = outcomes[0], plan.options, plan.groups[0].problem.layout
    assert state is not None
    arrays = {name: array[..., 0] for name, array in arrays.items()}
    steps, reason = int(arrays["steps"]), Reason(int(arrays["reason"]))
    # The first saved step at or after the end shows the end.
    rows = slice(int(np.searchsorted(options.save_steps, steps)) + 1)
    saved = options.save_steps[rows]
    history: dict[str, Tree] = {name: arrays[f"{name}_curve"][rows] for name in options.metrics}
    for name in options.record:
        if name == "state":
            held = {key.removeprefix("path:state:"): x for key, x in arrays.items() if key.startswith("path:state:")}
            history[name] = {key: values[rows] for key, values in held.items()}
        else:
            history[name] = layout.unflatten(arrays[f"path:{name}"][rows])
    plan.groups[0].objective.in_float64()  # now, before the user's loss can be edited
    return Run(
        params=layout.unflatten(arrays["params"]),
        loss=float(arrays["loss"]),
        status=reason.status,
        reason=reason.name,
        steps=steps,
        evaluations=int(arrays["evaluations"]),
        path=layout.unflatten(arrays["path:params"][rows]),
        path_steps=saved if saved[-1] == steps else np.minimum(saved, steps),
        losses=arrays["loss_curve"][rows],
        metrics={name: float(arrays[name]) for name in options.metrics},
        history=history,
        state=state,
        _group=plan.groups[0],
        _samples=arrays["samples"],
        _every=every,
    )
