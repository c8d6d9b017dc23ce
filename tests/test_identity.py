"""No result comes from another program than the one asked for, and a finished run keeps its own values."""

import copy
import dataclasses
import pickle
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from plain import optax_loop, two_classes

import jaxgd
from jaxgd import InputError, Problem, descend, gd, sweep

HALF_SQUARE = Problem(lambda w: w**2 / 2, 1.0)


def decaying(decay):
    return optax.GradientTransformation(lambda p: 0, lambda g, t, p=None: (-0.1 / (1 + decay * t) * g, t + 1))


def test_a_state_that_starts_as_a_python_number_hides_nothing(tmp_path):
    expected = np.array([0.9**50, np.prod(1 - 0.1 / np.arange(1, 51))])
    stored = partial(sweep, HALF_SQUARE, steps=50, store=tmp_path / "sweep.nc")
    for found in (
        [descend(HALF_SQUARE, decaying(decay), steps=50).params for decay in (0, 1)],
        sweep(HALF_SQUARE, [decaying(0), decaying(1)], steps=50)["params"].values,
        sweep(HALF_SQUARE, decaying, {"decay": [0, 1]}, steps=50)["params"].values,
        [stored(decaying(decay))["params"].item() for decay in (0, 1)],
    ):
        chex.assert_trees_all_close(np.array(found), expected, rtol=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_state_that_starts_as_the_parameters_hides_nothing(sign):
    def update(g, before, p):
        return -0.1 * g + 0.5 * (p - before if sign > 0 else before - p), p

    ball = optax.GradientTransformation(lambda p: p, update)
    expected = optax_loop(HALF_SQUARE, 1.0, ball, 9)
    chex.assert_trees_all_close(descend(HALF_SQUARE, ball, steps=9).params, expected, rtol=1e-12)


def with_tangent_solve(factor):
    return lambda p: jax.lax.custom_root(lambda z: z - p, 0.0, lambda f, z: z - f(z), lambda g, y: factor * y / g(1.0))


def with_callback(factor):
    table = np.ones(5000)
    table[2500] = factor  # where a repr would not show it
    read = partial(lambda table, p: table[2500] + 0 * p, table)
    scalar = jax.ShapeDtypeStruct((), np.float64)
    return lambda p: p * jax.pure_callback(read, scalar, jax.lax.stop_gradient(p), vmap_method="sequential")


def with_backward_rule(factor):
    same = jax.custom_vjp(lambda p: p)
    same.defvjp(lambda p: (p, None), lambda _, g: (factor * g,))
    return same


@pytest.mark.parametrize(
    ("make", "flag"),
    [
        (with_tangent_solve, None),
        (with_callback, None),
        (with_backward_rule, None),
        (with_backward_rule, "custom_vjp3"),
    ],
)
def test_a_change_that_only_a_function_holds_is_seen(make, flag, tmp_path, request):
    """Each loss has the slope `factor`."""
    if flag:
        if f"jax_{flag}" not in jax.config.values:
            pytest.skip(f"this JAX has no {flag}")
        request.addfinalizer(partial(jax.config.update, f"jax_{flag}", jax.config.values[f"jax_{flag}"]))
        jax.config.update(f"jax_{flag}", True)
    for factor in (2.0, 3.0):
        table = sweep(Problem(make(factor), 0.0), "gd", {"learning_rate": [1, 2]}, steps=1, store=tmp_path / "sweep.nc")
        assert table["params"].values.tolist() == [-factor, -2 * factor]


@pytest.mark.parametrize("is_partitionable", [True, False])
def test_jaxs_random_settings_reach_every_thread(is_partitionable):
    def noise():
        return jax.random.normal(jax.random.key(0), (4,))

    with jax.threefry_partitionable(is_partitionable):
        problem = Problem(lambda p: p @ noise(), np.zeros(4))
        table = sweep(problem, "gd", {"learning_rate": [1, 1]}, steps=1, block_size=1, threads=2)
        with jax.enable_x64():
            chex.assert_trees_all_close(table["params"].values, -np.tile(noise(), (2, 1)), rtol=1e-12)


def test_a_built_in_problem_with_another_loss_knows_nothing_of_the_old_one():
    line = jaxgd.least_squares(np.arange(9.0), 2 * np.arange(9.0))
    other = dataclasses.replace(line, loss=lambda p, data: (p["w"] - 7) ** 2 + (p["b"] - data[1].max()) ** 2)
    run = descend(other, gd(0.25), steps=60)
    assert run.status == "converged" and other.optimum is None
    chex.assert_trees_all_close(run.params, {"b": 16.0, "w": 7.0}, rtol=1e-12)
    assert dataclasses.replace(jaxgd.rosenbrock(), loss=lambda p: p["x"] ** 2).optimum is None


def test_a_run_keeps_its_loss_and_its_data_through_later_edits():
    scale, targets = [1.0], np.array([1.0, 3.0])
    problem = Problem(lambda p, y: scale[0] * jnp.mean((p - y) ** 2), 0.0, targets)
    table = sweep(problem, "gd", {"learning_rate": [0.1, 0.2]}, steps=3)
    run, stopped = descend(problem, gd(1.5), steps=20), descend(problem, gd(0.1), steps=999, tolerance=1e-4)
    scale[0], targets[:] = 0.1, 9
    chex.assert_trees_all_close(jaxgd.replay(table.isel(learning_rate=1)).params, 2 - 2 * 0.6**3, rtol=1e-12)
    chex.assert_trees_all_close(stopped.state.params, 2 - 2 * 0.8**stopped.steps, rtol=1e-12)
    chex.assert_trees_all_close(jaxgd.predict(run).limit, 1.0, rtol=1e-6)
    with pytest.raises(InputError, match="the loss has changed since"):  # it would have to be traced again
        jaxgd.replay(table.isel(learning_rate=1), batch_size=1)
    chex.assert_trees_all_close(descend(problem, gd(5.0), steps=1).params, 9.0, rtol=1e-12)


def test_a_run_whose_optimizer_was_edited_is_not_run_again():
    rate = [0.1]
    table = sweep(HALF_SQUARE, lambda: optax.sgd(rate[0]), {"init": [1, 2]}, steps=3)
    rate[0] = 0.2
    with pytest.raises(InputError, match="has changed since"):
        jaxgd.replay(table.isel(init=0))


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))], ids=["copy", "pickle"]
)
def test_problems_and_results_can_be_copied_and_pickled(copied):
    x, y = two_classes()
    for problem in (jaxgd.least_squares(x, y, l2=0.1), jaxgd.logistic(x, y), jaxgd.network(x, y), jaxgd.beale()):
        assert descend(copied(problem), gd(1e-3), steps=2).loss == descend(problem, gd(1e-3), steps=2).loss
    run = descend(Problem(lambda p, x: jnp.mean((p - x) ** 2), 0.0, x), optax.adam(0.1), steps=5)
    assert str(jaxgd.explain(copied(run))) == str(jaxgd.explain(run))
    assert jaxgd.first_steps(copied(run)).rows == jaxgd.first_steps(run).rows
    rates = {"learning_rate": {"log": [0.01, 1]}}
    comparison = jaxgd.compare(jaxgd.least_squares(x, y), {"gd": rates}, steps=5, budget=2, seeds=1)
    chex.assert_trees_all_close(copied(comparison).runs["gd"].loss, comparison.winner.median, rtol=1e-9)
    fit = jaxgd.fit(x, y)
    chex.assert_trees_all_close(copied(fit).standard_errors, fit.standard_errors, rtol=1e-12)


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("sample", [None, 9])
def test_a_filtered_table_can_be_replayed(drop, sample):
    table = sweep(HALF_SQUARE, "gd", {"learning_rate": [0.1, 0.5, 1.0], "init": [1, 2]}, steps=3, sample=sample)
    cell = jaxgd.best(table.where(table["learning_rate"] < 0.9, drop=drop))
    assert jaxgd.replay(cell).loss == cell["loss"] > 0


