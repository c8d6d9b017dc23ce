"""Counts an optimizer's own calls of the loss as it runs, even those inside `lax.while_loop`, `cond` and `scan`.

Each call leaves a mark in the jaxpr, and an interpreter carries a total through the control flow around the marks.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from jaxgd.names import Tree

Loss = Callable[..., jax.Array]
Counted = tuple[list[jax.Array], jax.Array]  # results, and the evaluations so far
_MARK = "jaxgd.evaluation"


def count_calls(function: Callable[[Loss], Tree], loss: Loss) -> tuple[Tree, jax.Array]:
    """`function(loss)`, and the number of points at which it evaluates the loss or its derivatives.

    >>> def halve_until_small(loss):
    ...     return lax.while_loop(lambda x: loss(x) > 1, lambda x: x / 2, 8.0)
    >>> print(*count_calls(halve_until_small, jnp.square))
    1.0 4
    """
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return _count_in_python(function, loss)

    def marked(*arguments: Tree) -> jax.Array:
        # The mark is a factor of 1, which derivatives need too. Differentiating a scan drops whatever they do not need.
        value = loss(*arguments)
        return value * checkpoint_name(lax.integer_pow(lax.stop_gradient(value), 0), _MARK)

    jaxpr, shapes = jax.make_jaxpr(lambda: function(marked), return_shape=True)()
    results, total = _evaluate(jaxpr, [], jnp.zeros((), int))
    return jax.tree.unflatten(jax.tree.structure(shapes), results), total


def _count_in_python(function: Callable[[Loss], Tree], loss: Loss) -> tuple[Tree, jax.Array]:
    """Under `jax.disable_jit()` the control flow is Python's, and a debugger should see numbers, not tracers."""
    calls = []

    def recorded(*arguments: Tree) -> jax.Array:
        calls.append(arguments)
        return loss(*arguments)

    return function(recorded), jnp.asarray(len(calls))


def _is_mark(equation: core.JaxprEqn) -> bool:
    return equation.primitive.name == "name" and equation.params["name"] == _MARK


def _marks(equation: core.JaxprEqn) -> int:
    """How many evaluations are written in it. Under `vmap`, one mark holds a factor for each point."""
    if _is_mark(equation):
        return equation.outvars[0].aval.size  # type: ignore[attr-defined]
    return sum(_marks(each) for jaxpr in core.jaxprs_in_params(equation.params) for each in jaxpr.eqns)


def _evaluate(closed: core.ClosedJaxpr, arguments: Sequence[jax.Array], total: jax.Array) -> Counted:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atoms: Sequence[core.Var | core.Literal]) -> list[jax.Array]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        rule = _RULES.get(equation.primitive.name, _once) if _marks(equation) else _once
        results, total = rule(equation, read(equation.invars), total)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars), total


def _once(equation: core.JaxprEqn, operands: list[jax.Array], total: jax.Array) -> Counted:
    primitive, marks = equation.primitive, _marks(equation)
    if _is_mark(equation):  # as a constant, so that a loss of which only the gradient is used is not computed
        return [jnp.ones_like(operands[0])], total + marks
    found = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return found if primitive.multiple_results else [found], total + marks if marks else total


def _jit(equation: core.JaxprEqn, operands: list[jax.Array], total: jax.Array) -> Counted:
    return _evaluate(equation.params["jaxpr"], operands, total)


def _wrapped(equation: core.JaxprEqn, operands: list[jax.Array], total: jax.Array) -> Counted:
    """Under `jax.checkpoint` or a custom derivative. The results come from the call itself, which keeps its rules."""
    inner = equation.params.get("call_jaxpr") or core.ClosedJaxpr(equation.params["jaxpr"], [])
    return _once(equation, operands, total)[0], _evaluate(inner, operands, total)[1]


def _cond(equation: core.JaxprEqn, operands: list[jax.Array], total: jax.Array) -> Counted:
    branches = [partial(_evaluate, branch) for branch in equation.params["branches"]]
    return lax.switch(operands[0], branches, operands[1:], total)


def _while(equation: core.JaxprEqn, operands: list[jax.Array], total: jax.Array) -> Counted:
    test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    first = equation.params["cond_nconsts"]
    second = first + equation.params["body_nconsts"]

    # The test may evaluate the loss too, so its answer is carried.
    def tested(carry: list[jax.Array], total: jax.Array) -> Tree:
        (goes_on,), total = _evaluate(test, [*operands[:first], *carry], total)
        return goes_on, carry, total

    def turn(state: Tree) -> Tree:
        goes_on, carry, total = state
        stepped, total = _evaluate(body, [*operands[first:second], *carry], total)
        if goes_on.ndim:  # under the optimizer's own `vmap`, all points are evaluated until the last one stops
            masks = [lax.broadcast_in_dim(goes_on, leaf.shape, range(goes_on.ndim)) for leaf in carry]
            stepped = list(map(jnp.where, masks, stepped, carry))
        return tested(stepped, total)

    return lax.while_loop(lambda state: state[0].any(), turn, tested(operands[second:], total))[1:]


def _scan(equation: core.JaxprEqn, operands: list[jax.Array], total: jax.Array) -> Counted:
    body, length = equation.params["jaxpr"], equation.params["length"]
    # What is scanned over, or stacked, has one more axis outside the body than inside it.
    fixed, kept = _same_shapes(equation.invars, body.in_avals), _same_shapes(equation.outvars, body.out_avals)

    def turn(state: Counted, row: list[jax.Array]) -> tuple[Counted, list[jax.Array]]:
        results, total = _evaluate(body, [*operands[: fixed - kept], *state[0], *row], state[1])
        return (results[:kept], total), results[kept:]

    start = operands[fixed - kept : fixed], total
    (carry, total), stacked = lax.scan(turn, start, operands[fixed:], length, equation.params["reverse"])
    return [*carry, *stacked], total


def _same_shapes(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    return sum(variable.aval.shape == value.shape for variable, value in zip(outside, inside, strict=True))


def _linear_solve(equation: core.JaxprEqn, operands: list[jax.Array], total: jax.Array) -> Counted:
    """As in `jax.scipy.sparse.linalg.cg` on Hessian-vector products. Only the solver itself runs."""
    lengths = equation.params["const_lengths"]
    first = lengths.matvec + lengths.vecmat
    arguments = [*operands[first : first + lengths.solve], *operands[sum(lengths) :]]
    return _evaluate(equation.params["jaxprs"].solve, arguments, total)


_RULES = {"jit": _jit, "cond": _cond, "while": _while, "scan": _scan, "custom_linear_solve": _linear_solve}
_RULES |= dict.fromkeys(["checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call"], _wrapped)
