"""Gradient descent in pure JAX. Every public call runs this code, so read it first, in this order.

losses      the textbook losses
problem     a loss, its data and where to start
step        one step of any optax optimizer
loop        `lax.scan` over the steps
grid        `vmap` over many runs, and over a plane of parameters
minibatch   which rows a step sees
"""