def test_a_start_that_an_axis_partly_hides_still_makes_another_sweep(tmp_path):
    settings = {"learning_rate": 0.25, "init": [{"a": 2.0}, {"b": 2.0}]}
    for a in (1.0, 50.0):
        problem = Problem(lambda p: p["a"] ** 2 + p["b"] ** 2, {"a": a, "b": 1.0})
        assert sweep(problem, "gd", settings, steps=1, store=tmp_path / "s.nc")["params.a"].values.tolist() == [
            1,
            a / 2,
        ]


def test_a_cell_is_not_replayed_from_an_edited_start():
    spread, start, line = [1.0], np.array(2.0), jaxgd.least_squares([0, 1], [1, 2])
    scattered = Problem(HALF_SQUARE.loss, lambda key: spread[0] * jax.random.normal(key))
    listed = sweep(HALF_SQUARE, gd(0.5), {"init": [start, np.ones(1)]}, steps=1).isel(init=0)
    tables = [sweep(problem, gd(0.1), {"seed": [0, 1]}, steps=1) for problem in (scattered, line)]
    spread[0], start[...], line.init["w"] = 100.0, 100.0, 100.0
    assert jaxgd.replay(listed).params == 1
    for table in tables:
        with pytest.raises(InputError, match="init has changed"):
            jaxgd.replay(table.isel(seed=1))


def test_a_cell_of_another_sweep_is_not_replayed_as_this_ones():
    first, second = (sweep(HALF_SQUARE, "gd", {"learning_rate": [0.1, 0.2]}, steps=steps) for steps in (1, 9))
    both = xr.concat([first, second], "which")
    assert jaxgd.replay(both.isel(which=0, learning_rate=1)).steps == 1
    with pytest.raises(InputError, match="joins several"):
        jaxgd.replay(jaxgd.best(both))


def test_a_runs_problem_takes_other_rows_and_numbers():
    rows = np.linspace(0, 1, 8)
    run = descend(
        Problem(lambda p, y, l2: jnp.mean((p - y) ** 2) + l2, 0.0, rows, numbers={"l2": 0.5}), gd(0.1), steps=1
    )
    for problem in (run.problem, pickle.loads(pickle.dumps(run)).problem):
        chex.assert_trees_all_close(problem(1.0, rows[:3], l2=2), np.mean((1 - rows[:3]) ** 2) + 2, rtol=1e-14)


def test_a_users_rule_around_one_of_jaxs_functions_is_not_taken_for_jaxs_own():
    for slope in (1.0, 0.5):
        surrogate = jax.custom_jvp(jax.nn.relu)
        surrogate.defjvps(lambda tangent, value, x, slope=slope: slope * tangent)
        chex.assert_trees_all_close(descend(Problem(surrogate, 3.0), gd(1.0), steps=1).params, 3 - slope, rtol=1e-12)
