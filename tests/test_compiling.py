"""Compile once, never stale, and leave the user's own JAX as it was."""

import itertools
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from plain import two_classes

import jaxgd
from jaxgd._compiler import BACKENDS, Batched, Context, on_host, vector_math
from jaxgd.core.step import Descent


def squares(p, data):
    return jnp.sum((data[0] @ p - data[1]) ** 2)


CALLS = {
    "own rule": lambda data, rate: jaxgd.descend(jaxgd.logistic(*data, l2=rate), jaxgd.adagrad(rate), steps=9).loss,
    "factory": lambda data, rate: (
        jaxgd.descend(jaxgd.least_squares(*data), optax.adam, {"learning_rate": rate}, steps=9).loss
    ),
    "user's loss": lambda data, rate: jaxgd.sweep(
        jaxgd.Problem(squares, np.ones(data[0].shape[1]), data),
        lambda eta: optax.sgd(eta / 1e3),
        {"eta": rate * np.arange(1, 5)},
        steps=9,
    )["loss"].values[0],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_new_values_of_the_same_shape_compile_nothing(call):
    losses, compiled = [call(two_classes(), 0.1)], []

    def listen(event, duration, **details):
        if "backend_compile" in event:
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        losses += [call(two_classes(), 0.2), call(two_classes(seed=1), 0.2)]
        assert len(set(losses)) == 3 and not compiled
        call(two_classes(rows=11, features=3, seed=2), 0.2)
        assert compiled  # the listener does hear of a new shape
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_change_in_what_a_users_function_reads_is_seen():
    scalar, array, rate, slope = 1.0, np.array([1.0, 2.0]), 0.5, 1.0

    @jax.custom_jvp
    def same(x):
        return x

    same.defjvps(lambda tangent, _, x: slope * tangent)

    def loss(p):
        return jax.lax.fori_loop(0, 1, lambda _, total: total + jnp.sum((same(p) - scalar * array) ** 2), 0.0)

    problem = jaxgd.Problem(loss, np.zeros(2))

    def optimizer():
        return optax.sgd(rate)

    def end():
        return jaxgd.descend(problem, optimizer, steps=1).params.tolist()

    assert end() == [1, 2]
    scalar = 2.0
    assert end() == [2, 4]
    array[0] = 5
    assert end() == [10, 4]
    rate = 0.25
    assert end() == [5, 2]
    slope = 3.0
    assert end() == [15, 6]


def test_optimizers_built_from_optaxs_parts_are_traced_once_and_never_confused(monkeypatch):
    traced, step = [], Descent.step
    monkeypatch.setattr(Descent, "step", lambda *args: traced.append(1) or step(*args))
    problem, rate, rates = jaxgd.quadratic([1, 2, 4]), [0.125], np.array(0.125)
    makers = [
        lambda: optax.sgd(rate[0]),
        lambda: optax.chain(optax.clip(100.0), optax.sgd(optax.constant_schedule(rate[0]))),
        lambda: optax.sgd(rates),
        lambda: optax.sgd(lambda count: rate[0]),  # the user's own function, which is traced on each call
    ]
    for make in makers:
        for rate[0] in (0.125, 0.25, 0.125):
            rates[...], traced[:] = rate[0], []
            end = jaxgd.descend(problem, make(), steps=1).params["w"]
            chex.assert_trees_all_close(end, 1 - rate[0] * np.array([1, 2, 4]), rtol=1e-15)
        assert bool(traced) == (make is makers[-1])


def test_an_optimizer_is_not_taken_for_one_that_only_looks_like_it():
    problem, counter = jaxgd.Problem(lambda p: p**2 / 2, 1.0), itertools.count(1)
    jaxgd.descend(problem, lambda: optax.sgd(next(counter) / 8), steps=1)
    assert jaxgd.descend(problem, optax.sgd(1 / 8), steps=1).params == 0.875
    bounded, settings = problem.replace(bounds=(0.9, 2)), {"learning_rate": 0.5}
    jaxgd.descend(bounded, lambda learning_rate, prox: optax.sgd(learning_rate), settings, steps=1)  # left to project
    assert jaxgd.descend(bounded, lambda learning_rate: optax.sgd(learning_rate), settings, steps=1).params == 0.9


def test_model_state_may_count_in_float32_and_hold_an_empty_array():
    def loss(p, *, model_state):
        return p**2, (model_state[0] + 1, model_state[1])

    problem = jaxgd.Problem(loss, 1.0, model_state=(0, np.zeros(0)))
    run = jaxgd.descend(problem, jaxgd.gd(0.25), steps=40, dtype="float32")
    assert (run.model_state[0], run.params, run.status) == (40, 2.0**-40, "converged")


def test_a_start_that_only_moves_arrays_equals_the_compiled_one():
    def function(x, scale):
        matrix, rest = x[0], jax.lax.split(x[1], [1, 2])
        turned = jax.lax.broadcast_in_dim(matrix, (2, 4, 3), (0, 2))
        return (
            turned,
            jnp.concatenate([rest[1], jnp.full(2, scale), jnp.zeros(1)]),
            rest[0].reshape(()),
            jnp.ones(2, int),
        )

    own = np.arange(30.0).reshape(2, 3, 5), -np.arange(15.0).reshape(3, 5)
    example = (np.zeros((2, 3)), np.zeros(3)), np.float64(0)
    host, compiled = (Batched(function, example, Context.current(backend=name)) for name in BACKENDS)
    assert on_host.can_run(host.program.graph)
    chex.assert_trees_all_equal(*(each.map(own, lambda _: np.float64(7)) for each in (host, compiled)), strict=True)


def test_a_built_in_losss_number_is_never_stale():
    runs = [
        jaxgd.descend(jaxgd.rosenbrock(), "gd", {"learning_rate": 0, "problem.a": a}, steps=0, init=0) for a in (2, 3)
    ]
    assert [run.loss for run in runs] == [4, 9]


# Clearing JAX's caches would slow every later test, so this has a process of its own.
BOTH_ORDERS = """
import jax, jax.numpy as jnp, numpy as np, matplotlib
before = dict(jax.config.values), dict(matplotlib.rcParams.copy())
import jaxgd
for user_first in (True, False):
    for wrap in (lambda f: f, jax.jit):
        X = np.random.default_rng(0).normal(size=(5, 2))
        loss = wrap(lambda p, X=X: jnp.sum((X @ p - 1) ** 2) + jnp.sum(X * p))
        theirs = jax.jit(jax.grad(loss))
        if user_first:
            theirs(np.ones(2))
        run = jaxgd.descend(jaxgd.Problem(loss, np.ones(2)), jaxgd.gd(1.0), steps=1)
        gradient = 2 * X.T @ (X.sum(axis=1) - 1) + X.sum(axis=0)
        np.testing.assert_allclose(run.params, 1 - gradient, rtol=1e-13)
        for again in (theirs, jax.jit(jax.grad(loss))):
            assert again(np.ones(2)).dtype == np.float32
            np.testing.assert_allclose(again(np.ones(2)), gradient, rtol=1e-5)
for slopes, dtype in ((np.ones(2), "float32"), (np.ones(2, int), "float64")):
    theirs = jax.jit(lambda p: jnp.sum(p * slopes))
    theirs(np.ones(2))
    slopes *= 3  # their trace keeps its older copy in 32 bits
    problem = jaxgd.Problem(lambda p: jnp.sum(p * slopes), np.zeros(2))
    np.testing.assert_array_equal(jaxgd.descend(problem, jaxgd.gd(1.0), steps=1, dtype=dtype).params, -slopes)
assert before == (dict(jax.config.values), dict(matplotlib.rcParams.copy()))
"""


def test_the_users_float32_code_and_our_float64_leave_each_other_alone():
    done = subprocess.run([sys.executable, "-c", BOTH_ORDERS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_vector_functions_are_right_to_a_few_last_places():
    sizes = np.concatenate([np.geomspace(1e-300, 700, 20_000), np.linspace(0, 40, 20_000)])
    x, edges = np.concatenate([sizes, -sizes]), np.array([-np.inf, -1e300, -800, 800, 1e300, np.inf, np.nan])
    with jax.enable_x64(), jax.default_device("cpu"):
        sigmoid, tanh = jax.jit(vector_math.sigmoid), jax.jit(vector_math.tanh)
        chex.assert_trees_all_close((sigmoid(x), tanh(x)), (1 / (1 + np.exp(-x)), np.tanh(x)), rtol=1e-15, atol=0)
        beyond = np.concatenate([sizes, [1e308], -sizes[sizes < 1], [-1, -2, np.inf, -np.inf, np.nan]])
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(jax.jit(vector_math.log1p)(beyond), np.log1p(beyond), rtol=1e-15)
        bases, counts = np.array([[0.0], [0.9], [0.999], [1], [-0.5]]), np.array([0, 1, 2, 7, 500])
        chex.assert_trees_all_close(vector_math.integer_power(bases, counts), bases**counts, rtol=1e-13, atol=0)
        np.testing.assert_array_equal(sigmoid(edges), [0, 0, 0, 1, 1, 1, np.nan])
        np.testing.assert_array_equal(tanh(edges), [-1, -1, -1, 1, 1, 1, np.nan])


def test_built_optimizers_that_differ_only_in_where_they_take_a_gradient_are_told_apart():
    for radius in (0.1, 0.5):
        adversary = optax.chain(optax.contrib.normalize(), optax.sgd(radius))
        sam = optax.contrib.sam(optax.sgd(0.25), adversary, opaque_mode=True)
        run = jaxgd.descend(jaxgd.Problem(lambda p: p["b"] ** 2, {"a": 0.0, "b": 1.0}), sam, steps=1)
        chex.assert_trees_all_close(run.params["b"], 1 - 0.5 * (1 + radius), rtol=1e-9)


@pytest.mark.parametrize(("optimizer", "rows"), [("gd", 2), ("dpsgd", 1)])
def test_losses_that_differ_only_on_part_of_the_rows_are_told_apart(optimizer, rows):
    private = {"l2_norm_clip": 9.0, "noise_multiplier": 0.0, "seed": 0}
    settings = {"batch_size": rows} if optimizer == "gd" else private

    def end(loss):
        problem = jaxgd.Problem(loss, 0.0, np.ones(8))
        return jaxgd.descend(problem, optimizer, {"learning_rate": 0.5, **settings}, steps=1).params

    ends = end(lambda p, y: jnp.sum((p - y) ** 2) / 8), end(lambda p, y: jnp.sum((p - y) ** 2) / len(y))
    chex.assert_trees_all_close(ends, (rows / 8, 1.0), rtol=1e-9)


def test_a_changed_loss_is_not_excused_by_another_that_it_now_equals():
    rows, y = [8], np.ones(8)
    mean = jaxgd.Problem(lambda p, y: jnp.sum((p - y) ** 2) / len(y), 0.0, y)
    jaxgd.descend(mean, jaxgd.gd(0.5), steps=1, batch_size=2)
    run = jaxgd.descend(mean.replace(loss=lambda p, y: jnp.sum((p - y) ** 2) / rows[0]), jaxgd.gd(0.5), steps=1)
    rows[0] = 2
    with pytest.raises(jaxgd.InputError, match="has changed"):
        run.rerun(batch_size=2)


def test_a_loss_may_itself_call_jaxgd():
    def loss(p):
        inner = jaxgd.Problem(lambda c: (c - 3.5) ** 2, 0.0)
        ends = jaxgd.sweep(inner, "gd", {"learning_rate": [0.25, 0.5]}, steps=1, block_size=1, threads=2)["params"]
        return (p - ends.values.sum()) ** 2

    assert jaxgd.descend(jaxgd.Problem(loss, 0.0), jaxgd.gd(0.5), steps=1).params == 1.75 + 3.5


def test_a_problem_used_as_a_loss_is_not_taken_for_a_built_in_one():
    centre = [1.0]
    problem = jaxgd.Problem(jaxgd.Problem(lambda p: (p - centre[0]) ** 2, 0.0), 5.0)
    for centre[0] in (1.0, 2.0):
        assert jaxgd.descend(problem, jaxgd.gd(0.5), steps=1).params == centre[0]


def test_explaining_a_run_after_its_loss_has_changed_spoils_no_later_run():
    centre = [1.25]
    problem = jaxgd.Problem(lambda p: (p - centre[0]) ** 2, 5.0)
    diverged = jaxgd.descend(problem, jaxgd.gd(1e9), steps=99)
    centre[0] = 3.0
    jaxgd.explain(diverged)
    centre[0] = 1.25
    assert jaxgd.descend(problem, jaxgd.gd(0.25), steps=99).status == "converged"


def test_a_sweep_on_very_many_rows_equals_numpy():
    random = np.random.default_rng(0)
    x, y, rates = random.normal(size=(300_001, 3)), random.random(300_001) < 0.3, np.linspace(0.1, 1, 8)
    table = jaxgd.sweep(jaxgd.logistic(x, y, intercept=False), "gd", {"learning_rate": rates}, steps=3, threads=1)
    w = np.zeros((3, 8))
    for _ in range(3):
        w -= rates * (x.T @ (1 / (1 + np.exp(-x @ w)) - y[:, None])) / len(x)
    loss = np.mean(np.logaddexp(0, x @ w) - y[:, None] * (x @ w), axis=0)
    chex.assert_trees_all_close((table["params.w"].values, table["loss"].values), (w.T, loss), rtol=1e-10)


def test_half_precision_on_very_many_rows_is_summed_as_jax_does():
    x = np.random.default_rng(0).normal(size=(200_000, 32)).astype(np.float32)

    def loss(w, x):
        return jnp.mean(((x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)).astype(np.float32) - x.sum(axis=1)) ** 2)

    run = jaxgd.descend(jaxgd.Problem(loss, np.zeros(32), x), jaxgd.gd(1.0), steps=1, dtype="float32")
    chex.assert_trees_all_close(run.params, -jax.grad(loss)(jnp.zeros(32), x), rtol=0.02)


def masks_a_fill_value(w, x):
    return jnp.sum(jnp.where(np.arange(len(x)) > 0, 100 * (x.at[0, 0].set(1e307) @ w - 1), 0) ** 2) / 1e6


def prints(w, x):
    checked = jax.lax.cond(jnp.isnan(x).any(), lambda: (jax.debug.print("NaN"), jnp.nan_to_num(x))[1], lambda: x)
    return jnp.mean((checked @ w - 1) ** 2)


def sums_over_no_axis(w, x):
    errors = x[:, 0] * (x @ w - 1)
    return jnp.sum((errors @ x / len(x)) ** 2) + jnp.mean(jnp.sum(errors, axis=()) ** 2)


def weighs_rows(w, x):
    return jnp.mean(x[:, 1] ** 2 * jnp.tanh(x[:, 2] * (w @ x.T + w[0]) - 1) ** 2)


@pytest.mark.parametrize("loss", [masks_a_fill_value, prints, sums_over_no_axis, weighs_rows])
def test_products_with_prepared_data_equal_jax(loss):
    x, rates = np.random.default_rng(0).normal(size=(50, 6)), np.linspace(0.05, 0.1, 8)
    table = jaxgd.sweep(jaxgd.Problem(loss, np.zeros(6), x), "gd", {"learning_rate": rates}, steps=1, threads=1)
    with jax.enable_x64():
        expected = -np.outer(rates, jax.grad(loss)(jnp.zeros(6), jnp.asarray(x)))
    chex.assert_trees_all_close(table["params"].values, expected, rtol=1e-12)


@pytest.mark.parametrize("unused", [np.ones(3), np.ones((2, 0))])
def test_a_small_loop_may_ignore_its_seed_and_some_of_its_data(unused):
    problem = jaxgd.Problem(lambda p, data: jnp.sum((p - data[0]) ** 2), 0.0, (np.ones(2), unused))
    table = jaxgd.sweep(problem, "gd", {"learning_rate": [0.125, 0.25], "seed": [1, 2]}, steps=1)
    chex.assert_trees_all_close(table["params"].values, np.array([[0.5, 0.5], [1, 1]]), rtol=1e-15)
