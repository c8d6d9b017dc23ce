"""The status rule, against minima that NumPy and SciPy find."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special

import jaxgd
from jaxgd import Problem, descend, gd
from jaxgd.solvers.conjugate_gradients import Ending, conjugate_gradients

CENTRE = np.array([1.0, 2.0, 3.0])


def rotation(size, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size))).Q


def bowl(eigenvalues, centre):
    axes = rotation(len(centre))
    data = (axes @ np.diag(eigenvalues) @ axes.T, centre)
    return Problem(lambda p, data: (p - data[1]) @ data[0] @ (p - data[1]) / 2, centre + 1, data)


def cross_entropy(w, data):
    x, y, scale = data
    return scale * jnp.sum(jnp.logaddexp(0, (1 - 2 * y) * (x @ w)))


def check_converged_is_true(problem, optimum, dtype="float64"):
    """Runs are steered to the optimum at many speeds, so that some end near the rule's edge."""

    def steer(learning_rate):
        return optax.stateless(
            lambda _, params: jax.tree.map(lambda p: learning_rate * (optimum.astype(dtype) - p), params)
        )

    starts = optimum * (1 + np.random.default_rng(0).choice([-30, -2, 1, 100], size=(4, len(optimum))))
    settings = {"learning_rate": np.linspace(0.02, 0.09, 24), "init": list(starts)}
    table = jaxgd.sweep(problem, steer, settings, steps=200, dtype=dtype)
    params = next(table[name] for name in table if name.startswith("params")).values
    errors = np.max(np.abs(params / optimum - 1), axis=-1)
    converged = table["status"].values == "converged"
    assert errors[converged].max() < 1.05e-3
    assert converged[errors < 1e-4].all()


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
@pytest.mark.parametrize("condition", [1.0, 1e4, 1e8])
def test_converged_is_true_on_quadratics(condition, scale):
    eigenvalues = scale * np.geomspace(1, condition, 3)
    check_converged_is_true(jaxgd.quadratic(eigenvalues, optimum=CENTRE, rotation_seed=1), CENTRE)
    check_converged_is_true(bowl(eigenvalues, CENTRE), CENTRE)
    check_converged_is_true(bowl(eigenvalues, CENTRE), CENTRE, "float32")


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("condition", [1.0, 1e4, 1e8])
def test_converged_is_true_on_logistic_problems(condition, scale):
    random = np.random.default_rng(1)
    white, mixing = random.normal(size=(80, 3)), np.geomspace(1, condition**0.5, 3)[:, None] * rotation(3)
    x, y = white @ mixing, 1.0 * (white.sum(axis=1) + random.logistic(size=80) > 0)
    fitted = optimize.root(lambda w: white.T @ (special.expit(white @ w) - y), np.zeros(3), tol=1e-13).x
    optimum = np.linalg.solve(mixing, fitted)
    check_converged_is_true(jaxgd.logistic(x, y, "sum", intercept=False), optimum)
    check_converged_is_true(Problem(cross_entropy, np.zeros(3), (x, y, np.float64(scale))), optimum)


@pytest.mark.parametrize(
    ("loss", "start", "rate", "steps", "reason"),
    [
        (lambda p: p**2 / 2, 1.0, 0.5, 12, "at_minimum"),
        (lambda p: p**2 / 2, 1.0, 0.5, 9, "crawling"),
        (lambda p: p**2 / 2, 0.0, 0.5, 0, "at_minimum"),
        (lambda p: jnp.exp(p) - p, 1.0, 0.5, 12, "at_minimum"),
        (lambda p: (p - 0.1) ** 2 + (p - 0.2) ** 2 + (p + 0.3) ** 2, 1.0, 0.1, 200, "at_minimum"),
        (lambda p: (p - 1e-13) ** 2 / 2, 1.0, 0.5, 12, "crawling"),
        (lambda p: (p - 1) ** 4, 1.002, 0.1, 12, "crawling"),
        (lambda p: (p - 1) ** 4, 2.0, 0.24999, 12, "at_minimum"),
        (lambda p: (p - 1) ** 3, 1.0005, 0.1, 12, "crawling"),
        (lambda p: jnp.exp(2000 - p), 2001.0, 0.1, 12, "crawling"),
        (lambda p: (p[0] * p[1] - 1) ** 2, [2.0, 1.0], 0.05, 300, "flat_minimum"),
        (lambda p: (p[0] - 1) ** 2 + 1e-30 * p[1], [2.0, 1.0], 0.5, 50, "stalled"),
        (lambda p: p[0] ** 2 - p[1] ** 2, [1.0, 0.0], 0.1, 200, "saddle"),
        (lambda p: p**2, 1.0, 1e-20, 50, "stalled"),
        (lambda p: p**2, 1.0, 1.0, 50, "bouncing"),
        (lambda p: p**2, 1.0, 1.1, 50, "growing"),
        (lambda p: p**2, 1.0, 1e9, 50, "overflow"),
        (jnp.log, -1.0, 0.1, 5, "loss_not_finite"),
    ],
)
def test_reasons(loss, start, rate, steps, reason):
    assert descend(Problem(loss, np.array(start)), gd(rate), steps=steps).reason == reason


