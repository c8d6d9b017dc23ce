"""Builds an optimizer from named settings, any of whose numbers may be traced.

Settings are flat, with dotted names, so that each can be an axis:

    learning_rate.schedule, learning_rate.decay_steps   a schedule and its arguments
    learning_rate.schedule = [0.1, 0.05, …]             or the value for each step
    learning_rate.b, learning_rate.layers[0]            a step size for each group of parameters
    chain.clip_by_global_norm.max_norm                  transformations applied to the gradient first, in order
    fast_optimizer.optimizer, fast_optimizer.b1         an optimizer inside another
    step_scale                                          a factor on every update, even of a built optimizer
"""

import itertools
import math
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxgd import usercode
from jaxgd.arrays import as_numbers
from jaxgd.errors import InputError, call_user_code, unknown
from jaxgd.names import Layout, join, under, within
from jaxgd.optimizers import adapter, catalogue
from jaxgd.optimizers.handwritten import Rule, gd
from jaxgd.validation import is_number

Settings = Mapping[str, Any]
Keys = Iterator[jax.Array]
_NUMERAL = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")  # as YAML leaves 1e-3


def is_built(value: Any) -> bool:
    """Whether this is a transformation, as opposed to a function or class that makes one."""
    return hasattr(value, "init") and hasattr(value, "update") and not isinstance(value, type)


@dataclass(frozen=True)
class Recipe:
    """An optimizer's factory, under "optimizer", with its settings. The `traced` ones are given to `build`."""

    settings: Settings
    traced: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return catalogue.name_of(self.settings["optimizer"])

    @property
    def numbers(self) -> tuple[str, ...]:
        """The settings that might be traced. A seed accepts a traced float, and fails only when it is compiled."""
        return tuple(name for name, x in self.settings.items() if is_number(x) and not name.endswith(("key", "seed")))

    @property
    def values(self) -> dict[str, float]:
        """The traced settings."""
        return {name: float(self.settings[name]) for name in self.traced}

    @property
    def identity(self) -> Hashable | None:
        """Equal for recipes that build the same optimizer. None if any of it is the user's code, which may change."""
        fixed = {name: value for name, value in self.settings.items() if name not in self.traced}
        if not all(map(_is_plain, fixed.values())):
            return None
        return tuple(self.settings), tuple((name, repr(value)) for name, value in fixed.items())

    @property
    def is_plain_descent(self) -> bool:
        return self.settings["optimizer"] is gd and not within("chain", self.settings)

    @property
    def takes_prox(self) -> bool:
        """Whether it applies a proximal step itself, with nothing chained that the step would not know of."""
        has_groups = not {"", "schedule"} & within("learning_rate", self.settings).keys()
        is_alone = not has_groups and not within("chain", self.settings) and "step_scale" not in self.settings
        return is_alone and "prox" in catalogue.parameters(self.settings["optimizer"])

    def build(
        self, values: Mapping[str, Any], layout: Layout, *, is_one_loss: bool = True, prox: Any = None
    ) -> optax.GradientTransformationExtraArgs:
        """The optimizer, adapted for the core. `values` holds the traced settings and the run's "seed"."""
        settings = {name: values[name] if name in self.traced else value for name, value in self.settings.items()}
        # Each transformation that needs a key gets its own.
        keys = (jax.random.fold_in(jax.random.key(values["seed"]), number) for number in itertools.count(1))
        if prox is not None:
            settings["prox"] = prox
        scale = settings.pop("step_scale", None)
        optimizer = _build(settings, layout, keys)
        if scale is not None:
            optimizer = optax.chain(optimizer, optax.scale(scale))
        return adapter.adapt(optimizer, self.name, is_one_loss=is_one_loss)


def resolve(optimizer: Any, settings: Settings, load: usercode.Load, steps: int, layout: Layout) -> Recipe:
    """The recipe for an optimizer given as a transformation, a function or a name. `load` reads the user's files."""
    settings = dict(settings)
    if optimizer is not None and is_built(settings.get("optimizer")):
        settings["optimizer."] = settings.pop("optimizer")  # an argument of that name, as SAM has
    optimizer = settings.pop("optimizer", optimizer)
    if isinstance(optimizer, Rule):
        optimizer, settings = optimizer.factory, {**optimizer.settings, **settings}
    elif is_built(optimizer):
        if refused := [name for name in settings if name != "step_scale"]:
            raise InputError(
                f"{refused[0]} cannot be set on an optimizer that is already built; "
                "pass the function, as in optax.adam rather than optax.adam(0.1)"
            )
        built, optimizer = optimizer, lambda: built

    if not is_number(settings.get("step_scale", 1)):
        raise InputError(f"step_scale must be a number, not {settings['step_scale']!r:.40}")
    named = {"optimizer": optimizer} | dict(_with_table(*item, steps, layout) for item in settings.items())
    loaded = {name: load(value) if usercode.is_reference(value) else value for name, value in named.items()}
    recipe = Recipe(loaded | {"optimizer": catalogue.find("optimizer", loaded["optimizer"], catalogue.optimizers())})
    for name, value in loaded.items():
        if isinstance(value, str) and (name.endswith("learning_rate") or _NUMERAL.fullmatch(value)):
            raise InputError(f"{name} must be a number such as 0.1 or 1e-6, not the text {value!r:.60}")
    for name in recipe.numbers:
        if math.isnan(settings[name]) or (name == "learning_rate" and math.isinf(settings[name])):
            raise InputError(f"{name} must be finite, but is {settings[name]}")
    return recipe


