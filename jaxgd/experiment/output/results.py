"""What an experiment found, and its forms for reading and for JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxgd.api.compare import Comparison
from jaxgd.api.first_steps import FirstSteps
from jaxgd.execution.run import Run
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.output.report import Part, Report
from jaxgd.experiment.output.runs import runs_part
from jaxgd.experiment.output.strict_json import json_ready
from jaxgd.experiment.output.sweeps import status_counts, sweep_part
from jaxgd.problems import Problem

if TYPE_CHECKING:
    import xarray as xr

    from jaxgd.analysis import Explanation
    from jaxgd.tables import Design


@dataclass(eq=False)
class Results:
    """Everything under the names that the config gave it, in the config's order."""

    config: Config
    problem: Problem
    design: "Design | None"  # the columns and classes of data from a file
    folder: Path
    runs: dict[str, Run] = field(default_factory=dict)
    sweeps: "dict[str, xr.Dataset]" = field(default_factory=dict)
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    blackboards: dict[str, FirstSteps] = field(default_factory=dict)  # of runs that asked for `first_steps`
    # By kind and name: the file under "", or one for each optimizer of a comparison.
    files: dict[tuple[str, str], dict[str, Path]] = field(default_factory=dict)
    explanations: "dict[str, Explanation]" = field(default_factory=dict)
    findings: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what was left out
    figures: dict[str, list[Path]] = field(default_factory=dict)
    report: Path | None = None

    def _repr_html_(self) -> str:
        return self.overview()._repr_html_()

    def overview(self, config_text: str = "") -> Report:
        """The tables and sentences that the terminal, the report and a notebook show."""
        parts = [Part("The data", notes=self.design.notes)] if self.design and self.design.notes else []
        if self.runs:
            parts.append(runs_part(self.config, self.problem, self.runs, self.explanations))
        for name, steps in self.blackboards.items():
            more = [f"There are {steps.left_out:,} more coordinates."] if steps.left_out else []
            parts.append(Part(f"The first steps of {name}", steps.columns, steps.rows, notes=more))
        parts += [sweep_part(name, table) for name, table in self.sweeps.items()]
        for name, comparison in self.comparisons.items():
            parts.append(Part(f"Comparison {name}: {comparison.terms}", *comparison.table(), notes=comparison.notes))
        if self.findings:
            parts.append(Part("Findings", points=self.findings))
        if self.notes:
            parts.append(Part("Notes", notes=list(self.notes)))
        return Report(self.config.name, self.config.description, parts, config_text)

    def summary(self) -> dict[str, Any]:
        """The results as strict JSON holds them."""
        optimum = self.problem.optimum
        return json_ready(
            {
                "runs": {name: self._run(name) for name in self.runs},
                "sweeps": {
                    name: {"counts": status_counts(table), "file": self.files["sweeps", name][""]}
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
        comparison, files = self.comparisons[name], self.files["comparisons", name]
        fields = ("settings", "median", "scores", "failures", "evaluations", "tuning_evaluations", "trials", "edges")
        standings = {
            one.name: {key: getattr(one, key) for key in fields} | {"file": files[one.name]}
            for one in comparison.standings
        }
        winner = comparison.winner and comparison.winner.name
        return {"by": comparison.by, "winner": winner, "optimizers": standings, "notes": comparison.notes}
