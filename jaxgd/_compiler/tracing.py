"""From a Python function to a `Program`, and the one cache of programs and executables."""

import gc
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxgd import machine
from jaxgd._compiler.context import Context
from jaxgd._compiler.digest import CALLS, Description
from jaxgd._compiler.program import Graph, Op, Program, Var, pruned
from jaxgd.fingerprint import fingerprint
from jaxgd.names import Tree

_MOST_KEPT = 512
_kept: OrderedDict[Hashable, Any] = OrderedDict()
# One lock for each key that is being built, so that threads which need the same executable wait for one compilation.
_building: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_cache_lock = threading.Lock()
_trace_lock = threading.RLock()
# Arrays that kept the other precision through a fresh trace, and so need no second look.
_truly_other_precision: set[str] = set()


def cached[Built](key: Hashable | None, build: Callable[[], Built]) -> Built:
    """What was built for this key. A key of None stands for an identity that is in doubt, and is never kept."""
    if key is None:
        return build()
    with _cache_lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key]
        lock = _building.setdefault(key, threading.RLock())
    with lock:
        if (built := _kept.get(key)) is None:
            built = build()
        with _cache_lock:
            _kept[key] = built
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        return built


@contextmanager
def exclusively() -> Iterator[None]:
    """For tracing and lowering, which one thread does at a time.

    Clearing JAX's caches in one thread must not cross a trace in another. The garbage collector waits too, as it
    would search the growing trace again and again.
    """
    with _trace_lock:
        was_enabled, was_tracing = gc.isenabled(), machine.is_tracing.get()
        try:
            gc.disable()
            machine.is_tracing.set(True)
            yield
        finally:
            machine.is_tracing.set(was_tracing)
            if was_enabled:
                gc.enable()


def shapes(tree: Tree) -> Tree:
    """The shape and type of each leaf, in the precision that is in force."""

    def shape(leaf: Any) -> jax.ShapeDtypeStruct:
        dtype = leaf.dtype if hasattr(leaf, "dtype") else np.result_type(leaf)
        return jax.ShapeDtypeStruct(np.shape(leaf), jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))

    return jax.tree.map(shape, tree)


def signature(tree: Tree) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)


def trace(
    function: Callable[..., Tree],
    example: Sequence[Tree],
    context: Context,
    *,
    identity: Hashable | None = None,
    is_differentiable: bool = False,
) -> Program:
    """Traces a function afresh, unless its identity is known.

    Args:
        function: a pure JAX function.
        example: arguments, of which only the shapes and types count.
        context: the precision and JAX's settings.
        identity: equal only for functions that are certain to trace alike. A user's function has none.
        is_differentiable: whether to keep custom derivative rules, for a program that is yet to be differentiated.

    Returns:
        The program.
    """

    def build() -> Program:
        with context.applied():
            return _traced_in_own_precision(function, shapes(example), is_differentiable)

    with exclusively():
        return cached(None if identity is None else (identity, signature(example), context.dtype, context.flags), build)


def retrace(function: Callable[..., list[Any]], inputs: Sequence[Var]) -> Graph:
    """What a rewrite emits, as a graph for the next one."""
    closed = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(var.shape, var.dtype) for var in inputs))
    return _Converter(is_differentiable=False).graph(closed)


def _traced_in_own_precision(
    function: Callable[..., Tree], example: Sequence[Tree], is_differentiable: bool
) -> Program:
    """Neither takes over a conversion from the user's own traces, nor leaves one behind.

    JAX shares the conversion of a closed-over NumPy array between float32 and float64 traces while either lives.
    """
    other = np.float32 if jax.dtypes.canonicalize_dtype(float) == np.float64 else np.float64

    def attempt() -> tuple[Program, list[tuple[weakref.ref, Var]], set[str]]:
        # A new lambda each time, or JAX would answer from its cache after a global has changed.
        closed, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)
        converter, seen = _Converter(is_differentiable), Description(closed)
        program = Program(converter.graph(closed), result, seen.digest, seen.is_transparent, seen.primitives)
        suspects = {fingerprint(var.constant) for _, var in converter.conversions if var.dtype == other}
        return program, converter.conversions, suspects

    program, conversions, suspects = attempt()
    # A conversion to 32 bits is a copy, which the user's own trace may have kept since before an edit of the array.
    copies = [conversion for conversion, var in conversions if var.dtype.itemsize == 4]
    if suspects - _truly_other_precision or _any_lives(copies):
        _clear_jax_caches()
        program, conversions, suspects = attempt()
        _truly_other_precision.update(suspects)
    if _any_lives([conversion for conversion, _ in conversions]):
        _clear_jax_caches()
    return program