def _with_table(name: str, value: Any, steps: int, layout: Layout) -> tuple[str, Any]:
    """A setting, with an array of step sizes made into a schedule. A bare one must be unable to mean anything else."""
    is_declared = name.endswith(".schedule")
    if not (is_declared or "learning_rate" in name.split(".")[-2:]) or callable(value) or not np.ndim(value):
        return name, value
    table = as_numbers(value, name).copy()
    if is_declared and (table.ndim != 1 or not table.size):
        raise InputError(f"{name} must be a list with a value for each step, but has shape {table.shape}")
    if not is_declared and (table.shape != (steps,) or table.shape in layout.shapes.values()):
        raise InputError(
            f"{name} is an array of shape {table.shape}, and the run has {steps:,} steps. For a schedule, write "
            "{'schedule': values}; for a step size for each group of parameters, a mapping such as {'b': 1, 'w': 0.1}; "
            "to try each value, use a sweep"
        )
    return name.removesuffix(".schedule"), partial(_table_schedule, table)


def _table_schedule(table: np.ndarray, count: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[count].get(mode="clip")


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | bool | int | float) or catalogue.is_library(value)


def _build(settings: Settings, layout: Layout, keys: Keys) -> optax.GradientTransformation:
    factory = catalogue.find("optimizer", settings["optimizer"], catalogue.transformations())
    own = {name: value for name, value in settings.items() if name != "optimizer" and under("chain", name) is None}
    rates = within("learning_rate", own)
    if rates and not {"", "schedule"} & rates.keys():
        others = {name: value for name, value in own.items() if under("learning_rate", name) is None}
        optimizer = _per_group(factory, others, rates, layout, keys)
    else:
        optimizer = _call(factory, own, layout, keys)
    if not is_built(optimizer):
        raise InputError(f"{catalogue.name_of(factory)} must return an optax.GradientTransformation")
    chain = within("chain", settings)
    links = [
        _link(name, within(name, chain), layout, keys) for name in dict.fromkeys(key.split(".")[0] for key in chain)
    ]
    return optax.chain(*links, optimizer) if links else optimizer


def _link(name: str, settings: Settings, layout: Layout, keys: Keys) -> optax.GradientTransformation:
    """A link is named after optax's function, unless its `optimizer` names another, such as the user's own."""
    factory = catalogue.find("transformation", settings.get("optimizer", name), catalogue.transformations())
    return _build({**settings, "optimizer": factory}, layout, keys)


def _call(factory: catalogue.Factory, settings: Settings, layout: Layout, keys: Keys) -> Any:
    takes, name = catalogue.parameters(factory), catalogue.name_of(factory)
    # An empty table, as for a transformation with no arguments, leaves the name "".
    given = dict.fromkeys(setting.partition(".")[0] for setting in settings if setting)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    for key in given:
        if key not in takes and not takes_any:
            raise InputError(f"{name}: {unknown('setting', key, takes)}")
    arguments = {key: _argument(key, within(key, settings), layout, keys) for key in given}
    if "key" in takes and "key" not in arguments:
        arguments["key"] = next(keys)
    for key, parameter in takes.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if key not in arguments and parameter.default is parameter.empty and not is_variadic:
            example = ', as a table such as {optimizer = "optax.sgd", learning_rate = 0.1}' if "opt" in key else ""
            raise InputError(f"{name} needs a value for {key}{example}")
    return call_user_code(f"{name} cannot work here", lambda: factory(**arguments))


def _argument(key: str, parts: Settings, layout: Layout, keys: Keys) -> Any:
    if "" in parts:
        if len(parts) > 1:
            raise InputError(f"{key} is given both as a value and as a table; keep one")
        return parts[""]
    if "optimizer" in parts:
        return _build(parts, layout, keys)
    if "schedule" in parts:
        arguments = {name: value for name, value in parts.items() if name != "schedule"}
        schedule = _call(catalogue.find("schedule", parts["schedule"], catalogue.schedules()), arguments, layout, keys)
        # Given optax's int32 count, several schedules would compute in float32.
        return lambda count: schedule(jnp.asarray(count, float))
    return {int(name) if name.isdigit() else name: value for name, value in parts.items()}


def _per_group(
    factory: catalogue.Factory, settings: Settings, rates: Settings, layout: Layout, keys: Keys
) -> optax.GradientTransformation:
    scheduled = [name.removesuffix(".schedule") for name in rates if name.endswith(".schedule")]
    groups = scheduled + [name for name in rates if all(under(group, name) is None for group in scheduled)]
    for group in groups:
        if all(under(group, leaf) is None for leaf in layout.shapes):
            raise InputError(f"learning_rate: {unknown('parameter group', group, layout.shapes)}")
    labels = []
    for leaf in layout.shapes:
        if not (covering := [group for group in groups if under(group, leaf) is not None]):
            raise InputError(f"learning_rate is given for each group of parameters, but not for {leaf}")
        labels.append(max(covering, key=len))
    optimizers = {}
    for number, group in enumerate(dict.fromkeys(labels)):
        rate = within(group, rates) if group in scheduled else {"": rates[group]}
        named = {join("learning_rate", name): value for name, value in rate.items()}
        if (key := settings.get("key")) is not None:  # one key would give every group the same noise
            named["key"] = jax.random.fold_in(jax.random.key(key) if is_number(key) else key, number)
        optimizers[group] = _call(factory, {**settings, **named}, layout, keys)
    return optax.partition(optimizers, lambda _: layout.structure.unflatten(labels))
