"""What the operations inside a loss show: a slip in broadcasting, dead or saturated units, and where a NaN arises.

They are read from the traced program, so a user's own network is treated like the built-in one.
"""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Batched, Interpreter, Op, Var, reached
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective

_PRODUCTS = ("dot_general", "conv_general_dilated")
_NONLINEAR = ("tanh", "logistic", "max", "erf", "erfc", "expm1", "sin", "select_n")
_ACTIVATIONS = {"tanh": "tanh", "logistic": "sigmoid", "max": "ReLU"}
_SATURATED = 0.02  # of an activation's greatest slope

ValueOf = Callable[[Var], jax.Array]


class Layer(NamedTuple):
    activation: str
    number: int | None  # counted from 1; None for the output
    units: int
    # At each point: the share of ReLU units that are 0 on every row, or of other outputs that are saturated.
    idle: np.ndarray


class NotFinite(NamedTuple):
    """The first operation that makes an infinity or a NaN."""

    operation: str
    operand: float  # the last one, where that happens
    is_probability: bool  # whether the operand comes from a sigmoid or a softmax


class TracedLoss:
    def __init__(self, objective: BatchedObjective) -> None:
        self.objective, self.block = objective, objective.values.program.block
        self.varying = reached(self.block, self.block.inputs[:1])  # whatever depends on the parameters
        self.makers = {var: op for op in self.block.ops for var in op.outputs}
        self.rows = {leaf.shape[0] for leaf in jax.tree.leaves(objective.data) if leaf.shape}

    def _is_hidden(self, op: Op) -> bool:
        """Whether its result is later multiplied by weights."""
        later = reached(self.block, op.outputs)
        products = (other for other in self.block.ops if other.name in _PRODUCTS)
        return any(len(later.intersection(each.inputs)) == 1 and self.varying >= {*each.inputs} for each in products)

    @cached_property
    def has_hidden_layer(self) -> bool:
        nonlinear = (op for op in self.block.ops if op.name in _NONLINEAR and op.outputs[0] in self.varying)
        return any(len(op.outputs[0].shape) > 1 and self._is_hidden(op) for op in nonlinear)

    @cached_property
    def broadcast_rows(self) -> int | None:
        """n, if n predictions meet n targets to give n × n values."""
        constants = [var for op in self.block.ops for var in op.inputs if var.constant is not None and var.size > 1]
        from_data = reached(self.block, [*constants, *(var for var in self.block.inputs[1:] if var.shape)])
        for op in self.block.ops:
            rows = max(op.outputs[0].shape, default=0) if op.name in ("add", "sub", "mul") else 0
            if rows < 3 or op.outputs[0].shape.count(rows) != 2 or (self.rows and rows not in self.rows):
                continue
            is_outer = all(var.size == rows and var in from_data for var in op.inputs)
            if is_outer and len(self.varying.intersection(op.inputs)) == 1:
                return rows
        return None

    def layers(self, points: np.ndarray) -> list[Layer]:
        """Each activation of a linear layer, at the points in the columns."""
        readers = Counter(var for op in self.block.ops for var in op.inputs)

        def is_activation(op: Op) -> bool:
            # Softplus and GELU hold the same operations, but read their input twice or through a polynomial.
            first, *others = sorted(op.inputs, key=lambda var: var not in self.varying)
            maker = self.makers.get(first)
            is_linear = maker is not None and maker.name in ("add", *_PRODUCTS) and readers[first] == 1
            at_zero = all(var.constant is not None and not np.any(var.constant) for var in others)
            return is_linear and at_zero and first in self.varying and bool(first.shape)

        ops = [op for op in self.block.ops if op.name in _ACTIVATIONS and is_activation(op)]
        shapes = [op.outputs[0].shape for op in ops]
        axes = [next((axis for axis, size in enumerate(shape) if size in self.rows), 0) for shape in shapes]

        def idle_shares(value_of: ValueOf) -> list[jax.Array]:
            shares = []
            for op, axis in zip(ops, axes, strict=True):
                y = value_of(op.outputs[0])
                slope = 1 - y**2 if op.name == "tanh" else 4 * y * (1 - y)
                shares.append(jnp.mean(jnp.all(y == 0, axis) if op.name == "max" else slope < _SATURATED, dtype=float))
            return shares

        shares = self._measured(idle_shares, points) if ops else []
        layers = []
        for number, (op, axis, idle) in enumerate(zip(ops, axes, shares, strict=True), 1):
            units = op.outputs[0].size // op.outputs[0].shape[axis]
            layers.append(Layer(_ACTIVATIONS[op.name], number if self._is_hidden(op) else None, units, idle))
        return layers

    def first_not_finite(self, point: np.ndarray) -> NotFinite | None:
        """Among the operations that are undefined somewhere, or overflow early."""
        risky = ("log", "log1p", "sqrt", "pow", "div", "exp")
        ops = [op for op in self.block.ops if op.name in risky and op.outputs[0].dtype.kind == "f"]

        def failures(value_of: ValueOf) -> list[tuple[jax.Array, jax.Array]]:
            found = []
            for op in ops:
                result = value_of(op.outputs[0])
                operand = jnp.broadcast_to(value_of(op.inputs[-1 if op.name == "div" else 0]), result.shape)
                is_bad = ~jnp.isfinite(result) & jnp.isfinite(operand)
                found.append((is_bad.any(), jnp.min(jnp.where(is_bad, operand, jnp.inf))))
            return found

        measured = self._measured(failures, point[:, None]) if ops else []
        failed = [(op, float(operand[0])) for op, (is_bad, operand) in zip(ops, measured, strict=True) if is_bad[0]]
        if not failed:
            return None
        # An exp that overflows inside 1/(1 + exp(−z)) does no harm until the log.
        op, operand = min(failed, key=lambda failure: failure[0].name == "exp")
        sigmoids = [var for var, maker in self.makers.items() if maker.name in ("logistic", "exp")]
        return NotFinite(op.name, operand, op.inputs[0] in reached(self.block, sigmoids))

    def _measured(self, measure: Callable[[ValueOf], Tree], points: np.ndarray) -> Tree:
        objective = self.objective

        def function(point: jax.Array, shared: Tree) -> Tree:
            values = dict(zip(self.block.inputs, jax.tree.leaves((point, shared)), strict=True))
            Interpreter().execute(self.block, values)
            return measure(lambda var: values.get(var, var.constant))

        points, shared = points.astype(objective.dtype), (objective.numbers, objective.data)
        identity = objective.identity and (measure.__qualname__, objective.identity)
        batched = Batched(function, (points[:, 0], shared), objective.context, identity=identity)
        return batched.map(points, lambda device: shared)
