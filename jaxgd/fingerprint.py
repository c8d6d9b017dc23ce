"""The one hash by which programs, stored sweeps and output folders are told apart."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def fingerprint(*values: Any) -> str:
    """A SHA-256 that is equal for equal values, in any process.

    Args:
        values: numbers, text, bytes, None and arrays, in any nesting of lists, tuples and mappings. Anything else is
            refused, since its repr need not show what it holds.

    Returns:
        The hash in hexadecimal.

    >>> fingerprint([1, 2]) == fingerprint((1, 2)), fingerprint([1, 2]) == fingerprint([1], 2)
    (True, False)
    """
    digest = hashlib.sha256()
    for chunk in _chunks(values):
        digest.update(chunk)
    return digest.hexdigest()


def _chunks(value: Any) -> Iterator[bytes | memoryview]:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        yield f"{value!a},".encode()
    elif isinstance(value, Mapping | list | tuple):
        yield b"{" if isinstance(value, Mapping) else b"["
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _chunks(part)
        yield b"]"
    elif not hasattr(value, "__array__"):
        raise TypeError(f"a {type(value).__name__} has no fingerprint")
    elif (array := np.asarray(value)).dtype == object:
        yield from _chunks(array.tolist())
    else:
        yield f"<{array.dtype}{array.shape}>".encode()
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
