"""One optimizer on one problem: a sweep over its trials, and another that scores the best of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxgd.api.best import EFFORTS, costs, replay
from jaxgd.comparison.budget import affordable_steps, steps_to_save, within_budget
from jaxgd.comparison.terms import Terms
from jaxgd.comparison.trials import best_trial, edges_of, settings_of, trials_of
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution.execute import Progress
from jaxgd.execution.origin import seconds_per_step
from jaxgd.execution.run import Run
from jaxgd.execution.sweeping import prepare_sweep
from jaxgd.names import within
from jaxgd.objective import snapshot
from jaxgd.optimizers.recipe import is_built
from jaxgd.problems.remaking import made_by
from jaxgd.storage.markup import cell

if TYPE_CHECKING:
    import xarray as xr

AnyProblem = Problem | Callable[..., Problem]  # as `sweep` takes it
_FEWEST_SAVED, _MOST_SAVED, _SAVED_NUMBERS = 16, 256, 2**22
_MOST_REPEATS = 8  # of the scored runs, to find the step at which a budget ends


@dataclass(frozen=True, eq=False)
class OptimizerResult:
    """One optimizer at the best of its trials. A seed on which it failed scores the worst infinity."""

    name: str
    settings: dict[str, Any]  # the tuned ones
    batch_size: int | None
    scores: np.ndarray  # one for each seed
    edges: dict[str, str]  # "low" or "high", for each setting that is at an end of what was tried
    tried: "xr.Dataset" = field(repr=False)  # the results of all its trials within the budget, along `point`
    trial_scores: np.ndarray = field(repr=False)  # of those, with a row for each trial and a column for each seed
    scored: "xr.Dataset" = field(repr=False)  # the results behind `scores`, with their curves
    table: "xr.Dataset" = field(repr=False)  # the sweep of its trials, as it was stored
    file: Path | None = field(repr=False)  # of `table`
    median_seed: int = field(repr=False)  # a position in `scores`
    _cells: "xr.Dataset" = field(repr=False)  # the part of a sweep from which `scored` comes

    @property
    def median(self) -> float:
        return float(np.median(self.scores))

    @property
    def failures(self) -> int:
        """Seeds that diverged or, when ranking by effort, did not converge."""
        return int(np.isinf(self.scores).sum())

    @property
    def evaluations(self) -> float:
        """The median for one run, the optimizer's own calls of the loss included."""
        return self.median_of("evaluations")

    @property
    def tuning_evaluations(self) -> int:
        """Over all its trials and their seeds."""
        return int(self.tried["evaluations"].sum())

    @property
    def trials(self) -> int:
        return len(self.trial_scores)

    @property
    def tuned(self) -> str:
        """The settings, rounded for reading."""
        return ", ".join(f"{key}={short(value)}" for key, value in self.settings.items())

    @property
    def measured(self) -> list[str]:
        """The names of the loss and the metrics."""
        return [str(name) for name in self.scored if f"{name}_curve" in self.scored and name != "evaluations"]

    def median_of(self, value: str) -> float:
        """Over the scored runs. One that diverged has the worst loss or metric."""
        if value in EFFORTS:
            return float(np.median(self.scored[value]))
        highest = self.scored[value].attrs.get("better") == "higher"
        return (-1 if highest else 1) * float(np.median(costs(self.scored, value, highest)))

    def replay(self, position: int | None = None) -> Run:
        """The run behind one of `scores`, by default the median one, with its path."""
        position = self.median_seed if position is None else position
        cell, steps = self._cells.isel(point=position), int(self.scored["steps"][position])
        return replay(cell) if steps == cell["steps"] else replay(cell, steps=steps)

    def time_step(self) -> float:
        """Measures the seconds for one step of one run, apart from compiling, with its seeds side by side."""
        return seconds_per_step(self._cells, int(self.median_of("steps")))


def short(value: Any) -> str:
    """A setting, for reading."""
    return f"{value:.3g}" if isinstance(value, float) else cell(getattr(value, "__name__", value))


