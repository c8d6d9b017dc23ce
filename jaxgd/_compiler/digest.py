"""A program's identity, from all that it holds. A value known only by its repr puts that identity in doubt."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxgd._compiler.ir import Block
from jaxgd.fingerprint import fingerprint

# Calls that, once derivatives have been taken, mean just their body; and the parameter that holds it.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
# Parameters that cannot change a result.
_IGNORED = {("remat2", "policy"), ("scan", "ft_in"), ("scan", "ft_out")}
_PLAIN = (type(None), int, float, complex, str, Enum, np.dtype, np.generic)
# JAX's own classes whose text shows all that they hold.
_SHOWN = {"UnspecifiedValue", "NamedSharding", "SingleDeviceSharding", "ShapedArray", "PRNGImpl", "DotAlgorithm"}


class Description:
    def __init__(self, block: Block) -> None:
        self.is_transparent = True
        self.primitives: set[str] = set()
        self._numbers: dict[Any, int] = {}  # of variables, in the order that they appear
        self.digest = fingerprint(repr(self._block(block)))

    def _block(self, block: Block) -> list[Any]:
        parts: list[Any] = [self._variables(block.inputs)]
        for op in block.ops:
            parts += [self._primitive(op.name, op.params, op.has_effects), self._variables(op.inputs + op.outputs)]
            parts += map(self._block, op.blocks)
        return [*parts, self._variables(block.outputs)]

    def _jaxpr(self, closed: Any) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        # JAX shares one jaxpr among calls, and whether it does is no part of the meaning.
        outer, self._numbers = self._numbers, {}
        parts = [self._value(list(getattr(closed, "consts", ()))), self._variables([*jaxpr.constvars, *jaxpr.invars])]
        for equation in jaxpr.eqns:
            parts.append(self._primitive(equation.primitive.name, equation.params, bool(equation.effects)))
            parts.append(self._variables([*equation.invars, *equation.outvars]))
        parts.append(self._variables(jaxpr.outvars))
        self._numbers = outer
        return parts

    def _primitive(self, name: str, params: dict[str, Any], has_effects: bool) -> list[Any]:
        self.primitives.add(name)
        self.is_transparent &= not has_effects
        if name in CALLS:
            return [name, self._value(params[CALLS[name]])]
        return [name, [(key, self._value(value)) for key, value in params.items() if (name, key) not in _IGNORED]]

    def _variables(self, variables: Sequence[Any]) -> list[Any]:
        parts: list[Any] = []
        for var in variables:
            if isinstance(var, core.Literal):
                parts.append(self._value(np.asarray(var.val, getattr(var.aval, "dtype", None))))
            elif var in self._numbers:
                parts.append(self._numbers[var])
            else:
                self._numbers[var] = len(self._numbers)
                shape, dtype = getattr(var.aval, "shape", None), getattr(var.aval, "dtype", None)
                parts.append((shape, getattr(dtype, "str", dtype), self._value(getattr(var, "constant", None))))
        return parts

    def _value(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, np.ndarray):
            return value.tobytes() if value.ndim == 0 else fingerprint(value)
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            return self._jaxpr(value)
        if type(value).__name__ in _SHOWN and type(value).__module__.startswith("jax"):
            return str(value)
        if isinstance(value, dict | list | tuple):
            return [self._value(part) for part in (value.items() if isinstance(value, dict) else value)]
        if isinstance(value, jax.Array) and not isinstance(value, jax.Ref):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            return fingerprint(jax.random.key_data(value) if is_key else value)
        self.is_transparent = False
        return type(value).__name__
