"""One run, sweep or comparison of a config, as a checked call of `descend`, `sweep` or `compare`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxgd import usercode
from jaxgd.comparison import prepare_comparison
from jaxgd.errors import InputError, unknown
from jaxgd.execution.execute import Progress
from jaxgd.execution.options import AXES, Options
from jaxgd.execution.run import prepare_run
from jaxgd.execution.sweeping import prepare_sweep
from jaxgd.experiment.config.dotted import DottedTable, head
from jaxgd.experiment.config.schema import SECTIONS
from jaxgd.experiment.config.sections import Section
from jaxgd.experiment.work.problem import Setup
from jaxgd.names import under, within
from jaxgd.usercode import Load


def prepare(
    section: Section, setup: Setup, problems: dict[str, Setup], store: Path, client: Any
) -> Callable[[Progress | None], Any]:
    """`problems` are a comparison's own, if it has any. `store` is a sweep's file, or a comparison's folder."""
    kind, settings, problem = section.kind, dict(section.settings), setup.problem
    schema = SECTIONS[kind]
    axes = [key for key in section.axes if key in AXES]
    given = {key: settings.pop(key) for key in schema.model_fields if key in settings and key not in axes}
    for key in settings:
        if head(key) in schema.model_fields and key not in axes:
            raise InputError(f"{head(key)} takes one value, so there is no {key}")
    options = schema.read(given)
    # A held-out file suits one problem only.
    options["metrics"] = (replace(setup, design=None) if problems else setup).metrics(within("metrics", settings))
    several = {name: each.problem for name, each in problems.items()}
    if usercode.is_reference(settings.get("init")):
        start = settings.pop("init")
        several = {name: each.started_by(start) for name, each in problems.items()}
        problem = problem if problems else setup.started_by(start)
    # The whole start comes before its parts. A part of an axis is left to the sweep, so that it wins over the axis.
    starts = {
        key: settings[key]
        for key in sorted(settings, key=len)
        if head(key) == "init" and all(under(axis, key) is None for axis in section.axes)
    }
    options["init"] = within("init", starts) or None
    settings = {
        key: loaded(value, setup.load)
        for key, value in settings.items()
        if key not in starts and head(key) != "metrics" and not (problems and head(key) == "problems")
    }

    if kind == "runs":
        if isinstance(optimizer := settings.pop("optimizer"), list):
            raise InputError("optimizer is a list, but a single run takes one; use a sweep")
        options.pop("first_steps", None)  # shown after the run
        every = options.pop("every", None)
        return prepare_run(problem, optimizer, settings, Options(**options), every)
    if kind == "sweeps":
        options["points"] = loaded(options.get("points"), setup.load)
        return prepare_sweep(problem, settings.pop("optimizer", None), settings, store=store, client=client, **options)
    options = {key: value for key, value in options.items() if key not in ("suite", "explain")}
    return prepare_comparison(several or problem, _optimizers(section, settings), store=store, client=client, **options)


def _optimizers(section: Section, settings: DottedTable) -> dict[str, DottedTable]:
    """Each of a comparison's optimizers, with its own settings over those that all share."""
    if not all(section.optimizer_names or [""]):
        raise InputError("it has no optimizers; add some, as in optimizers.gd = {learning_rate = {log = [0.01, 1]}}")
    shared = {key: value for key, value in settings.items() if head(key) != "optimizers"}
    optimizers = {name: shared | within(f"optimizers.{name}", settings) for name in section.optimizer_names}
    for name, own in optimizers.items():
        if own.pop("", {}) != {}:
            raise InputError(f"optimizers.{name} must be a table, as in {{learning_rate = {{log = [0.01, 1]}}}}")
    for name in section.to_explain():
        if name not in optimizers:
            raise InputError(f"explain: {unknown('optimizer', name, optimizers)}")
    return optimizers


def loaded(value: Any, load: Load) -> Any:
    if isinstance(value, dict):
        return {key: loaded(part, load) for key, part in value.items()}
    if isinstance(value, list):
        return [loaded(part, load) for part in value]
    return load(value) if usercode.is_reference(value) else value
