"""What an experiment found, and its forms for reading and for JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.analysis import Explanation
from jaxgd.api.best import best
from jaxgd.api.first_steps import FirstSteps
from jaxgd.comparison import Benchmark, Comparison
from jaxgd.execution.run import Run
from jaxgd.experiment.config.dotted import head
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.output import comparisons, wording
from jaxgd.experiment.output.comparisons import Explanations
from jaxgd.experiment.output.report import Part, Report
from jaxgd.experiment.output.strict_json import json_ready
from jaxgd.names import Tree
from jaxgd.problems import Problem
from jaxgd.status import STATUSES

if TYPE_CHECKING:
    import xarray as xr

    from jaxgd.tables import Design

_MAX_COORDINATES = 4
_CELLS_AT_ONCE = 2**20


@dataclass(eq=False)
class Results:
    """Everything under the names that the config gave it, in the config's order."""

    config: Config
    problem: Problem
    design: "Design | None"  # the columns and classes of data from a file
    folder: Path
    runs: dict[str, Run] = field(default_factory=dict)
    sweeps: "dict[str, xr.Dataset]" = field(default_factory=dict)
    comparisons: dict[str, Comparison | Benchmark] = field(default_factory=dict)
    failures: dict[str, Explanations] = field(default_factory=dict)  # of each comparison, as `explain` asked
    blackboards: dict[str, FirstSteps] = field(default_factory=dict)  # of runs that asked for `first_steps`
    # By kind and name: the file or folder under "", and a comparison's tables under their endings.
    files: dict[tuple[str, str], dict[str, Path]] = field(default_factory=dict)
    explanations: dict[str, Explanation] = field(default_factory=dict)
    findings: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what was left out
    figures: dict[str, list[Path]] = field(default_factory=dict)
    report: Path | None = None

    def _repr_html_(self) -> str:
        return self.overview()._repr_html_()

    def overview(self) -> Report:
        """The tables and sentences that the terminal, the report and a notebook show."""
        parts = [Part("The data", notes=self.design.notes)] if self.design and self.design.notes else []
        if self.runs:
            parts.append(_runs_part(self))
        for name, steps in self.blackboards.items():
            more = [f"There are {steps.left_out:,} more coordinates."] if steps.left_out else []
            parts.append(Part(f"The first steps of {name}", steps.columns, steps.rows, notes=more))
        parts += [_sweep_part(name, table) for name, table in self.sweeps.items()]
        for name, comparison in self.comparisons.items():
            parts += comparisons.parts(name, comparison, self.failures[name])
        if self.findings:
            parts.append(Part("Findings", points=self.findings, follows_figures=True))
        if self.notes:
            parts.append(Part("Notes", notes=list(self.notes), follows_figures=True))
        setup = wording.setup(self.problem, self.runs.values()) if self.config.problem else []
        text = [self.config.description, *(words for part in parts for point in part.points for words in point)]
        return Report(
            self.config.name, self.config.description, parts, setup=setup, terms=wording.terms(" ".join(text))
        )

    def summary(self) -> dict[str, Any]:
        """The results as strict JSON holds them."""
        optimum = self.problem.optimum if self.config.problem else None
        return json_ready(
            {
                "runs": {name: self._run(name) for name in self.runs},
                "sweeps": {
                    name: {"counts": _status_counts(table), "file": self.files["sweeps", name][""]}
                    for name, table in self.sweeps.items()
                },
                "comparisons": {name: self._comparison(name) for name in self.comparisons},
                "optimum": optimum and {"loss": optimum.loss, "params": optimum.params},
                "findings": [{"heading": heading, "text": text} for heading, text in self.findings],
                "notes": [*(self.design.notes if self.design else []), *self.notes],
                "figures": self.figures,
                "report": self.report,
                "folder": self.folder,
            }
        )

    def _run(self, name: str) -> dict[str, Any]:
        fields = ("status", "reason", "steps", "evaluations", "loss", "params", "metrics")
        found = {key: getattr(self.runs[name], key) for key in fields} | {"file": self.files["runs", name][""]}
        found["explanation"] = self.explanations[name].as_dict() if name in self.explanations else None
        if steps := self.blackboards.get(name):
            found["first_steps"] = [dict(zip(steps.columns, row, strict=True)) for row in steps.rows]
        return found

    def _comparison(self, name: str) -> dict[str, Any]:
        tables = {ending: file for ending, file in self.files["comparisons", name].items() if ending}
        return comparisons.summary(self.comparisons[name], tables)


