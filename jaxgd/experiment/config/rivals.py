"""The config of `jaxgd compare`: a bundled suite's terms and rivals, joined by the user's optimizers."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxgd import usercode
from jaxgd.errors import InputError, unknown
from jaxgd.experiment.config.loading import BUNDLED, Config, load
from jaxgd.optimizers import catalogue
from jaxgd.optimizers.recipe import is_built
from jaxgd.problems.suites import SUITES

_STEP_SIZES = ("learning_rate", "lr", "step_size", "stepsize", "eta", "rate")
_USUAL_STEP = 0.01  # of an optimizer that has its own, by which `step_scale` is given the same reach


def against_rivals(optimizers: Sequence[str], suite: str, overrides: Iterable[str] = ()) -> Config:
    """Each of `optimizers` is "file.py:function" or a name, with "LABEL=" before it if it needs another label."""
    if suite not in SUITES:
        raise unknown("suite", suite, SUITES)
    file = BUNDLED / "suites" / f"{suite}.toml"
    rivals = load(file).defaults
    low, high = rivals["optimizers.adam.learning_rate"]["log"]
    entries: dict[str, str] = {}
    for given in optimizers:
        label, optimizer = _labelled(given)
        if label in entries or any(key.startswith(f"optimizers.{label}.") for key in rivals):
            raise InputError(f"there is already an optimizer called {label}; label this one, as in mine={optimizer}")
        setting = _step_size_of(optimizer)
        ends = [low / _USUAL_STEP, high / _USUAL_STEP] if setting == "step_scale" else [low, high]
        table = f"{{optimizer = {json.dumps(optimizer, ensure_ascii=False)}, {setting} = {{log = {ends}}}}}"
        entries[label] = f"optimizers.{label}={table}"
    config = load(file, [*entries.values(), f"explain={json.dumps([*entries], ensure_ascii=False)}", *overrides])
    config.name, config.source = f"{'-'.join(entries)}-{suite}", f"--suite {suite}"
    return config


def _labelled(given: str) -> tuple[str, str]:
    if labelled := re.fullmatch(r"([\w+-]+)=(.+)", given):
        return labelled[1], labelled[2]
    if Path(given).suffix == ".py":
        raise InputError(f"name the optimizer in that file, as in {given}:optimizer")
    return re.split(r"[:.]", given)[-1], given


def _step_size_of(optimizer: str) -> str:
    """The setting to tune: one that is named as step sizes are, or the only one needed, or else a factor."""
    found = usercode.load(optimizer) if usercode.is_reference(optimizer) else optimizer
    if is_built(found):
        return "step_scale"
    takes = catalogue.parameters(catalogue.find("optimizer", found, catalogue.optimizers()))
    needed = [name for name, each in takes.items() if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    named = [name for name in _STEP_SIZES if name in takes]
    return (named or (needed if len(needed) == 1 else ["step_scale"]))[0]
