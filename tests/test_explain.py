"""Explanations say what happened, and their advice works when it is followed."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgd
from jaxgd import Problem, descend, explain, gd
from jaxgd.analysis import follow

LESSON = jaxgd.least_squares(
    [338, 333, 328, 207, 226, 25, 179, 60, 208, 606], [640, 633, 619, 393, 428, 27, 193, 66, 226, 1591], "sum"
)
START = {"b": -120, "w": -4}
X = np.random.default_rng(0).normal(size=(40, 2))
MARKED = np.column_stack([X[:, 0], np.arange(40) < 8])
BOWL = jaxgd.quadratic([1, 100])
LASSO = Problem(lambda w: jnp.sum((w - jnp.array([3, 0.2])) ** 2 + jnp.abs(w)), np.ones(2))
PARTLY = np.maximum(MARKED[:, 1], X[:, 1] > 0)


def own_logistic(x, y):
    return Problem(lambda w: jnp.sum(jnp.logaddexp(0, (1 - 2 * y) * (x @ w))), np.zeros(2))


def followed(run, most_steps=2e6):
    """The actions advised, each of which must do what it says."""
    explanation = explain(run)
    assert json.loads(json.dumps(explanation.as_dict(), allow_nan=False))["text"] == str(explanation)
    for advice in (advice for advice in explanation.advice if advice.steps <= most_steps):
        after = follow(run, advice)
        np.testing.assert_array_equal(eval(advice.paste, {"run": run}).losses, after.losses)
        if advice.expects == "converged":
            assert after.status == "converged", advice
        elif advice.expects == "lower_loss":
            assert after.loss < np.nan_to_num(run.loss, nan=np.inf), advice
        elif advice.expects == "single_minimum":
            assert after.problem.solution.degeneracy is None, advice
    return {advice.action for advice in explanation.advice}


@pytest.mark.parametrize(
    ("rate", "phrases"),
    [
        (1e-7, ["condition number is 3.1e5", "about 12,000,000 more steps", "b at -123.69"]),
        (1e-6, ["zig-zags across the valley", "w goes from -4 to 7.31"]),
        (1e-5, ["1e-5 is 8.7 times the limit of 1.145e-6"]),
    ],
)
def test_lesson_one(rate, phrases):
    run = descend(LESSON, gd(rate), steps=100_000, init=START)
    assert [phrase for phrase in phrases if phrase not in str(explain(run))] == []
    assert followed(run) >= {"standardise", "momentum", "adagrad"}
    assert explain(run).advice[0].steps < run.steps and explain(run).advice[0].expects == "converged"


@pytest.mark.parametrize("seed", range(6))
def test_advice_works_on_random_problems(seed):
    random = np.random.default_rng(seed)
    white = random.normal(size=(50, 3))
    x, signal = (white + random.normal(size=3)) * 10 ** random.uniform(-1, 1.5, 3), white.sum(axis=1)
    y = signal + 2 * random.logistic(size=50)
    problem = jaxgd.logistic(x, y > 0) if seed % 2 else jaxgd.least_squares(x, y * 10 ** random.uniform(-4, 4))
    rate = [0.01, 1.0, 30.0][seed % 3] / jaxgd.curvature(problem).largest
    assert followed(descend(problem, gd(rate), steps=100), 2e5)


@pytest.mark.parametrize(
    ("problem", "degeneracy", "phrase"),
    [
        (jaxgd.logistic(X, X[:, 0] > 0), "separable", "are separable"),
        (jaxgd.logistic(MARKED, PARTLY), "partly_separable", "partly separable"),
        (jaxgd.least_squares(X[:, [0, 0]], X[:, 1]), "collinear", "collinear"),
        (jaxgd.least_squares(X[:2], [1, 2]), "underdetermined", "more columns than rows"),
        (Problem(lambda p: (p[0] + p[1] - 1) ** 2, np.zeros(2)), "flat", "equally good"),
        (own_logistic(X, 1.0 * (X[:, 0] > 0)), "endless", "no finite optimum"),
        (own_logistic(MARKED @ [[1, 1], [-1, 1]], PARTLY), "endless", "no finite optimum"),
    ],
)
def test_no_single_answer_is_named(problem, degeneracy, phrase):
    run = descend(problem, gd(0.02), steps=100)
    assert explain(run).degeneracy == degeneracy
    assert phrase in str(explain(run))
    assert ("penalty" in followed(run)) == (problem.kind != "custom")


@pytest.mark.parametrize(
    ("problem", "optimizer", "options", "phrase", "action"),
    [
        (jaxgd.saddle(), gd(0.1), {"init": {"y": 0}}, "at a saddle", "nudge"),
        (jaxgd.saddle(), gd(0.1), {}, "without bound", None),
        (LESSON, gd(1e-9), {"init": {"b": -120, "w": 2.4724}, "dtype": "float32"}, "float32 rounding", "float64"),
        (jaxgd.least_squares(X[:, 0], X[:, 1]), gd(0.1), {"batch_size": 2, "init": 9}, "minibatch of 2 pulls", "decay"),
        (LESSON, gd(1e-4), {"batch_size": 2}, "its own curvature", "lower_step"),
        (LESSON, gd(-1e-7), {}, "goes uphill", "reverse_step"),
        (jaxgd.quadratic([1, 2]), optax.adamw(0.01), {"init": 9}, "shrinks the parameters", "gd"),
        (jaxgd.rosenbrock(), gd(0.01), {}, "5 times the limit", "lower_step"),
        (jaxgd.quadratic([1, 2]), optax.sign_sgd, {"settings": {"learning_rate": 0.3}}, "no prediction", "decay"),
        (Problem(lambda p: p**4, 1.0), gd(0.1), {}, "curvature vanishes", "carry_on"),
        (Problem(lambda p: jnp.maximum(p, 0), -1.0), gd(0.1), {}, "plateau", None),
        (Problem(jnp.log, -1.0), gd(0.1), {}, "at the start", None),
        (Problem(jnp.sqrt, 1.0), gd(0.1), {}, "takes sqrt of -0.332", "lower_step"),
        (Problem(jnp.linalg.norm, np.zeros(2)), gd(0.1), {}, "gradient there is not finite", None),
        (LASSO, gd(0.01), {}, "has a kink", "decay"),
        (BOWL, "adam", {"settings": {"learning_rate": 1e-5}}, "because the step size is now only", "raise_step"),
        (BOWL, "sgd", {"settings": {"learning_rate": 1e-3, "momentum": 1}}, "never die down", "momentum"),
        (BOWL, optax.chain(optax.clip(1e-3), optax.sgd(0.01)), {}, "clips its step", "momentum"),
        (
            jaxgd.rosenbrock(),
            optax.sgd(optax.cosine_decay_schedule(1e-3, 400)),
            {},
            "would change nothing",
            "raise_step",
        ),
        (LESSON, gd(1e-10), {"batch_size": 5}, "too cold", "raise_step"),
        (
            Problem(lambda p: (p[0] * p[1] - 1) ** 2 + p @ p / 9, np.full(2, 1e-9)),
            gd(0.01),
            {},
            "leaving a saddle",
            "carry_on",
        ),
        (jaxgd.himmelblau(), gd(0.01), {}, "local", None),
    ],
)
def test_other_endings(problem, optimizer, options, phrase, action):
    run = descend(problem, optimizer, steps=400, **options)
    assert phrase in str(explain(run))
    actions = followed(run, 1000)
    assert action in actions if action else not actions


def test_a_unique_minimum_is_not_called_flat_when_rounding_hides_its_curvature():
    x = np.linspace(-9, -3, 80)
    problem = jaxgd.least_squares(x[:, None] ** np.arange(1, 11), np.sin(x))
    assert problem.solution.degeneracy is None and jaxgd.curvature(problem).smallest == 0
    found = explain(descend(problem, gd(1e-20), steps=100))
    assert (found.degeneracy, found.prediction.steps_needed) == (None, None)
    assert "only one minimum" in str(found)
    assert "converged" not in [advice.expects for advice in found.advice]


@pytest.mark.parametrize("model", [jaxgd.logistic, jaxgd.softmax])
def test_the_advised_penalty_keeps_separable_classes_apart_in_any_units(model):
    x, y = X * [0.01, 1000] + [0, 5000], X[:, 0] > 0
    penalty = explain(descend(model(x, y), gd(1e-9), steps=10)).advice[0].settings["problem.l2"]
    best = model(x, y, l2=penalty).optimum.params
    assert np.mean((np.ravel(best["b"] + x @ best["w"]) > 0) == y) >= 0.95


def test_more_steps_are_counted_from_where_the_run_stands():
    run = descend(jaxgd.logistic(X, X[:, 0] + X[::-1, 1] > 0), gd(0.5), steps=60, init=2)
    found = explain(run)
    total = next(advice.steps for advice in found.advice if advice.action == "more_steps")
    assert found.prediction.steps_needed < total - run.steps < 4 * found.prediction.steps_needed
    assert "more_steps" in followed(run)


def test_a_schedule_that_ends_where_it_began_is_not_taken_for_a_constant():
    schedule = optax.warmup_cosine_decay_schedule(1e-4, 0.01, 50, 400, 1e-4)
    found = jaxgd.predict(descend(BOWL, optax.sgd(schedule), steps=100))
    assert (found.kind, found.excess) == ("frozen", pytest.approx(float(schedule(100)) * 100 / 2, rel=1e-4))


def test_a_run_that_rounding_stopped_is_promised_no_further_progress():
    run = descend(jaxgd.quadratic([1, 100], optimum=3), gd(0.01), steps=1500, tolerance=1e-7, dtype="float32")
    assert run.reason == "stalled" and "more steps" not in str(explain(run))
    assert "float64" in followed(run)


def test_a_run_whose_optimizer_was_edited_is_explained_without_a_prediction():
    rate = [1e-3]
    run = descend(BOWL, optax.stateless(lambda gradients, _: optax.tree.scale(-rate[0], gradients)), steps=10)
    assert explain(run).prediction.kind == "linear"
    rate[0] = 1.0
    assert explain(run).prediction.kind == "none"
    assert "has been edited since" in str(explain(run))


@pytest.mark.parametrize("size", [2, 1100])
def test_a_loss_with_no_second_derivative_is_left_unconfirmed(size):
    @jax.custom_vjp
    def loss(p):
        return jnp.sum((p - 1) ** 2)

    @jax.custom_jvp
    def slope(p):
        return 2 * (p - 1)

    @slope.defjvp
    def no_derivative(primals, tangents):
        raise NotImplementedError("as JAX says of an operation with no rule")

    loss.defvjp(lambda p: (loss(p), p), lambda p, g: (g * slope(p),))
    run = descend(Problem(loss, np.zeros(size)), gd(0.1), steps=50)
    assert (run.status, explain(run).numbers["largest"]) == ("slow", None)
    assert "no prediction" in str(explain(run))
