"""What is predicted of minibatches and of adaptive steps, against enumeration and against plain NumPy runs."""

import itertools
import math
from functools import cache, reduce
from pathlib import Path
from unittest import mock

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.signal import lfilter

import jaxgd
from jaxgd import InputError, Problem, curvature, descend, experiment, figures, gd, least_squares, predict
from jaxgd.analysis import noise, simulation

FOUR = least_squares([1, 2, 3, 4], [1, 3, 2, 5], "half_mean")
FOUR_ROWS = np.column_stack([np.ones(4), [1, 2, 3, 4]])
_TABLE = np.loadtxt(Path(__file__).parents[1] / "experiments/minibatches.csv", delimiter=",", skiprows=1)
X, Y = _TABLE[:, :-1], _TABLE[:, -1]
REGRESSION, DESIGN = least_squares(X, Y, "half_mean"), np.column_stack([np.ones(240), X])


def close(found, expected, rtol):
    chex.assert_trees_all_close(np.asarray(found, float), np.asarray(expected, float), rtol=rtol)


@cache
def predicted(problem, rate, batch_size, sampling, momentum=None):
    optimizer, more = (gd, {}) if momentum is None else (optax.sgd, {"momentum": momentum})
    options = {"steps": 3, "batch_size": batch_size, "sampling": sampling}
    return predict(descend(problem, optimizer, {"learning_rate": rate, **more}, **options))


def from_moments(*arguments):
    """With no steps to simulate, which saves a compilation and leaves only what second moments give."""
    with mock.patch.object(simulation, "_MOST_STEPS", 0):
        return predicted.__wrapped__(*arguments)


def plain_runs(rate, sampling, epochs, *, runs, momentum=0.0, has_noise=True):
    """Runs on the regression, a row at a time from near the optimum: the mean gap in each step, and the last ones."""
    random, best = np.random.default_rng(1), np.linalg.lstsq(DESIGN, Y, rcond=None)[0]
    residuals, hessian = (DESIGN @ best - Y) * has_noise, DESIGN.T @ DESIGN / 240
    error, velocity, gaps = np.full((runs, 7), 1e-3), 0, []
    for _ in range(epochs):
        order = random.permuted(np.tile(np.arange(240), (runs, 1)), axis=1)
        for rows in (order if sampling == "reshuffle" else random.integers(240, size=order.shape)).T:
            slope = np.sum(DESIGN[rows] * error, axis=1) + residuals[rows]
            velocity = momentum * velocity + DESIGN[rows] * slope[:, None]
            error = error - rate * velocity
            last = np.sum(error @ hessian * error, axis=1) / 2
            gaps.append(last.mean())
    return np.array(gaps), last


@pytest.mark.parametrize(
    ("batch_size", "limit"), [(1, 0.16029599065), (2, 0.19260720864), (4, 0.21374326586), (None, 0.23951221326)]
)
def test_the_mean_square_limit_of_four_rows(batch_size, limit):
    close(from_moments(FOUR, 0.05, batch_size, "independent").limit, limit, 1e-10)


def test_the_mean_square_limit_with_momentum_is_that_of_every_batch_listed():
    rate = from_moments(FOUR, 0.05, 1, "independent", 0.7).limit
    one = np.eye(2)
    steps = [
        np.block([[one - rate * np.outer(x, x), -0.7 * rate * one], [np.outer(x, x), 0.7 * one]]) for x in FOUR_ROWS
    ]
    close(np.abs(np.linalg.eigvals(np.mean([np.kron(each, each) for each in steps], axis=0))).max(), 1, 1e-9)


def test_the_limit_and_the_floor_of_a_short_reshuffled_epoch_are_those_of_every_order_listed():
    found = predicted(FOUR, 0.05, 1, "reshuffle")
    residuals = FOUR_ROWS @ [FOUR.optimum.params["b"], FOUR.optimum.params["w"]] - FOUR.data[1]

    def first_steps(rate, count, size):
        """E[M ⊗ M] over the first steps of an epoch. A third coordinate, which stays 1, carries the noise."""
        steps = [np.eye(3) - rate * np.outer([*x, 0], [*x, r]) for x, r in zip(FOUR_ROWS, residuals, strict=True)]
        products = [reduce(np.matmul, order)[:size, :size] for order in itertools.permutations(steps, count)]
        return np.mean([np.kron(each, each) for each in products], axis=0)

    below, above = (np.abs(np.linalg.eigvals(first_steps(found.limit * share, 4, 2))).max() for share in (0.97, 1.03))
    assert below < 1 < above
    steady = np.linalg.matrix_power(first_steps(0.05, 4, 3), 10_000)[:, -1]
    moments = np.mean([first_steps(0.05, count, 3) @ steady for count in (1, 2, 3, 4)], axis=0).reshape(3, 3)
    close(found.noise_floor, np.sum(moments[:2, :2] * (FOUR_ROWS.T @ FOUR_ROWS)) / 8, 0.05)


