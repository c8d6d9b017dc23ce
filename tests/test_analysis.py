"""Curvature and predictions, against closed forms and against what runs really do."""

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgd
from jaxgd import InputError, Problem, curvature, descend, gd, predict, quadratic, sweep

BOWL = quadratic([1, 25])
MAP = {"learning_rate": np.linspace(0.001, 0.17, 64), "momentum": np.linspace(0, 0.99, 64)}


def test_curvature_of_least_squares_is_that_of_the_normal_equations():
    x = np.random.default_rng(0).normal(size=(30, 3))
    design = np.column_stack([np.ones(30), x])
    found = curvature(jaxgd.least_squares(x, x[:, 0], "sum"))
    rebuilt = found.eigenvectors * found.eigenvalues @ found.eigenvectors.T
    chex.assert_trees_all_close(rebuilt, 2 * design.T @ design, atol=1e-10)
    chex.assert_trees_all_close(found.condition, np.linalg.cond(design) ** 2, rtol=1e-10)


def test_curvature_in_wild_units_and_along_flat_directions():
    x = np.random.default_rng(0).normal(size=(30, 2))
    wild = curvature(jaxgd.least_squares(x * [1e6, 1e-6], x[:, 0], "sum", intercept=False))
    chex.assert_trees_all_close(np.prod(wild.eigenvalues), np.linalg.det(2 * x.T @ x), rtol=1e-3)
    assert curvature(jaxgd.least_squares(x[:, [0, 1, 0]], x[:, 1])).smallest == 0
    chex.assert_trees_all_close(curvature(jaxgd.saddle(), {"x": 1}).eigenvalues, np.array([2.0, -2.0]), rtol=1e-12)


def test_curvature_along_a_run():
    run = descend(Problem(lambda p: p**4, 1.0), gd(0.01), steps=100)
    found = curvature(run, samples=5)
    assert found.steps.tolist() == [0, 25, 50, 75, 100]
    chex.assert_trees_all_close(found.largest, 12 * run.path[::25] ** 2, rtol=1e-12)


def test_a_large_problem():
    eigenvalues = np.concatenate([[1], np.linspace(5, 40, 3000), [45, 50]])
    problem = Problem(lambda p, data: jnp.sum(data * (p - 1) ** 2) / 2, np.zeros(3003), eigenvalues)
    chex.assert_trees_all_close(curvature(problem).eigenvalues, np.array([50.0, 45, 1]), rtol=1e-3)
    found = predict(descend(problem, optax.sgd, {"learning_rate": 0.01, "momentum": 0.5}, steps=10))
    chex.assert_trees_all_close(found.limit, 3 / 50, rtol=1e-3)
    table = sweep(problem, gd, {"learning_rate": np.linspace(0.001, 0.05, 800)}, steps=1)
    rates = table["learning_rate"].values
    chex.assert_trees_all_close(predict(table).values, np.maximum(1 - rates, 50 * rates - 1), rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "radius", "limit"),
    [
        ({"learning_rate": 1 / 13}, 12 / 13, 2 / 25),
        ({"learning_rate": 1 / 9, "momentum": 4 / 9}, 2 / 3, (2 + 8 / 9) / 25),
        ({"learning_rate": 0.06, "momentum": 0.5, "nesterov": True}, 1.0, 0.06),
    ],
)
def test_the_textbook_rates_and_limits(settings, radius, limit):
    found = predict(descend(BOWL, optax.sgd, settings, steps=10))
    chex.assert_trees_all_close((found.radius, found.limit), (radius, limit), rtol=1e-6)


