"""A seeded random draw of shapes, optimizers and options, each against plain JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import peers
from workloads import Workload, classes

import jaxgd
from jaxgd.core.minibatch import batch_rows
from jaxgd.execution.schedule import thinned
from jaxgd.optimizers import catalogue

# Plain JAX would need its own code for these; the contract test covers their numbers.
SPECIAL = ("schedule_free", "sophia", "dpsgd", "noisy_sgd", "sm3", "fista")
WORK = 4e8  # multiply-adds, roughly, that a draw is given
FEWEST_STEPS = 50


def optimizers():
    def needs_only_a_rate(factory):
        takes = catalogue.parameters(factory)
        required = [name for name, parameter in takes.items() if parameter.default is parameter.empty]
        return "learning_rate" in takes and set(required) <= {"learning_rate"}

    named = catalogue.optimizers().items()
    return [name for name, make in named if needs_only_a_rate(make) and not any(part in name for part in SPECIAL)]


def squared_error(p, x, y):
    return jnp.mean((p["b"] + x @ p["w"] - y) ** 2)


def cross_entropy(p, x, y):
    return optax.sigmoid_binary_cross_entropy(p["b"] + x @ p["w"], y).mean()


def huber(p, x, y):
    return optax.huber_loss(p["b"] + x @ p["w"], y).mean()


def two_layers(p, x, y):
    return jnp.mean((jnp.tanh(x @ p["hidden"] + p["b"]) @ p["output"] - y) ** 2)


def weight_norm(p):
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(p))


class Feature(NamedTuple):
    loss: Callable = lambda loss, p, rows, step, model_state: (loss(p, *rows), None)
    model_state: Any = None
    project: Callable = lambda p: p


def with_dropout(loss, p, rows, step, model_state):
    kept = jax.random.bernoulli(jax.random.fold_in(jax.random.key(0), step), 0.9, rows[0].shape[1:])
    return loss(p, rows[0] * kept / 0.9, rows[1]), None


def with_running_mean(loss, p, rows, step, model_state):
    value = loss(p, *rows)
    return value / model_state, 0.9 * model_state + 0.1 * (1 + value)


FEATURES = {
    "dropout": Feature(with_dropout),
    "state": Feature(with_running_mean, np.float64(1)),
    "bounds": Feature(project=lambda p: jax.tree.map(lambda leaf: jnp.clip(leaf, -10, 10), p)),
}


def with_feature(name, problem, loss):
    """The problem as jaxgd is given it."""

    def dropout(p, data, *, key, training):
        kept = jax.random.bernoulli(key, 0.9, data[0].shape[1:])
        return loss(p, data[0] * kept / 0.9 if training else data[0], data[1])

    def state(p, data, *, training, model_state):
        return with_running_mean(loss, p, data, None, model_state) if training else (loss(p, *data), model_state)

    changes = {
        "dropout": {"loss": dropout},
        "state": {"loss": state, "model_state": 1.0},
        "bounds": {"bounds": (-10, 10)},
    }
    return problem.replace(**changes.get(name, {}))


def draw(seed):
    """(name, a function that makes the workload)."""
    random = np.random.default_rng(seed)

    def spread(low, high):
        return round(np.exp(random.uniform(np.log(low), np.log(high))))

    loss = [squared_error, cross_entropy, huber, two_layers][random.choice(4, p=[0.3, 0.3, 0.2, 0.2])]
    name, extra = random.choice(optimizers()), random.choice(["", "", "curve", "metric", *FEATURES])
    if extra == "bounds":  # which some optimizers are refused
        name = random.choice(["gd", "optax.adam", "optax.rmsprop"])
    while True:
        features, rows, runs = spread(1, 200), spread(10, 1e6), spread(1, 1e6)
        batch = min(spread(4, 256), rows // 2) if random.random() < 0.25 else None
        per_row = runs * (features + 5) * (8 if loss is two_layers else 1)
        per_step, passes = per_row * ((batch or rows) + 10), 100 if batch and extra == "curve" else 1
        if per_step * FEWEST_STEPS + per_row * rows * passes <= 10 * WORK and rows * max(features, runs) <= 2e7:
            break
    steps = int(np.clip(WORK / per_step, FEWEST_STEPS, 20_000))
    words = [loss.__name__, f"{rows}×{features}", f"{runs} runs × {steps}", name.rpartition(".")[2]]
    label = ", ".join([*words, *([f"batch {batch}"] if batch else []), *([extra] if extra else [])])
    return label, partial(_workload, seed, loss, rows, features, runs, steps, str(name), batch, extra)


def _workload(seed, loss, rows, features, runs, steps, name, batch, extra):
    random, (x, y) = np.random.default_rng(seed), classes(rows, features, seed)
    start = {"b": np.float64(0.1), "w": random.normal(size=features) / features**0.5}
    if loss is two_layers:
        start = {"b": np.full(8, 0.1), "hidden": random.normal(size=(features, 8)), "output": random.normal(size=8)}
    built_in = {squared_error: jaxgd.least_squares, cross_entropy: jaxgd.logistic}.get(loss)
    problem = built_in(x, y) if built_in else jaxgd.Problem(lambda p, data: loss(p, *data), start, (x, y))
    problem = with_feature(extra, problem, loss)
    rates, batches = np.geomspace(0.02, 0.2, runs) / steps, None
    if batch:  # drawn beforehand and not timed, which favours plain JAX
        with jax.enable_x64():
            batches = np.asarray(jax.vmap(lambda step: batch_rows(0, step, rows, batch))(np.arange(steps)))
    factory = catalogue.optimizers()[name]
    kept = thinned(steps, 100) if extra == "curve" else None
    observe = (lambda params, value, *data: value) if extra == "curve" and not batch else None
    plain = peers.plain_sweep(
        loss,
        start,
        lambda rate: factory(learning_rate=rate),
        steps,
        (x, y),
        observe,
        batches,
        kept if batch else None,
        feature=FEATURES.get(extra),
    )
    options = {"curve": {"curve": True}, "metric": {"metrics": {"norm": weight_norm}}}.get(extra, {})

    def ours():
        settings = {"learning_rate": rates}
        return jaxgd.sweep(problem, name, settings, steps=steps, init=start, batch_size=batch, **options)

    def numbers(table):
        names = [*(f"params.{leaf}" for leaf in sorted(start)), "loss" if kept is None else "loss_curve"]
        return np.column_stack([table[name].values.reshape(runs, -1) for name in names])

    def theirs(result):
        params, last, curve = (None if part is None else np.reshape(part, (runs, -1)) for part in result)
        return np.column_stack([params, *([] if kept is None else [curve if batch else curve[:, kept[:-1]]]), last])

    def is_sensitive():
        near, end = plain(rates * (1 + 1e-13))[0], plain(rates)[0]
        return not np.allclose(near, end, 1e-11, 1e-11 * np.abs(end).max())

    call = partial(plain, rates if runs > 1 else rates[0])
    return Workload(ours, {"plain JAX": [call]}, numbers, is_sensitive, theirs)
