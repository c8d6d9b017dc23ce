"""A piece of advice as the `--set` flags that make a config's run follow it."""

import json
import shlex
from dataclasses import replace

from jaxgd.analysis import Advice, Explanation
from jaxgd.analysis.advice import changes
from jaxgd.execution.run import Run
from jaxgd.experiment.config.dotted import head
from jaxgd.experiment.config.loading import Config
from jaxgd.optimizers import catalogue


def with_flags(explanation: Explanation, run: Run, config: Config, name: str) -> Explanation:
    """The explanation of the run with this name, with flags to paste in place of Python."""
    advice = tuple(replace(each, paste=_flags(each, run, config, name)) for each in explanation.advice)
    return replace(explanation, advice=advice)


def _flags(advice: Advice, run: Run, config: Config, name: str) -> str:
    settings, options = changes(run, advice)
    given = config.resolved("runs", name)
    values = {key: value for key, value in settings.items() if given.get(key) != value} | options
    if "epochs" in given:  # which would give other steps with another batch size
        values |= {"epochs": None, "steps": advice.steps}
    if advice.optimizer:
        # The old optimizer's settings must go, and so must any default that only the new one would take.
        takes = catalogue.parameters(catalogue.find("optimizer", advice.optimizer, catalogue.optimizers()))
        stale = {*map(head, run.recipe.settings), *takes} - settings.keys()
        values |= {head(key): None for key in given if head(key) in stale}
    pairs = ["problem.standardise=true"] if advice.action == "standardise" else []
    for key, value in values.items():
        text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
        pairs.append(f"runs.{name}.{key}={text}")
    return " ".join(f"--set {shlex.quote(pair)}" for pair in pairs)
