"""Random losses and optimizers, put together from pieces that each stress one part of JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax


@jax.custom_jvp
def doubled_slope(x):
    return jnp.sin(x)


doubled_slope.defjvps(lambda tangent, _, x: 2 * jnp.cos(x) * tangent)


@jax.custom_vjp
def clipped_gradient(x):
    return x


clipped_gradient.defvjp(lambda x: (clipped_gradient(x), None), lambda _, g: (jnp.clip(g, -0.3, 0.3),))


def newton_root(h):
    """The root of z³ + z = h, with an implicit derivative."""

    def solve(f, z):
        return lax.while_loop(lambda z: jnp.abs(f(z)).max() > 1e-14, lambda z: z - f(z) / (3 * z**2 + 1), z)

    return lax.custom_root(lambda z: z**3 + z - jnp.tanh(h), 0 * h, solve, lambda g, y: y / g(jnp.ones_like(y)))


# Each maps a vector h to another of the same length. `p` has a scalar s, a vector v and a square matrix m.
LAYERS = {
    "tanh": lambda h, p: jnp.tanh(p["m"] @ h + p["v"]),
    "sigmoid": lambda h, p: jax.nn.sigmoid(h @ p["m"]) * p["s"],
    "softplus": lambda h, p: jax.nn.softplus(h * p["v"]) - jnp.log1p(h**2),
    "relu": lambda h, p: jax.nn.relu(h + p["s"]) + 0.1 * jnp.abs(h - p["v"]),
    "quotient": lambda h, p: h / (2 + p["s"] ** 2) + p["v"] / 3 + lax.rsqrt(1 + h**2),
    "powers": lambda h, p: (1.5 + jnp.sin(h)) ** p["s"] + jnp.tanh(p["v"]) ** jnp.arange(1, len(h) + 1),
    "complex powers": lambda h, p: jnp.real((0.9 * jnp.exp(1j * (h + p["s"]))) ** jnp.arange(1, len(h) + 1)),
    "complex product": lambda h, p: jnp.abs((p["m"] * (1 + 0.5j)) @ (h + 1j * p["v"]) / (3 + 1j) + 2),
    "fourier": lambda h, p: jnp.fft.ifft(jnp.fft.fft(h) * jnp.exp(1j * p["v"])).imag + h,
    "slices": lambda h, p: jnp.concatenate([h[1:] * p["v"][:-1], h[:1]])[::-1] + p["m"][::2].T.sum(axis=1),
    "stack": lambda h, p: jnp.stack([h, p["v"], 2 * h], axis=1).reshape(3, -1).mean(axis=0) + p["m"][0, -1],
    "unstack": lambda h, p: jnp.array([a * b for a, b in zip(h, p["m"].T[0], strict=True)]),
    "split": lambda h, p: jnp.hstack(jnp.split(h * p["v"], [1])[::-1]) + jnp.pad(h[:-1], (1, 0), constant_values=0.5),
    "gather": lambda h, p: h[jnp.argsort(p["v"])] + p["m"][jnp.argmax(h)] + h[np.zeros(len(h), int)],
    "scatter": lambda h, p: h.at[0].mul(p["s"]).at[jnp.argmin(h)].add(p["v"][-1]).at[-1].set(0.3),
    "reductions": lambda h, p: jax.nn.softmax(h * p["v"]) + p["m"].max(axis=0) * h.min() + jnp.cumsum(h) / 4,
    "einsum": lambda h, p: jnp.einsum("ij,jk,k->i", p["m"], p["m"], h) / 4 + jnp.einsum("ij,ij->i", p["m"], p["m"]) / 9,
    "outer": lambda h, p: jnp.tanh(jnp.outer(h, p["v"]) + p["m"].T).prod(axis=0) + h,
    "precise": lambda h, p: jnp.sin(jnp.dot(p["m"], h, precision="highest")),
    "solve": lambda h, p: jnp.linalg.solve(p["m"] @ p["m"].T + jnp.eye(len(h)), h),
    "where": lambda h, p: jnp.where(h > p["v"], h * p["s"], -(h**2) / 4) + jnp.floor(3 * h) / 9,
    "cond": lambda h, p: lax.cond(h.sum() > p["s"], lambda: jnp.cos(h) * p["v"], lambda: h @ p["m"]),
    "switch": lambda h, p: lax.switch(jnp.argmax(h) % 3, [jnp.sin, jnp.tanh, lambda h: h * p["s"]], h),
    "scan": lambda h, p: lax.scan(lambda c, row: (jnp.tanh(c + row @ h), c), p["s"], p["m"], reverse=True)[1],
    "loop": lambda h, p: lax.fori_loop(0, len(h), lambda n, c: jnp.sin(c) + p["m"][n] * h[n], p["v"]),
    "root": lambda h, p: newton_root(h + p["v"]),
    "checkpoint": lambda h, p: jax.checkpoint(lambda h: jnp.exp(-((p["m"] @ h) ** 2)))(h),
    "custom jvp": lambda h, p: doubled_slope(h * p["s"]) + lax.stop_gradient(p["v"]) * h,
    "custom vjp": lambda h, p: clipped_gradient(h + p["v"]) * 2,
    "noise": lambda h, p: h + 0.1 * p["s"] * jax.random.normal(jax.random.key(3), h.shape),
}

# Each maps the errors of all the rows to one number.
REDUCTIONS = {
    "mean square": lambda e: jnp.mean(e**2),
    "centred root": lambda e: jnp.sqrt(0.1 + jnp.mean((e - e.mean()) ** 2)),
    "log-sum-exp": lambda e: jax.nn.logsumexp(jnp.stack([e, -e, 0 * e], axis=1), axis=1).mean(),
    "across rows": lambda e: jnp.mean(jnp.cumsum(e) * e[::-1]) / len(e) + jnp.mean((e[1:] - e[:-1]) ** 2) + e.max(),
}


def loss_of(layers, reduction):
    def loss(p, data):
        h = p["v"]
        for name in layers:
            h = LAYERS[name](h, p)
        return REDUCTIONS[reduction](jnp.tanh(data[0] @ h + p["s"]) - data[1])

    return loss


def transformation(init, update):
    return optax.GradientTransformation(init, lambda gradients, state, params: update(gradients, state, params))


def scaled(factor, tree):
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def python_counter(decay):
    return transformation(lambda p: 0, lambda g, t, p: (scaled(1 / (1 + decay * t), g), t + 1))


def widening_counter(decay):
    """Its state starts as an int and a bool, and becomes a float."""

    def update(g, state, p):
        total, has_begun = state
        total = total + optax.tree.norm(g)
        return scaled(jnp.where(has_begun, 1 / (1 + decay * total), 1), g), (total, True)

    return transformation(lambda p: (0, False), update)


def heavy_ball(decay):
    """Its state is the parameters themselves."""
    return transformation(
        lambda p: p, lambda g, before, p: (optax.tree.add(g, scaled(decay, optax.tree.sub(before, p))), p)
    )


def twin_averages(decay):
    """Both parts of its state start as one object."""

    def update(g, state, p):
        fast, slow = (optax.tree.add(scaled(rate, part), g) for rate, part in zip((decay, 0.9), state, strict=True))
        return optax.tree.add(fast, scaled(0.1, slow)), (fast, slow)

    return transformation(lambda p: (optax.tree.zeros_like(p),) * 2, update)


LINKS = {
    "python counter": python_counter,
    "widening counter": widening_counter,
    "heavy ball": heavy_ball,
    "twin averages": twin_averages,
    "adam": lambda decay: optax.scale_by_adam(b1=decay, eps=1e-3),
    "rms": lambda decay: optax.scale_by_rms(decay, eps=1e-3),
    "clip": lambda decay: optax.clip_by_global_norm(decay),
    "weight decay": lambda decay: optax.add_decayed_weights(decay),
    "noise": lambda decay: optax.add_noise(0.01, decay, key=5),
    "staircase": lambda decay: optax.scale_by_schedule(lambda t: decay ** jnp.floor(t / 3)),
    "every other": lambda decay: optax.apply_every(2),
}


def optimizer_of(links):
    return lambda learning_rate, decay: optax.chain(*(LINKS[name](decay) for name in links), optax.sgd(learning_rate))