@pytest.mark.parametrize("sampling", ["independent", "reshuffle"])
def test_a_typical_run_lasts_longer_than_the_mean_square(sampling):
    found = predicted(REGRESSION, 0.01, 1, sampling)
    assert found.divergence_limit > 1.2 * found.limit
    for share, grows in [(0.97, False), (1.03, True)]:
        _, last = plain_runs(share * found.divergence_limit, sampling, 8, runs=30, has_noise=False)
        assert (np.median(last) > 1e-5) == grows


@pytest.mark.parametrize(
    ("sampling", "variance"),
    # Reshuffled, the variance at the end of an epoch is η⁴/(1 − (1 − η)⁴), and a step later η² more than 0.81 of that.
    [("independent", 0.1 / 1.9), ("reshuffle", (1.81 * 0.1**4 / (1 - 0.9**4) + 0.01) / 2)],
)
def test_the_noise_floor_of_two_rows(sampling, variance):
    problem = Problem(lambda w, y: jnp.mean((w - y) ** 2) / 2, 0.5, np.array([1.0, -1]))
    found = predicted(problem, 0.1, 1, sampling)
    close([found.noise_floor, found.limit, found.divergence_limit], [variance / 2, 2, 2], 1e-8)


@pytest.mark.parametrize(
    ("sampling", "tolerance", "share", "momentum"),
    [
        ("independent", 0.03, 1 / 4, None),
        ("independent", 0.03, 1 / 4, 0.8),
        ("reshuffle", 0.06, 1 / 20, None),
        ("reshuffle", 0.1, 1 / 4, None),
    ],
)
def test_the_noise_floor_of_a_regression(sampling, tolerance, share, momentum):
    rate = share * from_moments(REGRESSION, 0.01, 1, sampling, momentum).limit
    gaps, _ = plain_runs(rate, sampling, 8, runs=150, momentum=momentum or 0)
    close(from_moments(REGRESSION, rate, 1, sampling, momentum).noise_floor, gaps[480:].mean(), tolerance)


def test_the_floor_of_batches_that_straddle_reshuffled_epochs():
    y, random = np.array([1.0, -1, 3, -3]), np.random.default_rng(0)
    batches = random.permuted(np.tile(y, (2000, 75, 1)), axis=2).reshape(2000, 100, 3).mean(axis=2)
    errors = lfilter([0.3], [1, -0.7], batches)[:, 20:]
    found = from_moments(least_squares(np.ones(4), y, "half_mean", intercept=False), 0.3, 3, "reshuffle")
    close(found.noise_floor, np.mean(errors**2) / 2, 0.02)


def test_an_outlier_comes_only_once_in_a_reshuffled_epoch():
    x, y = np.append(10, np.linspace(1, 2, 39)), np.cos(np.arange(40))
    problem = least_squares(x, y, "half_mean", intercept=False)
    order = np.random.default_rng(0).permuted(np.tile(np.arange(40), (500, 12, 1)), axis=2).reshape(500, -1)
    for rate, tolerance in [(4e-3, 0.05), (0.05, 0.1)]:  # from second moments, and past the limit of fresh draws
        weights, gaps = np.full(500, best := x @ y / (x @ x)), []
        for rows in order.T:
            weights = weights - rate * x[rows] * (x[rows] * weights - y[rows])
            gaps.append(np.mean((weights - best) ** 2) * np.mean(x**2) / 2)
        close((found := predicted(problem, rate, 1, "reshuffle")).noise_floor, np.mean(gaps[320:]), tolerance)
    # With one parameter the steps commute, so every epoch multiplies the error alike.
    below, above = (abs(np.prod(1 - share * found.limit * x**2)) for share in (0.97, 1.03))
    assert below < 1 < above


