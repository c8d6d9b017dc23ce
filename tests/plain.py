"""Loops written the ordinary way, for jaxgd to be compared with."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

LESSON_X = np.array([338.0, 333, 328, 207, 226, 25, 179, 60, 208, 606])
LESSON_Y = np.array([640.0, 633, 619, 393, 428, 27, 193, 66, 226, 1591])
LESSON_START = {"b": -120.0, "w": -4.0}


def optax_loop(loss, params, optimizer, steps):
    with jax.enable_x64():
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), params)
        state = optimizer.init(params)

        @jax.jit
        def step(params, state):
            updates, state = optimizer.update(jax.grad(loss)(params), state, params)
            return optax.apply_updates(params, updates), state

        for _ in range(steps):
            params, state = step(params, state)
        return jax.device_get(params)


def two_classes(rows=60, features=2, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features))
    return x, (x.sum(axis=1) + random.logistic(size=rows) > 0.3).astype(float)


def cell_params(cell):
    return {name.removeprefix("params."): cell[name].values for name in cell.data_vars if name.startswith("params.")}
