"""Tells whether two built optimizers are the same without tracing their steps.

An optax transformation is a tree of optax's own functions, which close over settings and over each other. Like an
optimizer given by name, it does the same on every call. A user's function may read anything, so it has no identity.
"""

from collections.abc import Hashable
from functools import partial
from types import FunctionType
from typing import Any

import jax
import numpy as np

from jaxgd.fingerprint import fingerprint

_LIBRARIES = ("optax.", "jaxgd.optimizers.")
_PLAIN = (type(None), bool, int, float, str, np.dtype, type)


class _NotKnown(Exception):
    """The optimizer holds something that could change unseen."""


def describe(optimizer: Any) -> tuple[Hashable | None, list[Any]]:
    """Its functions and plain settings, or None if any is the user's; and its JAX arrays, which may be traced."""
    arrays: list[Any] = []
    numbers: dict[FunctionType, int] = {}  # a function may close over itself

    def of(value: Any) -> Any:
        if isinstance(value, jax.Array):
            arrays.append(value)
            return jax.typeof(value)
        if isinstance(value, np.generic) or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
            return type(value), fingerprint(np.asarray(value))
        if isinstance(value, _PLAIN) and (not isinstance(value, type) or value in np.sctypeDict.values()):
            return type(value), repr(value)
        if isinstance(value, tuple | list) and (type(value) in (tuple, list) or _is_library(type(value).__module__)):
            return type(value), *map(of, value)
        if type(value) is dict:
            return dict, *map(of, value.items())
        if type(value) is partial:
            return partial, of((value.func, value.args, value.keywords))
        if type(value) is not FunctionType or not _is_library(value.__globals__.get("__name__", "")):
            raise _NotKnown
        if value in numbers:
            return numbers[value]
        numbers[value] = len(numbers)
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__globals__["__name__"], value.__code__, of((held, value.__defaults__, value.__kwdefaults__))

    try:
        return of(optimizer), arrays
    except (_NotKnown, ValueError):  # a cell may be empty
        return None, []


def _is_library(module: str) -> bool:
    return module.startswith(_LIBRARIES)
