import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import LESSON_START, LESSON_X, LESSON_Y, optax_loop, two_classes

import jaxgd
from jaxgd.core.minibatch import batch_rows

LESSON = jaxgd.least_squares(LESSON_X, LESSON_Y, "sum")


def numpy_path(rate, steps):
    path = [np.array([-120.0, -4.0])]
    with np.errstate(all="ignore"):
        for _ in range(steps):
            errors = path[-1][0] + path[-1][1] * LESSON_X - LESSON_Y
            path.append(path[-1] - 2 * rate * np.array([errors.sum(), errors @ LESSON_X]))
    return np.array(path)


def test_path_and_losses_equal_a_numpy_loop():
    run, path = jaxgd.descend(LESSON, jaxgd.gd(1e-6), steps=300, init=LESSON_START), numpy_path(1e-6, 300)
    chex.assert_trees_all_close(run.path, {"b": path[:, 0], "w": path[:, 1]}, rtol=1e-11)
    losses = np.sum((path[:, :1] + path[:, 1:] * LESSON_X - LESSON_Y) ** 2, axis=1)
    chex.assert_trees_all_close(run.losses, losses, rtol=1e-11)
    assert run.path_steps.tolist() == list(range(301))
    assert type(run.path["b"]) is np.ndarray and not jax.config.jax_enable_x64


@pytest.mark.parametrize(("steps", "every"), [(249, None), (100_000, None), (1000, 100)])
def test_a_run_that_overflows_says_at_which_step(steps, every):
    first = np.flatnonzero(~np.isfinite(numpy_path(1e-5, 300)).all(axis=1))[0]
    run = jaxgd.descend(LESSON, jaxgd.gd(1e-5), steps=steps, init=LESSON_START, every=every)
    assert (run.status, run.reason, run.steps, run.path_steps[-1]) == ("diverged", "overflow", first, first)
    assert np.isfinite(run.path["w"][:-1]).all() and np.isnan(run.path["w"][-1]) and np.isnan(run.loss)


def test_paths_are_thinned_on_request_and_bounded_by_default():
    thin = jaxgd.descend(LESSON, jaxgd.gd(1e-6), steps=250, init=LESSON_START, every=100)
    assert thin.path_steps.tolist() == [0, 100, 200, 250]
    chex.assert_trees_all_close(thin.path["w"], numpy_path(1e-6, 250)[thin.path_steps, 1], rtol=1e-11)
    long = jaxgd.descend(LESSON, jaxgd.gd(1e-6), steps=3_000_000, init=LESSON_START)
    assert len(long.path_steps) <= 200_001 and long.path_steps[-1] == 3_000_000
    assert long.path_steps[:1000].tolist() == list(range(1000))


def test_no_steps_gives_the_start():
    run = jaxgd.descend(LESSON, jaxgd.gd(1.0), steps=0, init=LESSON_START)
    assert (run.params, run.steps, run.status) == (LESSON_START, 0, "slow")


def test_a_tolerance_stops_the_run_soon_after_it_is_met():
    problem = jaxgd.quadratic([1, 25], optimum=2.0)
    run = jaxgd.descend(problem, optax.sgd, {"learning_rate": 0.05, "momentum": 0.0}, steps=10**6, tolerance=1e-6)
    needed = np.log(2e-6) / np.log(0.95)
    assert run.status == "converged" and needed <= run.steps <= needed * 17 / 16 + 1
    chex.assert_trees_all_close(run.params["w"][0], 2 + 0.95**run.steps, rtol=1e-14)
    assert run.path_steps[-1] == run.steps == run.state.step


@pytest.mark.parametrize(
    ("init", "b", "w"),
    [(2, 2, [2, 2]), ({"w": 3}, 0, [3, 3]), ({"w[1]": 5, "b": 1}, 1, [0, 5]), ({"w": [1, 2]}, 0, [1, 2])],
)
def test_init_fills_what_it_names(init, b, w):
    run = jaxgd.descend(jaxgd.logistic(*two_classes()), jaxgd.gd(0.0), steps=1, init=init)
    assert (run.params["b"], run.params["w"].tolist()) == (b, w)


def test_float32_on_request_shows_the_lessons_trap():
    run = jaxgd.descend(LESSON, jaxgd.gd(1e-7), steps=100_000, init=LESSON_START, dtype="float32")
    assert run.path["b"].dtype == np.float32
    chex.assert_trees_all_close(run.params["b"], -123.796, atol=2e-3)


