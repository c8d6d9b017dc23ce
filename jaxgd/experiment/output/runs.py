"""Single runs as a table, as sentences and as files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxgd import storage
from jaxgd.analysis import Explanation
from jaxgd.execution.run import Run
from jaxgd.experiment.config.dotted import head
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.output.report import Part
from jaxgd.names import Tree, join, named_leaves
from jaxgd.problems import Problem

_MOST_COORDINATES = 4


def runs_part(
    config: Config, problem: Problem, runs: Mapping[str, Run], explanations: Mapping[str, Explanation]
) -> Part:
    layout = problem.layout
    coordinates = list(layout.coordinates()) if layout.size <= _MOST_COORDINATES else []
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
    return Part("Runs", columns, rows, _verdicts(config, runs, explanations))


def _verdicts(config: Config, runs: Mapping[str, Run], explanations: Mapping[str, Explanation]) -> list[list[str]]:
    """Runs that have the same settings and the same trouble are explained once."""
    alike: dict[str, list[str]] = {}
    for name, why in explanations.items():
        run = runs[name]
        settings = {key: value for key, value in config.resolved("runs", name).items() if head(key) != "init"}
        trouble = run.reason, why.degeneracy, [advice.action for advice in why.advice]
        alike.setdefault(repr((sorted(settings.items()), trouble)) if why.advice else name, []).append(name)
    points = []
    for first, *others in alike.values():
        points.append(verdict(first, explanations[first]))
        if others:
            same = (
                f"Only the start differs from {first!r}, and the trouble is the same; --json has the figures for each."
            )
            points.append([", ".join(others), same])
    return points


def verdict(name: str, why: Explanation) -> list[str]:
    """An explanation as one of a part's `points`."""
    return [name, " ".join(why.sentences), *(advice.text for advice in why.advice)]


def store(run: Run, name: str, file: Path) -> None:
    """Write a run under the names of a sweep's cell, with `path` and whatever it recorded along `step`."""
    ends = {key: getattr(run, key) for key in ("loss", "status", "reason", "steps", "evaluations")} | dict(run.metrics)
    variables: dict[str, Any] = {key: ((), value) for key, value in ends.items()} | {"step": (["step"], run.path_steps)}
    along = {"path": run.path, "loss_curve": run.losses}
    along |= {f"{key}_curve" if key in run.metrics else key: tree for key, tree in run.history.items()}
    for prefix, tree in {"params": run.params, **along}.items():
        for leaf, values in named_leaves(tree).items():
            leading = [] if prefix == "params" else ["step"]
            owner = join("state" if prefix == "state" else "params", leaf)
            axes = [f"{owner}.axis{axis}" for axis in range(np.ndim(values) - len(leading))]
            variables[join(prefix, leaf)] = ((*leading, *axes), values)
    streams = {key: storage.stream_of(*variable) for key, variable in variables.items()}
    storage.write_streams(streams, file, {"label": run.label, "name": name})
