"""The bare loop."""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxgd.arrays import usual_promotion
from jaxgd.core import loop
from jaxgd.core.keywords import step_key
from jaxgd.core.problem import Problem
from jaxgd.core.step import Descent, State
from jaxgd.errors import InputError
from jaxgd.execution.options import Options
from jaxgd.names import Layout, Tree
from jaxgd.optimizers import adapter, proximal
from jaxgd.optimizers.handwritten import fista, gd
from jaxgd.signatures import public
from jaxgd.validation import check_int


class ScanResult(NamedTuple):
    params: Tree
    loss: jax.Array
    path: Tree  # the parameters after each `every` steps


@public
def scan(
    problem: Problem,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    init: Tree = None,
    every: int = 1,
    batch_size: int | None = None,
    sampling: str = "reshuffle",
    seed: chex.Numeric = 0,
) -> ScanResult:
    """The loop that `descend` runs, for use under your own `jit`, `vmap` and `grad`, in the precision in force.

    Args:
        problem: what to minimise.
        optimizer: a built transformation, whose settings may be traced.
        steps: how many steps to take.
        init: the start, as for `descend`. One that is traced must hold all the parameters.
        every: how many steps lie between two rows of the path.
        batch_size: the rows that each step sees; by default all.
        sampling: as for `descend`.
        seed: for minibatches and a random start.

    Returns:
        The last `params`, their `loss` over all the rows, and the `path`, with a leading axis of steps / every.

    >>> import jax
    >>> from jaxgd import Problem, gd, scan
    >>> final_loss = lambda rate: scan(Problem(lambda x: x**2, 1.0), gd(rate), steps=2).loss
    >>> print(final_loss(0.25), jax.grad(final_loss)(0.25))
    0.0625 -1.0
    """
    steps, every = check_int("steps", steps), check_int("every", every, 1)
    if steps % every:
        raise InputError(f"steps must be a multiple of every, but they are {steps} and {every}")
    batch_size = Options(steps, batch_size=batch_size, sampling=sampling).on(problem).batch_size
    adapted, project = _with_constraints(optimizer, problem, batch_size is None and set(problem.asks) <= {"training"})
    descent = Descent(problem.evaluate, adapted, problem.data, batch_size, seed, sampling, project)

    def step(state: State) -> State:
        return descent.step(state)[0]

    def reported(state: State) -> Tree:
        return adapter.eval_params(state.params, state.optimizer_state)

    with usual_promotion():
        state = descent.init(_start(problem, init, seed), problem.model_state)
        state = loop.cast_like(state, jax.eval_shape(step, state))
        state, path = loop.run(step, reported, state, every, steps // every)
        last = reported(state), problem.data, step_key(seed, steps), state.step, state.model_state
        loss = jax.jit(partial(problem.evaluate, training=False))(*last)[0] + problem.constraints.penalty(last[0])
        return ScanResult(reported(state), loss, path)


def _with_constraints(optimizer: Any, problem: Problem, is_one_loss: bool) -> tuple[Any, Any]:
    """The adapted optimizer, and the step that follows its update."""
    if not problem.is_constrained:
        return adapter.adapt(optimizer, is_one_loss=is_one_loss), None
    factory, constraints = getattr(optimizer, "factory", None), problem.constraints
    if factory is fista:
        return adapter.adapt(fista(**optimizer.settings, prox=constraints.prox)), None
    adapted = adapter.adapt(optimizer, is_one_loss=False)
    if factory is not gd:
        try:
            with jax.ensure_compile_time_eval():
                proximal.check_pair(
                    "the optimizer", proximal.traits(adapted, problem.layout, problem.l1 is not None), constraints
                )
        except jax.errors.ConcretizationTypeError:
            raise InputError("under constraints, only jaxgd.gd and jaxgd.fista may have traced settings") from None
    return adapted, proximal.after_update(adapted, constraints)


def _start(problem: Problem, init: Tree, seed: chex.Numeric) -> Tree:
    start = problem.start(seed)
    layout = Layout(start)
    if init is not None and Layout(init) == layout:
        start = init
    elif init is not None:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((init, start))):
            raise InputError(f"a traced init must hold all the parameters, with the shapes {layout.shapes}")
        flat = layout.flatten(start).astype(float)
        layout.assign(flat, "", init)
        start = layout.unflatten(flat)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) * 1.0, start)
