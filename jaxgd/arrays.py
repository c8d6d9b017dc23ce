"""Users' values as NumPy arrays: checked, unchangeable, and placed so that XLA can read them without a copy."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxgd.errors import InputError
from jaxgd.machine import map_on_threads

_ALIGNMENT = 64  # bytes
_COPIED_AT_ONCE = 2**21  # numbers


def as_numbers(value: Any, what: str, may_be_infinite: bool = False) -> np.ndarray:
    """`value` as a float64 array, which must hold no NaN."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "c":
            raise TypeError
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must hold real numbers, not {value!r:.60}") from None
    if not (is_valid := ~np.isnan(array) if may_be_infinite else np.isfinite(array)).all():
        index = np.argwhere(~is_valid)[0].tolist()
        where = f" at index {index}" if index else ""
        raise InputError(f"{what} must be finite, but is {array[tuple(index)]}{where}".replace(" nan", " NaN"))
    return array


def lists_as_arrays(data: Any) -> Any:
    """JAX would take a list of numbers for so many scalars. An outermost list of lists is columns, as in [x, y]."""

    def is_array(node: Any) -> bool:
        if type(node) is not list or not node:
            return False
        if node is not data and all(map(is_array, node)):
            return len(set(map(np.shape, node))) == 1
        return all(isinstance(entry, Real) for entry in node)

    if not any(type(leaf) is list for leaf in jax.tree.leaves(data, is_leaf=is_array)):
        return data
    return jax.tree.map(lambda leaf: np.array(leaf) if type(leaf) is list else leaf, data, is_leaf=is_array)


@contextmanager
def usual_promotion() -> Iterator[None]:
    """Types and ranks are promoted as in NumPy, which jaxgd and optax rely on, whatever JAX has been told."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def call_in_float64(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Gives a NumPy value. Under a JAX transformation, the call is left in the precision of that."""

    def widened(leaf: Any) -> Any:
        return leaf.astype(np.float64) if getattr(leaf, "dtype", None) in (np.float16, np.float32) else leaf

    with usual_promotion():
        # Under `jit` even a new value is traced.
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, keywords, jax.lax.neg(0.0)))):
            return function(*args, **keywords)
        with jax.enable_x64():
            value = function(*jax.tree.map(widened, args), **keywords)
    return value if isinstance(value, jax.core.Tracer) else np.asarray(value)[()]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KeyData:
    """A random key in a state, as plain integers that NumPy can hold."""

    bits: jax.Array
    impl: Any = field(metadata={"static": True})


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def keys_as_data(state: Any) -> Any:
    def pack(leaf: Any) -> Any:
        return KeyData(jax.random.key_data(leaf), jax.random.key_impl(leaf)) if is_key(leaf) else leaf

    return jax.tree.map(pack, state)


def data_as_keys(state: Any) -> Any:
    def unpack(node: Any) -> Any:
        return jax.random.wrap_key_data(node.bits, impl=node.impl) if isinstance(node, KeyData) else node

    return jax.tree.map(unpack, state, is_leaf=lambda node: isinstance(node, KeyData))


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -raw.__array_interface__["data"][0] % _ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)


def is_frozen(value: Any) -> bool:
    """Whether this is a read-only array that no other array can write to."""
    owner = value if getattr(value, "base", None) is None else value.base
    return isinstance(owner, np.ndarray) and owner.flags.owndata and not owner.flags.writeable


def frozen(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """The array if it is frozen already, or else an aligned copy that is."""
    if is_frozen(array) and (dtype is None or dtype == array.dtype):
        return array
    copy = aligned_empty(array.shape, array.dtype if dtype is None else dtype)
    if array.size < _COPIED_AT_ONCE:
        copy[...] = array
    else:  # most of the time goes on touching new memory, which threads can share
        rows = math.ceil(len(array) * _COPIED_AT_ONCE / array.size)
        parts = [slice(first, first + rows) for first in range(0, len(array), rows)]
        map_on_threads(lambda part: np.copyto(copy[part], array[part], "unsafe"), parts)
    copy.flags.writeable = copy.base.flags.writeable = False  # type: ignore[union-attr]
    return copy
