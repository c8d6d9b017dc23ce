import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxgd
from jaxgd.optimizers.counting import count_calls

BOWL = jaxgd.quadratic([1, 25])


def stateless(update):
    def with_state(gradients, state, params, *, value_fn, value, **_):
        return update(gradients, params, value_fn, value), state

    return optax.GradientTransformationExtraArgs(lambda params: (), with_state)


def extragradient(learning_rate):
    def update(gradients, params, value_fn, value):
        ahead = optax.tree.add_scale(params, -learning_rate, gradients)
        return optax.tree.scale(-learning_rate, jax.grad(value_fn)(ahead))

    return stateless(update)


def halving(learning_rate):
    def update(gradients, params, value_fn, value):
        def rises(rate):
            return value_fn(optax.tree.add_scale(params, -rate, gradients)) > value

        return optax.tree.scale(-lax.while_loop(rises, lambda rate: rate / 2, learning_rate), gradients)

    return stateless(update)


def halving_in_numpy(rate, steps):
    """The loss and the evaluations so far, after each step on BOWL."""
    w, curvatures, calls, after = np.ones(2), np.array([1, 25]), 0, [(13.0, 0)]
    for _ in range(steps):
        gradient, step, calls = curvatures * w, rate, calls + 2
        while curvatures @ (w - step * gradient) ** 2 > curvatures @ w**2:
            step, calls = step / 2, calls + 1
        w = w - step * gradient
        after.append((curvatures @ w**2 / 2, calls))
    return after


def test_own_calls_of_the_loss_are_counted():
    assert jaxgd.descend(BOWL, extragradient(0.01), steps=100).evaluations == 200
    assert jaxgd.descend(BOWL, "sophia", {"learning_rate": 0.01}, steps=100).evaluations == 110
    table = jaxgd.sweep(BOWL, halving, {"learning_rate": [0.01, 0.7]}, steps=20, curve=True)
    expected = np.array([halving_in_numpy(rate, 20) for rate in (0.01, 0.7)])
    chex.assert_trees_all_close(table["loss_curve"].values, expected[..., 0], rtol=1e-9)
    assert table["evaluations_curve"].values.tolist() == expected[..., 1].tolist()
    assert table["evaluations"].values.tolist() == expected[:, -1, 1].tolist()


def test_probing_the_loss_is_refused_where_it_would_move_a_constrained_minimum():
    box, lasso = jaxgd.quadratic([1, 25], bounds=(0.5, 2)), jaxgd.quadratic([1, 25], l1=0.1)
    for problem, optimizer, why in [(box, extragradient, "looks ahead"), (lasso, halving, "weighed wrongly")]:
        with pytest.raises(jaxgd.InputError, match=why):
            jaxgd.descend(problem, optimizer, {"learning_rate": 0.01}, steps=5)


def test_a_debugger_sees_numbers_and_the_same_count():
    with jax.disable_jit():
        assert (
            jaxgd.descend(BOWL, halving, {"learning_rate": 0.7}, steps=2).evaluations == halving_in_numpy(0.7, 2)[2][1]
        )


def in_a_scan(loss):
    def turn(total, x):
        return total + lax.cond(x > 1, loss, jnp.sin, x), 2 * x

    return lax.scan(turn, 0.0, jnp.arange(5.0), reverse=True)


def newton_cg(loss):
    def total(x):
        return loss(jnp.sqrt(x @ (jnp.array([1.0, 4.0]) * x)))

    def product(direction):
        return jax.jvp(jax.grad(total), (jnp.ones(2),), (direction,))[1]

    return jax.scipy.sparse.linalg.cg(product, jnp.ones(2), maxiter=2)[0]


def halve(loss, x):
    return lax.while_loop(lambda x: loss(x) > 1, lambda x: x / 2, x)


def unrolled(loss, rate):
    return loss(lax.scan(lambda x, _: (x - rate * jax.grad(loss)(x), None), 1.0, length=3)[0])


def with_own_derivative(loss):
    halved = jax.custom_jvp(lambda x: halve(loss, x))
    halved.defjvps(lambda tangent, *_: tangent)
    return halved(8.0)


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (in_a_scan, 3),
        (lambda loss: jax.jit(jax.vmap(jax.grad(loss)))(jnp.arange(4.0)), 4),
        (newton_cg, 3),
        (lambda loss: jax.vmap(lambda x: halve(loss, x))(jnp.array([8.0, 3.0])), 8),
        (lambda loss: jax.checkpoint(lambda x: halve(loss, x))(8.0), 4),
        (with_own_derivative, 4),
        (lambda loss: jax.grad(lambda rate: unrolled(loss, rate))(0.1), 4),
    ],
)
def test_calls_are_counted_through_any_control_flow(function, calls):
    result, count = jax.jit(lambda: count_calls(function, jnp.square))()
    chex.assert_trees_all_close(result, jax.jit(lambda: function(jnp.square))(), rtol=1e-5)
    assert count == calls
