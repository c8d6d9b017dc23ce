"""Each cause that an expert would name is named, nothing false is said, and the first advice works."""

import re
import shlex
from functools import cache
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from commands import as_json, empty_folder  # noqa: F401
from commands import jaxgd as command
from sklearn.datasets import load_digits

import jaxgd
from jaxgd import Problem, descend, experiment, explain, gd, least_squares, network
from jaxgd.analysis import follow, trials
from jaxgd.analysis.wording import number

LINE = np.linspace(-3, 3, 60)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def says(run, *phrases, never=()):
    """The explanation, which has all the phrases and none of the others."""
    found = explain(run)
    assert [each for each in phrases if each not in str(found)] == [], str(found)
    assert [each for each in never if each in str(found)] == [], str(found)
    return found


@cache
def digits():
    x, y = load_digits(return_X_y=True)
    return network(x / 16, y, hidden=[32], activation="relu", classify=True)


def own_network(activation, init, x, y, last=lambda z: z):
    def loss(layers, data):
        values = data[0]
        for w, b in layers[:-1]:
            values = activation(values @ w + b)
        return jnp.mean((last(values @ layers[-1][0] + layers[-1][1])[:, 0] - data[1]) ** 2)

    return Problem(loss, [(w, np.zeros(w.shape[1])) for w in init], (x[:, None], y))


def test_minibatches_that_crawl_are_not_blamed_on_noise():
    x = np.array([0.0, 9, 10])
    problem = least_squares(np.column_stack([x, x**2]), [0, 1, -1], "half_mean").standardised()
    run = descend(problem, gd(0.01), steps=3000, batch_size=1)
    found = says(run, "crawls", "condition number is 505", "(9.0438, -9.1541)", never=["decay", "pulls its own way"])
    assert run.status == "slow" and follow(run, found.advice[0]).status == "converged"


def test_noiseless_minibatches_are_told_to_carry_on():
    x = normal(1024, 50)
    run = descend(least_squares(x, x @ normal(50, seed=1), "half_mean"), gd(0.004), steps=2000, batch_size=1)
    says(run, "falls steadily", "Carry on", never=["decay", "pulls its own way"])
    assert run.status == "slow"


@pytest.mark.parametrize("batch_size", [None, 8])
def test_a_loss_that_broadcasts_its_rows(batch_size):
    data = LINE[:, None], 3 * LINE + 1
    slip = Problem(lambda w, data: jnp.mean((data[0] @ w - data[1]) ** 2), np.ones((1, 1)), data)
    says(descend(slip, gd(0.1), steps=100, batch_size=batch_size), "60 × 60", "probably a slip")


@pytest.mark.parametrize(
    ("loss", "is_slip"),
    [
        (lambda w: jnp.mean((LINE - w * LINE[:, None]) ** 2), True),
        (lambda w: jnp.mean(jnp.logaddexp(0, w * LINE[:, None] - w * LINE)), False),  # a ranking loss
        (lambda w: jnp.mean((w * jnp.exp(-((LINE[:, None] - LINE) ** 2)).sum(1) - LINE) ** 2), False),  # a kernel
    ],
)
def test_pairs_of_rows_may_be_meant(loss, is_slip):
    assert ("broadcasts" in str(explain(descend(Problem(loss, 1.0), gd(0.001), steps=0)))) == is_slip


@pytest.mark.parametrize(
    ("sigmoid", "start", "dtype"),
    [
        (jax.nn.sigmoid, 1.0, "float64"),
        (lambda z: 1 / (1 + jnp.exp(-z)), 0.25, "float32"),  # finite in float64
        (jax.nn.sigmoid, 0.0, "float64"),  # finite at the start
    ],
)
def test_zero_times_the_log_of_zero(sigmoid, start, dtype):
    x, y = np.array([30.0, 45, 60, 90]), np.array([0.0, 0, 1, 1])

    def loss(w):
        return jnp.mean(-y * jnp.log(sigmoid(w * x)) - (1 - y) * jnp.log(1 - sigmoid(w * x)))

    run = descend(Problem(loss, start), gd(0.1), steps=20, dtype=dtype)
    says(run, "rounded to 1", "0·log 0", "log_sigmoid", never=["Choose an init"])


