"""Replays a program as it is. Each rewrite is a subclass that replays some operations differently."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgd._compiler.ir import Block, Op, Var

Values = dict[Var, Any]


class Interpreter:
    def run(self, block: Block, args: Sequence[Any], outer: Values) -> list[Any]:
        """The block's outputs. `outer` has the values of the variables around it."""
        values = outer | dict(zip(block.inputs, args, strict=True))
        self.execute(block, values)
        return [values.get(var, var.constant) for var in block.outputs]

    def execute(self, block: Block, values: Values) -> None:
        """Adds the results of the block's operations to `values`."""
        for op in block.ops:
            operands = [values.get(var, var.constant) for var in op.inputs]
            results = self.apply(op, operands) if op.body is None else self.loop(op, op.body, operands, values)
            values.update(zip(op.outputs, results, strict=True))

    def apply(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        """The results of one primitive."""
        if op.name in ("custom_jvp_call", "custom_vjp_call"):  # the user's rule expects JAX's arrays, not NumPy's
            operands = list(map(jnp.asarray, operands))
        results = op.bind(*operands)
        return results if op.primitive.multiple_results else [results]

    def carry(self, var: Var, value: Any) -> Any:
        """The value in the one form that it must keep from one turn of a loop to the next."""
        return value

    def array(self, var: Var, value: Any) -> jax.Array:
        """The value as one array."""
        return value

    def loop(self, op: Op, body: Block, operands: list[Any], outer: Values) -> list[Any]:
        count = op.params["carried"]

        def turn(carried: list[Any], scanned: Sequence[jax.Array] = ()) -> tuple[list[Any], list[jax.Array]]:
            results = self.run(body, [*carried, *scanned], outer)
            stacked = map(self.array, body.outputs[count:], results[count:])
            return list(map(self.carry, body.inputs[:count], results)), list(stacked)

        first = list(map(self.carry, body.inputs[:count], operands))
        if (condition := op.condition) is None:
            scanned = list(map(self.array, op.inputs[count:], operands[count:]))
            last, stacked = lax.scan(turn, first, scanned, **op.params["options"])
            return [*last, *stacked]

        def goes_on(carried: list[Any]) -> jax.Array:
            return self.array(condition.outputs[0], self.run(condition, carried, outer)[0])

        return lax.while_loop(goes_on, lambda carried: turn(carried)[0], first)
