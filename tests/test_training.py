"""Losses with keys, steps and model state; epochs and sampling; resuming; and axes that change shapes or lengths."""

import dataclasses
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgd
from jaxgd import InputError, Problem
from jaxgd.core.minibatch import batch_rows
from jaxgd.execution import schedule

random = np.random.default_rng(0)
X = random.normal(size=(24, 3))
Y = X @ [1.0, -2.0, 0.5] + 0.1 * random.normal(size=24)
LINE = jaxgd.least_squares(X, Y)


def stateful(w, data, *, key, step, training, model_state):
    x, y = data
    mean = model_state["mean"]
    if training:
        x = x * jax.random.bernoulli(key, 0.9, x.shape) / 0.9
        mean = 0.8 * mean + 0.2 * x.mean(axis=0)
    value = jnp.mean(((x - mean) @ w - y) ** 2) + jnp.sum(w**2) / (1 + step)
    return value, {"mean": mean, "count": model_state["count"] + 1}


STATEFUL = Problem(stateful, np.zeros(3), (X, Y), model_state={"mean": np.zeros(3), "count": 0})
ADAM = ("adam", {"learning_rate": 0.05})


def by_hand(seed, steps):
    optimizer, w, model_state = optax.adam(0.05), jnp.zeros(3), STATEFUL.model_state
    state, losses = optimizer.init(w), []

    @jax.jit
    def advance(w, state, model_state, step):
        given = {"key": jax.random.fold_in(jax.random.key(seed), step), "step": step, "model_state": model_state}
        rows = batch_rows(seed, step, 24, 8)
        batch = jnp.asarray(X)[rows], jnp.asarray(Y)[rows]
        gradient, model_state = jax.grad(stateful, has_aux=True)(w, batch, training=True, **given)
        update, state = optimizer.update(gradient, state)
        return w + update, state, model_state, stateful(w, (X, Y), training=False, **given)[0]

    for step in range(steps):
        w, state, model_state, loss = advance(w, state, model_state, step)
        losses.append(loss)
    return w, model_state, np.array([*losses, advance(w, state, model_state, steps)[-1]])


def test_a_loss_gets_its_key_step_mode_and_state():
    def drift(w, *, model_state):
        return jnp.sum(model_state["mean"])

    run = jaxgd.descend(STATEFUL, *ADAM, steps=12, batch_size=8, seed=3, metrics={"drift": drift})
    table = jaxgd.sweep(STATEFUL, "adam", {**ADAM[1], "seed": [1, 3]}, steps=12, batch_size=8, curve=True)
    with jax.enable_x64():
        w, model_state, losses = by_hand(3, 12)
        bare = jaxgd.scan(STATEFUL, optax.adam(0.05), steps=12, batch_size=8, seed=3)
    chex.assert_trees_all_close((run.params, run.model_state, run.losses), (w, model_state, losses), rtol=1e-9)
    chex.assert_trees_all_close((bare.params, bare.loss), (run.params, run.loss), rtol=1e-9)
    chex.assert_trees_all_close(table["loss_curve"].sel(seed=3).values, losses, rtol=1e-9)
    chex.assert_trees_all_close(run.metrics["drift"], np.sum(run.model_state["mean"]), rtol=1e-9)
    chex.assert_trees_all_close(STATEFUL(run.params, model_state=run.model_state, step=12), run.loss, rtol=1e-9)
    assert table["loss"][0] != table["loss"][1]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda state: (1.0, jnp.append(state, 1)), r"keep its shape.*\(2,\) to \(3,\)"),
        (lambda state: (1.0, {"a": state}), "keep its structure"),
        (lambda state: (1.0, state * 0.5), "start it from 0.0"),
        (lambda state: 1.0, "must return a pair"),
    ],
)
def test_a_state_that_changes_its_form_is_refused(returned, message):
    problem = Problem(lambda w, *, model_state: returned(model_state), 1.0, model_state=np.zeros(2, int))
    with pytest.raises(InputError, match=message):
        jaxgd.descend(problem, jaxgd.gd(0.1), steps=2)


