"""Bounds, projections and the L1 penalty, against scikit-learn, SciPy and loops written out."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.backend_bases import MouseEvent
from matplotlib.figure import Figure
from scipy.optimize import nnls
from sklearn.linear_model import Lasso

import jaxgd
from jaxgd import InputError, Problem
from jaxgd.analysis import follow

random = np.random.default_rng(1)
X = random.normal(size=(40, 6))
Y = X @ [2, -1, 0, 0, 0.5, -0.2] + 1 + 0.3 * random.normal(size=40)
LASSO = jaxgd.least_squares(X, Y, "half_mean", l1=0.1)
POSITIVE = jaxgd.least_squares(X, Y, "half_mean", intercept=False, bounds=(0, np.inf))
CENTRE = np.array([0.9, 0.5, -0.4])
SIMPLEX = Problem(lambda w: jnp.sum((w - CENTRE) ** 2), np.ones(3) / 3, project=optax.projections.projection_simplex)


def assert_same_with_zeros(found, expected):
    chex.assert_trees_all_close(found, expected, atol=1e-8)
    assert ((found == 0) == (expected == 0)).all() and (expected == 0).any()


@pytest.mark.parametrize("optimizer", ["gd", "fista"])
def test_the_lasso_path_is_scikit_learns(optimizer):
    penalties = [0.1, 0.3, 1.0, 5.0]
    table = jaxgd.sweep(LASSO, optimizer, {"learning_rate": 0.3, "problem.l1": penalties}, steps=800)
    fits = [Lasso(l1, tol=1e-14).fit(X, Y) for l1 in penalties]
    assert_same_with_zeros(table["params.w"].values, np.array([fit.coef_ for fit in fits]))
    chex.assert_trees_all_close(table["params.b"].values, np.array([fit.intercept_ for fit in fits]), atol=1e-8)
    loss = np.mean((fits[0].predict(X) - Y) ** 2) / 2 + 0.1 * np.abs(fits[0].coef_).sum()
    chex.assert_trees_all_close((table["loss"].values[0], LASSO.optimum.loss), (loss, loss), rtol=1e-9)
    assert (table["status"] == "converged").all()


def test_the_published_lasso():
    problem = jaxgd.least_squares([0, 1, 2], [0, 1, 2], "half_mean", l1=0.1)
    table = jaxgd.sweep(problem, jaxgd.gd(0.3), {"problem.l1": [0.1, 0.66, 0.67]}, steps=800)
    assert_same_with_zeros(table["params.w"].values, np.array([0.85, 0.01, 0]))


def test_fista_takes_the_steps_of_its_paper():
    x, y, t, design = np.zeros(7), np.zeros(7), 1, np.column_stack([np.ones(40), X])
    for _ in range(6):
        forward = y - 0.3 * design.T @ (design @ y - Y) / 40
        new, next_t = (
            np.sign(forward) * np.maximum(abs(forward) - 0.03 * (np.arange(7) > 0), 0),
            0.5 + (0.25 + t**2) ** 0.5,
        )
        x, y, t = new, new + (t - 1) / next_t * (new - x), next_t
    with jax.enable_x64():
        chex.assert_trees_all_close(jaxgd.scan(LASSO, jaxgd.fista(0.3), steps=6).params["w"], x[1:], atol=1e-12)


def test_non_negative_least_squares_is_scipys_and_stops_at_its_tolerance():
    expected = nnls(X, Y)[0]
    assert_same_with_zeros(POSITIVE.optimum.params["w"], expected)
    run = jaxgd.descend(POSITIVE, "sgd", {"learning_rate": 0.2, "momentum": 0.5}, steps=5000, tolerance=1e-9)
    assert_same_with_zeros(run.params["w"], expected)
    assert run.status == "converged" and run.steps < 200 and run.path["w"].min() == 0


def test_only_a_fixed_point_is_converged():
    problem = jaxgd.rosenbrock(bounds=({"x": 1.25, "y": -2.1}, None))
    table = jaxgd.sweep(problem, "gd", {"learning_rate": [1e-7, 5e-4]}, steps=20_000, init=2)
    assert table["status"].values.tolist() == ["slow", "converged"]
    found = [table[name].values[1] for name in ("params.x", "params.y", "loss")]
    chex.assert_trees_all_close(np.array(found), np.array([1.25, 1.5625, 0.0625]), rtol=1e-9)
    assert problem.optimum is None  # and not (1, 1)


def test_a_fall_toward_a_bound_is_no_divergence():
    hill = Problem(lambda x: -(x**2), 1e-3, bounds=(-1e9, 1e9))
    assert jaxgd.sweep(hill, jaxgd.gd(0.1), steps=[50, 500])["status"].values.tolist() == ["slow", "converged"]


def test_a_projection_of_optaxs_works_as_it_is():
    run = jaxgd.descend(SIMPLEX, jaxgd.gd(0.1), steps=200)
    assert_same_with_zeros(run.params, np.array([0.7, 0.3, 0]))
    assert run.status == "converged" and "edge of the feasible set" in str(jaxgd.explain(run))


@pytest.mark.parametrize(
    ("problem", "optimizer", "settings", "why"),
    [
        (LASSO, "adam", {}, "weighed wrongly"),
        (LASSO, "sgd", {"momentum": [0, 0.9]}, "weighed wrongly"),
        (LASSO, "fista", {"chain.clip.max_delta": 1}, "no constraint"),
        (SIMPLEX, "adagrad", {}, "each coordinate"),
        (POSITIVE, "contrib.schedule_free_sgd", {}, "no constraint"),
    ],
)
def test_a_pair_that_would_solve_another_problem_is_refused(problem, optimizer, settings, why):
    with pytest.raises(InputError, match=f"another problem.*{why}"):
        jaxgd.sweep(problem, optimizer, {"learning_rate": 0.1, **settings}, steps=5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxgd.rosenbrock(bounds=({"y": 2}, 1)), "bounds of y cross"),
        (lambda: jaxgd.rosenbrock(bounds=({"z": 2}, 1)), "unknown parameter 'z'"),
        (lambda: jaxgd.rosenbrock(bounds=0), "must be a pair"),
        (lambda: jaxgd.rosenbrock(l1=-1), "not negative"),
        (lambda: jaxgd.rosenbrock(l1=1, project=abs), "cannot be combined"),
        (
            lambda: jaxgd.sweep(POSITIVE, jaxgd.gd(0.1), {"init.w[2]": [1, -1]}, steps=5),
            r"w\[2\] starts at -1, outside",
        ),
        (lambda: jaxgd.descend(Problem(jnp.sum, np.ones(2), project=jnp.sum), jaxgd.gd(0.1), steps=5), "the shapes"),
    ],
)
def test_bad_constraints_get_one_message(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("constraint", [{"bounds": (0, 5)}, {"project": optax.projections.projection_non_negative}])
def test_a_peak_on_the_edge_is_no_minimum(constraint):
    assert jaxgd.descend(Problem(lambda x: -(x**2), 0.0, **constraint), jaxgd.gd(0.1), steps=20).reason == "saddle"


def test_a_set_that_is_not_convex_has_no_known_optimum():
    ball, sphere = optax.projections.projection_l2_ball, optax.projections.projection_l2_sphere
    outside = jaxgd.least_squares(np.eye(2), [3, 4], intercept=False, project=ball)
    chex.assert_trees_all_close(outside.optimum.params["w"], np.array([0.6, 0.8]), rtol=1e-9)
    assert outside.replace(project=sphere).optimum is None


def test_minibatches_far_from_the_optimum_have_not_settled():
    problem = jaxgd.least_squares(X * [1, 1, 1, 1, 1, 8], Y, "half_mean", l1=0.1)
    table = jaxgd.sweep(problem, "gd", {"learning_rate": 0.002, "steps": [1000, 30_000]}, batch_size=4)
    assert table["status"].values.tolist() == ["slow", "settled"]


def test_an_explanation_keeps_to_the_constraints():
    slow = jaxgd.descend(LASSO, "gd", {"learning_rate": 0.002}, steps=200)
    explanation = jaxgd.explain(slow)
    assert f"{slow.loss - LASSO.optimum.loss:.3g} above the optimum's" in explanation.sentences[0]
    assert "fista" in [advice.optimizer for advice in explanation.advice]
    for advice in explanation.advice:
        followed = follow(slow, advice)
        assert followed.loss < slow.loss and (advice.expects != "converged" or followed.status == "converged")
    zeros, arrived = np.sum(Lasso(0.3).fit(X, Y).coef_ == 0), slow.rerun({"learning_rate": 0.3, "problem.l1": 0.3})
    assert "fixed point" in (text := str(jaxgd.explain(arrived))) and f"7 parameters, {zeros} are exactly 0" in text
    assert "l1" in jaxgd.predict(slow).reason
    with pytest.raises(InputError, match=r"no prediction.*l1"):
        jaxgd.predict(jaxgd.sweep(LASSO, "gd", {"learning_rate": [0.1, 0.3]}, steps=5))


def test_fistas_limit_is_four_thirds_over_the_curvature():
    run = jaxgd.descend(jaxgd.quadratic([1, 25]), "fista", {"learning_rate": 0.001}, steps=1000)
    chex.assert_trees_all_close(jaxgd.predict(run).limit, 4 / 3 / 25, rtol=2e-3)
    assert [run.rerun({"learning_rate": each / 25}).status == "diverged" for each in (1.3, 1.37)] == [False, True]


def test_figures_show_the_feasible_region():
    disc = jaxgd.rosenbrock(project=optax.projections.projection_l2_ball)
    content = jaxgd.figures.contour.scene(disc, window=[[-2, 2], [-1.5, 1.5]], resolution=101).content
    radius = np.hypot(*np.meshgrid(np.linspace(-2, 2, 101), np.linspace(-1.5, 1.5, 101)))
    assert (content["outside"][radius > 1.04] > 0).all() and (content["outside"][radius <= 1] < 0).all()
    runs = [jaxgd.descend(jaxgd.rosenbrock(bounds=(-3, top)), jaxgd.gd(1e-4), steps=2) for top in (3, 4)]
    with pytest.raises(InputError, match="different problems"):
        jaxgd.figures.contour.scene(runs)
    ax = jaxgd.figures.profile(runs[0], window=[-5, 5], ax=Figure().subplots())
    assert "not feasible" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_explorer_keeps_to_the_constraints():
    problem, figure = Problem("(x - 1)^2", {"x": 3.0}, l1=0.5, bounds=(0, 4)), Figure()
    explorer = jaxgd.figures.explore(problem, figure=figure, epochs=60, window=[[-2, 6]])
    click = MouseEvent("button_press_event", figure.canvas, *explorer.ax.transData.transform((5, 5)), button=1)
    figure.canvas.callbacks.process(click.name, click)
    ends = {name: run.path["x"][[0, -1]] for name, run in explorer.runs.items()}
    chex.assert_trees_all_close(ends, dict.fromkeys(["gd", "fista"], np.array([4, 0.75])), rtol=1e-5)
