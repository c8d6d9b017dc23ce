"""Computes what all runs share for every turn of an unrolled loop at once, as vectors.

A GPU fuses the turns into one kernel, but launches another for each shared scalar, such as Adam's bias correction.
"""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp

from jaxgd._compiler.program import Graph, Interpreter, Op, Values, Var, pruned, reached


def is_unrolled(op: Op) -> bool:
    """Whether this is a scan that is written out whole, only carries values, and can be one kernel."""
    if op.body is None or op.condition is not None:
        return False
    if not all(inner.fuses or inner.name == "optimization_barrier" for inner in op.body.ops):
        return False
    options = op.params["options"]
    is_whole = options["unroll"] == 0 or options["unroll"] >= options["length"]  # 0 means all the turns
    return is_whole and options["length"] > 1 and len(op.inputs) == len(op.outputs) == op.params["carried"]


class SharedAhead(Interpreter):
    """For a graph that already works on a tile. Its `wide` variables are those with a value for each run."""

    def __init__(self, wide: set[Var]) -> None:
        self.wide = wide

    def loop(self, op: Op, body: Graph, operands: list[Any], outer: Values) -> list[Any]:
        is_shared = [var not in self.wide for var in body.inputs]
        if not is_unrolled(op) or not any(is_shared):
            return super().loop(op, body, operands, outer)

        def shared(values: Iterable[Any]) -> tuple[Any, ...]:
            return tuple(compress(values, is_shared))

        def part(outputs: tuple[Var, ...], *state: jax.Array) -> list[jax.Array]:
            return Interpreter().run(pruned(Graph(shared(body.inputs), body.ops, outputs)), state, outer)

        ahead = reached(body, shared(body.inputs)) - self.wide
        own_ops = [inner for inner in body.ops if ahead.isdisjoint(inner.outputs)]
        own_outputs = [var for var, flag in zip(body.outputs, is_shared, strict=True) if not flag]
        read = [*(var for inner in own_ops for var in inner.inputs), *own_outputs]
        needed = tuple(dict.fromkeys(var for var in read if var in ahead))
        # Only the shared state, such as a step count, goes turn by turn. What follows from it is one `vmap`.
        states = [shared(operands)]
        for _ in range(op.params["options"]["length"]):
            states.append(tuple(part(shared(body.outputs), *states[-1])))
        vectors = jax.vmap(lambda *state: part(needed, *state))(*map(jnp.stack, zip(*states[:-1], strict=True)))
        vectors = jax.lax.optimization_barrier(vectors)  # or XLA would split them into scalars again

        for turn, state in enumerate(states[1:]):
            known = outer | {var: vector[turn] for var, vector in zip(needed, vectors, strict=True)}
            known |= zip(shared(body.outputs), state, strict=True)
            operands = self.run(body._replace(ops=own_ops), operands, known)
        return operands