def test_a_keyword_with_a_default_or_a_value_stays_a_number():
    problem = Problem(lambda w, key, step=2.0: (w - key - step) ** 2, 0.0, numbers={"key": 1.0})
    chex.assert_trees_all_close(jaxgd.descend(problem, jaxgd.gd(0.5), steps=1).params, 3.0, rtol=1e-12)


def test_a_resumed_run_equals_an_unbroken_one():
    whole = jaxgd.descend(STATEFUL, *ADAM, steps=12, batch_size=8, seed=3)
    first = pickle.loads(pickle.dumps(jaxgd.descend(STATEFUL, *ADAM, steps=3, batch_size=8, seed=3)))
    resumed = jaxgd.resume(jaxgd.resume(first, epochs=2), steps=3)
    for name in ("params", "model_state", "path", "path_steps", "losses", "steps", "evaluations"):
        chex.assert_trees_all_close(getattr(resumed, name), getattr(whole, name), rtol=1e-12)
    assert resumed.reason == whole.reason


def test_parameters_in_wrappers_that_have_a_shape_can_be_resumed():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Param:  # as Flax's
        value: np.ndarray
        shape = (2, 2)

    problem = Problem(lambda p: jnp.sum(p["kernel"].value ** 2), {"kernel": Param(np.eye(2))})
    run = jaxgd.resume(jaxgd.descend(problem, jaxgd.gd(0.25), steps=1), steps=2)
    chex.assert_trees_all_close(run.params["kernel"].value, np.eye(2) / 8, rtol=1e-12)


def test_a_resumed_run_stops_where_an_unbroken_one_does():
    whole = jaxgd.descend(LINE, jaxgd.gd(0.05), steps=1000, tolerance=1e-6, every=7)
    resumed = jaxgd.resume(jaxgd.descend(LINE, jaxgd.gd(0.05), steps=40, tolerance=1e-6, every=7), steps=960)
    assert 40 < whole.steps == resumed.steps == jaxgd.resume(resumed, steps=5).steps < 1000
    chex.assert_trees_all_close((resumed.path, resumed.path_steps), (whole.path, whole.path_steps), rtol=1e-12)


def test_rows_in_order_with_a_step_size_for_each_step():
    rates, w = np.linspace(0.1, 0.01, 8), np.zeros(3)
    for step, rate in enumerate(rates):
        rows = np.arange(6 * step, 6 * step + 6) % 24
        w = w - rate * 2 * X[rows].T @ (X[rows] @ w - Y[rows]) / 6
    problem, options = jaxgd.least_squares(X, Y, intercept=False), {"batch_size": 6, "sampling": "in_order"}
    run = jaxgd.descend(problem, "gd", {"learning_rate": rates}, epochs=2, **options)
    table = jaxgd.sweep(problem, "gd", {"learning_rate": {"schedule": rates}}, epochs=2, **options)
    for found in (run.params["w"], table["params.w"].values, jaxgd.replay(table).params["w"]):
        chex.assert_trees_all_close(found, w, rtol=1e-9)
    for steps in (3, 9):  # as many as the parameters, and not as many as the steps
        with pytest.raises(InputError, match="For a schedule"):
            jaxgd.descend(problem, jaxgd.gd(rates[:3]), steps=steps)


def test_independent_rows_are_uniform_and_repeat():
    rows = np.asarray(jax.vmap(lambda step: batch_rows(5, step, 7, 2, "independent"))(np.arange(49_000)))
    pairs = [rows[:, 0] * 7 + rows[:, 1], rows[1:, 0] * 7 + rows[:-1, 0]]
    chex.assert_trees_all_close(np.array([np.bincount(pair) for pair in pairs]), np.full((2, 49), 1000), rtol=0.13)


