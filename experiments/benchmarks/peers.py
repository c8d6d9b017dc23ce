"""What people write today: plain JAX, JAX as an expert writes it, and a Python loop."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxgd.machine import cores

EXPERT_BLOCK = 512


def plain_sweep(loss, start, factory, steps, data=(), observe=None, batches=None, kept=None, x64=True, feature=None):
    """`jit(vmap(scan))` around optax. Gives a function from step sizes to (flat parameters, loss, observations).

    `observe` sees each step's loss for nothing. On minibatches, the loss over all rows is taken at the `kept` steps.
    A `feature` gives the loss of a step, a first model state and a projection.
    """

    def run(rate, data, batches):
        optimizer = optax.with_extra_args_support(factory(rate))

        def step(carry, inputs):
            (params, state, curve, model_state), (rows, slot, number) = carry, inputs
            if slot is not None:
                curve = jax.lax.cond(slot < 0, lambda: curve, lambda: curve.at[slot].set(loss(params, *data)))
            seen = data if rows is None else [part[rows] for part in data]

            def of_step(p):
                return feature.loss(loss, p, seen, number, model_state) if feature else (loss(p, *seen), None)

            (value, next_model_state), gradients = jax.value_and_grad(of_step, has_aux=True)(params)
            extras = {"value": value, "grad": gradients, "value_fn": lambda p: of_step(p)[0]}
            updates, state = optimizer.update(gradients, state, params, **extras)
            stepped = optax.apply_updates(params, updates)
            carry = feature.project(stepped) if feature else stepped, state, curve, next_model_state
            return carry, observe and observe(params, value, *data)

        params = jax.tree.map(jnp.asarray, start)
        carry = params, optimizer.init(params), None if kept is None else jnp.zeros(len(kept) - 1)
        carry, numbers = (*carry, feature and feature.model_state), feature and jnp.arange(steps)
        (params, _, curve, _), seen = jax.lax.scan(step, carry, (batches, slots, numbers), length=steps)
        flat = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(params)])
        return flat, loss(params, *data), seen if kept is None else curve

    slots = None if kept is None else np.where(np.isin(np.arange(steps), kept), np.searchsorted(kept, range(steps)), -1)
    compiled = jax.jit(jax.vmap(run, (0, None, None)))
    single = jax.jit(run)
    with jax.enable_x64(x64):
        data, batches = jax.device_put((data, batches))

    def call(rates):
        with jax.enable_x64(x64):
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


def expert_sweep(gradient, start, factory, steps, data=()):
    """From step sizes to flat parameters: a given gradient, 512-bit vectors, and blocks of runs on a thread each."""

    def run(rate, data):
        optimizer = factory(rate)

        def step(carry, _):
            updates, state = optimizer.update(gradient(carry[0], *data), carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        params = jax.tree.map(jnp.asarray, start)
        end = jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[0][0]
        return jnp.hstack(jax.tree.leaves(end))

    compiled = jax.jit(jax.vmap(run, (0, None)), compiler_options={"xla_cpu_prefer_vector_width": 512})

    def block(rates):
        with jax.enable_x64():
            return np.asarray(compiled(rates, data))

    def call(rates):
        blocks = np.array_split(rates, max(cores(), len(rates) // EXPERT_BLOCK))
        with ThreadPoolExecutor(cores()) as pool:
            return np.concatenate(list(pool.map(block, blocks)))

    return call


def reduced_line_gradient(x, y):
    """Of the summed squared error of a line, over the two rows that QR leaves, with every sum written out."""
    (r00, r01, y0), (_, r11, y1) = np.linalg.qr(np.column_stack([np.ones_like(x), x, y]), mode="r")[:2].tolist()
    return jax.grad(lambda p: (r00 * p[0] + r01 * p[1] - y0) ** 2 + (r11 * p[1] - y1) ** 2)


def logistic_gradient(p, x, y):
    """Xᵀ(σ − y)/n, for scalar leaves or for one array."""
    if isinstance(p, tuple):
        errors = jax.nn.sigmoid(p[0] + sum(w * x[:, n] for n, w in enumerate(p[1:]))) - y
        return (errors.mean(), *((errors * x[:, n]).mean() for n in range(len(p) - 1)))
    errors = (jax.nn.sigmoid(p[0] + x @ p[1:]) - y) / len(y)
    return jnp.append(errors.sum(), errors @ x)
