"""The workloads. Each gives jaxgd's public call and its peers, all returning the same numbers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import peers

import jaxgd
from jaxgd.core.minibatch import batch_rows

X = np.array([338.0, 333, 328, 207, 226, 25, 179, 60, 208, 606])
Y = np.array([640.0, 633, 619, 393, 428, 27, 193, 66, 226, 1591])
START = {"b": -120.0, "w": -4.0}


class Workload(NamedTuple):
    ours: Callable
    # For each peer, the ways to write it; the fastest counts.
    peers: dict[str, list[Callable]]
    numbers: Callable  # from jaxgd's result
    is_sensitive: Callable = lambda: False  # to rounding, in which case no two programs agree
    peer_numbers: Callable = np.asarray  # the same numbers from a peer's result
    tolerance: float = 1e-9


def flat_params(table):
    leaves = [table[name].values for name in table.data_vars if name.startswith("params")]
    return np.column_stack([leaf.reshape(len(leaf), -1) for leaf in leaves])


def sweep_workload(problem, factory, rates, steps, forms, expert_forms=()):
    """`forms` are the (loss, start, data) that a user might hand to plain JAX. An expert's have a gradient instead."""
    expert = [peers.expert_sweep(gradient, start, factory, steps, data) for gradient, start, data in expert_forms]
    others = (
        {"expert JAX": [partial(call, rates) for call in expert]} if expert and jax.default_backend() == "cpu" else {}
    )
    plain = [peers.plain_sweep(loss, start, factory, steps, data) for loss, start, data in forms]
    init = None if problem.kind != "least_squares" else START
    return Workload(
        lambda: jaxgd.sweep(problem, factory, {"learning_rate": rates}, steps=steps, init=init),
        {"plain JAX": [lambda call=call: call(rates)[0] for call in plain]} | others,
        flat_params,
    )


def line_loss(p, x, y):
    return jnp.sum((p[0] + p[1] * x - y) ** 2)


LINE_FORMS = [(line_loss, start, (X, Y)) for start in (np.array([-120.0, -4.0]), (-120.0, -4.0))]


def one_run():
    problem = jaxgd.least_squares(X, Y, "sum")
    textbook = partial(optax.adagrad, initial_accumulator_value=0.0, eps=0.0)

    def path(params, value, *data):
        return params, value

    plain = [peers.plain_sweep(loss, start, textbook, 100_000, data, path) for loss, start, data in LINE_FORMS]
    return Workload(
        lambda: jaxgd.descend(problem, jaxgd.adagrad(1.0), steps=100_000, init=START),
        {
            "Python loop": [lambda: peers.python_adagrad(X.tolist(), Y.tolist(), 100_000)[-1]],
            "plain JAX": [lambda call=call: call(1.0)[0] for call in plain],
        },
        lambda run: [run.params["b"], run.params["w"]],
    )


def momentum(learning_rate):
    return optax.sgd(learning_rate, 0.9)


def line(rule, runs=4096):
    factory, rates = {
        "gd": (optax.sgd, np.geomspace(1e-8, 1e-6, runs)),
        "momentum": (momentum, np.geomspace(1e-8, 1e-6, runs)),
        "adagrad": (optax.adagrad, np.geomspace(1e-2, 1e1, runs)),
        "adam": (optax.adam, np.geomspace(1e-5, 1e-3, runs)),
    }[rule]
    expert = [(peers.reduced_line_gradient(X, Y), (-120.0, -4.0), ())]
    return sweep_workload(jaxgd.least_squares(X, Y, "sum"), factory, rates, 10_000, LINE_FORMS, expert)


