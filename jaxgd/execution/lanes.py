"""Runs a program for many runs at once, with the run as the last axis of every value.

This is `vmap` applied one operation at a time. Applied to a whole function, `vmap` moves the run to the front,
and a CPU then works on rows of two or three parameters; with the run last, it fills every vector lane.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd.execution import vectormath
from jaxgd.execution.program import Op, Program
from jaxgd.names import Tree

# A sum of this many terms or fewer is written out, so that it fuses with its neighbours.
SHORT_SUM = 4
BROADCASTING = {"add", "add_any", "sub", "mul", "div", "max", "min", "pow", "select_n"}
BROADCASTING |= {"eq", "ne", "lt", "le", "gt", "ge", "and", "or"}


def run(program: Program, *args: Tree, on_cpu: bool, **hints: Any) -> Tree:
    """Call the program. An argument with one more axis than it was traced with holds a value for each run."""
    values = arguments(program, args)
    replay(program, program.ops, values, on_cpu, **hints)
    return results(program, values)


def arguments(program: Program, args: Tree) -> dict[int, Any]:
    return program.constants | dict(zip(program.inputs, jax.tree.leaves(args), strict=True))


def results(program: Program, values: Mapping[int, Any]) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(program.result), [values[slot] for slot in program.outputs])


def replay(
    program: Program,
    ops: Sequence[Op],
    values: dict[int, Any],
    on_cpu: bool,
    stored: Container[int] = (),
    shortcuts: Mapping[int, Callable[..., Any]] | None = None,
) -> None:
    """Add the operations' results to `values`.

    The `stored` slots are written to memory once, not computed again inside each of their users.
    """
    rounded = {op.inputs[0] for op in program.ops if op.primitive.name in ("floor", "ceil")}
    for op in ops:
        operands = [values[slot] for slot in op.inputs]
        avals = [program.avals[slot] for slot in (*op.inputs, *op.outputs)]
        varies = [np.ndim(operand) > aval.ndim for operand, aval in zip(operands, avals, strict=False)]
        if op.primitive.name == "div" and op.outputs[0] in rounded:
            made = _true_quotient(operands, varies)
        elif shortcuts and op.outputs and op.outputs[0] in shortcuts:
            made = shortcuts[op.outputs[0]](values)
        else:
            made = _apply(op, operands, varies, avals[-1] if avals else None, on_cpu)
        if op.outputs and op.outputs[0] in stored:
            made = lax.optimization_barrier(made)
        values |= zip(op.outputs, made if op.primitive.multiple_results else [made], strict=True)


def summed_terms(program: Program, op: Op) -> int:
    """How many terms each result of a sum or product adds up; 0 for any other operation."""
    if op.primitive.name not in ("reduce_sum", "dot_general"):
        return 0
    axes = op.params["axes"] if op.primitive.name == "reduce_sum" else op.params["dimension_numbers"][0][0]
    return math.prod(program.avals[op.inputs[0]].shape[axis] for axis in axes)


def _apply(op: Op, operands: list[Any], varies: list[bool], result: Any, on_cpu: bool) -> Any:
    name = op.primitive.name
    bind: Callable[..., Any] = partial(op.primitive.bind, **op.primitive.get_bind_params(op.params))
    is_float = jnp.issubdtype(getattr(result, "dtype", bool), jnp.floating)
    if on_cpu and is_float and result.dtype == np.float64 and (faster := vectormath.replacement(name)):
        return faster(*operands)
    if is_float and all(operand.dtype == result.dtype and operand.size for operand in operands):
        if name == "reduce_sum":
            return _sum(operands[0], op.params["axes"], varies[0] and on_cpu)
        if name == "dot_general" and not op.params["dimension_numbers"][1][0]:
            return _product(bind, operands, varies, op.params["dimension_numbers"][0], result.shape, on_cpu)
    if not any(varies):
        return bind(*operands)
    runs = operands[varies.index(True)].shape[-1:]
    if name == "div" and is_float and not varies[1]:
        bind, operands = lax.mul, [operands[0], 1 / jnp.asarray(operands[1])]
    if name == "pow" and on_cpu and varies == [True, False] and jnp.issubdtype(operands[1].dtype, jnp.integer):
        bind = vectormath.whole_power
    if name in BROADCASTING:
        return bind(*(jnp.broadcast_to(x, result.shape + runs) for x in _with_run_axis(operands, varies)))
    if name == "broadcast_in_dim":
        return lax.broadcast_in_dim(operands[0], result.shape + runs, (*op.params["broadcast_dimensions"], result.ndim))
    if name == "concatenate":
        return bind(*(jnp.broadcast_to(x, x.shape[:-1] + runs) for x in _with_run_axis(operands, varies)))
    if name == "pad" and varies == [True, False] and operands[0].shape[:-1] == (1,):
        # The gradient of p[i], as a select in place of a branch.
        mask = np.arange(result.size) == op.params["padding_config"][0][0]
        return jnp.where(mask[:, None], *operands)
    if name == "squeeze" or (name == "reshape" and op.params["dimensions"] is None):
        return operands[0].reshape(result.shape + runs)
    return _mapped(bind, operands, varies)


def _true_quotient(operands: Sequence[Any], varies: Sequence[bool]) -> Any:
    """A shared divisor would become a reciprocal, and 49 · (1/49) < 1 makes a staircase schedule step late."""
    top, bottom = jnp.broadcast_arrays(*(_with_run_axis(operands, varies) if any(varies) else operands))
    return lax.div(top, lax.optimization_barrier(bottom))


def _mapped(bind: Callable[..., Any], operands: Sequence[Any], varies: Sequence[bool]) -> Any:
    return jax.vmap(bind, [-1 if flag else None for flag in varies], -1)(*operands) if any(varies) else bind(*operands)


def _with_run_axis(operands: Sequence[Any], varies: Sequence[bool]) -> list[Any]:
    return [x if flag else jnp.expand_dims(x, -1) for x, flag in zip(operands, varies, strict=True)]


def _terms_first(x: Any, axes: Sequence[int]) -> Any:
    x = jnp.moveaxis(x, axes, range(len(axes)))
    return x.reshape(-1, *x.shape[len(axes) :])


def _sum(x: Any, axes: Sequence[int], as_product: bool) -> Any:
    if math.prod(x.shape[axis] for axis in axes) <= SHORT_SUM:
        return reduce(jnp.add, list(_terms_first(x, axes)))
    if not as_product:
        return jnp.sum(x, axes)
    terms = _terms_first(x, axes)
    # On a CPU, XLA multiplies by a row of ones faster than it sums down columns.
    return jnp.tensordot(jnp.ones(len(terms), x.dtype), terms, 1)


def _paired(operands: list[Any], varies: list[bool], axes: Any) -> tuple[Any, Any]:
    """A product's operands, shaped (terms, rows, 1, runs) and (terms, 1, columns, runs)."""
    left, right = map(_terms_first, _with_run_axis(operands, varies), axes)
    return left.reshape(len(left), -1, 1, left.shape[-1]), right.reshape(len(right), 1, -1, right.shape[-1])


