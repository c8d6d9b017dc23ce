"""Builds an optimizer from named settings, any of whose numbers may be traced.

Settings are flat, with dotted names, so that each can be an axis:

    learning_rate.schedule, learning_rate.decay_steps   a schedule and its arguments
    learning_rate.b, learning_rate.layers[0]            a step size for each group of parameters
    chain.clip_by_global_norm.max_norm                  transformations applied to the gradient first, in order
    fast_optimizer.optimizer, fast_optimizer.b1         an optimizer inside another
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxgd import usercode
from jaxgd.errors import InputError, unknown
from jaxgd.names import Layout, join, under
from jaxgd.optimizers import catalogue
from jaxgd.optimizers.handwritten import Rule

Settings = Mapping[str, Any]


def is_built(value: Any) -> bool:
    """Whether this is a transformation, as opposed to a function or class that makes one."""
    return hasattr(value, "init") and hasattr(value, "update") and not isinstance(value, type)


def resolve(optimizer: Any, settings: Settings, once: Callable[[str, Callable[[], Any]], Any]) -> dict[str, Any]:
    """The settings with `optimizer` among them as a function, whichever way it was given.

    `once` remembers what has been loaded, so that a user's file runs once for a whole sweep.
    """
    settings = dict(settings)
    if optimizer is not None and is_built(settings.get("optimizer")):
        settings["optimizer."] = settings.pop("optimizer")  # an argument of that name, as SAM has
    optimizer = settings.pop("optimizer", optimizer)
    if isinstance(optimizer, Rule):
        optimizer, settings = optimizer.factory, {**optimizer.settings, **settings}
    elif is_built(optimizer):
        if settings:
            raise InputError(
                f"{next(iter(settings))} cannot be set on an optimizer that is already built; "
                "pass the function, as in optax.adam rather than optax.adam(0.1)"
            )
        built = optimizer

        def optimizer() -> Any:
            return built

    def loaded(value: Any) -> Any:
        return once(value, lambda: usercode.load(value)) if usercode.is_reference(value) else value

    factory = catalogue.find("optimizer", loaded(optimizer), catalogue.optimizers())
    return {"optimizer": factory} | {name: loaded(value) for name, value in settings.items()}


def build(settings: Settings, layout: Layout, seed: Any) -> optax.GradientTransformation:
    factory = catalogue.find("optimizer", settings["optimizer"], catalogue.transformations())
    own = {name: value for name, value in settings.items() if name != "optimizer" and under("chain", name) is None}
    rates = _within("learning_rate", own)
    if rates and not {"", "schedule"} & rates.keys():
        others = {name: value for name, value in own.items() if under("learning_rate", name) is None}
        optimizer = _per_group(factory, others, rates, layout, seed)
    else:
        optimizer = _call(factory, own, layout, seed)
    if not is_built(optimizer):
        raise InputError(f"{catalogue.name_of(factory)} must return an optax.GradientTransformation")
    chain = _within("chain", settings)
    links = [
        _link(name, _within(name, chain), layout, seed) for name in dict.fromkeys(key.split(".")[0] for key in chain)
    ]
    return optax.chain(*links, optimizer) if links else optimizer


def _link(name: str, settings: Settings, layout: Layout, seed: Any) -> optax.GradientTransformation:
    """A link is named after optax's function, unless its `optimizer` names another, such as the user's own."""
    factory = catalogue.find("transformation", settings.get("optimizer", name), catalogue.transformations())
    return build({**settings, "optimizer": factory}, layout, seed)


def _within(prefix: str, settings: Settings) -> dict[str, Any]:
    return {rest: value for name, value in settings.items() if (rest := under(prefix, name)) is not None}


def _call(factory: catalogue.Factory, settings: Settings, layout: Layout, seed: Any) -> Any:
    takes, name = catalogue.parameters(factory), catalogue.name_of(factory)
    # An empty table, as for a transformation with no arguments, leaves the name "".
    given = dict.fromkeys(setting.partition(".")[0] for setting in settings if setting)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()):
        for key in given.keys() - takes.keys():
            raise InputError(f"{name}: {unknown('setting', key, takes)}")
    arguments = {key: _argument(key, _within(key, settings), layout, seed) for key in given}
    if "key" in takes and "key" not in arguments:
        arguments["key"] = jax.random.fold_in(jax.random.key(seed), 1)
    for key, parameter in takes.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if key not in arguments and parameter.default is parameter.empty and not is_variadic:
            example = ', as a table such as {optimizer = "optax.sgd", learning_rate = 0.1}' * ("opt" in key)
            raise InputError(f"{name} needs a value for {key}{example}")
    return factory(**arguments)


def _argument(key: str, parts: Settings, layout: Layout, seed: Any) -> Any:
    if "" in parts:
        if len(parts) > 1:
            raise InputError(f"{key} is given both as a value and as a table; keep one")
        return parts[""]
    if "optimizer" in parts:
        return build(parts, layout, seed)
    if "schedule" in parts:
        arguments = {name: value for name, value in parts.items() if name != "schedule"}
        schedule = _call(catalogue.find("schedule", parts["schedule"], catalogue.schedules()), arguments, layout, seed)
        # Given optax's int32 count, several schedules would compute in float32.
        return lambda count: schedule(jnp.asarray(count, float))
    return {int(name) if name.isdigit() else name: value for name, value in parts.items()}


def _per_group(
    factory: catalogue.Factory, settings: Settings, rates: Settings, layout: Layout, seed: Any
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
    for group in labels:
        rate = _within(group, rates) if group in scheduled else {"": rates[group]}
        named = {join("learning_rate", name): value for name, value in rate.items()}
        optimizers[group] = _call(factory, {**settings, **named}, layout, seed)
    return optax.partition(optimizers, lambda _: layout.structure.unflatten(labels))
