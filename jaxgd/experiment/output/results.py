"""What an experiment found, and its forms for a file and for JSON."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd import storage
from jaxgd.api.compare import Comparison
from jaxgd.api.descend import Run
from jaxgd.api.first_steps import FirstSteps
from jaxgd.experiment.config.loading import Config
from jaxgd.names import Tree, join, named_leaves
from jaxgd.problems import Problem
from jaxgd.status import STATUSES

if TYPE_CHECKING:
    import xarray as xr

    from jaxgd.analysis import Explanation
    from jaxgd.tables import Design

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
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    blackboards: dict[str, FirstSteps] = field(default_factory=dict)
    # By kind and name: the file under "", or one for each optimizer of a comparison.
    files: dict[tuple[str, str], dict[str, Path]] = field(default_factory=dict)
    explanations: "dict[str, Explanation]" = field(default_factory=dict)
    findings: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what was left out
    figures: dict[str, list[Path]] = field(default_factory=dict)
    report: Path | None = None

    def _repr_html_(self) -> str:
        from jaxgd.experiment.output.overview import overview

        return overview(self)._repr_html_()

    def summary(self) -> dict[str, Any]:
        """The results as strict JSON holds them."""
        optimum = self.problem.optimum
        return plain(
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
        if board := self.blackboards.get(name):
            found["first_steps"] = [dict(zip(board.columns, row, strict=True)) for row in board.rows]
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


def plain(value: Tree) -> Any:
    """`value` in JSON's own types, with None for a number that is not finite.

    >>> plain({"w": np.array([1.0, np.nan])})
    {'w': [1.0, None]}
    """
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Path):
        return str(value.absolute())
    leaves = named_leaves(value)  # a model of a class of its own
    return getattr(value, "__name__", str(value)) if "" in leaves else plain(leaves)


def slabs(table: "xr.Dataset") -> "list[xr.Dataset]":
    """A sweep in pieces that fit in memory."""
    if not (sizes := table["loss"].sizes):
        return [table]
    longest = max(sizes, key=lambda dim: sizes[dim])
    width = max(1, _CELLS_AT_ONCE * sizes[longest] // table["loss"].size)
    return [table.isel({longest: slice(first, first + width)}) for first in range(0, sizes[longest], width)]


def status_counts(table: "xr.Dataset") -> dict[str, int]:
    counts = dict.fromkeys(STATUSES, 0)
    for words in (slab["status"].values for slab in slabs(table)):
        counts = {status: count + int(np.sum(words == status)) for status, count in counts.items()}
    return counts


def store(run: Run, name: str, file: Path) -> None:
    """Write a run under the names of a sweep's cell, with `path` and whatever it recorded along `step`."""
    ends = {key: getattr(run, key) for key in ("loss", "status", "reason", "steps", "evaluations")} | dict(run.metrics)
    variables: dict[str, Any] = {key: ((), value) for key, value in ends.items()} | {"step": (["step"], run.path_steps)}
    along = {"path": run.path, "loss_curve": run.losses}
    along |= {f"{key}_curve" if key in run.metrics else key: tree for key, tree in run.history.items()}
    for prefix, tree in {"params": run.params, **along}.items():
        for leaf, values in named_leaves(tree).items():
            leading, owner = ("step",) * (prefix != "params"), join("state" if prefix == "state" else "params", leaf)
            axes = [f"{owner}.axis{axis}" for axis in range(np.ndim(values) - len(leading))]
            variables[join(prefix, leaf)] = ((*leading, *axes), values)
    streams = {key: storage.stream_of(*variable) for key, variable in variables.items()}
    storage.write_streams(streams, file, {"label": run.label, "name": name})
