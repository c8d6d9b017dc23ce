import contextlib
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import LESSON_START, LESSON_X, LESSON_Y, cell_params, two_classes

import jaxgd
from jaxgd.execution.origin import _plan
from jaxgd.execution.sweeping import prepare_sweep

BOWL = jaxgd.quadratic([1, 25], optimum=[2, -1])
CLASSES = jaxgd.logistic(*two_classes())


def assert_cell_is_run(cell, run):
    assert (cell["status"], cell["reason"], cell["steps"]) == (run.status, run.reason, run.steps)
    chex.assert_trees_all_close((cell_params(cell), cell["loss"].values), (run.params, run.loss), rtol=1e-9, atol=1e-14)


def test_a_grid_is_labelled_and_each_cell_is_the_closed_form():
    rates, starts = np.array([0.01, 0.03, 0.07]), np.array([0.0, 5.0])
    table = jaxgd.sweep(BOWL, jaxgd.gd, {"learning_rate": rates, "init.w[0]": starts}, steps=50)
    assert table["loss"].dims == table["status"].dims == ("learning_rate", "init.w[0]")
    expected = 2 + (starts - 2) * (1 - rates[:, None]) ** 50
    chex.assert_trees_all_close(table["params.w"].values[..., 0], expected, rtol=1e-13)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([1, 5, 600]), st.integers(1, 3), st.sampled_from([None, 1e-5]))
def test_a_cell_equals_the_single_run_however_the_work_is_cut(seed, block_size, threads, tolerance):
    # Runs that crawl, converge, grow and overflow, shuffled so that neighbours end at different steps.
    random, count = np.random.default_rng(seed), 600 if block_size == 600 else 11
    rates, options = 10 ** random.uniform(-3, 1, count), {"steps": 3000, "tolerance": tolerance}
    settings = {"learning_rate": rates, "momentum": 0.5}
    table = jaxgd.sweep(BOWL, optax.sgd, settings, block_size=block_size, threads=threads, **options)
    for index in random.choice(count, 8):
        run = jaxgd.descend(BOWL, optax.sgd, settings | {"learning_rate": rates[index]}, **options)
        assert_cell_is_run(table.isel(learning_rate=index), run)


@pytest.mark.parametrize(
    ("optimizer", "axes"),
    [
        (optax.sgd, {"learning_rate": [0.1, 0.2], "momentum": [None, 0.9], "nesterov": [False, True]}),
        (["gd", optax.adam], {"learning_rate": 0.1, "problem.l2": [0, 0.1, 1, 3]}),
        (optax.lbfgs, {"memory_size": [1, 3]}),
        ("gd", {"learning_rate": 0.1, "seed": range(4), "batch_size": [7, 60]}),
        ("gd", {"learning_rate": 0.1, "init": [0, {"w": [1, 2]}], "init.b": [1, 2]}),
    ],
)
def test_any_setting_is_an_axis_and_any_cell_replays(optimizer, axes):
    table = jaxgd.sweep(CLASSES, optimizer, axes, steps=6, curve=4, metrics="accuracy")
    assert len(np.unique(table["loss"])) > 1
    for index in (0, table["loss"].size // 2, table["loss"].size - 1):
        cell = table.isel(dict(zip(table["loss"].dims, np.unravel_index(index, table["loss"].shape), strict=True)))
        run = jaxgd.replay(cell)
        assert_cell_is_run(cell, run)
        curves = cell["loss_curve"].values, cell["accuracy_curve"].values
        chex.assert_trees_all_close(
            curves, (run.losses[table["step"]], run.history["accuracy"][table["step"]]), rtol=1e-9
        )


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="there is no accelerator")
@pytest.mark.parametrize("problem", [BOWL, CLASSES, jaxgd.rosenbrock()], ids=repr)
def test_a_large_sweep_on_an_accelerator_equals_single_runs_on_the_cpu(problem):
    rates = np.geomspace(1e-5, 1e-3, 1_000_003)
    table = jaxgd.sweep(problem, optax.adam, {"learning_rate": rates}, steps=101)
    assert _plan(table).groups[0].devices[0].platform != "cpu"
    for index in (0, 500_000, -1):
        assert_cell_is_run(table.isel(learning_rate=index), jaxgd.replay(table.isel(learning_rate=index)))


def test_the_seed_draws_the_start():
    problem = jaxgd.Problem(lambda p: jnp.sum(p**2), lambda key: jax.random.normal(key, (2,)))
    table = jaxgd.sweep(problem, "gd", {"learning_rate": 0.25, "seed": [4, 7]}, steps=1)
    with jax.enable_x64():
        expected = np.asarray(jax.random.normal(jax.random.key(7), (2,))) / 2
    chex.assert_trees_all_close(table["params"].sel(seed=7).values, expected, rtol=1e-14)


def test_a_problems_number_is_looped_over_if_the_loss_branches_on_it():
    problem = jaxgd.Problem(lambda x, centre=0.0: (x - (centre if centre > 0 else 0)) ** 2, 1.0)
    table = jaxgd.sweep(problem, "gd", {"learning_rate": 0.5, "problem.centre": [-2.0, 3.0]}, steps=1)
    assert table["params"].values.tolist() == [0, 3]


