"""Results in the types that any JSON reader accepts."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxgd.names import Tree, named_leaves


def json_ready(value: Tree) -> Any:
    """`value` in JSON's own types, with None for a number that is not finite.

    >>> json_ready({"w": np.array([1.0, np.nan])})
    {'w': [1.0, None]}
    """
    if isinstance(value, Mapping):
        return {str(key): json_ready(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(part) for part in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    if hasattr(value, "tolist"):
        return json_ready(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Path):
        return str(value.absolute())
    leaves = named_leaves(value)  # a model of a class of its own
    return getattr(value, "__name__", str(value)) if "" in leaves else json_ready(leaves)
