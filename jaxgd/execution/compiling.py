"""Compile once, never stale: executables are kept by what their functions trace to."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from jaxgd.execution import xla
from jaxgd.execution.program import Program
from jaxgd.names import Tree

Built = TypeVar("Built")
_MOST_KEPT = 512
_kept: OrderedDict[Hashable, Any] = OrderedDict()
# Held while building too, so that threads which need the same executable wait for one compilation.
_lock = threading.RLock()


def remembered(key: Hashable, build: Callable[[], Built]) -> Built:
    with _lock:
        if key not in _kept:
            _kept[key] = build()
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        _kept.move_to_end(key)
        return _kept[key]


def precision(dtype: Any) -> Any:
    """The context in which JAX computes in `dtype`. It holds for the thread that enters it."""
    return jax.enable_x64(np.dtype(dtype) == np.float64)


def shapes(tree: Tree) -> Tree:
    def shape(leaf: Any) -> jax.ShapeDtypeStruct:
        dtype = leaf.dtype if hasattr(leaf, "dtype") else np.result_type(leaf)
        return jax.ShapeDtypeStruct(np.shape(leaf), jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))

    return jax.tree.map(shape, tree)


def signature(tree: Tree) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)


def executable(
    function: Callable[..., Tree], device: Any, *example: Tree, options: Mapping[str, Any] | None = None
) -> Callable[..., Tree]:
    """`function` compiled for `device`. Only the machine code is kept, not the trace."""
    placement = jax.sharding.make_single_device_sharding(device)
    lowered = jax.jit(function, in_shardings=placement, out_shardings=placement).lower(*shapes(example))
    if options and device.platform == "cpu":
        with suppress(jax.errors.JaxRuntimeError):  # a later XLA may have dropped an option
            return lowered.compile(dict(options))
    return lowered.compile()


def executable_of(
    programs: Sequence[Program],
    build: Callable[..., Callable[..., Tree]],
    device: Any,
    *example: Tree,
    options: Mapping[str, Any],
    as_one_kernel: bool = False,
) -> Callable[..., Tree]:
    """The function that `build(*programs)` gives, compiled with the programs' arrays as arguments.

    A closed-over table then neither slows the compiler nor ends up in its cache on disk.
    """

    def function(arrays: list[Tree], *args: Tree) -> Tree:
        return build(*map(Program.holding, programs, arrays))(*args)

    arrays = jax.device_put([program.arrays for program in programs], device)
    if not as_one_kernel:
        return partial(executable(function, device, arrays, *example, options=options), arrays)
    compiled = executable(xla.as_one_kernel(function), device, arrays, *example, options=options)
    return lambda *args: compiled(arrays, *args)[0]
