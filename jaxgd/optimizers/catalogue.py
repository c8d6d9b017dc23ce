"""Optimizers, transformations and schedules by name, found from optax itself."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import optax

from jaxgd import usercode
from jaxgd.errors import unknown
from jaxgd.optimizers.handwritten import RULES

Factory = Callable[..., Any]
# An optimizer takes a step size, or wraps another optimizer.
_MARKS = ("learning_rate", "optimizer", "opt")
# Return annotations would miss some optimizers and match `clip`.
_NOT_OPTIMIZERS = ("scale_by_", "selective_transform")


def parameters(factory: Factory) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(factory).parameters


@cache
def _optax_functions() -> dict[str, Factory]:
    found = {}
    for prefix, module in (("optax.", optax), ("optax.contrib.", optax.contrib)):
        for name, value in vars(module).items():
            if callable(value) and not name.startswith("_") and (name.islower() or value is optax.MultiSteps):
                found[prefix + name] = value
    return found


@cache
def optimizers() -> dict[str, Factory]:
    """Every optimizer by its full name: jaxgd's own, then optax's."""
    return RULES | {
        name: factory
        for name, factory in _optax_functions().items()
        if not name.rpartition(".")[2].startswith(_NOT_OPTIMIZERS)
        and any(key == mark or key.endswith("_" + mark) for key in parameters(factory) for mark in _MARKS)
    }


@cache
def schedules() -> dict[str, Factory]:
    return {name: value for name, value in _optax_functions().items() if value in vars(optax.schedules).values()}


@cache
def transformations() -> dict[str, Factory]:
    """Everything that can stand in a chain or inside another optimizer."""
    return RULES | _optax_functions()


@cache
def _library_names() -> dict[int, str]:
    return {id(factory): name for name, factory in transformations().items()}


def is_library(factory: object) -> bool:
    """Whether this is jaxgd's or optax's own function, which behaves the same on every call."""
    return id(factory) in _library_names()


def name_of(factory: object) -> str:
    name = _library_names().get(id(factory)) or getattr(factory, "__name__", "optimizer")
    return "optimizer" if name == "<lambda>" else name


def find(what: str, name: Any, among: Mapping[str, Factory]) -> Factory:
    """The function that `name` means. `optax.` and `contrib.` may be left out where nothing else is meant."""
    if callable(name):
        return name
    if usercode.is_reference(name):
        return usercode.load(name)
    short = str(name).removeprefix("optax.")
    for candidate in (str(name), f"optax.{short}", f"optax.contrib.{short}"):
        if candidate in among:
            return among[candidate]
    prefix = "optax." if str(name).startswith("optax.") else ""
    raise unknown(what, name, dict.fromkeys(prefix + full.rpartition(".")[2] for full in among))