def test_lengths_are_axes():
    table = jaxgd.sweep(LINE, "gd", {"learning_rate": 0.05, "steps": [5, 20]}, curve=True)
    run = jaxgd.descend(LINE, jaxgd.gd(0.05), steps=20)
    chex.assert_trees_all_close(table["loss"].values, run.losses[[5, 20]], rtol=1e-9)
    assert table["steps_taken"].values.tolist() == [5, 20]
    assert table["loss_curve"].count("step").values.tolist() == [6, 21]
    assert jaxgd.replay(table.sel(steps=5)).steps == 5
    epochs = jaxgd.sweep(LINE, "gd", {"learning_rate": 0.05, "batch_size": [5, 24]}, epochs=2)
    assert epochs["steps"].values.tolist() == [10, 2]
    with pytest.raises(InputError, match="steps or epochs, not both"):
        jaxgd.descend(LINE, jaxgd.gd(0.05), steps=5, epochs=1)


def test_a_network_and_its_held_out_copy_follow_the_axes():
    def made(rows, **shape):
        return jaxgd.network(X[rows], Y[rows], **shape)

    train, test, points = slice(16), slice(16, None), [{"problem.hidden": [2], "problem.activation": "tanh"}]
    points.append({"problem.hidden": [3], "problem.activation": "relu"})
    table = jaxgd.sweep(made(train), jaxgd.gd(0.1), points=points, steps=5, metrics={"held_out": made(test)})
    shape = {"hidden": [3], "activation": "relu"}
    run = jaxgd.descend(made(train, **shape), jaxgd.gd(0.1), steps=5)
    found = table["loss"].values[1], table["held_out"].values[1], jaxgd.replay(table.isel(point=1)).params
    chex.assert_trees_all_close(found, (run.loss, made(test, **shape)(run.params), run.params), rtol=1e-9)
    assert not any(name.startswith("params") for name in table)
    with pytest.raises(InputError, match="own init cannot fit"):
        jaxgd.sweep(dataclasses.replace(run.problem, init=run.params), jaxgd.gd(0.1), points=points, steps=5)


def test_the_arguments_of_a_function_that_builds_the_problem_are_axes(tmp_path):
    def bowl(size):
        return Problem(lambda w, centre=0.0: jnp.sum((w - centre) ** 2), np.ones(size))

    for sizes in ([1, 2], [2, 1]):
        settings = {"problem.size": sizes, "problem.centre": [0, 3]}
        table = jaxgd.sweep(bowl, jaxgd.gd(0.25), settings, steps=1, keep_params=False, store=tmp_path / "a.nc")
        chex.assert_trees_all_close(table["loss"].values, np.outer(sizes, [0.25, 1]), rtol=1e-12)


def test_a_run_is_judged_by_the_loss_that_it_descends():
    problem = Problem(lambda w, *, training: (w - 1) ** 2 + training * w**2, 3.0)
    run = jaxgd.descend(problem, jaxgd.gd(0.1), steps=500, tolerance=1e-8)
    assert run.status == "converged" and run.steps < 100
    chex.assert_trees_all_close((run.params, run.loss), (0.5, 0.25), rtol=1e-7)
    # The reported loss has its minimum at 1, of which an explanation must say nothing.
    explanation = jaxgd.explain(run.rerun({"learning_rate": 1e-3}, steps=50, tolerance=None))
    assert explanation.prediction.kind == "none" and explanation.numbers["distance"] is None
    assert explanation.advice and all("In a trial" in advice.text for advice in explanation.advice)


def test_a_long_resumed_path_is_thinned_too(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_ROWS", 100)
    run = jaxgd.descend(LINE, jaxgd.gd(0.05), steps=500)
    for _ in range(3):
        run = jaxgd.resume(run, steps=500)
    assert len(run.path_steps) <= len(run.rerun().path_steps) and run.path_steps[[0, -1]].tolist() == [0, 2000]


def test_the_best_and_the_figures_of_a_sweep_over_steps():
    settings = {"learning_rate": [0.01, 0.2], "steps": [5, 200, 400]}
    table = jaxgd.sweep(LINE, "gd", settings, keep_params=False)
    assert jaxgd.best(table, by="steps")["steps_taken"] == 200
    assert jaxgd.figures.heatmap.compose(table, value="steps", scale="linear")["shaded"]["limits"] == [5, 400]
    assert "gap" in jaxgd.figures.phase.compose(table, theory=False)["speeds"]["slow"]["label"]
    with pytest.raises(InputError, match="did not keep"):
        jaxgd.figures.basins.compose(table)