def classes(rows, features, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features))
    logits = 0.5 + x @ random.normal(size=features) * 2 / features**0.5
    return x, (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(float)


def logistic_forms(x, y):
    def flat(p, x, y):
        return optax.sigmoid_binary_cross_entropy(p[0] + x @ p[1:], y).mean()

    def scalars(p, x, y):
        return optax.sigmoid_binary_cross_entropy(p[0] + p[1] * x[:, 0] + p[2] * x[:, 1], y).mean()

    return [(flat, np.zeros(x.shape[1] + 1), (x, y))] + [(scalars, (0.0,) * 3, (x, y))] * (x.shape[1] == 2)


def logistic(rows, features, runs, steps):
    x, y = classes(rows, features)
    forms = logistic_forms(x, y)
    expert = [(peers.logistic_gradient, start, data) for _, start, data in forms]
    return sweep_workload(jaxgd.logistic(x, y), optax.sgd, np.geomspace(1e-3, 1, runs), steps, forms, expert)


def rosenbrock(p):
    return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2


def own_function(rule, runs=16_384):
    factory, rates = {
        "gd": (optax.sgd, np.geomspace(1e-6, 1e-3, runs)),
        "momentum": (momentum, np.geomspace(1e-6, 1e-3, runs)),
        "adagrad": (optax.adagrad, np.geomspace(1e-4, 1e-2, runs)),
        "adam": (optax.adam, np.geomspace(1e-6, 5e-5, runs)),
    }[rule]
    forms = [(rosenbrock, start, ()) for start in (np.array([-1.2, 1.0]), (-1.2, 1.0))]
    expert = [(jax.grad(rosenbrock), (-1.2, 1.0), ())]
    return sweep_workload(jaxgd.Problem(rosenbrock, forms[0][1]), factory, rates, 20_000, forms, expert)


def tanh_network():
    random = np.random.default_rng(0)
    data = random.normal(size=(272, 16)), random.normal(size=272)
    start = {"hidden": random.normal(size=(16, 16)), "output": random.normal(size=16)}

    def loss(p, x, y):
        return jnp.mean((jnp.tanh(2**0.5 * x @ p["hidden"] / 4) @ p["output"] / 16 - y) ** 2)

    problem = jaxgd.Problem(lambda p, data: loss(p, *data), start, data)
    return sweep_workload(problem, optax.sgd, np.geomspace(1e-2, 10, 256), 200, [(loss, start, data)])


def relu_loss(layers, x, y):
    for layer in layers[:-1]:
        x = jax.nn.relu(x @ layer["w"] + layer["b"])
    return optax.softmax_cross_entropy_with_integer_labels(x @ layers[-1]["w"] + layers[-1]["b"], y).mean()


def network(widths, rows, batch, runs, steps, dtype="float32"):
    """Minibatch Adam on a user's ReLU classifier. Plain JAX is handed its rows' numbers for nothing."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, widths[0])).astype(dtype)
    y = np.argmax(x @ random.normal(size=(widths[0], widths[-1])) + random.normal(size=(rows, widths[-1])), axis=1)
    start = [
        {"b": np.zeros(m, dtype), "w": (random.normal(size=(n, m)) * (2 / n) ** 0.5).astype(dtype)}
        for n, m in pairwise(widths)
    ]
    rates = np.geomspace(1e-5, 1e-3, runs, dtype=dtype)
    batches = np.asarray(jax.jit(jax.vmap(lambda step: batch_rows(0, step, rows, batch)))(np.arange(steps)))
    plain = peers.plain_sweep(relu_loss, start, optax.adam, steps, (x, y), batches=batches, x64=dtype == "float64")
    problem = jaxgd.Problem(lambda layers, data: relu_loss(layers, *data), start, (x, y))
    return Workload(
        lambda: jaxgd.sweep(problem, "adam", {"learning_rate": rates}, steps=steps, batch_size=batch, dtype=dtype),
        {"plain JAX": [lambda: plain(rates)[1]]},
        lambda table: table["loss"].values,
        # In float32 a unit that is on one side of 0 in one program can be on the other in another.
        tolerance=1e-2 if dtype == "float32" else 1e-9,
    )


def tall():
    random = np.random.default_rng(0)
    x = random.normal(size=(1_000_000, 20))
    y = x @ random.normal(size=20) + random.normal(size=len(x))
    plain = peers.plain_sweep(
        lambda p, x, y: jnp.mean((p[0] + x @ p[1:] - y) ** 2), np.zeros(21), optax.sgd, 1000, (x, y)
    )
    return Workload(
        lambda: jaxgd.descend(jaxgd.least_squares(x, y), jaxgd.gd(0.002), steps=1000),
        {"plain JAX": [lambda: plain(0.002)[0]]},
        lambda run: np.append(run.params["b"], run.params["w"]),
    )


def ending_early(ending):
    """A logistic sweep with a penalty, which lets large steps overflow. Every other run ends early."""
    problem, slow = jaxgd.logistic(*classes(100, 2), l2=1e-3), np.geomspace(1e-4, 1e-3, 1024)
    rates = np.where(np.arange(1024) % 2, slow, {"overflow": 1e8, "tolerance": 2.0}[ending] * (1 + slow))
    options = {"steps": 5000, "tolerance": 1e-6 if ending == "tolerance" else None}

    def sweep(rates):
        return jaxgd.sweep(problem, jaxgd.gd, {"learning_rate": rates}, **options)

    def lasting(table):
        assert np.all(table["steps"][1::2] == 5000)
        return flat_params(table)[1::2]

    def half_ending(table):
        assert np.all(table["steps"][::2] < 200)
        return lasting(table)

    return Workload(partial(sweep, rates), {"none ending": [lambda: lasting(sweep(slow))]}, half_ending)


def surface():
    problem, axes = jaxgd.least_squares(X, Y), {"b": np.linspace(-200, -100, 2048), "w": np.linspace(-5, 5, 2048)}
    plain = peers.plain_surface(lambda p, x, y: line_loss(p, x, y) / len(x), (X, Y))
    return Workload(partial(jaxgd.surface, problem, axes), {"plain JAX": [partial(plain, *axes.values())]}, np.asarray)


def _each(name, make, rules, **options):
    return {f"{name}, {rule}": partial(make, rule, **options) for rule in rules.split()}


RULES = "gd momentum adagrad adam"
# By the word that chooses them on the command line.
GROUPS = {
    "small": _each("line", line, RULES) | _each("own function", own_function, RULES),
    "logistic": {
        "logistic 100 × 2": partial(logistic, 100, 2, 1024, 5000),
        "logistic 2000 × 20": partial(logistic, 2000, 20, 256, 500),
    },
    "networks": {
        **_each("40-100-100-10", partial(network, (40, 100, 100, 10), 4000, 100, 16, 600), "float32 float64"),
        **_each("64-32-10", partial(network, (64, 32, 10), 1800, 32, 128, 1000), "float32 float64"),
        "2-8-8-2, float32": partial(network, (2, 8, 8, 2), 500, 10, 1024, 1000),
        "full-batch tanh network": tanh_network,
    },
    "single": {"lesson 1, path kept": one_run, "least squares 1e6 × 20": tall},
    "other": {"surface": surface, **_each("half end early", ending_early, "overflow tolerance")},
    "gpu": {
        **_each("a million lines", line, RULES, runs=10**6),
        **_each("a million of an own function", own_function, "momentum adam", runs=10**6),
        "a million logistic 100 × 2": partial(logistic, 100, 2, 10**6, 5000),
    },
}
