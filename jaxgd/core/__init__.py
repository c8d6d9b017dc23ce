"""Gradient descent in pure JAX. Every public call runs this code, so read it first, in this order.

    losses      the textbook losses
    step        one step of any optax optimizer
    loop        `lax.scan` over the steps
    grid        `vmap` over many runs, and over a plane of parameters
    problem     a loss, its data and where to start; `builtin` says what a built-in loss knows of itself
    minibatch   which rows a step sees
    keywords    the key, step number and model state that a loss may ask for
    constraints bounds, projections and the L1 penalty
    scaling     standardised columns

A sweep is just this, here for three step sizes on (w − 3)², seen after 1 and 2 steps:

>>> import jax.numpy as jnp, optax
>>> from jaxgd.core import grid, loop
>>> from jaxgd.core.step import Descent, stateless
>>> def one_run(learning_rate, start):
...     descent = Descent(stateless(lambda w, batch: (w - 3) ** 2), optax.sgd(learning_rate))
...     step = lambda state: descent.step(state)[0]
...     return loop.run(step, lambda state: state.params, descent.init(start), strides=1, length=2)[1]
>>> grid.over_runs(one_run)(jnp.array([0.125, 0.25, 0.5]), 0.0).tolist()
[[0.75, 1.5, 3.0], [1.3125, 2.25, 3.0]]
"""