def test_metrics_at_the_end_and_along_the_run():
    (x, y), unseen = two_classes(), two_classes(seed=1)
    metrics = {"accuracy": "accuracy", "held_out": jaxgd.logistic(*unseen), "size": lambda p: jnp.abs(p["w"]).sum()}
    metrics["highest"] = lambda p, data: jnp.max(p["b"] + data[0] @ p["w"])
    run = jaxgd.descend(jaxgd.logistic(x, y), jaxgd.gd(0.5), steps=40, metrics=metrics)
    logits, other = (run.params["b"] + rows @ run.params["w"] for rows in (x, unseen[0]))
    expected = {
        "accuracy": np.mean((logits > 0) == y),
        "held_out": np.mean(np.logaddexp(0, other) - unseen[1] * other),
        "size": np.abs(run.params["w"]).sum(),
        "highest": logits.max(),
    }
    chex.assert_trees_all_close(dict(run.metrics), expected, rtol=1e-12)
    chex.assert_trees_all_close(run.history["size"], np.abs(run.path["w"]).sum(axis=1), rtol=1e-14)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(2, 300), st.integers(1, 40), st.integers(0, 2**32 - 1))
def test_each_epoch_sees_every_row_once(rows, batch_size, seed):
    steps = jnp.arange(-(-3 * rows // batch_size))
    drawn = jax.jit(jax.vmap(lambda step: batch_rows(np.uint32(seed), step, rows, batch_size)))(steps)
    epochs = np.ravel(drawn)[: 3 * rows].reshape(3, rows)
    assert (np.sort(epochs) == np.arange(rows)).all()
    assert rows < 10 or (epochs[0] != epochs[1]).any()


def test_shuffles_favour_no_place_and_no_neighbour():
    orders = np.asarray(jax.jit(jax.vmap(lambda epoch: batch_rows(0, epoch, 10, 10)))(jnp.arange(20_000)))
    pairs = np.bincount(orders[:, 0] * 10 + orders[:, 1], minlength=100).reshape(10, 10)[~np.eye(10, dtype=bool)]
    assert np.sum((pairs - pairs.mean()) ** 2 / pairs.mean()) < 140  # χ² with 89 degrees of freedom, at 0.05%


def test_minibatches_equal_a_numpy_loop_over_the_same_rows():
    theta, rows = np.zeros(2), jax.jit(lambda step: batch_rows(5, step, 10, 4))
    for step in range(12):
        x, y = LESSON_X[rows(step)], LESSON_Y[rows(step)]
        theta = theta - 2e-7 * np.array([np.ones(4), x]) @ (theta[0] + theta[1] * x - y)
    run = jaxgd.descend(LESSON, jaxgd.gd(1e-7), steps=12, batch_size=4, seed=5)
    chex.assert_trees_all_close(run.params, {"b": theta[0], "w": theta[1]}, rtol=1e-12)


def test_an_equinox_models_parameters_work_as_they_are():
    x, y = two_classes()
    params, rest = eqx.partition(eqx.nn.MLP(2, "scalar", 4, 1, jnp.tanh, key=jax.random.key(0)), eqx.is_array)

    def loss(params, data):
        return jnp.mean((jax.vmap(eqx.combine(params, rest))(data[0]) - data[1]) ** 2)

    run = jaxgd.descend(jaxgd.Problem(loss, params, (x, y)), optax.lamb(0.01), steps=10, init=params)
    chex.assert_trees_all_close(
        run.params, optax_loop(lambda p: loss(p, (x, y)), params, optax.lamb(0.01), 10), rtol=1e-10
    )


class TestPureScan(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_the_derivative_in_the_step_size_equals_finite_differences(self):
        problem = jaxgd.logistic(*two_classes())
        with jax.enable_x64():
            final = self.variant(lambda rate: jaxgd.scan(problem, jaxgd.adagrad(rate), steps=20, every=5).loss)
            chex.assert_trees_all_close(jax.grad(final)(0.1), (final(0.100001) - final(0.099999)) / 2e-6, rtol=1e-7)

    def test_it_equals_descend_under_vmap_and_follows_the_users_precision(self):
        def path(rate):
            return jaxgd.scan(LESSON, jaxgd.gd(rate), steps=10, init=LESSON_START).path["w"]

        assert path(1e-6).dtype == np.float32
        with jax.enable_x64():
            paths = np.asarray(jax.vmap(path)(np.array([1e-7, 1e-6])))
        chex.assert_trees_all_close(paths[1], numpy_path(1e-6, 10)[1:, 1], rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps must be zero or more, not negative"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"steps": 10**12}, "at most 2,000,000,000"),
        ({"init": {"w": [1, 2]}}, r"init.w has shape \(2,\); expected \(\)"),
        ({"init": {"ww": 1}}, "did you mean 'w'"),
        ({"init": np.nan}, "init must be finite"),
        ({"tolerance": 0}, "between 0 and 1"),
        ({"dtype": "float16"}, "unknown dtype"),
        ({"record": ["gradient"]}, "did you mean 'gradients'"),
        ({"metrics": ["accuracy"]}, "unknown metric"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"steps": 2 * 10**9, "every": 1}, "GB of memory"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jaxgd.InputError, match=message):
        jaxgd.descend(LESSON, jaxgd.gd(0.1), **{"steps": 1} | options)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (jaxgd.Problem(lambda p: p**2, np.ones(3)), r"scalar.*shape \(3,\)"),
        (jaxgd.Problem(lambda p: None, 1.0), "scalar.*NoneType"),
        (jaxgd.Problem(lambda p: p if p > 0 else -p, 1.0), "jnp.where in place of `if`"),
        (jaxgd.Problem(lambda p: p["typo"], {"x": 1.0}), "KeyError: 'typo'"),
        (jaxgd.Problem(lambda p, data: p * data.sum(), 1.0, np.array([1, np.nan])), "data must be finite"),
        (jaxgd.Problem(lambda p: 0.0, {}), "no parameters"),
        (lambda p: p, "must be a jaxgd.Problem"),
    ],
)
def test_bad_losses_are_named(problem, message):
    with pytest.raises(jaxgd.InputError, match=message):
        jaxgd.descend(problem, jaxgd.gd(0.1), steps=1)


def test_leaving_a_saddle_diverges_only_if_there_is_no_valley_ahead():
    valley, cliff = (jaxgd.Problem(lambda p, a=a: a * p**4 - p**2, 1e-6) for a in (1, 0))
    assert jaxgd.descend(valley, jaxgd.gd(0.05), steps=80).status == "slow"
    assert jaxgd.descend(cliff, jaxgd.gd(0.05), steps=80).status == "diverged"


@pytest.mark.parametrize("data", [([1, 2, 3], [2, 4, 6]), [[1, 2, 3], [2, 4, 6]], ([[1], [2], [3]], [[2], [4], [6]])])
def test_lists_in_the_data_are_arrays_of_rows(data):
    problem = jaxgd.Problem(lambda p, data: jnp.mean((p * data[0] - data[1]) ** 2), 0.0, data)
    assert problem.rows == 3
    chex.assert_trees_all_close(jaxgd.descend(problem, jaxgd.gd(0.1), steps=50, batch_size=2).params, 2.0, rtol=1e-9)


def test_a_group_of_parameters_may_be_called_linear():
    problem = jaxgd.Problem(lambda p: p["linear"] ** 2 + p["b"] ** 2, {"linear": 1, "b": 1})
    run = jaxgd.descend(problem, "gd", {"learning_rate": {"linear": 0.25, "b": 0.5}}, steps=1, metrics=None)
    assert run.params == {"linear": 0.5, "b": 0}


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (jaxgd.quadratic([1, 25]), {"batch_size": 1}, "a quadratic has none"),
        (jaxgd.Problem(jnp.sum, lambda: 1.0), {}, r"init\(key\) failed"),
        (jaxgd.Problem(jnp.sum, {"a.b": 1, "a": {"b": 1}}), {}, "both named a.b"),
        (LESSON, {"metrics": jnp.sum}, "give a mapping"),
        (LESSON, {"seed": 10**400}, "seed must be"),
    ],
)
def test_odd_arguments_are_refused_by_name(problem, options, message):
    with pytest.raises(jaxgd.InputError, match=message):
        jaxgd.descend(problem, jaxgd.gd(0.1), steps=1, **options)