def test_listed_and_sampled_points():
    points = [{"learning_rate": 0.01}, {"learning_rate": 0.02, "optimizer": "adagrad"}]
    table = jaxgd.sweep(BOWL, None, {"optimizer": "gd"}, points=points, steps=9)
    assert_cell_is_run(table.isel(point=1), jaxgd.descend(BOWL, jaxgd.adagrad(0.02), steps=9))

    ranges = {"learning_rate": {"log": [1e-4, 1e-2]}, "momentum": [0.0, 0.5]}
    first, again, other = (jaxgd.sweep(BOWL, optax.sgd, ranges, sample=200, seed=seed, steps=9) for seed in (0, 0, 1))
    assert first.equals(again) and not first.equals(other)
    assert 70 < (first["learning_rate"] < 1e-3).sum() < 130 and set(first["momentum"].values) == {0, 0.5}


def test_the_best_run_is_never_a_diverged_one():
    # Down the saddle, the diverged run has by far the lowest loss.
    table = jaxgd.sweep(jaxgd.saddle(), "gd", {"learning_rate": [1e-4, 1e-3, 0.1]}, steps=300)
    assert table["status"][2] == "diverged" and table["loss"].argmin("learning_rate") == 2
    assert jaxgd.best(table)["learning_rate"] == 1e-3
    with pytest.raises(jaxgd.InputError, match="every one diverged"):
        jaxgd.best(table.isel(learning_rate=[2]))


def test_progress_rises_to_one():
    shares = []
    jaxgd.sweep(BOWL, "gd", {"learning_rate": np.linspace(0, 1, 9)}, steps=3000, block_size=5, progress=shares.append)
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1) and len(shares) > 1


def test_a_surface_that_is_not_square_equals_a_double_loop():
    bs, ws = np.arange(-200.0, -100, 7), np.linspace(-5, 5, 301)
    surface = jaxgd.surface(jaxgd.least_squares(LESSON_X, LESSON_Y), {"b": bs, "w": ws})
    expected = np.array([[np.mean((LESSON_Y - b - w * LESSON_X) ** 2) for w in ws] for b in bs])
    assert surface.dims == ("b", "w")
    chex.assert_trees_all_close(surface.values, expected, rtol=1e-12)


@pytest.mark.parametrize("count", [1, 3, 700])
def test_a_surface_holds_the_other_parameters_still(count):
    (x, y), values = CLASSES.data, np.linspace(-2, 2, count)
    surface = jaxgd.surface(CLASSES, {"w[1]": [0.5, 1], "b": values}, at={"w[0]": 3})
    logits = values[:, None] + x @ [3, 1]
    chex.assert_trees_all_close(surface.values[1], np.mean(np.logaddexp(0, logits) - y * logits, axis=1), rtol=1e-12)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"learning_rate": [0.1], "momentum": [0.9]}, "unknown setting 'momentum'"),
        ({"learning_rate": []}, "learning_rate is empty"),
        ({"learning_rate": [0.1, np.inf]}, "learning_rate must be finite"),
        ({"learning_rate": {"log": [0, 1], "num": 3}}, "through zero"),
        ({"learning_rate": {"log": [1, 2]}}, "needs num"),
        ({"learning_rate": 1, "problem.l22": [1]}, "did you mean 'problem.l2'"),
        ({"learning_rate": 1, "problem.l2": "x"}, "l2 must be one number"),
        ({"learning_rate": 1, "init.c": [1]}, "unknown parameter 'c'"),
        ({"learning_rate": 1, "seed": [0.5]}, "seed must be a whole number"),
        ({"learning_rate": np.ones(10**5), "init": np.ones(10**5)}, "10,000,000,000 runs needs .* GB"),
    ],
)
def test_bad_axes_are_named(axes, message):
    with pytest.raises(jaxgd.InputError, match=message):
        jaxgd.sweep(jaxgd.least_squares(LESSON_X, LESSON_Y), "gd", axes, steps=1, init=LESSON_START)


NIST_MODELS = {
    "BoxBOD": lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x)),
    "Chwirut2": lambda b, x: jnp.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "Eckerle4": lambda b, x: b[0] / b[1] * jnp.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Misra1a": lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x)),
    "Rat42": lambda b, x: b[0] / (1 + jnp.exp(b[1] - b[2] * x)),
}


