"""An optimizer's settings, split into the numbers that are traced and the choices that are compiled in."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxgd.errors import InputError, call_user_code
from jaxgd.execution import compiling
from jaxgd.execution.program import Program
from jaxgd.names import Layout, Tree
from jaxgd.optimizers import adapter, catalogue, recipe
from jaxgd.validation import is_number


class Method(NamedTuple):
    fixed: Mapping[str, Any]
    traced: tuple[str, ...]
    digest: str
    reads_rows: bool  # whether it needs the data's own rows, which rules out a shrunk problem

    def build(self, values: Mapping[str, Any], layout: Layout) -> optax.GradientTransformation:
        return recipe.build(
            {name: values[name] if name in self.traced else value for name, value in self.fixed.items()},
            layout,
            values["seed"],
        )


def prepare(settings: Mapping[str, Any], layout: Layout, dtype: np.dtype) -> Method:
    """Check that the optimizer can step these parameters, and trace every number that it allows."""
    # A random key accepts a traced float, and fails only when it is compiled.
    numbers = tuple(name for name, value in settings.items() if is_number(value) and not name.endswith(("key", "seed")))
    for name in numbers:
        if math.isnan(settings[name]) or (name == "learning_rate" and math.isinf(settings[name])):
            raise InputError(f"{name} must be finite, but is {settings[name]}")
    if not all(_is_plain(value) for name, value in settings.items() if name not in numbers):
        return _most_traced(settings, numbers, layout, dtype)

    def key(traced: tuple[str, ...]) -> Any:
        named = ((name, name in traced or repr(value)) for name, value in settings.items())
        return layout, dtype, *named

    first = compiling.remembered(key(numbers), lambda: _most_traced(settings, numbers, layout, dtype))
    if any(settings[name] != first.fixed[name] for name in numbers if name not in first.traced):
        first = compiling.remembered(key(first.traced), lambda: _probe(settings, first.traced, layout, dtype))
    return first._replace(fixed=settings)


def _is_plain(value: Any) -> bool:
    """Whether a setting means the same on every call, as a user's function need not."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | bool | int | float) or catalogue.is_library(value)


def _most_traced(settings: Mapping[str, Any], numbers: tuple[str, ...], layout: Layout, dtype: np.dtype) -> Method:
    with suppress(InputError):
        return _probe(settings, numbers, layout, dtype)
    method = _probe(settings, (), layout, dtype)  # if it fails with none traced, that is the error to show
    for name in numbers:
        with suppress(InputError):
            method = _probe(settings, (*method.traced, name), layout, dtype)
    return method


def _probe(settings: Mapping[str, Any], traced: tuple[str, ...], layout: Layout, dtype: np.dtype) -> Method:
    method, reads_rows = Method(settings, traced, "", False), []

    def loss(params: Tree) -> jax.Array:
        # Every derivative depends on every parameter, so the digest shows where the optimizer evaluates them.
        return jnp.asarray(sum(jnp.exp(leaf).sum() for leaf in jax.tree.leaves(params)))

    def row_gradients(params: Tree) -> Tree:
        reads_rows.append(True)
        return jax.tree.map(lambda leaf: leaf[None], params)

    def start_and_step(params: Tree, values: Mapping[str, Any]) -> Tree:
        optimizer = method.build(values, layout)
        iterate = adapter.start(optimizer, params)
        stepped = adapter.step(optimizer, iterate, adapter.Objective(loss, row_gradients))[0]
        if jax.tree.map(jnp.shape, stepped) != jax.tree.map(jnp.shape, iterate):
            raise ValueError("a step changes the shape of the parameters or of its state")
        return stepped

    params = layout.structure.unflatten([jax.ShapeDtypeStruct(shape, dtype) for shape in layout.shapes.values()])
    values = dict.fromkeys(traced, dtype.type(0)) | {"seed": np.uint32(0)}
    name = catalogue.name_of(settings["optimizer"])
    with compiling.precision(dtype):
        program = call_user_code(f"{name} cannot work here", lambda: Program(start_and_step, params, values))
    return Method(settings, traced, program.digest(), bool(reads_rows))