def test_a_run_thrown_to_where_constants_round_away_has_not_converged():
    # Beside x₃ of 1e32 the times are lost, so the model is a constant, and any x that makes it the mean is level.
    problem = jaxgd.suite("classic")["meyer"]
    starts = problem.init["x"] * (1 + 0.1 * np.random.default_rng(0).normal(size=(8, 3)))
    table = jaxgd.sweep(problem, "gd", {"learning_rate": 0.1}, points=[{"init": x} for x in starts], steps=2000)
    is_constant = np.isclose(table["loss"], 1417865504.9375, rtol=1e-9)
    assert set(table["reason"].values[is_constant]) == {"stalled"}
    run = jaxgd.replay(table.isel(point=int(np.argmax(is_constant))))
    assert not any(words in str(jaxgd.explain(run)) for words in ("the minimum has", "equally good"))


def test_a_curved_narrow_valley_needs_a_second_newton_step():
    # One Newton step from here finds x, and hardly moves y.
    problem = Problem(
        lambda p: 1e8 * (p[0] - 1) ** 2 + (p[1] - 1) ** 2 + 1e7 * (p[0] - 1) ** 3 * (p[1] - 1), np.ones(2)
    )
    assert descend(problem, gd(0.0), steps=1, init=[1.0006, 1.0022]).status == "slow"


def test_float32_does_not_pass_off_a_long_valley_as_flat():
    assert descend(bowl([1, 0.5, 1e-6], CENTRE), gd(1.0), steps=200, dtype="float32").status == "slow"


@pytest.mark.parametrize("axes", [np.eye(3), rotation(3)])
def test_a_slope_to_infinity_is_no_flat_minimum(axes):
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(size=(60, 2)), np.arange(60) < 10])
    y = np.maximum(x[:, 2], x[:, 0] + random.normal(size=60) > 0)
    problem = Problem(cross_entropy, np.zeros(3), (x @ axes, y, np.float64(1)))
    for far in (50, 1e4):
        assert descend(problem, gd(0.05), steps=500, init=axes.T @ [0, 0, far]).status == "slow"


@pytest.mark.parametrize("condition", [1e4, 1e8])
def test_a_stable_run_is_not_called_diverged(condition):
    rates, momenta = np.linspace(0.01, 4, 80) / condition, 1 - np.geomspace(1e-4, 1, 80)
    is_stable = rates[:, None] * condition < 2 + 2 * momenta
    problem = jaxgd.quadratic([1, condition], rotation_seed=1)
    for steps in (5, 9, 20, 500, 2000):
        table = jaxgd.sweep(problem, optax.sgd, {"learning_rate": rates, "momentum": momenta}, steps=steps)
        assert not np.any((table["status"] == "diverged") & is_stable)
    assert np.mean((table["status"] == "diverged") == ~is_stable) > 0.999


def test_tuned_momentum_survives_its_transient():
    tuned = {"learning_rate": 4 / 10_001**2, "momentum": (9_999 / 10_001) ** 2}
    runs = [descend(jaxgd.quadratic([1, 1e8]), optax.sgd, tuned, steps=steps) for steps in (100, 5000, 150_000)]
    assert runs[1].loss > 1e7 * runs[1].losses[0]
    assert [run.status for run in runs] == ["oscillating", "oscillating", "converged"]


