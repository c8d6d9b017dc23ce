"""The functions that the page calls, each generated from the JAX function that Python runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxgd.analysis import predict
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.execution.stepper import Stepper
from jaxgd.names import Tree, named_leaves
from jaxgd.web.javascript import Module, NotExportable

_MOST_DRAWN_ROWS = 500


def loss(module: Module, run: Run) -> str:
    problem = run.problem.compressed

    def at(point: jax.Array) -> jax.Array:
        return problem(problem.layout.unflatten(point))

    if {"step", "model_state"}.intersection(problem.asks):
        raise InputError("a page draws one loss, and cannot follow one that changes with step or model_state")
    return _export(module, "the loss", at, np.zeros(problem.layout.size))


def newton(module: Module, run: Run) -> str:
    """A step of Newton's method, which is NaN where the loss does not curve upward."""
    problem, size = run.problem.compressed, run.problem.layout.size
    gradient = jax.grad(lambda point: problem(problem.layout.unflatten(point)))

    def step(point: jax.Array) -> jax.Array:
        (a, b), (c, d) = jnp.eye(2).at[:size, :size].set(jax.jacfwd(gradient)(point))
        determinant = a * d - b * c
        inverse = jnp.array([[d, -b], [-c, a]])[:size, :size] / determinant
        return jnp.where((a > 0) & (determinant > 0), point - inverse @ gradient(point), jnp.nan)

    return _export(module, "the loss", step, np.zeros(size))


def fit(module: Module, problem: Problem) -> dict[str, Any] | None:
    """The rows and the model of a problem that predicts y from one feature."""
    x, model = problem.features, problem.predict
    if model is None or x is None or x.size != len(x) or np.size(problem.data[1]) != len(x):
        return None
    is_classifier = "accuracy" in problem.metrics

    def at(point: jax.Array, feature: jax.Array) -> jax.Array:
        row = feature.reshape(1, *x.shape[1:])
        outputs = model(problem.layout.unflatten(point), problem.scaling.apply(row) if problem.scaling else row)
        logits = jnp.pad(jnp.ravel(outputs), (1, 0))[-2:]  # a first class with no logit of its own has the logit 0
        return jax.nn.softmax(logits)[1] if is_classifier else jnp.ravel(outputs)[0]

    rows = np.random.default_rng(0).permutation(len(x))[:_MOST_DRAWN_ROWS]
    return {
        "predict": _export(module, "predict", at, np.zeros(problem.layout.size), np.zeros(1)),
        "x": x.ravel()[rows].tolist(),
        "y": np.ravel(problem.data[1])[rows].tolist(),
        "rows": len(x),
        "isClassifier": is_classifier,
    }


def optimizer(module: Module, label: str, run: Run) -> dict[str, Any]:
    """The names of an optimizer's functions. Its settings reach them as one array, in the order of their names."""
    stepper, layout = Stepper(run), run.problem.layout
    carry, settings = stepper.carry_type, {name: np.float64(value) for name, value in run.recipe.values.items()}

    def step(carry: Tree, settings: Tree) -> Tree:
        return stepper.step(carry, settings)[0]

    def arithmetic(carry: Tree, settings: Tree) -> Tree:
        after, info = stepper.step(carry, settings)
        rows = carry.state.params, info.gradients, info.updates, after.state.params
        return [layout.flatten(row, jnp) for row in rows], list(_memory(stepper.optimizer_state(after), run).values())

    def jacobian(carry: Tree, settings: Tree) -> jax.Array:
        """Of the step, over the parameters and the optimizer's memory. Counts stay as they are."""
        flat, unravel = ravel_pytree(_floats(carry))

        def moved(flat: jax.Array) -> jax.Array:
            floats = iter(unravel(flat))
            changed = jax.tree.map(lambda leaf: next(floats) if leaf.dtype.kind == "f" else leaf, carry)
            return ravel_pytree(_floats(step(changed, settings)))[0]

        return jax.jacfwd(moved)(flat)

    what = f"the optimizer {label}"
    found: dict[str, Any] = {
        "start": _export(module, what, stepper.start, np.zeros(layout.size), settings),
        "step": _export(module, what, step, carry, settings),
        "point": _export(module, what, stepper.point, carry),
        "arithmetic": _export(module, what, arithmetic, carry, settings),
        "size": sum(leaf.size for leaf in jax.tree.leaves(carry)),
        "memory": list(_memory(stepper.optimizer_state(carry), run)),
    }
    # An optimizer that adapts, or follows a schedule, has no one limit. Nor does one that a constraint can stop.
    rate = "learning_rate" if "learning_rate" in settings else "step_scale"
    if rate in settings and not run.problem.is_constrained and predict(run).kind == "linear":
        found["limited"] = rate
        found["jacobian"] = _export(module, what, jacobian, carry, settings)
        found["order"] = sum(leaf.size for leaf in _floats(carry))
    return found


def _floats(tree: Tree) -> list[jax.Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if leaf.dtype.kind == "f"]


def _memory(state: Tree, run: Run) -> dict[str, Tree]:
    """The parts of an optimizer's state that are shaped like the parameters, such as Adam's `mu`, by name."""
    layout = run.problem.layout

    def is_like_params(node: Tree) -> bool:
        shapes = [leaf.shape for leaf in _floats(node)]
        return jax.tree.structure(node) == layout.structure and shapes == list(layout.shapes.values())

    parts = jax.tree.leaves(state, is_leaf=is_like_params)
    names = named_leaves(jax.tree.map(lambda _: 0, state, is_leaf=is_like_params))
    return {name: part for name, part in zip(names, parts, strict=True) if is_like_params(part)}


def _export(module: Module, what: str, function: Callable[..., Tree], *example: Tree) -> str:
    try:
        return module.function(function, *example)
    except NotExportable as error:
        raise InputError(f"a page cannot run {what}: {error}") from None
