"""The code for a GPU against the reference backend. Where there is no GPU, the CPU is taken for one."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgd
from jaxgd import machine
from jaxgd._compiler import Tiles, cost_model
from jaxgd.execution import kernel, on_device, results
from jaxgd.objective import BatchedObjective


@pytest.fixture
def judged_on_host(monkeypatch):
    """Sends even a few runs to the GPU, and gives the count of those in each block that NumPy then judges."""
    counts, judge = [], results.Scoring.judge

    def counting(self, objective, samples, loss, arrived):
        counts.append(len(loss))
        return judge(self, objective, samples, loss, arrived)

    monkeypatch.setattr(results.Scoring, "judge", counting)
    monkeypatch.setattr(on_device, "FEWEST_RUNS", 4)
    monkeypatch.setattr(cost_model, "_WORTH_A_LAUNCH", 0)
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(machine, "is_cpu", lambda device: False)
        monkeypatch.setattr(kernel, "UNROLL", 4)  # which compiles sooner
    return counts


def check_same(found, expected, rtol):
    assert found["reason"].values.tolist() == expected["reason"].values.tolist()
    for name in set(expected) - {"status", "reason"}:
        chex.assert_trees_all_close(found[name].values, expected[name].values, rtol=rtol, atol=rtol)


def test_newtons_method_confirms_minima_on_the_device(judged_on_host):
    def loss(p, stiffness=1.0):
        return jnp.cosh(p[0] - 3) + stiffness * (p[1] - p[0]) ** 2

    def sweep(**options):
        settings = {"learning_rate": [0, 1e-4, 0.05, 0.1, 30], "momentum": [0, 0.5], "problem.stiffness": [1.0, 2.0]}
        metrics = {"norm": lambda p: jnp.sum(p**2)}
        problem = jaxgd.Problem(loss, np.array([0.5, -1.0]))
        return jaxgd.sweep(problem, "sgd", settings, steps=1003, curve=6, metrics=metrics, threads=1, **options)

    found = sweep()
    assert judged_on_host == [0] and set(found["reason"].values.flat) == {
        "stalled",
        "crawling",
        "at_minimum",
        "overflow",
    }
    check_same(found, sweep(backend="reference"), 1e-9)


def test_the_host_judges_only_the_runs_that_the_device_cannot(judged_on_host):
    problem = jaxgd.Problem(lambda p: p[0] ** 2 - p[1] ** 2 + p[1] ** 4, np.ones(2))
    starts = [np.array([1.0, 0.0]), np.array([1.0, 0.3])]
    settings = {"learning_rate": [1e-4, 0.1, 0.2, 1.02], "init": starts}
    found = jaxgd.sweep(problem, "gd", settings, steps=150, threads=1)
    reasons = found["reason"].values
    assert {"saddle", "growing", "at_minimum"} <= set(reasons.flat)
    assert judged_on_host == [np.isin(reasons, ["saddle", "growing"]).sum()]
    assert (
        reasons.tolist()
        == jaxgd.sweep(problem, "gd", settings, steps=150, backend="reference")["reason"].values.tolist()
    )


def test_shared_values_and_the_exact_optimum_follow_new_data(judged_on_host):
    """Adam's corrections and the schedule are computed for several steps at once."""

    def adam(learning_rate):
        return optax.adam(lambda count: learning_rate * 0.99**count)

    x = np.linspace(-1, 2, 9)
    for slope in (2, -1):
        problem, settings = jaxgd.least_squares(x, 1 + slope * x), {"learning_rate": [1e-3, 1e-2, 0.2, 0.3, 0.5]}
        found = jaxgd.sweep(problem, adam, settings, steps=403, dtype="float32", threads=1)
        assert judged_on_host[-1] == 0 and found["status"].values.tolist() == ["slow"] * 2 + ["converged"] * 3
    check_same(found, jaxgd.sweep(problem, adam, settings, steps=403, dtype="float32", backend="reference"), 1e-4)


def test_float32_runs_keep_their_integer_data(judged_on_host):
    problem = jaxgd.Problem(lambda p, d: jnp.sum((p[d[0]] - d[1]) ** 2), np.zeros(2), ([0, 1, 1], [1, 2, 3]))
    table = jaxgd.sweep(problem, "gd", {"learning_rate": [1e-3, 0.1, 0.2, 0.3]}, steps=90, dtype="float32", threads=1)
    assert judged_on_host == [0] and table["status"].values.tolist() == ["slow", *["converged"] * 3]
    chex.assert_trees_all_close(table["params"].values[-1], np.array([1, 2.5]), rtol=1e-5)


def test_a_metric_too_large_for_the_device_is_scored_in_parts(judged_on_host, monkeypatch):
    monkeypatch.setattr(cost_model.Cost, "tile_width", lambda cost, device: 4 if cost.widest >= 500 else 8)
    x, rates = np.linspace(0, 1, 500), {"learning_rate": np.linspace(0.1, 0.4, 8)}
    metrics = {"worst": lambda p, data: jnp.max(jnp.abs(p["b"] + data[0] @ p["w"] - data[1]))}
    jaxgd.sweep(jaxgd.least_squares(x[:, None], x), "gd", rates, steps=5, metrics=metrics, threads=1)
    assert judged_on_host == [8]


def test_unrolled_loops_in_a_loss_keep_their_meaning(judged_on_host):
    def loss(p, data):
        def nested(i, x):
            return jax.lax.fori_loop(0, 3, lambda j, y: y + p[0] * jnp.cos(0.1 * (3 * i + j)), x)

        def drawing(_, carry):
            key, used = jax.random.split(carry[0])  # which `vmap` would change, with this kind of key
            return key, carry[1] + p[0] * jax.random.normal(used)

        def replacing(i, carry):
            return 0.1 * i, carry[1] + carry[0] * p[1]

        turns = partial(jax.lax.fori_loop, 0, 3, unroll=True)
        drawn = turns(drawing, (jax.random.key(0, impl="rbg"), p[1]))[1]
        return turns(nested, p[1]) ** 2 + drawn + turns(replacing, (jnp.sum(jnp.sin(data)), p[0]))[1]

    data, points = np.arange(4.0), np.arange(8.0).reshape(2, 4)  # as many rows as runs
    objective = BatchedObjective(jaxgd.Problem(loss, np.ones(2), data))
    with jax.enable_x64():
        found = objective.loss_in_place(jnp.asarray(points), 4, Tiles(4, 1))
        chex.assert_trees_all_close(found, jax.jit(jax.vmap(loss, (1, None)))(points, data), rtol=1e-9)
