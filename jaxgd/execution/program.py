"""A traced function as a flat list of operations, which the engine can size, identify and run across lanes."""

import copy
import gc
import hashlib
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxgd.names import Tree

# Calls whose bodies mean the same in line, once derivatives have been taken.
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_OPAQUE = ("custom", "scan", "while", "cond", "remat", "checkpoint")
# Arrays that kept the other precision through a fresh trace, and so need no second look.
_truly_other_precision: set[bytes] = set()


class Op(NamedTuple):
    primitive: core.Primitive
    params: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    has_effects: bool


class Program:
    """`function` traced at the shapes of `example`. Values are numbered slots.

    JAX shares the conversion of a closed-over NumPy array between float32 and float64 traces for as long as
    either lives. A program therefore neither takes over a conversion of the user's nor leaves one behind.
    """

    def __init__(self, function: Callable[..., Tree], *example: Tree) -> None:
        conversions = self._trace(function, example)
        if self._in_other_precision(conversions) - _truly_other_precision:
            _forget_traces()
            conversions = self._trace(function, example)
            _truly_other_precision.update(self._in_other_precision(conversions))
        if any(conversion() is not None for conversion, _ in conversions):
            gc.collect(1)
        if any(conversion() is not None for conversion, _ in conversions):
            _forget_traces()
        self._prune()

    def _trace(self, function: Callable[..., Tree], example: Sequence[Tree]) -> list[tuple[weakref.ref, int]]:
        # A new lambda each time, or JAX would answer from its cache after a global has changed.
        closed, self.result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)
        self.avals: list[Any] = []
        self.constants: dict[int, Any] = {}
        self.ops: list[Op] = []
        self.hides_derivatives = False
        conversions: list[tuple[weakref.ref, int]] = []
        self.inputs = [self._slot(var.aval) for var in closed.jaxpr.invars]
        self.outputs = self._inline(closed, self.inputs, conversions)
        return conversions

    def _slot(self, aval: Any, constant: Any = None) -> int:
        if constant is not None:
            is_key = jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended)
            self.constants[len(self.avals)] = constant if is_key else np.array(constant, aval.dtype)
        self.avals.append(aval)
        return len(self.avals) - 1

    def _inline(self, closed: Any, inputs: Sequence[int], conversions: list[tuple[weakref.ref, int]]) -> list[int]:
        slots = dict(zip(closed.jaxpr.invars, inputs, strict=True))

        def constant(aval: Any, value: Any) -> int:
            slot = self._slot(aval, value)
            if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "fi":
                conversions.append((weakref.ref(value), slot))
            return slot

        def read(atom: Any) -> int:
            return constant(atom.aval, atom.val) if isinstance(atom, core.Literal) else slots[atom]

        slots |= {
            var: constant(var.aval, value) for var, value in zip(closed.jaxpr.constvars, closed.consts, strict=True)
        }
        for equation in closed.jaxpr.eqns:
            operands = [read(atom) for atom in equation.invars]
            # These may hold a derivative rule of the user's, which no operation here shows.
            self.hides_derivatives |= any(mark in equation.primitive.name for mark in _OPAQUE)
            if body := _CALLS.get(equation.primitive.name):
                results = self._inline(equation.params[body], operands, conversions)
            else:
                results = [self._slot(var.aval) for var in equation.outvars]
                self.ops.append(
                    Op(equation.primitive, equation.params, (*operands,), (*results,), bool(equation.effects))
                )
            slots |= zip(equation.outvars, results, strict=True)
        return [read(atom) for atom in closed.jaxpr.outvars]

    def _in_other_precision(self, conversions: list[tuple[weakref.ref, int]]) -> set[bytes]:
        other = np.float32 if jax.dtypes.canonicalize_dtype(float) == np.float64 else np.float64
        return {_hash(self.constants[slot]) for _, slot in conversions if self.avals[slot].dtype == other}

    def _prune(self) -> None:
        needed, kept = set(self.outputs), []
        for op in reversed(self.ops):
            if op.has_effects or not needed.isdisjoint(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        self.ops = kept[::-1]
        self.constants = {slot: value for slot, value in self.constants.items() if slot in needed}

    @property
    def arrays(self) -> dict[int, np.ndarray]:
        """The constants that may be data, such as a closed-over table."""
        return {slot: x for slot, x in self.constants.items() if isinstance(x, np.ndarray) and x.size > 1}

    def holding(self, arrays: dict[int, Any]) -> "Program":
        program = copy.copy(self)
        program.constants = self.constants | arrays
        return program

    def size(self, slot: int) -> int:
        return math.prod(getattr(self.avals[slot], "shape", ()))

    def varying(self, inputs: Sequence[bool], effects: bool = False) -> set[int]:
        """The slots that differ from run to run, given which inputs do. With `effects`, their results count too."""
        slots = {slot for slot, varies in zip(self.inputs, inputs, strict=True) if varies}
        for op in self.ops:
            if not slots.isdisjoint(op.inputs) or (effects and op.has_effects):
                slots.update(op.outputs)
        return slots

    def digest(self) -> str:
        """Equal for two programs only if they compute the same thing, in this process or another."""
        parts: list[Any] = [jax.tree.structure(self.result), self.outputs, self.avals]
        parts += [(slot, *_describe(value)) for slot, value in self.constants.items()]
        parts += [(op.primitive.name, op.inputs, op.outputs, *_describe(op.params)) for op in self.ops]
        return hashlib.sha256(repr(parts).encode()).hexdigest()


def _forget_traces() -> None:
    jax.clear_caches()
    gc.collect()


def _hash(array: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended)
    return hashlib.sha256(
        np.ascontiguousarray(jax.random.key_data(array) if is_key else array).view(np.uint8).data
    ).digest()


def _describe(value: Any) -> Iterator[Any]:
    """What an operation's parameter holds, down into the bodies of loops and branches."""
    if isinstance(value, np.ndarray | jax.Array):
        yield _hash(value)
    elif isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        yield from _describe(list(getattr(value, "consts", ())))
        defined = [*jaxpr.constvars, *jaxpr.invars, *(var for equation in jaxpr.eqns for var in equation.outvars)]
        numbers = {var: (number, var.aval) for number, var in enumerate(defined)}
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            # A derivative rule is a new function object on each trace; what it does shows in the gradient.
            is_call = equation.primitive.name in _CALLS
            yield from _describe(equation.params[_CALLS[equation.primitive.name]] if is_call else equation.params)
        for atom in [*(atom for equation in jaxpr.eqns for atom in equation.invars), *jaxpr.outvars]:
            yield _hash(np.asarray(atom.val)) if isinstance(atom, core.Literal) else numbers[atom]
    elif hasattr(value, "key_shape"):
        yield str(value)  # a random generator, whose repr holds this process's addresses
    elif isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _describe(part)
    else:
        yield repr(value)
