"""The code for a GPU against the reference backend. Where there is no GPU, the CPU is taken for one."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgd
from jaxgd import machine
from jaxgd._compiler import cost_model
from jaxgd.execution import kernel, on_device, results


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
