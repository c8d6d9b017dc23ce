"""Memory that passes cheaply between NumPy and XLA."""

import math
from functools import cache
from typing import Any

import numpy as np

_ALIGNMENT = 64  # bytes


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -_address(raw) % _ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)


def aligned(array: np.ndarray) -> np.ndarray:
    """The array, or a copy of it. NumPy gets fresh memory several times as fast as XLA does."""
    if array.flags.c_contiguous and _address(array) % _ALIGNMENT == 0:
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


@cache
def reuse_freed_memory() -> None:
    """Once it has seen one large array freed, glibc recycles smaller ones where it would fault in fresh pages."""
    np.empty(2**25 - 2**14, np.uint8)