def _any_lives(references: Sequence[weakref.ref]) -> bool:
    if any(reference() is not None for reference in references):
        gc.collect(1)
    return any(reference() is not None for reference in references)


def _clear_jax_caches() -> None:
    jax.clear_caches()
    gc.collect()


class _Converter:
    """From a jaxpr to a graph."""

    def __init__(self, is_differentiable: bool) -> None:
        self.is_differentiable = is_differentiable
        self.conversions: list[tuple[weakref.ref, Var]] = []  # JAX's own objects for closed-over arrays

    def graph(self, closed: Any, outer: Sequence[Var] = (), inputs: Sequence[Var] | None = None) -> Graph:
        """The jaxpr's first arguments are the `outer` variables, and the others are the graph's inputs."""
        if inputs is None:
            inputs = [Var(var.aval) for var in closed.jaxpr.invars[len(outer) :]]
        ops: list[Op] = []
        outputs = self._inline(closed, [*outer, *inputs], ops)
        return pruned(Graph(tuple(inputs), ops, tuple(outputs)))

    def _inline(self, closed: Any, inputs: Sequence[Var], ops: list[Op]) -> list[Var]:
        jaxpr = closed.jaxpr
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        known |= {var: self._constant(var.aval, x) for var, x in zip(jaxpr.constvars, closed.consts, strict=True)}

        def read(atom: Any) -> Var:
            return self._constant(atom.aval, atom.val) if isinstance(atom, core.Literal) else known[atom]

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, tuple(map(read, equation.invars))
            if name == "jit" or (name in CALLS and not self.is_differentiable):
                results = self._inline(equation.params[CALLS[name]], operands, ops)
            elif name == "remat2" and not (self.is_differentiable or equation.params["differentiated"]):
                # `jax.checkpoint` saves memory only in a derivative. Elsewhere it means just its body.
                results = self._inline(core.ClosedJaxpr(equation.params["jaxpr"], ()), operands, ops)
            else:
                results = [Var(var.aval) for var in equation.outvars]
                op = Op(equation.primitive, equation.params, operands, tuple(results), bool(equation.effects))
                # Under `vmap` a `while` may have a condition for each element, which only JAX's own rule handles.
                is_loop = name == "scan" or (name == "while" and not op.params["cond_jaxpr"].out_avals[0].shape)
                is_open = is_loop and not op.has_effects and not self.is_differentiable
                ops.append(self._loop(op) if is_open else op)
            known |= zip(equation.outvars, results, strict=True)
        return [read(atom) for atom in jaxpr.outvars]

    def _constant(self, aval: Any, value: Any) -> Var:
        if not isinstance(aval, jax.core.ShapedArray) or jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
            return Var(aval, value)  # a random key, or a mutable array
        var = Var(aval, np.array(value, aval.dtype))
        if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "fi":
            self.conversions.append((weakref.ref(value), var))
        return var

    def _loop(self, op: Op) -> Op:
        params = op.params
        if op.name == "while":
            middle = params["cond_nconsts"]
            end = middle + params["body_nconsts"]
            body = self.graph(params["body_jaxpr"], op.inputs[middle:end])
            condition = self.graph(params["cond_jaxpr"], op.inputs[:middle], body.inputs)
            return op._replace(
                params={"carried": len(body.inputs)}, inputs=op.inputs[end:], body=body, condition=condition
            )

        # What is scanned or stacked has one more axis outside than inside. JAX's own counts vary with its version.
        def same_rank(outside: Sequence[Var], inside: Sequence[Any]) -> int:
            return sum(len(a.shape) == len(b.aval.shape) for a, b in zip(outside, inside, strict=True))

        jaxpr = params["jaxpr"].jaxpr
        carried = same_rank(op.outputs, jaxpr.outvars)
        end = same_rank(op.inputs, jaxpr.invars) - carried
        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        body = self.graph(params["jaxpr"], op.inputs[:end])
        return op._replace(params={"carried": carried, "options": options}, inputs=op.inputs[end:], body=body)
