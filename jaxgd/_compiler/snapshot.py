"""A user's function as it was when a run began."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgd._compiler.context import Context, is_jit_disabled
from jaxgd._compiler.program import Program
from jaxgd._compiler.tracing import shapes, signature, trace
from jaxgd.errors import InputError, call_user_code
from jaxgd.names import Tree, identity


class _Call(NamedTuple):
    args: Tree  # shapes
    traced: Mapping[str, Any]  # keywords, as shapes
    fixed: Mapping[str, Any]  # keywords, as values
    context: Context


class Snapshot:
    """Called like the scalar function that it wraps, but an edit of a global that the function reads cannot reach it.

    Calls replay a trace. For arguments of a new shape, the function is traced again, unless it has changed.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.__wrapped__, self.name = function, name
        self._first: tuple[_Call, str] | None = None  # with its digest
        self._programs: dict[Hashable, tuple[_Call, Program]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": {}}

    def __call__(self, *args: Tree, **keywords: Any) -> Any:
        if is_jit_disabled():  # so that a debugger stops in the user's own code
            return self.__wrapped__(*args, **keywords)
        traced = {name: value for name, value in keywords.items() if isinstance(value, jax.core.Tracer)}
        fixed = {name: value for name, value in keywords.items() if name not in traced}
        context = Context.current(jax.dtypes.canonicalize_dtype(float))
        return self.program(args, traced, fixed, context)(jax.tree.map(jnp.asarray, args), traced)

    def program(self, args: Tree, traced: Mapping[str, Any], fixed: Mapping[str, Any], context: Context) -> Program:
        """The function of `args` and the `traced` keywords."""
        with jax.enable_x64(context.dtype == float):
            call = _Call(shapes(args), shapes(traced), fixed, context)
        key = signature(call[:2]), identity(tuple(sorted(fixed.items()))), context.dtype, context.flags
        if key not in self._programs:
            if self._first is not None and self._trace(self._first[0]).digest != self._first[1]:
                raise InputError(
                    f"{self.name} has changed since the run was made, or a value that it reads has; run it again"
                )
            program = self._trace(call)
            self._first = self._first or (call, program.digest)
            self._programs[key] = call, program  # the call keeps alive any value that is known by its id
        return self._programs[key][1]

    def _trace(self, call: _Call) -> Program:
        def function(args: Tree, traced: Mapping[str, Any]) -> jax.Array:
            value = call_user_code(f"{self.name} failed", lambda: self.__wrapped__(*args, **traced, **call.fixed))
            if hasattr(value, "shape") and value.shape != ():
                got = f"an array of shape {value.shape}; sum or average it"
            elif not hasattr(value, "dtype") and not isinstance(value, int | float):
                got = type(value).__name__
            elif jnp.iscomplexobj(value):
                got = "a complex one; take its real part or its size"
            else:
                return jnp.asarray(value, call.context.dtype)
            raise InputError(f"{self.name} must return one number (a scalar), but returned {got}")

        return trace(function, call[:2], call.context, is_differentiable=True)
