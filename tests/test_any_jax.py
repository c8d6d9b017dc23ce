"""Whatever JAX can differentiate gives JAX's own numbers."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.ode import odeint
from plain import optax_loop, two_classes

import jaxgd
from jaxgd import InputError, Problem, descend, gd, sweep
from jaxgd._compiler import xla

EIGHT = np.linspace(0.01, 0.02, 8)


def test_complex_powers():
    k = np.arange(12)

    def loss(p):
        return jnp.sum((jnp.real((p[0] * jnp.exp(1j * p[1])) ** k) - 0.9**k * np.cos(0.7 * k)) ** 2)

    table = sweep(Problem(loss, np.array([0.85, 0.65])), "gd", {"learning_rate": EIGHT / 2}, steps=300)
    chex.assert_trees_all_close(table["params"].values, np.tile([0.9, 0.7], (8, 1)), rtol=1e-9)


@pytest.mark.parametrize(("data", "backend"), [(None, "auto"), (np.float64(49), "auto"), (np.float64(49), "reference")])
def test_a_quotient_that_is_compared_is_exact(data, backend):
    problem = Problem(lambda p, d=49.0: jnp.where(p / d >= 1, p**2, -(p**2)), 49.0, data)
    table = sweep(problem, "gd", {"learning_rate": [0.1] * 8}, steps=1, backend=backend)
    chex.assert_trees_all_close(table["params"].values, np.full(8, 39.2), rtol=1e-14)


def halved(optimizer):
    def update(*arguments, **keywords):
        updates, state = optimizer.update(*arguments, **keywords)
        return optax.tree.scale(0.5, updates), state

    return optax.GradientTransformationExtraArgs(optimizer.init, update)


@pytest.mark.parametrize("optimizer", [optax.chain(optax.lbfgs(), optax.clip(0.2)), halved(optax.lbfgs())])
def test_a_line_searchs_gradient_is_not_used_at_another_point(optimizer):
    x = two_classes()[0]
    problem = jaxgd.least_squares(x, x @ [2, -1] + 3)
    with jax.enable_x64():
        params, state = problem.init, optimizer.init(problem.init)

        @jax.jit
        def step(params, state):
            value, grad = jax.value_and_grad(problem)(params)
            updates, state = optimizer.update(grad, state, params, value=value, grad=grad, value_fn=problem)
            return optax.apply_updates(params, updates), state

        for _ in range(12):
            params, state = step(params, state)
    chex.assert_trees_all_close(descend(problem, optimizer, steps=12).params, jax.device_get(params), rtol=1e-8)


@pytest.mark.parametrize("key", [{}, {"key": 3}])
def test_groups_of_parameters_get_independent_noise(key):
    problem = Problem(lambda p: 0 * jnp.sum(p["a"] + p["b"]), {"a": np.zeros(400), "b": np.zeros(400)})
    end = descend(problem, "noisy_sgd", {"learning_rate": {"a": 1.0, "b": 1.0}, **key}, steps=1).params
    assert abs(np.corrcoef(end["a"], end["b"])[0, 1]) < 0.2


@jax.custom_vjp
def square(x):
    return x**2


square.defvjp(lambda x: (square(x), x), lambda x, g: (2 * x * g,))


def from_numpy(function, x):
    return jax.pure_callback(function, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="sequential")


@jax.custom_jvp
def cosh(x):
    return from_numpy(np.cosh, x)


cosh.defjvps(lambda tangent, _, x: from_numpy(np.sinh, x) * tangent)


def with_a_ref(p):
    total = jax.new_ref(jnp.zeros(()))
    total[...] += (p - 1) ** 2
    return total[...]


@pytest.mark.parametrize(
    ("loss", "status"),
    [
        (lambda p: square(p - 1), "converged"),
        (lambda p: (odeint(lambda y, t, p: -p * y, 1.0, jnp.array([0.0, 1]), p)[1] - np.exp(-1)) ** 2 * 7, "converged"),
        (lambda p: cosh(p - 1), "slow"),  # with no second derivative, no minimum can be confirmed
        (with_a_ref, "converged"),
    ],
    ids=["custom_vjp", "odeint", "callback", "ref"],
)
def test_losses_that_allow_only_some_transformations(loss, status):
    run = descend(Problem(loss, 0.5), gd(0.3), steps=30)
    assert run.status == status and jaxgd.explain(run).sentences
    chex.assert_trees_all_close(run.params, optax_loop(loss, 0.5, optax.sgd(0.3), 30), rtol=1e-9)
    table = sweep(Problem(loss, 0.5), "gd", {"learning_rate": 0.3 + EIGHT - EIGHT[0]}, steps=30)
    chex.assert_trees_all_close(table["params"].values[0], run.params, rtol=1e-9)


def test_a_while_loop_under_vmap():
    def loss(p, limits):
        powers = jax.vmap(lambda limit: jax.lax.while_loop(lambda x: x < limit, lambda x: 2 * x, 1.0))(limits)
        return (p - jnp.sum(powers)) ** 2 / 2

    table = sweep(Problem(loss, 0.0, np.array([3.0, 9.0])), "gd", {"learning_rate": EIGHT}, steps=1)
    chex.assert_trees_all_close(table["params"].values, EIGHT * (4 + 16), rtol=1e-12)


def test_a_loss_with_no_gradient_is_refused_by_name():
    with pytest.raises(InputError, match=r"the loss cannot be differentiated.*while_loop"):
        descend(Problem(lambda p: jax.lax.while_loop(lambda x: x < 9, lambda x: x * x, p), 2.0), gd(0.1), steps=1)


def test_a_bug_of_ours_is_not_blamed_on_the_user(monkeypatch):
    monkeypatch.setattr("jaxgd.core.step.batch_rows", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        descend(Problem(lambda p, y: jnp.sum((p - y) ** 4), 0.0, np.ones(13)), gd(0.1), steps=1, batch_size=5)


def test_a_products_precision_is_kept(monkeypatch):
    texts, executable = [], xla.executable

    def reading(function, example, *rest):
        texts.append(jax.jit(function).lower(*example).as_text())
        return executable(function, example, *rest)

    monkeypatch.setattr(xla, "executable", reading)
    problem = Problem(lambda w, x: jnp.sum(jnp.dot(x, w, precision="highest") ** 4), np.ones(3), np.ones((11, 3)))
    sweep(problem, "gd", {"learning_rate": EIGHT}, steps=1)
    (loop,) = (text for text in texts if "tensor<16xi32>" in text)  # which takes the strides
    assert loop.count("precision = [HIGHEST, HIGHEST]") == 2


def test_without_jit_the_loss_sees_its_own_numbers():
    seen, earlier = [], descend(jaxgd.beale(), gd(1e-3), steps=3)

    def loss(p):
        seen.append(jax.lax.stop_gradient(p))
        return (p - 1) ** 2

    with jax.disable_jit():
        run = descend(Problem(loss, 0.0), gd(0.25), steps=3)
        table = sweep(jaxgd.logistic(*two_classes()), "adam", {"learning_rate": [0.1, 0.2]}, steps=2, batch_size=9)
        assert jaxgd.surface(jaxgd.saddle(), {"x": [0, 2], "y": [1]}).values.tolist() == [[-1], [3]]
        assert jaxgd.explain(earlier).status == earlier.status
    assert run.path.tolist() == [0, 0.5, 0.75, 0.875]
    assert [float(p) for p in seen if not isinstance(p, jax.core.Tracer)][:3] == [0, 0.5, 0.75]
    compiled = sweep(jaxgd.logistic(*two_classes()), "adam", {"learning_rate": [0.1, 0.2]}, steps=2, batch_size=9)
    chex.assert_trees_all_close(table["loss"].values, compiled["loss"].values, rtol=1e-10)


def test_strict_promotion_changes_nothing():
    def results():
        problem = jaxgd.softmax(two_classes()[0], np.arange(60) % 3)
        run = descend(problem, "adam", {"learning_rate": 0.1}, steps=5, batch_size=7, metrics="accuracy")
        bare = jaxgd.scan(problem, gd(0.1), steps=2, batch_size=7).loss
        return run.losses, bare, problem(run.params), jaxgd.explain(descend(problem, gd(9.0), steps=9)).numbers

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        strict = results()
    chex.assert_trees_all_close(strict, results(), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxgd.network([0, 1], [0, 1], hidden=[10**6, 10**6]), "the limit is 100,000,000"),
        (lambda: descend(jaxgd.beale(), "lbfgs", {"memory_size": 10**11}, steps=1), "GB of memory"),
        (lambda: jaxgd.quadratic(np.ones(10**6), rotation_seed=0), "may have 10,000"),
        (lambda: sweep(jaxgd.beale(), gd(0.1), steps=10**9, curve=10**8), "curve must be at most 1,000,000"),
    ],
)
def test_what_could_never_fit_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_derivative_rule_may_close_over_the_data_and_the_numbers():
    def loss(p, y, scale):
        same = jax.custom_gradient(lambda x: (x, lambda g: g * scale * y.sum()))
        return same(p) ** 2

    run = descend(Problem(loss, 1.0, np.array([0.5, 1.5]), numbers={"scale": 0.25}), gd(0.1), steps=5)
    chex.assert_trees_all_close(run.params, 0.9**5, rtol=1e-12)


def test_a_power_that_is_compared_is_exact():
    problem = Problem(lambda p: jnp.where(p ** jnp.array(3) >= 8, p**2, -(p**2)), 2.0)
    table = sweep(problem, "gd", {"learning_rate": EIGHT}, steps=1)
    chex.assert_trees_all_close(table["params"].values, 2 - 4 * EIGHT, rtol=1e-14)


def test_a_column_whose_index_is_the_number_of_rows_is_not_cut_with_them():
    x = np.random.default_rng(0).normal(size=(1500, 1501))
    run = descend(Problem(lambda w, x: jnp.mean((w * x[:, 0] - x[:, 1499]) ** 2), 0.0, x), gd(0.5), steps=1)
    chex.assert_trees_all_close(run.params, np.mean(x[:, 0] * x[:, 1499]), rtol=1e-10)


def test_a_setting_that_seeds_a_key_stays_an_integer():
    def noisy(random_state):
        return optax.stateless(lambda g, p: jax.random.normal(jax.random.key(random_state)))

    table = sweep(Problem(jnp.sum, np.zeros(2)), noisy, {"random_state": [3, 4]}, steps=1)
    with jax.enable_x64():  # its one number is the update of both parameters
        chex.assert_trees_all_close(
            table["params"].values[1], np.full(2, jax.random.normal(jax.random.key(4))), rtol=1e-12
        )


def test_a_state_or_data_that_is_no_array_of_numbers_is_refused():
    with pytest.raises(InputError, match="its state must hold arrays"):
        descend(jaxgd.beale(), optax.GradientTransformation(lambda p: "new", lambda g, s, p: (g, s)), steps=1)
    with pytest.raises(InputError, match="data must be an array of numbers"):
        descend(Problem(lambda p, key: p**2, 1.0, jax.random.key(0)), gd(0.1), steps=1)