@pytest.mark.parametrize("relu", [jax.nn.relu, lambda z: jnp.maximum(0, z), lambda z: jnp.where(z > 0, z, 0)])
def test_a_dead_output_unit(relu):
    init = abs(normal(1, 4)), abs(normal(4, 2)), -np.ones((2, 1))
    run = descend(own_network(relu, init, LINE + 3, 2 * LINE + 5, last=relu), gd(0.05), steps=100)
    says(run, "The output unit is dead", never=["plateau", "kink"])


def test_a_hot_network_collapses_and_a_lower_step_trains_it():
    problem = network(LINE, np.sin(2 * LINE), hidden=[8], activation="relu")
    run = descend(problem, "adam", {"learning_rate": 10}, steps=500)
    found = says(run, "collapsed to a constant", "ReLU units are dead", never=["equally good"])
    assert found.advice[0].action == "lower_step" and follow(run, found.advice[0]).loss < 0.5 * run.loss


@pytest.mark.parametrize(
    ("optimizer", "settings", "options", "phrase", "action"),
    [
        ("adam", {"learning_rate": 1}, {"batch_size": 64}, "too hot", "lower_step"),
        (optax.adam(1e-6), None, {"batch_size": 64, "dtype": "float32"}, "too cold", "raise_step"),
        ("gd", {"learning_rate": 10}, {}, "collapsed to a constant", "lower_step"),
    ],
)
def test_the_first_advice_trains_a_classifier(optimizer, settings, options, phrase, action):
    run = descend(digits(), optimizer, settings, steps=300, metrics="accuracy", **options)
    advice = says(run, phrase, never=["noise"]).advice[0]
    assert advice.action == action and follow(run, advice).metrics["accuracy"] > 0.95


@pytest.mark.parametrize(("budget", "phrase"), [(2e8, "That did best in trials of"), (1e3, "step size to 1e-5.\n")])
def test_trials_shrink_to_their_budget(budget, phrase, monkeypatch):
    monkeypatch.setattr(trials, "_BUDGET", budget)
    run = descend(digits(), "adam", {"learning_rate": 1e-6}, steps=200, batch_size=64)
    assert follow(run, says(run, phrase).advice[0]).loss < run.loss


@pytest.mark.parametrize("is_own", [False, True])
def test_units_saturated_by_unscaled_years(is_own):
    years, y = 2000 + 5 * LINE, np.sin(LINE)
    problem = own_network(jax.nn.sigmoid, [normal(1, 8), normal(8, 1)], years, y) if is_own else network(years, y)
    run = descend(problem, "adam", {"learning_rate": 0.01}, steps=300)
    advice = says(run, "saturated", "x is unscaled", never=["no finite optimum"]).advice[0]
    assert advice.action == "standardise" and follow(run, advice).loss < 0.05 * run.loss


@pytest.mark.parametrize("targets", [1000 + 20 * np.sin(LINE), 1e-4 * np.sin(LINE)])
def test_unscaled_targets(targets):
    run = descend(network(LINE, targets), "adam", {"learning_rate": 0.01}, steps=3000)
    found = says(run, "The targets are unscaled", f"typical size is {number(np.mean(targets**2) ** 0.5, 2)}")
    assert not ("too hot" in str(found) and found.advice[0].action == "raise_step")


def test_a_straight_through_estimator_still_gets_advice():
    def binary(z):
        return jnp.tanh(z) + jax.lax.stop_gradient(jnp.sign(z) - jnp.tanh(z))

    run = descend(own_network(binary, [normal(1, 8), normal(8, 1)], LINE, np.sin(LINE)), gd(1e-6), steps=100)
    assert follow(run, says(run, "The gradient disagrees").advice[0]).loss < 0.5 * run.loss


