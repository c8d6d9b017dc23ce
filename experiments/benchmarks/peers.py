"""What people write today: plain JAX, a Numba `prange` loop and a Python loop."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import optax


def plain_sweep(loss, start, factory, steps, data=(), observe=None, batches=None, kept=None):
    """`jit(vmap(scan))` around optax. Gives a function from step sizes to (flat parameters, loss, observations).

    `observe` sees each step's loss for nothing. On minibatches, the loss over all rows is taken at the `kept` steps.
    """

    def run(rate, data, batches):
        optimizer = optax.with_extra_args_support(factory(rate))

        def step(carry, inputs):
            (params, state, curve), (rows, slot) = carry, inputs
            if slot is not None:
                curve = jax.lax.cond(slot < 0, lambda: curve, lambda: curve.at[slot].set(loss(params, *data)))
            seen = data if rows is None else [part[rows] for part in data]
            value, gradients = jax.value_and_grad(loss)(params, *seen)
            extras = {"value": value, "grad": gradients, "value_fn": lambda p: loss(p, *seen)}
            updates, state = optimizer.update(gradients, state, params, **extras)
            return (optax.apply_updates(params, updates), state, curve), observe and observe(params, value, *data)

        params = jax.tree.map(jnp.asarray, start)
        carry = params, optimizer.init(params), None if kept is None else jnp.zeros(len(kept) - 1)
        (params, _, curve), seen = jax.lax.scan(step, carry, (batches, slots), length=steps)
        flat = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(params)])
        return flat, loss(params, *data), seen if kept is None else curve

    slots = None if kept is None else np.where(np.isin(np.arange(steps), kept), np.searchsorted(kept, range(steps)), -1)
    compiled = jax.jit(jax.vmap(run, (0, None, None)))
    single = jax.jit(run)
    with jax.enable_x64():
        data, batches = jax.device_put((data, batches))

    def call(rates):
        with jax.enable_x64():
            return jax.device_get((compiled if np.ndim(rates) else single)(rates, data, batches))

    return call


def plain_surface(loss, data):
    compiled = jax.jit(
        jax.vmap(jax.vmap(lambda b, w, *data: loss((b, w), *data), (None, 0, None, None)), (0, *[None] * 3))
    )

    def call(bs, ws):
        with jax.enable_x64():
            return np.asarray(compiled(bs, ws, *data))

    return call


def python_adagrad(x, y, steps):
    """Lesson 1's loop, over Python floats."""
    b, w, b_squares, w_squares = -120.0, -4.0, 0.0, 0.0
    path = [(b, w)]
    for _ in range(steps):
        b_slope = w_slope = 0.0
        for n in range(len(x)):
            b_slope -= 2.0 * (y[n] - b - w * x[n])
            w_slope -= 2.0 * (y[n] - b - w * x[n]) * x[n]
        b_squares += b_slope**2
        w_squares += w_slope**2
        b -= b_slope / np.sqrt(b_squares)
        w -= w_slope / np.sqrt(w_squares)
        path.append((b, w))
    return path


def numba_line_sweep(rule):
    """Lesson 1's line for each step size, on all cores, with optax's gd, adagrad or adam written out."""
    os.environ["OMP_WAIT_POLICY"] = "passive"  # or its threads spin on, at the next contender's cost
    import numba

    @numba.njit(inline="always")
    def update(rate, slope, first, second, bias1, bias2):
        if rule == "gd":
            return rate * slope, first, second
        if rule == "adagrad":
            second += slope * slope
            return rate * slope / np.sqrt(second + 1e-7), first, second
        first, second = 0.9 * first + (1 - 0.9) * slope, 0.999 * second + (1 - 0.999) * slope * slope
        return rate * (first / bias1) / (np.sqrt(second / bias2) + 1e-8), first, second

    squares = 0.1 if rule == "adagrad" else 0.0

    @numba.njit(parallel=True)
    def sweep(rates, x, y, steps):
        ends = np.empty((len(rates), 2))
        for run in numba.prange(len(rates)):
            b, w, b1, w1, b2, w2, decay1, decay2 = -120.0, -4.0, 0.0, 0.0, squares, squares, 1.0, 1.0
            for _ in range(steps):
                b_slope = w_slope = 0.0
                for n in range(len(x)):
                    error = 2 * (b + w * x[n] - y[n])
                    b_slope += error
                    w_slope += error * x[n]
                decay1, decay2 = decay1 * 0.9, decay2 * 0.999
                b_step, b1, b2 = update(rates[run], b_slope, b1, b2, 1 - decay1, 1 - decay2)
                w_step, w1, w2 = update(rates[run], w_slope, w1, w2, 1 - decay1, 1 - decay2)
                b, w = b - b_step, w - w_step
            ends[run] = b, w
        return ends

    return sweep
