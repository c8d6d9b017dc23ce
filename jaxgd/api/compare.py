"""A fair comparison: each optimizer is tuned with the same number of trials, steps and seeds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.api.best import EFFORTS, costs, highest_is_best, replay
from jaxgd.errors import InputError, unknown
from jaxgd.execution import space
from jaxgd.execution.execute import Progress
from jaxgd.execution.run import Run
from jaxgd.execution.sweeping import prepare_sweep
from jaxgd.problems import Problem
from jaxgd.storage.markup import cell, html_table
from jaxgd.validation import check_int

if TYPE_CHECKING:
    import xarray as xr

_MOST_RUNS = 100_000


@dataclass(frozen=True, eq=False)
class OptimizerResult:
    """One optimizer at the best of its trials. A seed on which it failed scores the worst infinity."""

    name: str
    settings: dict[str, Any]  # the tuned ones
    scores: np.ndarray  # one for each seed
    failures: int  # seeds that diverged or, when ranking by effort, did not converge
    evaluations: float  # the median for one run, line searches included
    tuning_evaluations: int  # over all its trials and seeds
    trials: int
    edges: dict[str, str]  # "low" or "high", for each setting that is at an end of what was tried
    table: "xr.Dataset" = field(repr=False)  # all its runs, along `point`
    point: int = field(repr=False)  # in `table`, of the best trial on its median seed

    @property
    def median(self) -> float:
        return float(np.median(self.scores))

    @property
    def tuned(self) -> str:
        """The settings, rounded for reading."""
        return ", ".join(f"{key}={_short(value)}" for key, value in self.settings.items())


@dataclass(frozen=True, eq=False)
class Comparison:
    standings: list[OptimizerResult]  # the best first
    by: str
    steps: int

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"runs": self.runs}  # a pickled table cannot be replayed

    @property
    def winner(self) -> OptimizerResult | None:
        return self.standings[0] if math.isfinite(self.standings[0].median) else None

    @cached_property
    def runs(self) -> dict[str, Run]:
        """Each optimizer's best trial on its median seed, run again to get its path."""
        return {one.name: replay(one.table.isel(point=one.point)) for one in self.standings}

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the ranking."""
        notes = []
        for one in self.standings:
            if one.failures:
                notes.append(f"{one.name} failed on {one.failures} of {one.scores.size} seeds even at its best.")
            notes += [
                f"{one.name}'s best {key}, {one.settings[key]:.3g}, is at the {end} edge of its range; widen the range."
                for key, end in one.edges.items()
            ]
        if self.winner and len(self.standings) > 1:
            first, second = self.standings[:2]
            if first.scores.min() <= second.scores.max() and second.scores.min() <= first.scores.max():
                notes.append(f"{first.name} and {second.name} overlap across seeds, so their order is in doubt.")
            if first.evaluations > second.evaluations:
                ratio = f"{first.evaluations:,.0f} evaluations to {second.name}'s {second.evaluations:,.0f}"
                notes.append(f"{first.name} used {ratio}.")
        return notes

    @property
    def terms(self) -> str:
        return f"{self.by} over {self.standings[0].scores.size:,} seeds, with {self.steps:,} steps each"

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """The standings as columns' names and rows, rounded for reading."""
        rows = [
            [
                one.name,
                *(float(f"{score:.4g}") for score in (one.median, one.scores.min(), one.scores.max())),
                round(one.evaluations),
                one.trials,
                one.tuned,
            ]
            for one in self.standings
        ]
        return ["optimizer", "median", "lowest", "highest", "evaluations", "trials", "tuned to"], rows

    def _repr_html_(self) -> str:
        return html_table(*self.table()) + "".join(f"<p>{escape(note)}</p>" for note in [self.terms, *self.notes])

    def __repr__(self) -> str:
        ranks = [
            f"{one.name}: median {self.by} {one.median:.6g}" + (f" with {one.tuned}" if one.settings else "")
            for one in self.standings
        ]
        return "\n".join(ranks + self.notes)


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else cell(getattr(value, "__name__", value))


