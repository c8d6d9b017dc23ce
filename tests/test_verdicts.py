"""Statuses that must hold in any units, with minibatches and on networks."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn import datasets, metrics

import jaxgd
from jaxgd import Problem, descend, gd
from jaxgd.objective import BatchedObjective
from jaxgd.status import network

NORMAL = np.random.default_rng(0).normal(size=(2000, 51))
YEARS = np.arange(2000.0, 2025)
WAVE = np.linspace(-2, 2, 64), np.sin(2 * np.linspace(-2, 2, 64))
DIGITS = datasets.load_digits(return_X_y=True)


def reasons(problem, optimizer, rates, **options):
    return jaxgd.sweep(problem, optimizer, {"learning_rate": rates}, **options)["reason"].values.tolist()


def users(problem):
    """The same loss, of which jaxgd knows nothing."""
    return Problem(lambda params, data: problem.loss(params, data, **problem.numbers), problem.init, problem.data)


def closed(problem):
    """The same again, with its data out of sight."""
    return Problem(lambda params: problem.loss(params, problem.data, **problem.numbers), problem.init)


def peak(p):
    return jnp.mean((p[0] + p[1] * jnp.exp(-((YEARS - p[2]) ** 2) / 8) - np.exp(-((YEARS - 2012) ** 2) / 8)) ** 2)


@pytest.mark.parametrize("wrap", [lambda problem: problem, users])
@pytest.mark.parametrize("offset", [1e6, 1e9])
def test_a_large_intercept_does_not_excuse_the_slopes(offset, wrap):
    x = NORMAL[:200, :2]
    problem = wrap(jaxgd.least_squares(x, offset + x @ [0.5, -0.3]))
    assert descend(problem, gd(0.1), steps=70).status == "slow"
    run = descend(problem, gd(0.1), steps=1000, tolerance=1e-3)
    assert run.status == "converged" and np.abs(run.params["w"] - [0.5, -0.3]).max() < 1.1e-3


@pytest.mark.parametrize(
    ("loss", "start", "rate", "steps", "reason"),
    [
        (peak, [0, 1, 2011], 1e-4, 100, "crawling"),
        (peak, [0, 1, 1000], 0.1, 400, "no_gradient"),
        (lambda p: (p - 1e6) ** 2, 1e6 + 1, 0.0, 50, "stalled"),
        (lambda p: (p - 1e6) ** 2, 1e6 + 1, 1.0, 50, "bouncing"),
        (lambda p: (p - 1e6) ** 2, 1e6, 0.1, 50, "at_minimum"),
        (lambda p: (p - 1) ** 2, 1e6, 0.25, 15, "crawling"),
        (lambda p: (p - 1) ** 2, 3.0, 0.5, 1, "at_minimum"),
        (lambda p: p[0] ** 3 + (p[1] - 5) ** 2, [0, 0], 0.1, 200, "no_gradient"),
        (lambda p: (p[1] - 5) ** 2 - p[0] ** 4, [0, 0], 0.1, 50, "no_gradient"),
        (lambda p: (p - 1) ** 2 + 1e9, 0.0, 1.1, 50, "growing"),
        (lambda p: (p - 1) ** 2, 3.0, 1.1, 8, "growing"),
        (lambda p: (p[0] - 1e9) ** 2 / 10 + (p[1] - 1) ** 2, [0, 0], 1.2, 64, "growing"),
        (lambda p: -(p**2) + 1e9, 1.0, 0.1, 50, "growing"),
        (lambda p: jnp.cos(p) - 1, 0.001, 0.01, 400, "crawling"),
        (lambda p: jnp.abs(p - 0.123), 1.0, 0.01, 400, "kink"),
        (lambda p: jnp.abs(p - 0.123), 1.0, 1.0, 400, "bouncing"),
        (lambda p: jnp.abs(p[0] - 0.1) + 0.01 * (p[1] - 5) ** 2, [1, 0], 0.007, 400, "bouncing"),
        (lambda p: jnp.sum((p - np.array([2, 0.1])) ** 2 + jnp.abs(p)), [0, 0], 0.02, 400, "kink"),
    ],
)
def test_reasons(loss, start, rate, steps, reason):
    assert descend(Problem(loss, np.array(start, float)), gd(rate), steps=steps).reason == reason


@pytest.mark.parametrize("options", [{"steps": 2}, {"steps": 10}, {"steps": 1000}, {"steps": 300, "tolerance": 1e-3}])
def test_landing_near_an_unstable_minimum_is_not_converging(options):
    assert "at_minimum" not in reasons(Problem(jnp.cos, 1.0), gd, np.geomspace(3, 1e4, 400), **options)


@pytest.mark.parametrize("tolerance", [None, 1e-3])
@pytest.mark.parametrize("problem", [jaxgd.quadratic([1]), Problem(lambda p: p**2 / 2, 1.0)])
def test_a_swing_through_the_minimum_is_not_converging(problem, tolerance):
    # Undamped heavy ball has x = cos(ω(t + ½))/cos(ω/2), which these step sizes make 0 at the last step.
    rates = 2 - 2 * np.cos((np.arange(40) + 0.5) * np.pi / 256.5)
    table = jaxgd.sweep(problem, "sgd", {"learning_rate": rates, "momentum": 1.0}, steps=256, tolerance=tolerance)
    assert table["loss"].max() < 1e-20 and "converged" not in table["status"]


@pytest.mark.parametrize("wrap", [lambda problem: problem, users])
def test_steps_is_the_first_that_meets_the_tolerance(wrap):
    x = NORMAL[:50, :2]
    problem, rates = wrap(jaxgd.least_squares(x, x @ [2, -1], "half_mean", intercept=False)), np.geomspace(0.02, 1, 40)
    expected = []
    for rate in rates:
        errors, steps = np.array([-2.0, 1.0]), 0
        while np.any(np.abs(errors / [2, 1]) > 1e-5):
            errors, steps = errors - rate * x.T @ x @ errors / len(x), steps + 1
        expected.append(steps)
    table = jaxgd.sweep(problem, gd, {"learning_rate": rates}, steps=max(expected), tolerance=1e-5)
    assert table["steps"].values.tolist() == expected and set(table["status"].values) == {"converged"}
    assert descend(problem, gd(rates[10]), steps=5000, tolerance=1e-5).steps == expected[10]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_coefficient_of_zero_can_converge(dtype):
    x = NORMAL[:50, :2] + 1
    for problem in (line := jaxgd.least_squares(x, 2 * x[:, 0]), users(line)):
        assert descend(problem, gd(0.1), steps=300, dtype=dtype).status == "converged"


@pytest.mark.parametrize("wrap", [lambda problem: problem, users])
def test_sgd_on_least_squares(wrap):
    x = NORMAL[:, :5]
    problem = wrap(jaxgd.least_squares(x, x.sum(axis=1) + NORMAL[:, 5]))
    found = reasons(problem, gd, [1e-6, 2e-4, 5e-3, 0.13, 0.18, 0.22], steps=2000, batch_size=1)
    assert found == ["too_cold", "improving", "noise_floor", "bouncing", "growing", "growing"]
    at_minimum = {"b": 0.0, "w": np.ones(5)}
    assert descend(problem, gd(0.005), steps=2000, batch_size=1, init=at_minimum).status == "oscillating"
    assert descend(problem, gd(0.05), steps=40, batch_size=1).status == "slow"
    assert descend(problem, gd(0.05), steps=400, batch_size=1).status == "settled"


def test_sgd_that_is_still_on_its_way_is_slow():
    x = NORMAL[:1024, :50]
    noiseless = users(jaxgd.least_squares(x, x @ NORMAL[-1, :50], "half_mean"))
    assert descend(noiseless, gd(0.004), steps=2000, batch_size=1).status == "slow"
    x = np.array([[0.0, 0], [9, 81], [10, 100]])
    valley = users(jaxgd.least_squares((x - x.mean(axis=0)) / x.std(axis=0), [0, 1, -1], "half_mean"))
    assert descend(valley, gd(0.01), steps=3000, batch_size=1).status == "slow"


def digits(wrap=lambda problem: problem):
    return wrap(jaxgd.network(DIGITS[0][:600] / 16, DIGITS[1][:600], hidden=[32], activation="relu", classify=True))


@pytest.mark.parametrize(("wrap", "dtype"), [(lambda problem: problem, "float64"), (users, "float32")])
def test_a_classifier_from_too_cold_to_too_hot(wrap, dtype):
    cold, good, hot = reasons(digits(wrap), "adam", [1e-6, 1e-2, 1], steps=1000, batch_size=64, dtype=dtype)
    assert (cold, hot) == ("too_cold", "too_hot") and good in ("noise_floor", "levelled_off")


@pytest.mark.parametrize(("wrap", "tolerance"), [(lambda problem: problem, None), (closed, 1e-3)])
def test_a_network_that_predicts_a_constant_has_collapsed(wrap, tolerance):
    problem = wrap(jaxgd.network(*WAVE, hidden=[8], activation="relu"))
    table = jaxgd.sweep(problem, "adam", {"learning_rate": [0.03, 10]}, steps=2000, tolerance=tolerance)
    assert table["loss"][0] < 0.1 * WAVE[1].var() and table["loss"][1] > 0.999 * WAVE[1].var()
    assert (table["status"][0], table["reason"][1]) == ("settled", "collapsed")


def test_a_steady_step_size_that_has_made_most_of_the_fall_is_not_too_cold():
    x, y = datasets.load_iris(return_X_y=True)
    problem = jaxgd.network(x, y > 0, hidden=[16], activation="relu", classify=True).standardised()
    assert reasons(problem, "sgd", [0.02, 0.033, 0.1], steps=150) == ["improving", "improving", "levelled_off"]


def test_dead_units_and_a_strong_penalty_both_collapse():
    assert reasons(digits(), "sgd", [10], steps=200) == ["collapsed"]
    assert reasons(jaxgd.network(*WAVE, hidden=[8], l2=2), "sgd", [0.1], steps=500) == ["collapsed"]


def test_fitting_the_mean_of_the_targets_is_no_training():
    problem = jaxgd.network(WAVE[0], 100 + WAVE[1], "sum", hidden=[8, 8], activation="sigmoid")
    assert descend(problem, gd(1e-4), steps=500).status == "slow"


def test_a_large_convex_loss_that_crawls_has_not_settled():
    curvatures = np.geomspace(1e-5, 1, 30)
    assert reasons(Problem(lambda p: curvatures @ (p - 1) ** 2, np.zeros(30)), gd, [0.4], steps=2000) == ["crawling"]


def changed(problem, make, shift, units, offset, factor):
    """The problem over q = shift + units·p, with the loss offset + factor·loss, and its optimizer changed to match."""

    def optimizer(learning_rate):
        inward = optax.stateless(lambda gradients, _: gradients * units / factor)
        return optax.chain(inward, make(learning_rate), optax.stateless(lambda updates, _: updates * units))

    def loss(q, data):
        return offset + factor * problem.loss((q - shift) / units, data)

    return Problem(loss, shift + units * problem.init, problem.data), optimizer


def regression(p, data):
    return jnp.mean((data[0] @ p - data[1]) ** 2)


def layers(p, data):
    return jnp.mean((jnp.tanh(data[0] @ p[:12].reshape(3, 4)) @ p[12:] - data[1]) ** 2)


@pytest.mark.parametrize(
    ("loss", "size", "make", "batch_size"),
    [
        (regression, 3, optax.sgd, None),
        (regression, 3, lambda rate: optax.sgd(rate, 0.9), None),
        (regression, 3, optax.sgd, 4),
        (lambda p, data: jnp.mean(jnp.abs(data[0] @ p - data[1])), 3, optax.sgd, None),
        (layers, 16, optax.sgd, None),
    ],
)
def test_statuses_depend_on_no_origin_and_no_units(loss, size, make, batch_size):
    random = np.random.default_rng(0)
    x = random.normal(size=(64, 3))
    problem = Problem(
        loss, 0.1 * np.ones(size) * np.arange(1, size + 1) / size, (x, x @ [1, 2, -1] + NORMAL[:64, 0] / 4)
    )
    # Larger steps would be chaotic on the network, where rounding decides how a run ends.
    rates, found = np.geomspace(1e-5, 0.1 if loss is layers else 3, 32), []
    for trial in range(5):
        shift, units = 10 ** random.uniform(2, 5, size), 10 ** random.uniform(-3, 3, size)
        changes = (shift * units, units, random.normal() * 1e4, 1.0), (0, units, 0, 10 ** random.uniform(-9, 9))
        other, optimizer = changed(problem, make, *(changes[trial % 2] if trial else (0, 1, 0, 1)))
        table = jaxgd.sweep(other, optimizer, {"learning_rate": rates}, steps=300, batch_size=batch_size)
        found.append(table["status"].values.tolist())
    assert len(set(found[0])) > 1 and all(statuses == found[0] for statuses in found)


@pytest.fixture(scope="module")
def seeds():
    """A table over three step sizes and three seeds, whose results the tests replace."""
    return jaxgd.sweep(jaxgd.quadratic([1]), gd, {"learning_rate": [0.1, 0.2, 0.3], "seed": [0, 1, 2]}, steps=9)


def with_results(table, **results):
    return table.assign({name: (table["loss"].dims, np.reshape(x, table["loss"].shape)) for name, x in results.items()})


def test_hot_runs_with_a_high_loss_and_a_good_score_do_not_make_the_worst_run_best(seeds):
    loss, score = [0.8, 0.77, 0.32, 4, 14, 34, 50, 60, 70], [0.28, 0.34, 0.86, 0.82, 0.8, 0.83, 0.84, 0.84, 0.85]
    table = with_results(seeds, loss=loss, hits=score, val_accuracy=score, accuracy_error=score)
    table = with_results(table, neg_mse=np.negative(loss), one_minus_acc=1 - np.array(score))
    assert jaxgd.best(table, by="one_minus_acc")["hits"] == 0.86
    assert jaxgd.best(table, by="val_accuracy")["val_accuracy"] == 0.86
    assert jaxgd.best(table, by="accuracy_error")["accuracy_error"] == 0.28
    for name in ("hits", "neg_mse"):
        with pytest.raises(jaxgd.InputError, match="with `highest`"):
            jaxgd.best(table, by=name)


@pytest.mark.parametrize(
    ("loss", "rate"),
    [
        ([[0, 5, 5], [2, 3, 2], [3, 3, 3]], 0.2),  # not the luckiest seed
        ([[0, 0, np.nan], [4, 4, 4], [3, 3, 3]], 0.3),
        ([[0, np.nan, np.nan], [np.nan, 1, 2], [3, 3, np.inf]], 0.2),
    ],
)
def test_the_best_setting_over_seeds(seeds, loss, rate):
    grid = with_results(seeds, loss=loss)
    points = grid.stack(point=grid["loss"].dims).reset_index("point")
    for table in (grid, grid.transpose(), points):
        found = jaxgd.best(table, over="seed")
        assert np.all(found["learning_rate"] == rate) and found["seed"].values.tolist() == [0, 1, 2]


def test_a_diverged_seed_counts_against_its_setting(seeds):
    table = with_results(seeds, accuracy=[9, 9, 9, 5, 5, 5, 1, 1, 8], status=["diverged"] + ["slow"] * 8)
    assert jaxgd.best(table, by="accuracy", over="seed")["learning_rate"] == 0.2
    assert jaxgd.replay(jaxgd.best(seeds, over="seed").sel(seed=1)).settings["learning_rate"] == 0.3
    with pytest.raises(jaxgd.InputError, match="seed"):
        jaxgd.best(table, over="seeds")


X = NORMAL[:100, :3]
Y = np.sin(2 * X[:, 0]) + X[:, 1]
WEIGHTS = {"in": NORMAL[100:103, :8] / 2, "bias": np.zeros(8), "out": NORMAL[103, :8] / 3, "mean": 0.0}


def model(p, x):
    return jnp.tanh(x @ p["in"] + p["bias"]) @ p["out"] + p["mean"]


def squared_error(p, x=X, y=Y):
    return jnp.mean((model(p, x) - y) ** 2)


def cosine(learning_rate):
    return optax.adam(optax.cosine_decay_schedule(learning_rate, 400))


def recurrent(p):
    def turn(state, x):
        state = jnp.tanh(x @ p["in"] + p["bias"] * state)
        return state, state @ p["out"] + p["mean"]

    return jnp.mean((jax.lax.scan(turn, jnp.zeros((25, 8)), X.reshape(4, 25, 3))[1].ravel() - Y) ** 2)


def pairs(p):
    distance, is_same = (model(p, X) - model(p, X[::-1])) ** 2, (Y > 0) == (Y[::-1] > 0)
    return jnp.mean(jnp.where(is_same, distance, jnp.maximum(1 - distance, 0)))


@pytest.mark.parametrize(
    ("loss", "data"),
    [
        (
            lambda p, d: d["weight"] @ (model(p, jnp.stack([d["a"], d["b"], d["c"]], 1)) - d["y"]) ** 2,
            dict(zip("abc", X.T, strict=True), id=np.arange(100.0), unused=NORMAL[:100], weight=1 + X[:, 2] ** 2, y=Y),
        ),
        (lambda p, table: jnp.mean(jnp.abs(model(p, table[:, :3]) - table[:, 3])), np.column_stack([X, Y])),
        (recurrent, None),
        (pairs, None),
    ],
)
def test_a_network_is_judged_alike_however_it_holds_its_data(loss, data):
    table = jaxgd.sweep(Problem(loss, WEIGHTS, data), cosine, {"learning_rate": [1e-6, 0.05]}, steps=400)
    assert table["loss"][1] < 0.2 * table["loss"][0]
    assert (table["reason"][0], table["status"][1]) == ("too_cold", "settled")


def weighted_sum(p, x):
    return (jnp.tanh(x @ p["in"] + p["bias"]) * p["out"]).sum(-1) + p["mean"]


def in_a_cond(p, x):
    return jax.lax.cond(p["mean"] < 1e9, model, lambda p, x: x[:, 0], p, x)


def with_minibatches(predict, **start):
    problem = Problem(lambda p, d: jnp.mean((predict(p, d[0]) - d[1]) ** 2), WEIGHTS | start, (X, Y + 3))
    return descend(problem, "adam", {"learning_rate": 0.1}, steps=1000, batch_size=20)


@pytest.mark.parametrize(
    ("predict", "at_chance"),
    [(jax.checkpoint(model), "collapsed"), (weighted_sum, "collapsed"), (in_a_cond, "crawling")],
)
def test_no_way_of_writing_a_network_lets_it_settle_at_chance(predict, at_chance):
    trained = with_minibatches(predict)
    assert trained.loss < 0.2 * Y.var() and trained.status == "settled"
    for bias in (16.0, 40.0):  # a faint gradient, and none
        saturated = with_minibatches(predict, bias=np.full(8, bias))
        assert saturated.loss > 0.99 * Y.var() and saturated.reason == at_chance


@pytest.mark.parametrize(
    ("units", "is_network"),
    [
        (lambda p: 1 / (1 + jnp.exp(-(X @ p["in"] + p["bias"]))), True),
        (lambda p: (X @ p["in"]) ** 2, True),
        (lambda p: (z := X @ p["in"]) / (1 + z * z), True),
        (lambda p: jax.lax.cond(p["mean"] > 0, jnp.tanh, jnp.sin, X @ p["in"]), True),
        (lambda p: jax.lax.conv(jnp.tanh(X[:, None] * p["mean"]), p["in"].T[:, None], [1], "VALID")[..., 0], True),
        (lambda p: X @ p["in"] * p["bias"], False),  # a linear model in two factors
        (lambda p: (X @ p["in"] - NORMAL[:100, :8]) ** 2, False),  # residuals, weighed by their precisions
        (lambda p: jnp.exp(-((X[:, :1] - p["bias"]) ** 2)), False),  # a sum of peaks, which is held to its minimum
    ],
)
def test_any_activation_of_a_linear_layer_makes_a_network(units, is_network):
    problem = Problem(lambda p: jnp.mean((units(p) @ p["out"] - Y) ** 2), WEIGHTS)
    assert network.is_network(BatchedObjective(problem)) == is_network


def test_identical_units_are_named():
    run = with_minibatches(weighted_sum, **jax.tree.map(lambda leaf: 0 * leaf + 0.1, WEIGHTS))
    assert "still identical" in str(jaxgd.explain(run))


def test_a_mixture_settles_at_its_minimum_and_not_on_its_saddle():
    def mixture(means, x):
        return -jnp.mean(jnp.logaddexp(-((x - means[0]) ** 2), -((x - means[1]) ** 2)))

    problem = Problem(mixture, np.full(2, 9.0), 3 + 2 * np.sign(X[:, 0]) + X[:, 1] / 2)
    table = jaxgd.sweep(problem, gd(0.1), {"init[0]": [9.0, 0.0]}, steps=1000, batch_size=20)
    assert table["reason"].values.tolist() == ["crawling", "noise_floor"]


def test_noise_does_not_hide_one_parameter_that_crawls():
    problem = Problem(
        lambda p, d: jnp.mean(jnp.abs(d[0] @ p[1:] + p[0] - d[1])), np.zeros(4), (X * [1e-3, 1, 1], Y + 2 * X[:, 0] + 9)
    )
    run = descend(problem, "sgd", {"learning_rate": 0.1}, steps=1000, batch_size=20)
    assert run.reason == "crawling"
    assert jaxgd.analysis.follow(run, jaxgd.explain(run).advice[0]).loss < 0.5 * run.loss


def test_closed_over_data_hides_neither_chance_nor_a_trained_start():
    problem = Problem(lambda p, offset=0.0: squared_error(p, X + offset, Y + 20), WEIGHTS)

    def run(rate, offset=0.0, **options):
        return descend(problem, cosine, {"learning_rate": rate, "problem.offset": offset}, steps=400, **options)

    saturated = run(0.3, offset=300.0)
    assert saturated.loss == pytest.approx(Y.var(), rel=0.02) and saturated.reason == "collapsed"
    only_the_mean = run(0.3, init=WEIGHTS | {"in": 0 * WEIGHTS["in"], "bias": np.full(8, 20.0)})
    assert only_the_mean.loss == pytest.approx(Y.var(), rel=0.02) and only_the_mean.reason == "collapsed"
    trained = run(0.1, init=WEIGHTS | {"mean": 20.0})
    assert trained.loss < 0.02 * Y.var() and run(1e-5, init=trained.params).status == "settled"
    spoilt = run(3.0, init=trained.params)
    assert spoilt.loss > trained.loss + 0.05 * Y.var() and spoilt.status != "settled"


def test_the_skill_of_a_squared_error_is_r_squared():
    run = descend(Problem(squared_error, WEIGHTS), "adam", {"learning_rate": 0.01}, steps=40)
    p, point = run.params, run.problem.layout.flatten(run.params)[:, None]
    predictions = np.tanh(X @ p["in"] + p["bias"]) @ p["out"]
    expected = metrics.explained_variance_score(Y, predictions)
    np.testing.assert_allclose(network.training(run.objective, point).skill, expected, rtol=1e-9)


def test_a_classifier_that_never_predicts_a_rare_class_can_settle():
    y = np.random.default_rng(0).random(2000) < 1 / (1 + np.exp(3.5 - NORMAL[:, 0]))
    problem = jaxgd.network(NORMAL[:, :2], y, hidden=[4], classify=True)
    run = descend(problem, "adam", {"learning_rate": 0.02}, steps=600, metrics="accuracy")
    assert run.metrics["accuracy"] < 1.005 - y.mean() and run.status == "settled"


def test_a_classifier_with_nearly_all_its_units_dead_has_not_settled():
    axes = {"learning_rate": [1.0], "seed": list(range(6))}
    table = jaxgd.sweep(digits(), "adam", axes, steps=500, batch_size=64, metrics="accuracy")
    is_poor = table["accuracy"].values < 0.25
    assert is_poor.any() and "settled" not in table["status"].values[is_poor]


def test_a_large_smooth_loss_that_is_not_convex_is_no_network():
    x = NORMAL[:200, :12] * np.append(0.02, np.ones(11))
    y = x @ np.append(100, NORMAL[200, :11])
    cauchy = Problem(lambda p: jnp.mean(jnp.log1p((x @ p - y) ** 2)), np.zeros(12))
    assert descend(cauchy, gd(0.5), steps=400).reason == "crawling"


def test_a_kink_has_settled_under_a_schedule_unless_it_slopes():
    valley = Problem(lambda p, slope=0.0: 100 * jnp.abs(p[0] - p[1]) + slope * (p.sum() - 20) ** 2, np.array([3, -3.0]))
    table = jaxgd.sweep(
        valley, optax.sgd(optax.cosine_decay_schedule(1e-3, 500)), {"problem.slope": [0, 0.01]}, steps=500
    )
    assert table["loss"][1] > 3 and table["reason"].values.tolist() == ["kink", "bouncing"]
    absolute = Problem(lambda w: jnp.mean(jnp.abs(X @ w - Y)), np.zeros(3))
    assert descend(absolute, optax.sgd(optax.cosine_decay_schedule(0.05, 2000)), steps=2000).status == "settled"


def test_the_look_ahead_of_a_falling_run_ends_where_the_fall_slackens():
    seen = []

    def loss(p):
        jax.debug.callback(lambda x: seen.append(np.asarray(x).max()), p)
        return 1 / (1 + p**2)

    assert descend(Problem(loss, 1e-3), gd(0.05), steps=40).status == "slow" and max(seen) < 10


def test_no_origin_lets_a_run_converge_with_more_of_its_way_to_go():
    """Near the origin the rule is stricter, since the error must also be small beside the minimum's size."""
    rates = np.geomspace(1e-3, 1.2, 200)
    shifted = Problem(lambda p, shift=0.0: (p - shift) ** 2, 0.0)
    left = np.abs(1 - 2 * rates) ** 100
    found = {}
    for shift in (1e3, 1.0, -1.0, 0.3, 1e-2, -1e-4, 0.0):
        axes = {"learning_rate": rates, "problem.shift": shift}
        found[shift] = jaxgd.sweep(shifted, gd, axes, steps=100, init=shift + 1)["status"].values
        assert np.all(left[found[shift] == "converged"] <= 1e-3)
        differs = found[shift] != found[1e3]
        assert np.all((found[1e3][differs] == "converged") & (left[differs] > 0.5e-3 * abs(shift)))  # or not at rest
        assert not (differs.any() and (abs(shift) >= 1 or shift == 0))


def test_a_short_run_on_many_rows_is_judged_on_a_sample_and_reports_its_loss_on_all():
    x = np.linspace(-2, 2, 20_000)  # in order, so that the first rows would be no sample
    wave = jaxgd.network(x, np.sin(2 * x), hidden=[8])
    table = jaxgd.sweep(wave, "adam", {"learning_rate": [1e-6, 0.03]}, steps=1000, batch_size=16)
    assert table["status"].values.tolist() == ["slow", "settled"] and table["reason"][0] == "too_cold"
    layers = [{name: table[f"params.layers[{n}].{name}"].values[1] for name in "bw"} for n in range(2)]
    np.testing.assert_allclose(table["loss"][1], wave({"layers": layers}), rtol=1e-9)
