import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import LESSON_X, LESSON_Y, two_classes
from sklearn.linear_model import LogisticRegression, Ridge

import jaxgd


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


class TestLosses(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_least_squares_reductions_and_penalty(self):
        errors = (1.5 + 2 * LESSON_X - LESSON_Y) ** 2
        for reduction, expected in {"sum": errors.sum(), "mean": errors.mean(), "half_mean": errors.mean() / 2}.items():
            problem = jaxgd.least_squares(LESSON_X, LESSON_Y, reduction, l2=3)
            for form in (problem, problem.compressed):
                loss = self.variant(form.__call__)({"b": 1.5, "w": 2.0})
                chex.assert_trees_all_close(loss, expected + 12, rtol=1e-13)

    @chex.variants(with_jit=True, without_jit=True)
    def test_logistic_is_right_at_zero_and_huge_logits(self):
        problem = jaxgd.logistic([1.0, 1.0, 1.0], [1, 1, 0], "sum", intercept=False)
        both = self.variant(jax.value_and_grad(problem))
        for logit, loss, slope in [(0.0, 3 * np.log(2), -0.5), (1000.0, 1000, 1), (-1000.0, 2000, -2)]:
            chex.assert_trees_all_close(both({"w": logit}), (loss, {"w": slope}), rtol=1e-15)


def test_lesson_one_optimum_is_the_published_one():
    optimum = jaxgd.least_squares(LESSON_X, LESSON_Y).optimum
    chex.assert_trees_all_close(
        tuple(optimum), ({"b": -188.4331966573, "w": 2.6694549668}, 10193.672989589), rtol=1e-10
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(8, 900), st.integers(1, 5), st.booleans(), st.sampled_from([0, 0.7]))
def test_least_squares_optimum_equals_ridge(seed, rows, features, intercept, l2):
    random = np.random.default_rng(seed)
    x, y = random.normal(3, 1, (rows, features)), random.normal(size=rows)
    problem = jaxgd.least_squares(x, y, "sum", intercept=intercept, l2=l2)
    fit = Ridge(l2, fit_intercept=intercept, solver="svd").fit(x, y)
    expected = {"w": fit.coef_} | ({"b": fit.intercept_} if intercept else {})
    chex.assert_trees_all_close(problem.optimum.params, expected, rtol=1e-9, atol=1e-12)
    loss = np.sum((fit.predict(x) - y) ** 2) + l2 * np.sum(fit.coef_**2)
    chex.assert_trees_all_close(problem.optimum.loss, loss, rtol=1e-10)


@pytest.mark.parametrize("rows", [80, 50_000])
def test_logistic_optimum_equals_statsmodels(rows):
    x, y = two_classes(rows, 3)
    x *= [1e-4, 1, 1e5]
    fit, optimum = sm.Logit(y, sm.add_constant(x)).fit(disp=0, tol=1e-12), jaxgd.logistic(x, y, "sum").optimum
    chex.assert_trees_all_close(tuple(optimum), ({"b": fit.params[0], "w": fit.params[1:]}, -fit.llf), rtol=1e-8)


def test_softmax_optimum_equals_statsmodels_and_with_a_penalty_scikit_learn():
    random = np.random.default_rng(1)
    x = random.normal(size=(200, 2))
    y = np.array(["a", "b", "c"])[np.argmax(x @ random.normal(size=(2, 3)) + random.gumbel(size=(200, 3)), axis=1)]
    fit, problem = sm.MNLogit(np.unique(y, return_inverse=True)[1], sm.add_constant(x)).fit(disp=0), jaxgd.softmax(x, y)
    chex.assert_trees_all_close(problem.optimum.params, {"b": fit.params[0], "w": fit.params[1:]}, rtol=1e-8)
    chex.assert_trees_all_close(problem(problem.optimum.params), -fit.llf / 200, rtol=1e-12)

    weights = LogisticRegression(alpha=4, tol=1e-12, solver="newton-cg").fit(x, y).coef_.T
    penalised = jaxgd.softmax(x, y, "sum", l2=2)
    chex.assert_trees_all_close(penalised.optimum.params["w"], weights[:, 1:] - weights[:, :1], rtol=1e-7)
    assert np.abs(jax.grad(penalised)(penalised.optimum.params)["w"]).max() < 1e-10


@pytest.mark.parametrize(
    ("make", "x", "y", "degeneracy"),
    [
        (jaxgd.logistic, [1, 2, 3, 4], [0, 0, 1, 1], "separable"),
        (jaxgd.logistic, [1, 2, 2, 3], [0, 0, 1, 1], "partly_separable"),
        (jaxgd.logistic, [1, 2.001, 2, 3], [0, 0, 1, 1], None),
        (jaxgd.logistic, [[1, 2], [2, 4], [3, 6], [4, 8]], [0, 1, 0, 1], "collinear"),
        (jaxgd.softmax, [0, 1, 5, 6, 7, 8], [0, 0, 1, 2, 1, 2], "partly_separable"),
        (jaxgd.least_squares, [[1, 2], [2, 4], [3, 6], [4, 8]], [1, 3, 2, 5], "collinear"),
        (jaxgd.least_squares, [[1, 2, 4], [2, 1, 0]], [1, 3], "underdetermined"),
    ],
)
def test_problems_with_no_single_answer_say_so(make, x, y, degeneracy):
    problem = make(x, y)
    assert problem.solution.degeneracy == degeneracy
    assert (problem.optimum is None) == ("separable" in str(degeneracy))
    if make is jaxgd.least_squares:
        least_norm = np.linalg.lstsq(sm.add_constant(np.array(x, float)), y)[0]
        chex.assert_trees_all_close(problem.layout.flatten(problem.optimum.params), least_norm, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("make", [jaxgd.rosenbrock, jaxgd.beale, jaxgd.himmelblau, jaxgd.rastrigin])
def test_listed_minima_are_minima_inside_the_window(make):
    problem = make()
    for point in problem.minima:
        chex.assert_trees_all_close(jax.value_and_grad(problem)(point), (0, {"x": 0, "y": 0}), atol=1e-11)
        assert all(low < point[name] < high for name, (low, high) in problem.window.items())


def test_quadratic_has_the_given_eigenvalues():
    problem = jaxgd.quadratic([1, 4, 25], optimum=[1, 2, 3], rotation_seed=0)
    hessian = jax.hessian(problem)(problem.init)["w"]["w"]
    chex.assert_trees_all_close(jnp.linalg.eigvalsh(hessian), np.array([1.0, 4, 25]), rtol=1e-13)
    assert problem(problem.optimum.params) == 0


def test_network_equals_numpy():
    x, y = two_classes()
    problem = jaxgd.network(x, y, hidden=[3])
    first, last = problem.start(1)["layers"]
    outputs = (np.tanh(x @ first["w"] + first["b"]) @ last["w"] + last["b"])[:, 0]
    chex.assert_trees_all_close(problem(problem.start(1)), np.mean((outputs - y) ** 2), rtol=1e-13)
    classifier = jaxgd.network(x, y, hidden=[3], classify=True)
    chex.assert_trees_all_close(
        classifier(problem.start(1)), np.mean(np.logaddexp(0, outputs) - y * outputs), rtol=1e-13
    )


def test_changing_the_arrays_afterwards_changes_nothing():
    x = LESSON_X.copy()
    problem = jaxgd.least_squares(x, LESSON_Y)
    x[:] = 0
    chex.assert_trees_all_close(problem.optimum.params["w"], 2.6694549668, rtol=1e-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxgd.least_squares([1, np.nan], [1, 2]), r"x must be finite, but is NaN at index \[1\]"),
        (lambda: jaxgd.least_squares([1, 2, 3], [1, 2]), "x has 3 rows and y has 2"),
        (lambda: jaxgd.least_squares([], []), "empty"),
        (lambda: jaxgd.least_squares(["a"], [1]), "x must hold real numbers"),
        (lambda: jaxgd.least_squares([1], [1], "summ"), "did you mean 'sum'"),
        (lambda: jaxgd.least_squares([1], [1], l2=-1), "not negative"),
        (lambda: jaxgd.logistic([1, 2, 3], [0, 1, 2]), "two classes, but y has 3"),
        (lambda: jaxgd.logistic([1, 2, 3], [0, 1, np.nan]), "y must be finite"),
        (lambda: jaxgd.network([1], [1], activation="tan"), "did you mean 'tanh'"),
        (lambda: jaxgd.network([1], [1], hidden=[0]), "positive width"),
        (lambda: jaxgd.least_squares([1], [1], intercept="no"), "intercept must be true or false"),
        (lambda: jaxgd.least_squares([1], [1], l2=np.ones(2)), "l2 must be one number"),
        (lambda: jaxgd.quadratic([1], rotation_seed=0.5), "rotation_seed must be a whole number"),
    ],
)
def test_bad_data_is_named(make, message):
    with pytest.raises(jaxgd.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("kind", "classes", "options"),
    [("logistic", 2, {}), ("softmax", 3, {}), ("network", 2, {"classify": True}), ("network", 3, {"classify": True})],
)
def test_a_classifier_predicts_a_logit_for_each_class(kind, classes, options):
    y = np.arange(30) % classes
    x = 3 * np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.1, (30, 3))
    problem = getattr(jaxgd, kind)(x, y, **options)
    logits = problem.predict(jaxgd.descend(problem, "gd", {"learning_rate": 0.3}, steps=100).params, x)
    chex.assert_shape(logits, (30, classes))
    assert np.argmax(logits, axis=1).tolist() == y.tolist()