class Tuner:
    """Making it checks everything. `tune` and then `score` do the work."""

    def __init__(
        self, name: str, settings: Mapping[str, Any], problem: AnyProblem, terms: Terms, file: Path | None
    ) -> None:
        self.name, self.terms, self.file = name, terms, file
        if callable(settings) or is_built(settings):  # an optimizer with nothing to tune
            settings = {"optimizer": settings}
        self.trials = trials_of(settings, terms.trials, terms.seeds[0])
        self.problem_settings = within("problem", self.trials.settings(0))
        if not isinstance(problem, Problem):
            problem = snapshot(made_by(problem, self.problem_settings))
        self.problem = problem
        self.fixed = dict(self.trials.fixed)
        self.optimizer = self.fixed.pop("optimizer", name)
        if terms.random_starts and within("init", self.trials.settings(0)):
            raise InputError("random_starts gives every optimizer the same starts; give init to the comparison")
        self.options = dict(terms.options)
        self.options["curve"] = self.options.get("curve") or self._saved_steps()
        options = self.options
        if terms.evaluations is not None:
            self.options["steps"] = terms.evaluations  # as no step costs less than one
            if self.options["curve"] is not True and self.options["curve"] in range(2, _FEWEST_SAVED):
                self.options["curve"] = _FEWEST_SAVED
            # These are where the budget ends at 4, 3 and 2 evaluations a step.
            options = self.options | {"save_steps": terms.evaluations // np.array([4, 3, 2])}
        points = self._points(range(self.trials.size), terms.seeds)
        if self.trials.size == 1 and terms.final_seeds:
            options = {"block_size": len(points), **options}  # as for the scoring, which may then need no compilation
        self.tune = prepare_sweep(problem, self.optimizer, self.fixed, points=points, store=file, **options)

    def score(self, table: "xr.Dataset", highest: bool, progress: Progress | None) -> OptimizerResult:
        """Chooses the best trial in the table from `tune`, and runs it again if its own runs cannot score it."""
        terms, count, sign = self.terms, len(self.terms.seeds), -1 if highest else 1
        tried = within_budget(table, terms.evaluations)
        trial_costs = costs(tried, terms.by, highest).reshape(-1, count)
        # If no run met its tolerance, the trial with the lowest loss shows best why.
        is_hopeless = terms.by in EFFORTS and np.isinf(trial_costs).all()
        chosen = best_trial(costs(tried, "loss", False).reshape(-1, count) if is_hopeless else trial_costs)
        cells = table.isel(point=slice(chosen * count, (chosen + 1) * count))
        cells = self._scored_cells(chosen, cells, progress)
        scored = within_budget(cells, terms.evaluations)
        final_costs, settings = costs(scored, terms.by, highest), settings_of(self.trials, chosen)
        return OptimizerResult(
            name=self.name,
            settings=settings,
            batch_size=(self.options | self.fixed | settings).get("batch_size"),
            scores=sign * final_costs,
            edges={} if np.isinf(trial_costs[chosen]).all() else edges_of(self.trials, settings),
            tried=tried,
            trial_scores=sign * trial_costs,
            scored=scored,
            table=table,
            file=self.file,
            median_seed=int(np.argsort(final_costs)[len(final_costs) // 2]),
            _cells=cells,
        )

    def _scored_cells(self, trial: int, cells: "xr.Dataset", progress: Progress | None) -> "xr.Dataset":
        """The trial's own `cells`, unless it needs fresh seeds, or a saved step nearer to the end of the budget."""
        terms, budget = self.terms, self.terms.evaluations
        points = self._points([trial], terms.final_seeds or terms.seeds)
        options: dict[str, Any] = {"block_size": len(points), **self.options}

        def run(folder: str, progress: Progress | None = None, **more: Any) -> "xr.Dataset":
            store = self.file and self.file.parent / folder / self.file.name
            work = prepare_sweep(
                self.problem, self.optimizer, self.fixed, points=points, store=store, **options, **more
            )
            return work(progress)

        if budget is None:
            return run("final", progress) if terms.final_seeds else cells
        options["steps"] = affordable_steps(cells, budget)
        if terms.final_seeds or options["steps"] != budget:
            cells = run("final", progress)
        for repeat in range(_MOST_REPEATS):
            if not (more := steps_to_save(cells, budget)).size:
                break
            cells = run(f"final-{repeat + 2}", save_steps=np.union1d(cells["step"], more))
        return cells

    def _points(self, trials: range | list[int], seeds: range) -> list[dict[str, Any]]:
        of_seeds: list[dict[str, Any]] = [{"seed": seed} for seed in seeds]
        if self.terms.random_starts and not self.problem.has_random_start:
            of_seeds = [{"seed": seed, "init": self._random_start(seed)} for seed in seeds]
        return [own | settings_of(self.trials, trial) for trial in trials for own in of_seeds]

    def _random_start(self, seed: int) -> np.ndarray:
        """The start with normal noise, in proportion to each coordinate that is not 0, and then made feasible."""
        layout = self.problem.layout
        start = layout.flatten(self.problem.start()).astype(float)
        if (init := self.options.get("init")) is not None:
            layout.assign(start, "", init)
        noise = np.random.default_rng(seed).normal(size=layout.size)
        moved = start + self.terms.random_starts * np.where(start == 0, 1, np.abs(start)) * noise
        if self.problem.is_constrained:
            with jax.enable_x64():
                moved = layout.flatten(self.problem.constraints.prox(layout.unflatten(moved)))
        return moved.reshape(layout.locate("")[1])

    def _saved_steps(self) -> int:
        """How many steps the curves hold. Each costs the memory of the parameters, and a pass over all the rows."""
        numbers = self.problem.layout.size + self.terms.trials * len(self.terms.seeds)
        if self.options.get("batch_size") or "batch_size" in self.fixed | self.trials.axes:
            numbers += sum(map(np.size, jax.tree.leaves(self.problem.data)))
        return int(np.clip(_SAVED_NUMBERS // numbers, _FEWEST_SAVED, _MOST_SAVED))
