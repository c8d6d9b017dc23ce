import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib
from plain import LESSON_START, LESSON_X, LESSON_Y, cell_params, optax_loop, two_classes

import jaxgd
from jaxgd.optimizers import catalogue

LINE = jaxgd.least_squares(LESSON_X / 100, LESSON_Y / 100)
START = {"b": 0.3, "w": -0.4}
STEPS = 8
INNER = {"optimizer": "optax.sgd", "learning_rate": 0.02}
# Beyond a step size: (the setting that the contract test sweeps, the others).
NEEDS = {
    "optax.polyak_sgd": ("max_learning_rate", {}),
    "optax.lookahead": ("slow_step_size", {"fast_optimizer": INNER, "sync_period": 3}),
    "optax.MultiSteps": ("opt.learning_rate", {"opt": INNER, "every_k_schedule": 2}),
    "optax.contrib.sam": ("adv_optimizer.learning_rate", {"optimizer": INNER, "adv_optimizer": INNER}),
    "optax.contrib.mechanize": ("s_init", {"base_optimizer": INNER}),
    "optax.contrib.schedule_free": ("learning_rate", {"base_optimizer": INNER}),
    "optax.contrib.dpsgd": ("learning_rate", {"l2_norm_clip": 1.0, "noise_multiplier": 0.1, "key": 3}),
    "optax.noisy_sgd": ("learning_rate", {"key": 3}),
}
# These compute in float32 inside, where a traced step size rounds differently from a constant.
SINGLE_PRECISION = ("adafactor", "galore", "schedule_free", "dog", "dowg", "madgrad", "mechanize", "noisy_sgd")


def curved(p, data):
    return jnp.mean((jnp.tanh(data[0] @ p["m"]).sum(axis=1) + p["b"] - data[1]) ** 2)


def reference(name, arguments, problem):
    """The loop that optax's documentation gives for this optimizer."""
    arguments = {
        key: optax.sgd(value["learning_rate"]) if isinstance(value, dict) else value for key, value in arguments.items()
    }
    optimizer, short = catalogue.optimizers()[name](**arguments), name.rpartition(".")[2]
    shaped = jnp.atleast_1d if short == "sm3" else jnp.asarray
    params = jax.tree.map(shaped, problem.init)

    def loss(p, data=problem.data):
        return curved(p, data)

    @jax.jit
    def step(params, state):
        value, gradients = jax.value_and_grad(loss)(params.fast if short == "lookahead" else params)
        extras = {}
        if short in ("polyak_sgd", "momo", "momo_adam"):
            extras = {"value": value}
        elif short == "lbfgs":
            extras = {"value": value, "grad": gradients, "value_fn": lambda p: loss(p)}
        elif short == "sophia":
            extras = {"obj_fn": loss}
        elif short == "dpsgd":
            gradients = jax.vmap(lambda x, y: jax.grad(loss)(params, (x[None], y[None])))(*problem.data)
        updates, state = optimizer.update(gradients, state, params, **extras)
        return optax.apply_updates(params, updates), state

    params = optax.LookaheadParams.init_synced(params) if short == "lookahead" else params
    state = optimizer.init(params)
    for _ in range(STEPS):
        params, state = step(params, state)
    params = contrib.schedule_free_eval_params(state, params) if "schedule_free" in short else params
    params = state.params if short == "fista" else params  # x, and not the y at which gradients are taken
    params = params.slow if short == "lookahead" else params
    return {key: np.reshape(value, np.shape(problem.init[key])) for key, value in params.items()}


@pytest.mark.parametrize("name", catalogue.optimizers())
def test_descend_and_a_sweep_cell_equal_a_plain_optax_loop(name):
    problem = jaxgd.Problem(curved, {"b": 0.2, "m": np.array([[0.5, -0.3], [0.1, 0.8]])}, two_classes(12))
    axis, others = NEEDS.get(name, ("learning_rate", {}))
    with jax.enable_x64():
        expected = reference(name, others | ({} if "." in axis else {axis: 0.02}), problem)
    tolerance = 1e-5 if any(part in name for part in SINGLE_PRECISION) else 1e-9
    run = jaxgd.descend(problem, name, others | {axis: 0.02}, steps=STEPS)
    chex.assert_trees_all_close(run.params, expected, rtol=tolerance)
    assert not np.array_equal(run.params["m"], problem.init["m"])
    table = jaxgd.sweep(problem, name, others | {axis: [0.005, 0.01, 0.02, 0.04]}, steps=STEPS)
    chex.assert_trees_all_close(cell_params(table.sel({axis: 0.02})), expected, rtol=tolerance)


