"""Replays a program for a tile of runs, with the run as the last axis of every value that differs between them.

This is `vmap` applied one operation at a time. Applied to a whole function, `vmap` moves the run to the front,
and a CPU then works on rows of two or three parameters; with the run last, it fills every vector lane.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgd._compiler import data_flow, vector_math
from jaxgd._compiler.program import ELEMENTWISE, LONGEST_WRITTEN_OUT, SHORT_SUM, Graph, Interpreter, Op, Values, Var


class RunLast(Interpreter):
    """With no `varying` variables, it replays one run and only speeds up its arithmetic."""

    def __init__(self, graph: Graph, varying: set[Var], width: int, on_cpu: bool) -> None:
        self.graph, self.varying, self.width, self.on_cpu = graph, varying, width, on_cpu
        self.exact = data_flow.feeding_discontinuities(graph)
        self.stored = data_flow.worth_storing(graph, varying) if on_cpu else set()
        self.transposed: Values = {}

    def transpose_data(self, shared: Values, runs_at_once: int) -> None:
        """Call outside all loops. A gradient is mostly Xᵀ·g, which a CPU does fastest with Xᵀ stored."""
        fixed = data_flow.loop_invariant(self.graph, shared)
        if self.on_cpu and (matrices := data_flow.transposed_operands(self.graph, fixed.outputs, runs_at_once)):
            values = Interpreter().run(fixed._replace(outputs=matrices), [], shared)
            self.transposed = {var: lax.optimization_barrier(x.T) for var, x in zip(matrices, values, strict=True)}

    def apply(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        results = self._apply(op, operands, [var in self.varying for var in op.inputs])
        if op.outputs and op.outputs[0] in self.stored:
            results = lax.optimization_barrier(results)
        return results if op.primitive.multiple_results else [results]

    def carry(self, var: Var, value: Any) -> Any:
        return self.widened(var, value) if var in self.varying else value

    def loop(self, op: Op, body: Graph, operands: list[Any], outer: Values) -> list[Any]:
        if op.condition is None or op.condition.outputs[0] not in self.varying:
            return super().loop(op, body, operands, outer)
        # Each run ends this loop in its own time, which `vmap` knows how to do.
        read = list(dict.fromkeys(var for var in op.reads() if var in outer))
        alone = Graph(tuple(read), [op], op.outputs)
        axes = [-1 if var in self.varying else None for var in read]
        return jax.vmap(lambda *args: Interpreter().run(alone, args, {}), axes, -1)(*map(outer.get, read))

    def widened(self, var: Var, value: Any) -> jax.Array:
        """The value with a run axis, even if all runs share it."""
        if np.ndim(value) > len(var.shape):
            return value
        return lax.broadcast_in_dim(value, (*var.shape, self.width), range(len(var.shape)))

    def _apply(self, op: Op, operands: list[Any], varies: list[bool]) -> Any:
        name, result = op.name, op.outputs[0]
        is_real = result.dtype in (np.float32, np.float64)
        if self.on_cpu and result.dtype == np.float64 and (faster := vector_math.replacement(name)):
            return faster(*operands)
        if name == "div" and is_real:
            return self._quotient(result, operands, varies)
        if is_real and all(var.dtype == result.dtype and var.size for var in op.inputs):
            if name == "reduce_sum":
                return _sum(operands[0], op.params["axes"], as_product=varies[0] and self.on_cpu)
            if name == "dot_general" and not op.params["dimension_numbers"][1][0] and not op.params["precision"]:
                return self._product(op, operands, varies)
        if not any(varies):
            return op.bind(*operands)

        shape = (*result.shape, self.width)
        has_shared_count = name == "pow" and varies == [True, False] and op.inputs[1].dtype.kind == "i"
        if has_shared_count and is_real and self.on_cpu and result not in self.exact:
            return vector_math.integer_power(*_broadcast(operands, varies, shape))
        if name in ELEMENTWISE:
            return op.bind(*_broadcast(operands, varies, shape))
        if name == "dynamic_slice" and not any(varies[1:]):
            corner = [*operands[1:], jnp.zeros_like(operands[1])]
            return lax.dynamic_slice(operands[0], corner, shape, allow_negative_indices=False)
        if name == "broadcast_in_dim":
            return lax.broadcast_in_dim(operands[0], shape, (*op.params["broadcast_dimensions"], len(result.shape)))
        return _mapped(op, operands, varies)

    def _quotient(self, result: Var, operands: list[Any], varies: list[bool]) -> jax.Array:
        shape = (*result.shape, self.width) if any(varies) else result.shape
        if result in self.exact:
            # XLA would multiply by the reciprocal of a shared divisor, and 49 · (1/49) < 1.
            top, bottom = _broadcast(operands, varies, shape)
            return lax.div(top, lax.optimization_barrier(bottom))
        if varies == [True, False]:
            return lax.mul(*_broadcast([operands[0], 1 / jnp.asarray(operands[1])], varies, shape))
        return lax.div(*_broadcast(operands, varies, shape))

    def _product(self, op: Op, operands: list[Any], varies: list[bool]) -> jax.Array:
        axes, shape = op.params["dimension_numbers"][0], op.outputs[0].shape
        # Each run's own matrices, as in a small network, would be a library call for each run, between transposes.
        if op.summed_terms <= (LONGEST_WRITTEN_OUT if all(varies) and self.on_cpu else SHORT_SUM):
            total = reduce(jnp.add, map(jnp.multiply, *_paired(operands, varies, axes)))
            total = total.reshape((*shape, self.width) if any(varies) else shape)
            return total if op.summed_terms <= SHORT_SUM else lax.optimization_barrier(total)
        if not self.on_cpu and any(varies) and math.prod(shape) <= SHORT_SUM:
            # A GPU fuses a few sums with what makes their terms, where a matrix product would store those first.
            left, right = _paired(operands, varies, axes)
            sums = [jnp.sum(left[:, i, 0] * right[:, 0, j], 0) for i, j in np.ndindex(left.shape[1], right.shape[2])]
            return jnp.stack(sums).reshape(*shape, -1)
        for side, var in enumerate(op.inputs):
            if var in self.transposed and tuple(axes[side]) == (0,):
                product = jnp.tensordot(self.transposed[var], operands[1 - side], (1, axes[1 - side][0]))
                return jnp.moveaxis(product, 0, len(shape) - 1) if side else product
        if varies == [True, False]:
            # With the shared matrix first, the run stays last. A gradient's own transpose then undoes this one.
            product, moved = jnp.tensordot(operands[1], operands[0], axes[::-1]), np.ndim(operands[1]) - len(axes[1])
            return jnp.moveaxis(product, range(moved), range(len(shape) - moved, len(shape)))
        return _mapped(op, operands, varies)


def _mapped(op: Op, operands: Sequence[Any], varies: Sequence[bool]) -> Any:
    if not any(varies):
        return op.bind(*operands)
    return jax.vmap(op.bind, [-1 if flag else None for flag in varies], -1)(*operands)


def _with_run_axis(operands: Sequence[Any], varies: Sequence[bool]) -> list[jax.Array]:
    return [x if flag else jnp.expand_dims(x, -1) for x, flag in zip(operands, varies, strict=True)]


def _broadcast(operands: Sequence[Any], varies: Sequence[bool], shape: tuple[int, ...]) -> list[jax.Array]:
    """An elementwise operation's operands, each of which is a scalar or has the result's rank, in one shape."""

    def broadcast(x: Any, has_run_axis: bool) -> jax.Array:
        own = np.ndim(x) - has_run_axis
        axes = (*range(own), len(shape) - 1) if has_run_axis else range(own)
        return x if np.shape(x) == shape else lax.broadcast_in_dim(x, shape, axes)

    return list(map(broadcast, operands, varies))


def _terms_first(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    x = jnp.moveaxis(x, axes, range(len(axes)))
    return x.reshape(-1, *x.shape[len(axes) :])


def _sum(x: jax.Array, axes: Sequence[int], as_product: bool) -> jax.Array:
    if math.prod(x.shape[axis] for axis in axes) <= SHORT_SUM:
        return reduce(jnp.add, list(_terms_first(x, axes)))
    if not as_product:
        return jnp.sum(x, axes)
    terms = _terms_first(x, axes)
    # On a CPU, XLA multiplies by a row of ones faster than it sums down columns.
    return jnp.tensordot(jnp.ones(len(terms), x.dtype), terms, 1)


def _paired(operands: list[Any], varies: list[bool], axes: Any) -> tuple[jax.Array, jax.Array]:
    """A product's operands, shaped (terms, rows, 1, runs) and (terms, 1, columns, runs)."""
    left, right = map(_terms_first, _with_run_axis(operands, varies), axes)
    return left.reshape(len(left), -1, 1, left.shape[-1]), right.reshape(len(right), 1, -1, right.shape[-1])