@pytest.mark.parametrize("name", NIST_MODELS)
def test_multi_start_lbfgs_reaches_the_certified_nist_parameters(reference_data, name):
    file = reference_data / "nist" / f"{name}.dat"
    rows = re.findall(r"^\s*b\d+ =\s+(\S+)\s+(\S+)\s+(\S+)", file.read_text(), re.MULTILINE)
    first, second, certified = np.array(rows, float).T
    y, x = np.loadtxt(file, skiprows=60).T
    problem = jaxgd.Problem(lambda b, data: jnp.sum((NIST_MODELS[name](b, data[0]) - data[1]) ** 2), first, (x, y))
    starts = [first + share * (second - first) for share in np.linspace(0, 1, 8)]
    best = jaxgd.best(jaxgd.sweep(problem, optax.lbfgs, {"init": starts}, steps=400))
    assert best["status"] == "converged"
    found = best["params"].values
    if name == "Eckerle4":  # whose curve is the same with both of its first two signs changed
        found = found * np.sign([found[0], found[0], 1])
    chex.assert_trees_all_close(found, certified, rtol=5e-7)


def test_arrays_that_print_alike_are_different_choices():
    centres = [np.array([1.0]), np.array([1 + 1e-10])]
    problem = jaxgd.Problem(lambda p, centre=0: jnp.sum((p - centre) ** 2), 0.0)
    table = jaxgd.sweep(problem, jaxgd.gd(0.5), {"problem.centre": centres}, steps=1)
    chex.assert_trees_all_close(table["params"].values, np.ravel(centres), rtol=1e-14)


def test_a_built_optimizer_or_a_key_is_one_value_and_a_schedule_may_be_a_choice():
    inner = {"optimizer": optax.sgd(0.01), "adv_optimizer": optax.sgd(0.01)}
    table = jaxgd.sweep(BOWL, optax.contrib.sam, inner, steps=4)
    assert_cell_is_run(table, jaxgd.descend(BOWL, optax.contrib.sam(**inner), steps=4))
    rates = [0.01, {"schedule": "constant_schedule", "value": 0.01}]
    table = jaxgd.sweep(BOWL, "noisy_sgd", {"learning_rate": rates, "key": jax.random.key(1)}, steps=4)
    chex.assert_trees_all_close(*table["loss"].values, rtol=1e-9)


def test_a_replay_takes_changes_over_the_cells_own_settings():
    problem = jaxgd.Problem(lambda p: p["x"] ** 2, lambda key: {"x": jax.random.normal(key)})
    table = jaxgd.sweep(problem, jaxgd.gd(0.1), {"seed": [0.0, 1.0]}, steps=3)
    assert_cell_is_run(table.isel(seed=1), jaxgd.replay(table.isel(seed=1)))
    assert_cell_is_run(table.isel(seed=1), jaxgd.replay(table.isel(seed=0), seed=1))
    with pytest.raises(jaxgd.InputError, match="did you mean 'steps'"):
        jaxgd.replay(table.isel(seed=0), step=1)


def test_a_surface_checks_its_arguments_and_takes_the_names_of_results():
    assert jaxgd.surface(jaxgd.saddle(), {"params.x": [0.5], "params.y": 2}).item() == -3.75
    with pytest.raises(jaxgd.InputError, match="unknown dtype"):
        jaxgd.surface(BOWL, {"w[0]": [0.5]}, dtype="int32")
    with pytest.raises(jaxgd.InputError, match="must be a jaxgd"):
        jaxgd.surface(jnp.sum, {"[0]": [0.5]})


KEYS = st.sampled_from(["log", "linear", "num", "w", "w[0]", "w[2]", "[0]", "", 0])
ANYTHING = st.recursive(
    st.floats() | st.integers(-2, 5) | st.sampled_from([None, True, "a", 1j, 10**30, 10**400, np.ones(2), np.eye(2)]),
    lambda parts: st.lists(parts, max_size=3) | st.tuples(parts, parts) | st.dictionaries(KEYS, parts, max_size=3),
    max_leaves=5,
)
RANGES = st.dictionaries(st.sampled_from(["log", "linear", "num"]), ANYTHING | st.tuples(st.floats(), st.floats()))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(["init", "init.w", "init.w[0]", "seed"]), ANYTHING | RANGES, st.sampled_from([None, 2]))
def test_any_start_or_range_is_planned_or_refused(name, value, sample):
    with contextlib.suppress(jaxgd.InputError):
        assert callable(prepare_sweep(BOWL, jaxgd.gd(0.01), {name: value}, steps=1, sample=sample))
    with contextlib.suppress(jaxgd.InputError):
        assert np.isfinite(jaxgd.descend(BOWL, jaxgd.gd(0.01), steps=0, init=value).params["w"]).all()


@pytest.mark.parametrize("begins", [[0], [0, 0, 0, 0]])
def test_a_staircase_falls_on_its_exact_step(begins):
    stairs = {"schedule": "exponential_decay", "init_value": 1, "decay_rate": 0.5, "staircase": True}
    rate = {**stairs, "transition_steps": 49, "transition_begin": begins}
    table = jaxgd.sweep(jaxgd.Problem(lambda p: -p, 0.0), "gd", {"learning_rate": rate}, steps=50)
    chex.assert_trees_all_close(table["params"].values, np.full(len(begins), 49.5), rtol=1e-12)
    floors = jaxgd.surface(jaxgd.Problem(lambda p: jnp.floor(p["x"] / 49), {"x": 0.0}), {"x": [49, 98]})
    assert floors.values.tolist() == [1, 2]