def test_the_catalogue_has_optimizers_and_nothing_else():
    names = {name.rpartition(".")[2] for name in catalogue.optimizers()}
    assert {"adam", "nadam", "dog", "polyak_sgd", "lookahead", "sam", "muon"} <= names
    assert names.isdisjoint({"clip", "scale_by_adam", "scale_by_learning_rate", "chain", "cosine_decay_schedule"})


class TestHandWritten(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_adagrad_takes_no_step_and_has_a_finite_derivative_where_the_sum_is_zero(self):
        optimizer = jaxgd.adagrad(0.5)
        update = self.variant(lambda g: optimizer.update(g, optimizer.init(g))[0])
        chex.assert_trees_all_close(update(jnp.array([0.0, 3.0])), jnp.array([0.0, -0.5]), rtol=1e-6, atol=0)
        chex.assert_tree_all_finite(jax.jacrev(update)(jnp.array([0.0, 3.0])))
        assert np.isnan(update(jnp.array(np.nan)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (jaxgd.gd(0.01), optax.sgd(0.01)),
        (jaxgd.gd(lambda step: 0.5**step / 64), optax.sgd(lambda step: 0.5**step / 64)),
        (jaxgd.adagrad(0.3), optax.adagrad(0.3, initial_accumulator_value=0, eps=0)),
        (jaxgd.adagrad(0.3, initial_accumulator_value=0.1, eps_root=1e-7), optax.adagrad(0.3)),
    ],
)
def test_hand_written_rules_equal_optax(ours, theirs):
    expected = optax_loop(LINE, START, theirs, 200)
    chex.assert_trees_all_close(jaxgd.descend(LINE, ours, steps=200, init=START).params, expected, rtol=1e-12)


def test_adagrad_with_eps_outside_the_root_equals_numpy():
    theta, squares = np.array([1.0, 1.0]), 0
    for _ in range(20):
        gradient = np.array([1, 25]) * theta
        squares += gradient**2
        theta = theta - 0.1 * gradient / (np.sqrt(squares) + 0.5)
    run = jaxgd.descend(jaxgd.quadratic([1, 25]), jaxgd.adagrad(0.1, eps=0.5), steps=20)
    chex.assert_trees_all_close(run.params["w"], theta, rtol=1e-13)


def test_adagrad_leaves_alone_a_parameter_whose_gradient_is_zero_by_symmetry():
    x = np.array([-3.0, -2, -1, 1, 2, 3]) / 7
    run = jaxgd.descend(jaxgd.least_squares(x, x**3), jaxgd.adagrad(1.0), steps=5)
    assert not run.path["b"].any()


def test_the_record_shows_the_first_steps_of_lesson_one():
    problem, record = jaxgd.least_squares(LESSON_X, LESSON_Y, "sum"), ["gradients", "state", "step_sizes"]
    run = jaxgd.descend(problem, jaxgd.adagrad(1.0), steps=3, init=LESSON_START, record=record)
    assert (run.path["b"][1], run.path["w"][1]) == (-119, -3)
    slopes = 2 * (run.path["b"][:, None] + run.path["w"][:, None] * LESSON_X - LESSON_Y) @ LESSON_X
    chex.assert_trees_all_close(run.history["gradients"]["w"], slopes, rtol=1e-13)
    chex.assert_trees_all_close(run.history["state"]["sum_of_squares.w"][1:], np.cumsum(slopes**2)[:-1], rtol=1e-13)
    chex.assert_trees_all_close(run.history["step_sizes"]["w"], np.cumsum(slopes**2) ** -0.5, rtol=1e-13)


def test_a_schedule_is_float64_and_its_arguments_are_axes():
    rate = {"schedule": "linear_schedule", "init_value": [0.01, 0.03], "end_value": 0.001, "transition_steps": [7, 30]}
    table = jaxgd.sweep(LINE, "gd", {"learning_rate": rate}, steps=30, init=START)
    expected = optax_loop(LINE, START, optax.sgd(lambda t: 0.03 - 0.029 * jnp.minimum(t / np.float64(7), 1)), 30)
    cell = table.sel({"learning_rate.init_value": 0.03, "learning_rate.transition_steps": 7})
    chex.assert_trees_all_close(cell_params(cell), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("settings", "by_hand"),
    [
        (
            {
                "learning_rate": 0.1,
                "chain": {"clip": {"max_delta": 0.5}, "zero_nans": {}, "add_decayed_weights": {"weight_decay": 0.2}},
            },
            optax.chain(optax.clip(0.5), optax.add_decayed_weights(0.2), optax.adam(0.1)),
        ),
        (
            {"learning_rate": {"b": 0.2, "w": {"schedule": "constant_schedule", "value": 0.01}}},
            optax.partition({"b": optax.adam(0.2), "w": optax.adam(0.01)}, {"b": "b", "w": "w"}),
        ),
    ],
)
def test_chains_and_groups_equal_their_optax_forms(settings, by_hand):
    run = jaxgd.descend(LINE, "optax.adam", settings, steps=30, init=START)
    chex.assert_trees_all_close(run.params, optax_loop(LINE, START, by_hand, 30), rtol=1e-11)


def test_an_optimizer_from_the_users_file(tmp_path):
    (tmp_path / "mine.py").write_text("import optax\ndef halved(rate):\n    return optax.sgd(rate / 2)\n")
    run = jaxgd.descend(LINE, f"{tmp_path}/mine.py:halved", {"rate": 0.02}, steps=9, init=START)
    chex.assert_trees_all_close(run.params, optax_loop(LINE, START, optax.sgd(0.01), 9), rtol=1e-12)
    (tmp_path / "broken.py").write_text("import no_such_module\n")
    with pytest.raises(jaxgd.InputError, match=r"broken\.py failed to import: ModuleNotFoundError"):
        jaxgd.descend(LINE, f"{tmp_path}/broken.py:halved", steps=1)


def test_line_searches_are_counted():
    run = jaxgd.descend(jaxgd.rosenbrock(), optax.lbfgs, steps=20, record="state")
    searches = next(values for name, values in run.history["state"].items() if name.endswith("num_linesearch_steps"))
    assert run.evaluations == 1 + searches.sum() > 21


@pytest.mark.parametrize(
    ("optimizer", "settings", "message"),
    [
        ("adagard", {}, "did you mean 'adagrad'"),
        ("optax.adma", {}, "did you mean 'optax.adam'"),
        ("optax.clip", {}, "unknown optimizer 'optax.clip'"),
        ("gd", {}, "gd needs a value for learning_rate"),
        ("gd", {"learning_rat": 1}, "did you mean 'learning_rate'"),
        ("gd", {"learning_rate": np.nan}, "learning_rate must be finite"),
        ("gd", {"learning_rate": {"b": 1}}, "but not for w"),
        ("optax.lookahead", {"sync_period": 2, "slow_step_size": 1}, "needs a value for fast_optimizer"),
        (optax.adam(0.1), {"b1": 0.5}, "already built"),
        ("gd", {"lr": 1}, "did you mean 'learning_rate'"),
        ("adam", {"learning_rate": 0.1, "eps": "1e-8"}, "eps must be a number .* not the text"),
        (optax.GradientTransformation(lambda p: (), lambda g, state: (g, state)), {}, "too many .* Write update"),
        (optax.GradientTransformation(lambda p: (), lambda g, state, p: g), {}, r"the pair \(updates, state\)"),
        (optax.GradientTransformation(lambda p: (), lambda g, s, p, value_fn=None: (g, s)), {}, "not given value_fn"),
        (lambda: 3, {}, "must return an optax.GradientTransformation"),
    ],
)
def test_bad_optimizers_are_named(optimizer, settings, message):
    with pytest.raises(jaxgd.InputError, match=message):
        jaxgd.descend(LINE, optimizer, settings, steps=1)


def test_an_optimizer_that_cannot_work_is_refused_with_the_reason():
    problem, settings = jaxgd.rosenbrock(), {"learning_rate": 0.1, "l2_norm_clip": 1, "noise_multiplier": 0}
    with pytest.raises(jaxgd.InputError, match="dpsgd clips each row's gradient"):
        jaxgd.descend(problem, "optax.contrib.dpsgd", settings, steps=1)