def test_the_best_step_size():
    found = predict(descend(BOWL, gd(0.001), steps=10))
    chex.assert_trees_all_close((found.best_learning_rate, found.best_radius), (1 / 13, 12 / 13), rtol=1e-6)


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        (optax.sgd, MAP | {"learning_rate": np.linspace(0.01, 0.4, 64)}),
        (optax.sgd, MAP | {"nesterov": True}),
        (gd, {"learning_rate.b": np.linspace(0.01, 1.3, 64), "learning_rate.w": np.linspace(0.01, 0.3, 64)}),
        (gd, {"learning_rate": np.linspace(0.01, 0.3, 64), "problem.l2": np.linspace(0, 9, 8)}),
        (
            lambda learning_rate, momentum: optax.chain(optax.ema(0.5, False), optax.sgd(learning_rate, momentum)),
            MAP | {"learning_rate": np.linspace(0.01, 0.6, 64)},
        ),
    ],
)
def test_predicted_and_measured_borders_agree(optimizer, settings):
    x = np.random.default_rng(0).normal(1, 3, size=20)
    table = sweep(jaxgd.least_squares(x, np.sin(x)), optimizer, settings, steps=3000)
    diverged = table["status"] == "diverged"
    assert 0.05 < diverged.mean() < 0.95
    assert ((predict(table) > 1) == diverged).mean() >= 0.99


def test_a_part_of_a_table_has_its_part_of_the_radius():
    table = sweep(BOWL, optax.sgd, MAP, steps=1)
    part = {"momentum": 3, "learning_rate": [9, 2]}
    assert predict(table.isel(part)).identical(predict(table).isel(part))
    listed = sweep(BOWL, gd, points=[{"learning_rate": 0.01}, {"learning_rate": 0.1}], steps=1)
    chex.assert_trees_all_close(predict(listed).values, np.array([0.99, 1.5]), rtol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_predicted_steps_are_within_a_tenth(seed):
    random = np.random.default_rng(seed)
    eigenvalues = 10 ** random.uniform(-8, 8) * np.geomspace(1, 10 ** random.uniform(2, 4), 4)
    problem = quadratic(eigenvalues, optimum=random.normal(size=4), rotation_seed=seed)
    settings = {"learning_rate": random.uniform(0.3, 1.5) / eigenvalues[-1], "momentum": random.uniform(0, 0.6)}
    needed = predict(descend(problem, optax.sgd, settings, steps=30)).steps_needed
    ends = [descend(problem, optax.sgd, settings, steps=30 + int(share * needed)).status for share in (0.9, 1.1)]
    assert ends == ["slow", "converged"]


def test_adagrad_is_seen_through_its_preconditioner():
    run = descend(BOWL, jaxgd.adagrad(0.05), steps=300)
    felt = 0.05 * np.array([1, 25]) / np.sqrt(run.state.optimizer_state.inner.sum_of_squares["w"])
    found = predict(run)
    assert found.kind == "frozen"
    chex.assert_trees_all_close((found.radius, found.excess), (1 - felt.min(), felt.max() / 2), rtol=1e-6)


def test_adam_has_its_known_threshold_of_38():
    run = descend(BOWL, optax.adam(1e-3), steps=300)
    root = np.sqrt(run.state.optimizer_state.inner[0].nu["w"] / (1 - 0.999**300))
    chex.assert_trees_all_close(predict(run).excess, np.max(1e-3 * np.array([1, 25]) / root) / 38, rtol=1e-2)


@pytest.mark.parametrize(
    "optimizer",
    [optax.lion(0.01), optax.lamb(0.01), optax.polyak_sgd(), optax.MultiSteps(gd(0.01), 3).gradient_transformation()],
)
def test_no_prediction_has_a_reason(optimizer):
    found = predict(descend(BOWL, optimizer, steps=7))
    assert (found.kind, found.radius) == ("none", None)
    assert "optimizer" in found.reason


def test_refusals():
    with pytest.raises(InputError, match="adapts"):
        predict(sweep(BOWL, optax.adam, {"learning_rate": [0.1, 0.2]}, steps=1))
    with pytest.raises(InputError, match="no minimum"):
        predict(sweep(jaxgd.saddle(), gd, {"learning_rate": [0.1, 0.2]}, steps=1))
    with pytest.raises(InputError, match="not finite"):
        curvature(descend(BOWL, gd(1e9), steps=100))
    for function in (curvature, predict, jaxgd.explain):
        with pytest.raises(InputError, match="needs a"):
            function("run")
