"""A program's identity, from all that it holds. A value known only by its repr puts that identity in doubt."""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxgd.errors import InputError
from jaxgd.fingerprint import fingerprint

# Calls that, once derivatives have been taken, mean just their body; and the parameter that holds it.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
# Parameters that cannot change a result.
_IGNORED = {("remat2", "policy"), ("scan", "ft_in"), ("scan", "ft_out")}
_PLAIN = (type(None), int, float, complex, str, Enum, np.dtype, np.generic)
# JAX's own classes whose text shows all that they hold.
_SHOWN = {"UnspecifiedValue", "NamedSharding", "SingleDeviceSharding", "ShapedArray", "PRNGImpl", "DotAlgorithm"}


def _rule_source(equation: Any) -> tuple[str, str, bool]:
    """Where a function with a custom derivative and its rule are written, and whether it wraps another such."""
    body, rule = equation.params["call_jaxpr"].jaxpr, equation.params["jvp_jaxpr_fun"]
    is_wrapper = [inner.primitive.name for inner in body.eqns] == ["custom_jvp_call"]
    return body.debug_info.func_src_info, rule.debug_info.func_src_info, is_wrapper


@cache
def _jaxs_own_rules() -> set[tuple[str, str, bool]]:
    """The common ones. Unlike a user's rule they cannot be edited, so the function's trace identifies them too."""

    def sources(jaxpr: Any) -> Iterator[tuple[str, str, bool]]:
        for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
            if equation.primitive.name == "custom_jvp_call":
                yield _rule_source(equation)
            for inner in core.jaxprs_in_params(equation.params):
                yield from sources(inner)

    def each(x: jax.Array) -> tuple[jax.Array, ...]:
        return jax.nn.relu(x), jax.nn.relu6(x), jax.nn.logsumexp(x), jax.nn.softmax(x), jnp.logaddexp(x, x)

    return set(sources(jax.make_jaxpr(each)(np.zeros(2, np.float32))))


class Description:
    def __init__(self, closed: Any) -> None:
        self.is_transparent = True
        self.primitives: set[str] = set()
        self.digest = fingerprint(repr(self._jaxpr(closed)))

    def _jaxpr(self, closed: Any) -> list[Any]:
        jaxpr, numbers = getattr(closed, "jaxpr", closed), dict[Any, int]()

        def named(atom: Any) -> Any:
            if isinstance(atom, core.Literal):
                return getattr(atom.aval, "dtype", 0), self._value(np.asarray(atom.val))
            return (
                numbers.setdefault(atom, len(numbers)),
                getattr(atom.aval, "shape", ()),
                getattr(atom.aval, "dtype", 0),
            )

        parts = [self._value(list(getattr(closed, "consts", ()))), *map(named, [*jaxpr.constvars, *jaxpr.invars])]
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            if name == "random_seed" and equation.invars[0].aval.dtype.kind == "f":  # JAX would only fail to compile it
                raise InputError("a random key needs a whole number for its seed")
            is_jaxs_own = name == "custom_jvp_call" and _rule_source(equation) in _jaxs_own_rules()
            self.primitives.add(f"jax.{name}" if is_jaxs_own else name)
            self.is_transparent &= not equation.effects
            keys = [CALLS[name]] if name in CALLS else [key for key in equation.params if (name, key) not in _IGNORED]
            parts += [name, is_jaxs_own, [(key, self._value(equation.params[key])) for key in keys]]
            parts += map(named, [*equation.invars, *equation.outvars])
        return [*parts, list(map(named, jaxpr.outvars))]

    def _value(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, np.ndarray):
            return np.asarray(value).tobytes() if value.ndim == 0 else fingerprint(np.asarray(value))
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