def test_a_factorisation_from_zero_and_from_random_values():
    matrix, zeros = normal(4, 1) * normal(3, seed=1), {"u": np.zeros((4, 1)), "v": np.zeros(3)}
    problem = Problem(lambda p: jnp.mean((p["u"] * p["v"] - matrix) ** 2), zeros)
    says(descend(problem, gd(0.1), steps=50), "saddle", "random values")
    run = descend(problem, gd(0.1), steps=50, init={"u": normal(4, 1, seed=2), "v": normal(3, seed=3)})
    says(run, "equally good", never=["the minimum has"])


def test_adam_leaves_a_minimum_when_its_second_moment_has_decayed():
    problem = least_squares(normal(64, 1000), normal(64, seed=1))
    run = descend(problem, "adam", {"learning_rate": 1e-3}, steps=6000, dtype="float32")
    low = np.argmax(run.losses < 1e-9)
    step = run.path_steps[low + np.argmax(run.losses[low:])]
    says(run, f"spiked at step {step:,}", "all but converged", "second moment decayed", never=["times the limit"])


def test_a_spike_is_found_at_its_step():
    kick = optax.sgd(lambda step: jnp.where(step == 300, 300.0, 0.05))
    run = descend(network(LINE, np.sin(LINE)), kick, steps=400)
    says(run, f"spiked at step {np.argmax(run.losses[300:]) + 300}", never=["second moment"])


@pytest.mark.parametrize("is_function", [False, True])
def test_overfitting(is_function):
    x = normal(80, 10)
    y = x[:, 0] + normal(80, seed=1)
    held_out = network(x[40:], y[40:])
    metrics = {"val_loss": (lambda params: held_out(params)) if is_function else held_out}
    run = descend(network(x[:40], y[:40]), "adam", {"learning_rate": 0.01}, steps=300, metrics=metrics)
    found = says(run, "It overfits: val_loss", f"at step {np.argmin(run.history['val_loss'])}")
    assert ("training rows" in str(found)) != is_function
    assert follow(run, found.advice[0]).metrics["val_loss"] < 0.9 * run.metrics["val_loss"]


def test_a_model_that_generalises_is_not_said_to_overfit_whatever_the_reduction():
    x = normal(400, 3)
    y = x.sum(axis=1) + 0.3 * normal(400, seed=1)
    metrics = {"test": least_squares(x[50:], y[50:], "sum")}
    says(descend(least_squares(x[:50], y[:50], "sum"), gd(0.005), steps=200, metrics=metrics), never=["overfits"])