@pytest.mark.parametrize(
    ("first", "start", "steepest", "steps", "reason"),
    [
        (1, 0, 2000, 30_000, "at_minimum"),
        (1, 0, 2000, 3000, "crawling"),
        (-1, 1, 5, 100, "saddle"),
        (0, 0, 5, 100, "no_gradient"),
        (1e-24, 0, 1, 20, "crawling"),
    ],
)
def test_over_a_thousand_parameters(first, start, steepest, steps, reason):
    eigenvalues = np.append(first, np.geomspace(1, steepest, 1200))
    problem = Problem(lambda p, data: jnp.sum(data * (p - 1) ** 2) / 2, np.append(start, np.zeros(1200)), eigenvalues)
    assert descend(problem, gd(0.9 / steepest), steps=steps, every=steps).reason == reason


def test_a_run_that_drifts_along_a_valley_of_minima_has_converged():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(40, 3)), random.normal(size=40)
    x = np.column_stack([x, x[:, 0] + 0.3 * x[:, 1]])
    problem = jaxgd.Problem(lambda w: jnp.mean((x @ w - y) ** 2), np.linalg.lstsq(x, y)[0])
    table = jaxgd.sweep(problem, "amsgrad", {"learning_rate": np.geomspace(1e-3, 1, 300)}, steps=3000, tolerance=1e-8)
    assert set(table["status"].values) == {"converged"}
    table = jaxgd.sweep(problem, "amsgrad", {"learning_rate": np.geomspace(1e-3, 1, 300)}, steps=3000)
    assert set(table["status"].values) == {"converged"}


@pytest.mark.parametrize("shape", [(3000, 60), (200_000, 3)])
def test_reading_the_optimum_changes_neither_the_reason_nor_the_explanation(shape):
    x = np.random.default_rng(0).normal(size=shape)
    problem = jaxgd.logistic(x, x.sum(axis=1) > 0)
    before = descend(problem, gd(0.1), steps=20)
    text = str(jaxgd.explain(before))
    assert problem.optimum is None
    after = descend(problem, gd(0.1), steps=20)
    assert (before.reason, after.reason) == ("no_minimum", "no_minimum")
    assert "separable" in text and str(jaxgd.explain(after)) == text


@pytest.mark.parametrize("case", ["noisy", "separable", "one flipped", "collinear", "rare, one class", "rare, both"])
@pytest.mark.parametrize("model", [jaxgd.logistic, jaxgd.softmax])
def test_a_sample_decides_separability_as_the_whole_table_does(model, case):
    random = np.random.default_rng(0)
    x = random.normal(size=(8000, 3))
    noise = 0 if case in ("separable", "one flipped") else random.logistic(size=len(x))
    y = np.digitize(x[:, 0] + x[:, 1] + noise, [0] if model is jaxgd.logistic else [-1, 1])
    if case == "one flipped":
        y[np.argsort(x[:, 0] + x[:, 1])[[99, -99]]] = y.max(), 0
    elif case == "collinear":
        x[:, 2] = 2 * x[:, 0]
    elif case.startswith("rare"):
        x[:, 2] = 0
        x[1:4, 2], y[1:4] = 1, 0 if case == "rare, one class" else [0, 1, y.max()]
    assert model(x, y).is_separable == (model(x, y).optimum is None) == (case in ("separable", "rare, one class"))


def test_conjugate_gradients_ends_each_system_in_its_own_way():
    axes, targets = rotation(6), np.random.default_rng(0).normal(size=(6, 4)) * [1e-200, 1, 1, 0]
    spectra = [np.arange(1.0, 7), np.full(6, 1e-3), -np.arange(1.0, 7), np.ones(6)]
    matrices = np.array([axes * spectrum @ axes.T for spectrum in spectra])

    def product(vectors, systems):
        return np.einsum("rij,jr->ir", matrices[systems], vectors)

    solutions, endings = conjugate_gradients(product, targets, iterations=20, tolerance=1e-12, longest=100)
    assert endings.tolist() == [Ending.solved, Ending.too_long, Ending.curves_down, Ending.solved]
    chex.assert_trees_all_close(solutions[:, 0], np.linalg.solve(matrices[0], targets[:, 0]), rtol=1e-9, atol=0)