def test_momentum_resonates_with_rows_in_order_only_within_bands():
    problem = least_squares([2, 2.1, 2.2, 2.3], [1, 3, 2, 5], "half_mean")
    options = {"steps": 2000, "batch_size": 1, "sampling": "in_order"}
    # By the product of an epoch's four steps, it is unstable from 0.0984 to 0.109 and from 0.307 to 0.642.
    for rate, is_stable in [(0.104, False), (0.2, True), (0.5, False), (0.67, True)]:
        run = descend(problem, optax.sgd, {"learning_rate": rate, "momentum": 0.99}, **options)
        found = predict(run)
        assert (run.loss < 1e6) == is_stable and (is_stable or found.excess >= 1)
        close(found.noise_floor, run.losses[-400:].mean() - problem.optimum.loss if is_stable else np.inf, 0.05)


def test_a_learning_rate_that_is_not_a_step_size_gets_only_the_excess():
    found = predict(descend(FOUR, lambda learning_rate: optax.sgd(learning_rate**2), {"learning_rate": 0.3}, steps=3))
    assert found.limit is None
    close(found.excess, 0.09 / 0.23951221326, 1e-8)


def test_a_logistic_floor_allows_for_the_loss_beyond_its_quadratic_part():
    problem = jaxgd.logistic(X[:60, :2], Y[:60] > 0, "mean")
    options = {
        "steps": 50_000,
        "batch_size": 1,
        "sampling": "independent",
        "every": 10,
        "init": problem.optimum.params,
    }
    run = descend(problem, gd(1.0), **options)
    close(predict(run).noise_floor, run.losses.mean() - problem.optimum.loss, 0.08)


def test_a_summed_loss_with_a_penalty_is_stepped_as_a_batch_sees_it():
    y, rate, penalty = np.array([1.0, 2, 6]), 0.01, 3
    problem = least_squares(np.ones(3), y, "sum", intercept=False, l2=penalty)
    found, of_batch, of_all = predicted(problem, rate, 2, "independent"), 2 * (2 + penalty), 2 * (3 + penalty)
    bias, variance = (
        4 * y.mean() / of_batch - 6 * y.mean() / of_all,
        8 * y.var() * rate / (of_batch * (2 - rate * of_batch)),
    )
    close([found.limit, found.noise_floor], [2 / of_batch, of_all * (bias**2 + variance) / 2], 1e-8)


def test_the_critical_batch_size_has_half_the_limit_of_all_the_rows():
    size = predicted(REGRESSION, 0.01, 1, "independent").critical_batch_size
    rate = 1 / np.linalg.eigvalsh(hessian := DESIGN.T @ DESIGN / 240)[-1]
    mean = np.eye(7) - rate * hessian
    spread = np.mean([np.kron(each, each) for each in DESIGN[:, None] * DESIGN[..., None] - hessian], axis=0)
    close(np.linalg.eigvalsh(np.kron(mean, mean) + rate**2 * spread / size)[-1], 1, 1e-8)


def test_without_matrices_the_answers_are_nearly_the_exact_ones(monkeypatch):
    exact = predicted(REGRESSION, 0.01, 1, "independent")
    monkeypatch.setattr(noise, "_MOST_PARAMETERS", 0)
    found = predicted.__wrapped__(REGRESSION, 0.01, 1, "independent")
    assert found.noise_floor != exact.noise_floor
    close(found.noise_floor, exact.noise_floor, 0.05)
    close(found.limit, exact.limit, 0.1)
    close(found.critical_batch_size, exact.critical_batch_size, 0.25)


def test_no_floor_is_given_where_there_is_none(monkeypatch):
    monkeypatch.setattr(simulation, "_MOST_STEPS", 0)
    assert from_moments(FOUR, 0.2, 1, "independent").noise_floor == math.inf
    assert "every step size" in from_moments(FOUR, 0.01, 1, "independent", 1.0).reason
    with_key = Problem(lambda w, y, *, key: jnp.mean((w - y) ** 2), 0.5, np.array([1.0, -1]))
    assert from_moments(with_key, 0.1, 1, "independent").noise_floor is None
    assert "sign" in predicted(FOUR, -0.1, 1, "independent").reason
    found = predict(descend(FOUR, optax.adamw, {"learning_rate": 0.1}, steps=50, batch_size=1, sampling="independent"))
    assert (found.kind, found.noise_floor) == ("frozen", None) and found.limit > 0


