"""A user's function as it was when a run began."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgd._compiler.context import Context, is_jit_disabled
from jaxgd._compiler.program import Program
from jaxgd._compiler.tracing import shapes, signature, trace
from jaxgd.arrays import is_key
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
        # A derivative rule that closes over an argument cannot outlive the trace that it was made in.
        self._bound_to_trace: set[Program] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": {}, "_bound_to_trace": set()}

    def __call__(self, *args: Tree, **keywords: Any) -> Any:
        if is_jit_disabled():  # so that a debugger stops in the user's own code
            return self.__wrapped__(*args, **keywords)
        traced = {name: value for name, value in keywords.items() if _is_argument(name, value)}
        fixed = {name: value for name, value in keywords.items() if name not in traced}
        program = self.program(args, traced, fixed, Context.current(jax.dtypes.canonicalize_dtype(float)))
        if program in self._bound_to_trace:
            self._check_unchanged()
            return self.__wrapped__(*args, **keywords)
        return program(*jax.tree.map(jnp.asarray, (args, traced)))

    def program(self, args: Tree, traced: Mapping[str, Any], fixed: Mapping[str, Any], context: Context) -> Program:
        """The function of `args` and the `traced` keywords."""
        with jax.enable_x64(context.dtype == float):
            call = _Call(shapes(args), shapes(traced), fixed, context)
        key = signature(call[:2]), identity(tuple(sorted(fixed.items()))), context.dtype, context.flags
        if key not in self._programs:
            self._check_unchanged()
            program = self._trace(call)
            self._first = self._first or (call, program.digest)
            if program.has_derivative_rules and not _can_differentiate(program, call):
                self._bound_to_trace.add(program)
            self._programs[key] = call, program  # the call keeps alive any value that is known by its id
        return self._programs[key][1]

    def _check_unchanged(self) -> None:
        if self._first is not None and self._trace(self._first[0]).digest != self._first[1]:
            raise InputError(
                f"{self.name} has changed since the run began, or a value that it reads has. "
                "Run it again; if it draws from np.random, draw outside it"
            )

    def _trace(self, call: _Call) -> Program:
        def function(args: Tree, traced: Mapping[str, Any]) -> Tree:
            result = call_user_code(f"{self.name} failed", lambda: self.__wrapped__(*args, **traced, **call.fixed))
            if "model_state" in traced and isinstance(result, tuple) and len(result) == 2:
                return scalar(result[0]), result[1]
            return scalar(result)

        def scalar(value: Any) -> jax.Array:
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


def _is_argument(name: str, value: Any) -> bool:
    """Whether a keyword is an argument of the trace, as opposed to a constant in it."""
    return name == "model_state" or isinstance(value, jax.core.Tracer) or is_key(value)


def _can_differentiate(program: Program, call: _Call) -> bool:
    def gradient(args: Tree, traced: Mapping[str, Any]) -> Tree:
        return jax.grad(lambda params: jax.tree.leaves(program((params, *args[1:]), traced))[0])(args[0])

    try:
        trace(gradient, call[:2], call.context)
    except Exception:  # if the fault is the user's, their own function will show it
        return False
    return True