def _product(
    bind: Callable[..., Any], operands: list[Any], varies: list[bool], axes: Any, shape: Any, on_cpu: bool
) -> Any:
    if math.prod(operands[0].shape[axis] for axis in axes[0]) <= SHORT_SUM:
        total = reduce(jnp.add, map(jnp.multiply, *_paired(operands, varies, axes)))
        return total.reshape(shape + total.shape[-1:] * any(varies))
    if not on_cpu and any(varies) and math.prod(shape) <= SHORT_SUM:
        # A card fuses a few sums with what makes their terms, where a matrix product would store those first.
        left, right = _paired(operands, varies, axes)
        sums = [jnp.sum(left[:, i, 0] * right[:, 0, j], 0) for i, j in np.ndindex(left.shape[1], right.shape[2])]
        return jnp.stack(sums).reshape(*shape, -1)
    if varies == [True, False]:
        # With the operands swapped, the run comes out last and the large one is not transposed.
        swapped = jnp.tensordot(operands[1], operands[0], (axes[1], axes[0]))
        free = operands[1].ndim - len(axes[1])
        return jnp.moveaxis(swapped, range(free), range(len(shape) - free, len(shape)))
    return _mapped(bind, operands, varies)


def for_each_run(values: Tree, shapes: Tree, width: int) -> Tree:
    """`values` with a run axis on every leaf, including those that all runs share."""

    def widened(value: Any, shape: Any) -> Any:
        return (
            value
            if np.ndim(value) > shape.ndim
            else jnp.broadcast_to(jnp.expand_dims(value, -1), (*shape.shape, width))
        )

    return jax.tree.map(widened, values, shapes)