def test_explanations_give_the_limits_and_the_floor():
    def said(rate):
        return str(jaxgd.explain(descend(REGRESSION, gd(rate), steps=4000, batch_size=1, sampling="independent")))

    found = predicted(REGRESSION, 0.01, 1, "independent")
    assert f"noise floor {found.noise_floor:.2g} above" in said(0.01)
    assert f"limit of {found.limit:.3g} for the mean square" in said(1.15 * found.limit)
    assert f"limit of {found.divergence_limit:.3g}, at which a typical run" in (text := said(0.5))
    assert f"beyond about {found.critical_batch_size:.2g} rows" in text


def test_the_minibatches_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fewer = ["sweeps.stability.batch_size=[1, 4]", "sweeps.stability.learning_rate.num=32", "figures=false"]
    results = experiment.prepare(experiment.load("minibatches", fewer))()
    assert not results.notes and len(results.findings) == 3
    assert results.runs.pop("all_rows").status == "converged"
    gaps = [run.losses[2000:].mean() - REGRESSION.optimum.loss for run in results.runs.values()]
    close([results.explanations[name].prediction.noise_floor for name in results.runs], gaps, 0.2)
    assert gaps[0] > 3 * gaps[1] > 6 * gaps[2]

    table = results.sweeps["stability"]
    radius = predict(table)
    assert ((radius > 1) != ~(table["loss"] < 1e12)).sum() <= 2
    cell = radius["noise_floor"].sel(batch_size=1).isel(learning_rate=9)
    close(cell, from_moments(REGRESSION, cell["learning_rate"].item(), 1, "independent").noise_floor, 1e-8)
    legend = figures.phase(table, file="phase.svg").get_legend()
    assert {"predicted border", "mean-square border", "predicted noise floor"} <= {x.get_text() for x in legend.texts}
    (rule,) = figures.scene("gap", results.runs["one_row"], theory=True).content["rules"]
    assert rule["value"] == results.explanations["one_row"].prediction.noise_floor


def test_rmsprop_cycles_at_a_preconditioned_sharpness_of_two_over_its_step_size():
    settings = {"learning_rate": 0.02, "decay": 0.99, "eps": 1e-12, "eps_in_sqrt": False, "bias_correction": True}
    run = descend(jaxgd.quadratic([5]), optax.rmsprop, settings, steps=30_000)
    close(run.path["w"][-2:, 0] * np.sign(run.params["w"]), [-0.01, 0.01], 1e-6)
    found = curvature(run, samples=3, preconditioned=True)
    assert np.isnan(found.largest[0])  # before it has seen a gradient
    close([*found.largest[1:], found.limit, curvature(run, preconditioned=True).largest], np.full(4, 2 / 0.02), 1e-6)


@pytest.mark.parametrize("optimizer", [optax.adam(0.01), optax.adam(optax.linear_schedule(0.01, 0, 9, 100))])
def test_adams_preconditioner_is_the_published_one(optimizer):
    run = descend(jaxgd.quadratic([1, 25]), optimizer, steps=200, record="state")
    found, steps = curvature(run, samples=21, preconditioned=True), np.array([10, 20, 30])
    root = np.sqrt(run.history["state"]["[0].nu.w"][steps] / (1 - 0.999 ** steps[:, None])) + 1e-8
    sharpness = np.max([1, 25] / root, axis=1) / (1 - 0.9**steps)
    close(found.largest[1:4] / found.limit, sharpness * 0.01 / 38, 1e-5)


def test_a_steady_optimizer_has_no_preconditioner():
    run = descend(jaxgd.quadratic([1, 25]), optax.sgd, {"learning_rate": 0.01, "momentum": 0.5}, steps=10)
    found = curvature(run, preconditioned=True)
    close([*found.eigenvalues, found.limit], [25, 1, 300], 1e-8)
    with pytest.raises(InputError, match="give a run"):
        curvature(run.problem, preconditioned=True)


def test_adam_keeps_crossing_its_edge_of_stability(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = experiment.prepare(experiment.load("adam_edge_of_stability", ["steps=2500", "figures=false"]))()
    content = figures.scene("sharpness", results.runs, samples=26, preconditioned=True).content
    for run, line, rule in zip(results.runs.values(), content["lines"], content["rules"], strict=True):
        assert rule["label"].startswith("38/η")
        edge = line["values"] * run.settings["learning_rate"] / 38
        close(edge[14:], np.ones(12), 0.2)
        assert np.count_nonzero(np.diff(edge[10:] > 1)) >= 2