def _runs_part(results: Results) -> Part:
    problem, runs, layout = results.problem, results.runs, results.problem.layout
    coordinates = list(layout.coordinates()) if layout.size <= _MAX_COORDINATES else []
    metrics = list(dict.fromkeys(name for run in runs.values() for name in run.metrics))

    def numbers(params: Tree) -> list[float]:
        return layout.flatten(params)[: len(coordinates)].tolist()

    rows = [
        [name, run.status, run.steps, run.loss, *numbers(run.params), *map(run.metrics.get, metrics)]
        for name, run in runs.items()
    ]
    if optimum := problem.optimum:
        rows.append(["(optimum)", None, None, float(optimum.loss), *numbers(optimum.params), *[None] * len(metrics)])
    columns = ["run", "status", "steps", "loss", *(name or "params" for name in coordinates), *metrics]
    points = _verdicts(results)
    titles = {name: wording.title(runs[name]) if name in runs else "The same from other starts" for name, *_ in points}
    return Part("Runs", columns, rows, points, titles=titles)


def _verdicts(results: Results) -> list[list[str]]:
    """Runs that have the same settings and the same trouble are explained once."""
    alike: dict[str, list[str]] = {}
    for name, why in results.explanations.items():
        settings = {key: value for key, value in results.config.resolved("runs", name).items() if head(key) != "init"}
        trouble = results.runs[name].reason, why.degeneracy, [advice.action for advice in why.advice]
        alike.setdefault(repr((sorted(settings.items()), trouble)) if why.advice else name, []).append(name)
    points = []
    for first, *others in alike.values():
        points.append(verdict(first, results.explanations[first]))
        if others:
            same = f"Only the start differs from {first!r}, and the trouble is the same"
            points.append([", ".join(others), f"{same}; --json has the figures for each."])
    return points


def verdict(name: str, why: Explanation) -> list[str]:
    """An explanation as one of a part's `points`."""
    return [name, " ".join(why.sentences), *(f"{advice.text}\n{advice.paste}".strip() for advice in why.advice)]


def _chunks(table: "xr.Dataset") -> "list[xr.Dataset]":
    """A sweep in pieces that fit in memory."""
    if not (sizes := table["loss"].sizes):
        return [table]
    longest = max(sizes, key=lambda dim: sizes[dim])
    width = max(1, _CELLS_AT_ONCE * sizes[longest] // table["loss"].size)
    return [table.isel({longest: slice(first, first + width)}) for first in range(0, sizes[longest], width)]


def _status_counts(table: "xr.Dataset") -> dict[str, int]:
    counts = dict.fromkeys(STATUSES, 0)
    for words in (chunk["status"].values for chunk in _chunks(table)):
        counts = {status: count + int(np.sum(words == status)) for status, count in counts.items()}
    return counts


def _sweep_part(name: str, table: "xr.Dataset") -> Part:
    axes = [str(axis) for axis in table.coords if axis != "step"]
    shape = " x ".join(f"{size:,} {dim}" for dim, size in table["loss"].sizes.items())
    parts = {"all": table}
    if "optimizer" in table.dims:
        parts = {str(label): table.isel(optimizer=n) for n, label in enumerate(table["optimizer"].values)}
        axes.remove("optimizer")
    rows = []
    for label, part in parts.items():
        counts = _status_counts(part)
        cells = [best(chunk) for chunk in _chunks(part[["loss", "status"]]) if has_best(chunk)]
        winner = min(cells, key=lambda found: found["loss"].item(), default=None)
        found = [None if winner is None else winner[key].values.item() for key in ("loss", *axes)]
        rows.append([label, *counts.values(), *found])
    columns = ["runs", *counts, "best loss", *(f"at {axis}" for axis in axes)]
    return Part(f"Sweep {name}: {shape or 'one run'}", columns, rows)


def has_best(table: "xr.Dataset") -> bool:
    return bool(np.any((table["status"].values != "diverged") & np.isfinite(table["loss"].values)))