@pytest.mark.parametrize(
    ("loss", "start", "optimizer", "phrases", "never"),
    [
        (lambda x: x**4 - 3 * x**2 + x, 2.0, gd(0.2), ["at the start is 42", "limit there is 0.048"], ["0.935"]),
        (lambda x: jnp.sqrt(1 + x**2), 1.0, gd(1e6), ["Lower the step size", "it converged"], ["more steps"]),
        (lambda x: jnp.cos(x) - 1, 0.001, gd(0.01), ["leaving a maximum"], ["diverged"]),
        (lambda x: 1 - jnp.exp(-(x**2)), 10.0, gd(0.1), ["plateau"], ["no finite optimum"]),
        (lambda x: -x, 1.0, gd(0.1), ["without bound", "no minimum"], ["\n"]),
        (lambda x: -jnp.log(x), 1.0, gd(0.1), ["without bound"], ["\n", "curvature"]),
        (lambda x: x**3, 1.0, gd(0.01), ["without bound"], ["\n", "the minimum has"]),
        (lambda p: (p[1] - 1) ** 2 - p[0], np.zeros(2), optax.adam(0.1), ["without bound"], ["\n"]),
        (lambda x: x**3 - 3 * x, 2.0, gd(1e-4), ["the minimum has 1"], ["without bound"]),
        (lambda x: 1e-12 * x**2 - x, 0.0, gd(0.1), ["the minimum has 5e11"], ["without bound"]),
        (lambda p: p["x"] ** 3 + (p["y"] - 5) ** 2, {"x": 0.0, "y": 0.0}, gd(0.1), ["no gradient reaches x."], []),
        (lambda p: -(p[0] ** 4) + (p[1] - 5) ** 2, np.zeros(2), gd(0.1), ["no gradient reaches params[0]."], []),
        (lambda x: x @ x, np.ones(2), optax.scale(0.01), ["goes uphill", "Reverse the sign"], ["of this sign"]),
        (lambda x: (x - 3) ** 2, 0.0, optax.stateless(lambda g, _: -0.1 * (g + 1)), ["disagrees"], ["rounding"]),
        (lambda x: (x - 3) ** 2, 1.0, optax.stateless(lambda _, x: 0.3 - 0.2 * x), ["disagrees"], ["rounding"]),
        (lambda x: x * jax.lax.stop_gradient(x), 1.0, gd(0.001), ["The gradient disagrees with the loss"], []),
    ],
)
def test_small_functions(loss, start, optimizer, phrases, never):
    says(descend(Problem(loss, start), optimizer, steps=400), *phrases, never=never)


def test_the_slip_of_sign_has_no_minimum():
    results = experiment.prepare(experiment.load("sigmoid_sign_slip", ["figures=false"]))()
    assert (results.explanations["slipped"].degeneracy, results.explanations["slipped"].advice) == ("unbounded", ())


def test_adam_rings():
    run = descend(Problem(lambda p: p[0] ** 2 + 10 * p[1] ** 2, np.array([-4, 1.5])), optax.adam(0.3), steps=60)
    says(run, "overshoots and rings", "ten times the step size was worse", never=["crawls", "Raise"])


def test_rounding_stops_a_fit_with_large_residuals():
    """As on NIST's Wampler5, the residuals are large and orthogonal to a polynomial."""
    x = np.arange(21.0)[:, None] ** np.arange(6)
    residuals = 2e7 * (-1.0) ** np.arange(21)
    y = x.sum(axis=1) + residuals - x @ np.linalg.lstsq(x, residuals)[0]
    fit = jaxgd.fit(x[:, 1:], y)
    assert fit.status != "converged" and "rounding" in fit.explanation.sentences[0]
    assert "plateau" not in str(fit.explanation)


def test_predict_and_explain_give_one_answer():
    run = descend(network(LINE, np.sin(2 * LINE), hidden=[16, 16]), "adam", {"learning_rate": 3e-3}, steps=2000)
    assert jaxgd.predict(run) == explain(run).prediction
    assert 1e-3 < jaxgd.predict(run).limit < 1e-2  # Adam ends at the edge of stability


@pytest.mark.parametrize(
    ("own", "earlier", "actions"),
    [
        ('optimizer = "gd"', ["--set", "learning_rate=1e-7"], {"standardise", "momentum", "raise_step"}),
        ('optimizer = "adam"\nb1 = 0.8\nbatch_size = 2\nchain.clip.max_delta = 9', [], {"standardise", "momentum"}),
        ('optimizer = "sign_sgd"\ndtype = "float32"', ["--set", "problem.x=[1, 0, -1, 2, -2]"], {"gd", "decay"}),
    ],
)
def test_pasted_flags_give_what_follow_gives(own, earlier, actions):
    Path("it.toml").write_text(f"""
        figures = false
        steps = 200
        learning_rate = 0.3
        init = {{ b = -12, w = 1 }}
        problem = {{ kind = "least_squares", x = [33, 20, 2, 6, 60], y = [64, 39, 3, 7, 159] }}
        [runs."my run.1"]
        {own}
    """)
    run = experiment.prepare(experiment.load("it.toml", earlier[1:]))().runs["my run.1"]
    found, printed = as_json("run", "it.toml", *earlier), command("run", "it.toml", *earlier).stdout
    shown = found["runs"]["my run.1"]["explanation"]["advice"]
    assert actions <= {each["action"] for each in shown}
    for each, advice in zip(shown, explain(run).advice, strict=True):
        assert each["paste"] in printed and each["paste"].replace("'", "&#39;") in Path(found["report"]).read_text()
        overrides = [*earlier, *shlex.split(each["paste"])][1::2]
        after = experiment.prepare(experiment.load("it.toml", overrides))().runs["my run.1"]
        chex.assert_trees_all_close(after.params, follow(run, advice).params, rtol=1e-12)


