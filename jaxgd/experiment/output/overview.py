"""An experiment's results as the tables and sentences that the terminal, the report and a notebook show."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jaxgd.api.best import best
from jaxgd.errors import InputError
from jaxgd.experiment.config.dotted import head
from jaxgd.experiment.output.report import Part, Report
from jaxgd.experiment.output.results import Results, slabs, status_counts

if TYPE_CHECKING:
    import xarray as xr

    from jaxgd.analysis import Explanation

_MOST_COORDINATES = 4


def overview(results: Results, config: str = "") -> Report:
    parts = [Part("The data", notes=results.design.notes)] if results.design and results.design.notes else []
    if results.runs:
        parts.append(_runs(results))
    for name, board in results.blackboards.items():
        more = [f"There are {board.left_out:,} more coordinates."] * bool(board.left_out)
        parts.append(Part(f"The first steps of {name}", board.columns, board.rows, notes=more))
    parts += [_sweep(name, table) for name, table in results.sweeps.items()]
    for name, comparison in results.comparisons.items():
        parts.append(Part(f"Comparison {name}: {comparison.terms}", *comparison.table(), notes=comparison.notes))
    if results.findings:
        parts.append(Part("Findings", points=results.findings))
    if results.notes:
        parts.append(Part("Notes", notes=list(results.notes)))
    return Report(results.config.name, results.config.description, parts, config)


def _runs(results: Results) -> Part:
    layout, runs = results.problem.layout, results.runs
    coordinates = list(layout.coordinates()) if layout.size <= _MOST_COORDINATES else []
    metrics = list(dict.fromkeys(name for run in runs.values() for name in run.metrics))

    def numbers(params: Any) -> list[float]:
        return layout.flatten(params)[: len(coordinates)].tolist()

    rows = [
        [name, run.status, run.steps, run.loss, *numbers(run.params), *map(run.metrics.get, metrics)]
        for name, run in runs.items()
    ]
    if optimum := results.problem.optimum:
        rows.append(["(optimum)", None, None, float(optimum.loss), *numbers(optimum.params), *[None] * len(metrics)])
    columns = ["run", "status", "steps", "loss", *(name or "params" for name in coordinates), *metrics]
    return Part("Runs", columns, rows, _verdicts(results))


def _verdicts(results: Results) -> list[list[str]]:
    """Runs that have the same settings and the same trouble are explained once."""
    alike: dict[str, list[str]] = {}
    for name, why in results.explanations.items():
        run = results.runs[name]
        settings = {key: value for key, value in results.config.resolved("runs", name).items() if head(key) != "init"}
        trouble = run.reason, why.degeneracy, [advice.action for advice in why.advice]
        alike.setdefault(repr((sorted(settings.items()), trouble)) if why.advice else name, []).append(name)
    points = []
    for first, *others in alike.values():
        points.append(verdict(first, results.explanations[first]))
        if others:
            same = (
                f"Only the start differs from {first!r}, and the trouble is the same; --json has the figures for each."
            )
            points.append([", ".join(others), same])
    return points


def verdict(name: str, why: "Explanation") -> list[str]:
    """An explanation as one of a part's `points`."""
    return [name, " ".join(why.sentences), *(advice.text for advice in why.advice)]


def _sweep(name: str, table: "xr.Dataset") -> Part:
    axes = [str(axis) for axis in table.coords if axis != "step"]
    shape = " x ".join(f"{size:,} {dim}" for dim, size in table["loss"].sizes.items())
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
    columns = ["runs", *counts, "best loss", *(f"at {axis}" for axis in axes)]
    return Part(f"Sweep {name}: {shape or 'one run'}", columns, rows)
