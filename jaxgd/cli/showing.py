"""An experiment's results as tables for the terminal."""

from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from jaxgd.cli.terminal import cell, print_table, say
from jaxgd.comparison import Comparison
from jaxgd.engine.sweep import best
from jaxgd.errors import InputError
from jaxgd.experiment.results import Results, slabs, status_counts

if TYPE_CHECKING:
    import xarray as xr

_MOST_COORDINATES = 4


def show(results: Results) -> None:
    if results.config.description:
        say(results.config.description, "")
    if results.design:
        say(*results.design.notes, "")
    if results.runs:
        _runs(results)
    for name, board in results.blackboards.items():
        say(f"The first steps of {name}:", board, "")
    for name, table in results.sweeps.items():
        _sweep(name, table)
    for name, comparison in results.comparisons.items():
        _comparison(name, comparison)
    say(f"The results are in {results.folder}")


def _runs(results: Results) -> None:
    layout, runs = results.problem.layout, results.runs
    coordinates = list(layout.coordinates()) if layout.size <= _MOST_COORDINATES else []
    metrics = list(dict.fromkeys(name for run in runs.values() for name in run.metrics))

    def numbers(params: Any) -> list[float]:
        return list(map(float, islice(layout.flatten(params), len(coordinates))))

    rows = [
        [name, run.status, run.steps, run.loss, *numbers(run.params), *map(run.metrics.get, metrics)]
        for name, run in runs.items()
    ]
    if optimum := results.problem.optimum:
        rows.append(["(optimum)", None, None, optimum.loss, *numbers(optimum.params), *[None] * len(metrics)])
    print_table(["run", "status", "steps", "loss", *(name or "params" for name in coordinates), *metrics], rows)


def _sweep(name: str, table: "xr.Dataset") -> None:
    axes = [str(axis) for axis in table.coords if axis != "step"]
    shape = " x ".join(f"{size:,} {dim}" for dim, size in table["loss"].sizes.items())
    say(f"Sweep {name}: {shape or 'one run'}")
    parts = {"all": table}
    if "optimizer" in table.dims:
        parts = {str(label): table.isel(optimizer=n) for n, label in enumerate(table["optimizer"].values)}
        axes.remove("optimizer")
    rows = []
    for label, part in parts.items():
        counts, cells = status_counts(part), []
        for slab in slabs(part[["loss", "status"]]):
            with suppress(InputError):  # all of them diverged
                cells.append(best(slab))
        winner = min(cells, key=lambda found: found["loss"].item(), default=None)
        found = [None if winner is None else winner[key].values.item() for key in ("loss", *axes)]
        rows.append([label, *counts.values(), *found])
    print_table(["runs", *counts, "best loss", *(f"at {axis}" for axis in axes)], rows)


def _comparison(name: str, comparison: Comparison) -> None:
    seeds = comparison.standings[0].scores.size
    say(f"Comparison {name}: {comparison.by} over {seeds:,} seeds, with {comparison.steps:,} steps each")
    rows = [
        [
            one.name,
            *(float(f"{score:.4g}") for score in (one.median, one.scores.min(), one.scores.max())),
            round(one.evaluations),
            one.trials,
            ", ".join(f"{key}={_short(value)}" for key, value in one.settings.items()),
        ]
        for one in comparison.standings
    ]
    print_table(["optimizer", "median", "lowest", "highest", "evaluations", "trials", "tuned to"], rows)
    if comparison.notes:
        say(*comparison.notes, "")


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else cell(getattr(value, "__name__", value))