def test_dead_gelu_units_inside_a_scan():
    def loss(p):
        hidden, _ = jax.lax.scan(lambda x, each: (jax.nn.gelu(x @ each[0] + each[1]), None), normal(20, 4), p[:2])
        return jnp.mean((hidden @ p[2] + p[3] - LINE[:20]) ** 2)

    init = normal(2, 4, 4), np.array([[0.0] * 4, [-50] * 4]), np.ones(4), 0.0
    says(descend(Problem(loss, init), gd(0.1), steps=50), "collapsed", "4 of 4 GELU units are dead")


@pytest.mark.parametrize("is_closed_over", [False, True])
def test_an_autoencoder_saturated_by_offset_inputs(is_closed_over):
    def loss(p, x):
        return jnp.mean((jnp.tanh(x @ p[0]) @ p[1] + p[2] - x) ** 2)

    x, init = 500 + normal(60, 2) @ normal(2, 4, seed=1), (normal(4, 3) / 2, normal(3, 4) / 2, np.zeros(4))
    problem = Problem(lambda p: loss(p, x), init) if is_closed_over else Problem(loss, init, x)
    run = descend(problem, gd(0.1), steps=300)
    found = says(run, "collapsed", "saturated", "x is unscaled", never=["smaller weights"])
    if is_closed_over:
        assert "a mean of 0" in str(found) and not found.advice  # no step size gains anything
    else:
        assert follow(run, found.advice[0]).loss < 0.05  # of a variance of 1


def test_a_step_outside_the_domain_is_not_told_as_the_end():
    def loss(p):
        return jnp.log(p[1]) + (0.0025 + (0.1 - p[0]) ** 2) / (2 * p[1] ** 2)

    run = descend(Problem(loss, np.array([0.0, 1])), gd(0.1), steps=100)
    step = np.argmax(np.isnan(run.losses))
    says(run, f"Step {step} threw it to where the loss is not defined", "times the limit", never=["takes log"])


def test_a_gap_far_from_the_origin_is_shown_with_enough_digits():
    run = descend(Problem(lambda p: (p - 100_000.3) ** 2, 1e5), gd(1e-4), steps=20, dtype="float32")
    says(run, "at 100000 where the minimum has 100000.3")


def test_the_advice_of_a_fit_can_be_pasted_into_it():
    x = np.column_stack([500 + LINE, normal(60)])
    options = {"standardise": False, "learning_rate": 1e-9, "steps": 20}
    advice = {each.action: each for each in jaxgd.fit(x, LINE, **options).explanation.advice}
    assert jaxgd.fit(x, LINE, **options | eval(f"dict({advice['standardise'].paste})")).status == "converged"
    Path("apart.csv").write_text("x,y\n1,no\n2,no\n3,yes\n4,yes\n")
    flags = re.search(r"^ +(--l2 \S+)$", command("fit", "apart.csv", "--no-report").stdout, re.MULTILINE)[1]
    assert as_json("fit", "apart.csv", "--no-report", *flags.split())["status"] == "converged"