def compare(
    problem: Problem,
    optimizers: Mapping[str, Mapping[str, Any]],
    *,
    steps: int,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Tune each optimizer over its ranges, and rank them by the median over seeds.

    Args:
        problem: what to minimise.
        optimizers: from names to settings, as `sweep` takes them but with ranges that have no `num`. A name is
            the optimizer, unless its settings hold an `optimizer`.
        steps: how many steps each run takes.
        progress: called with the share of the work that is done.
        options: `budget`, the most trials of each optimizer (32); `seeds` for each trial (5); `by` and `highest`,
            as for `best`; and those of `sweep`, such as `init`, `batch_size`, `tolerance` and `metrics`.

    Returns:
        The optimizers, best first, each with its tuned settings and its scores.

    >>> from jaxgd import quadratic
    >>> rates = {"learning_rate": {"log": [1e-4, 1e-2]}}
    >>> compare(quadratic([1, 25]), {"gd": rates}, steps=50, budget=8, seeds=1).notes
    ["gd's best learning_rate, 0.01, is at the high edge of its range; widen the range."]
    """
    return prepare_comparison(problem, optimizers, steps=steps, **options)(progress)


def prepare_comparison(
    problem: Problem,
    optimizers: Mapping[str, Mapping[str, Any]],
    *,
    steps: int,
    budget: int = 32,
    seeds: int = 5,
    by: str = "loss",
    highest: bool | None = None,
    seed: int = 0,
    stores: Mapping[str, Any] | None = None,
    **options: Any,
) -> Callable[[Progress | None], Comparison]:
    """Check the arguments of `compare` now, and give the function that does the work. `stores` gives each a file."""
    for name in ("store", "points", "sample"):
        if name in options:
            raise InputError(f"a comparison makes a sweep of its own for each optimizer, so it takes no {name}")
    if not isinstance(optimizers, Mapping) or not optimizers:
        raise InputError("optimizers must map names to settings, as in {'gd': {'learning_rate': {'log': [0.01, 1]}}}")
    seeds, seed = check_int("seeds", seeds, 1, 1000), check_int("seed", seed)
    budget = check_int("budget", budget, 1, _MOST_RUNS // seeds)
    metrics = options.get("metrics", ())
    if by not in (results := ["loss", *EFFORTS, *([metrics] if isinstance(metrics, str) else metrics)]):
        raise InputError(f"by: {unknown('result', by, results)}")
    if by in EFFORTS and options.get("tolerance") is None:
        raise InputError(f"to rank by {by}, give a tolerance at which runs stop")

    entries = []
    for name, settings in optimizers.items():
        try:
            trials = _trials(settings, budget, seed)
            fixed = dict(trials.fixed)
            points = [_trial(trials, n) | {"seed": seed + k} for n in range(trials.size) for k in range(seeds)]
            optimizer, store = fixed.pop("optimizer", name), {"store": stores[name]} if stores else {}
            work = prepare_sweep(problem, optimizer, fixed, steps=steps, points=points, **store, **options)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        entries.append((name, trials, work))

    def run(progress: Progress | None) -> Comparison:
        def part(done: int) -> Progress | None:
            return progress and (lambda share: progress((done + share) / len(entries)))

        tables = [work(part(n)) for n, (_, _, work) in enumerate(entries)]
        upward = highest_is_best(tables, by, highest)
        ranked = [_result(name, trials, tables[n], by, upward) for n, (name, trials, _) in enumerate(entries)]
        ranked.sort(key=lambda one: (one.failures, -one.median if upward else one.median))
        return Comparison(ranked, by, int(steps))

    return run


def _trials(settings: Mapping[str, Any], budget: int, seed: int) -> space.Space:
    """Even steps along a single range, all of a few listed choices, or else a random sample."""
    if not isinstance(settings, Mapping):
        raise InputError("give its settings, as in {'optimizer': optax.adam, 'learning_rate': {'log': [1e-3, 1]}}")
    flat = space.flatten(settings)
    ranges = [name for name, value in flat.items() if isinstance(value, Mapping)]
    if "seed" in flat or "steps" in flat:
        raise InputError("steps and seeds are the same for every optimizer; give them to the comparison")
    for name in ranges:
        if "num" in flat[name]:
            raise InputError(f"{name}: the budget sets the number of trials; leave num out")
    grid = space.grid(flat | {name: {**flat[name], "num": budget if len(ranges) == 1 else 1} for name in ranges})
    return grid if len(ranges) < 2 and grid.size <= budget else space.sampled(flat, budget, seed)


def _trial(trials: space.Space, number: int) -> dict[str, Any]:
    return {name: value for name, value in trials.settings(number).items() if name in trials.axes}


def _result(name: str, trials: space.Space, table: "xr.Dataset", by: str, highest: bool) -> OptimizerResult:
    scores, evaluations = (x.reshape(trials.size, -1) for x in (costs(table, by, highest), table["evaluations"].values))
    failed, sign = np.isinf(scores), -1 if highest else 1
    merits = list(zip(failed.sum(axis=1).tolist(), np.median(scores, axis=1).tolist(), strict=True))
    best = min(merits)
    tied = [number for number, merit in enumerate(merits) if merit == best]
    chosen = tied[len(tied) // 2]  # the middle of a plateau, which is no edge
    settings = _trial(trials, chosen)
    edges = {} if failed[chosen].all() else _edges(trials, settings)
    spent = float(np.median(evaluations[chosen])), int(evaluations.sum())
    seeds = scores.shape[1]
    point = chosen * seeds + int(np.argsort(scores[chosen])[seeds // 2])
    return OptimizerResult(name, settings, sign * scores[chosen], best[0], *spent, trials.size, edges, table, point)


def _edges(trials: space.Space, settings: Mapping[str, Any]) -> dict[str, str]:
    edges = {}
    for name, axis in trials.axes.items():
        if axis.dtype == object or len(tried := np.unique(axis)) < 2:
            continue
        # A random sample's edge is half as deep as a row of a grid with as many points.
        depth = max(1, int(len(tried) / trials.size ** (1 / len(trials.axes))) // 2) if trials.is_list else 1
        if settings[name] <= tried[depth - 1] or settings[name] >= tried[-depth]:
            edges[name] = "low" if settings[name] <= tried[depth - 1] else "high"
    return edges
