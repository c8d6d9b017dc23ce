"""Options as a config may give them, checked."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from jaxgd.errors import InputError, unknown


def interval(name: str, ends: Any) -> tuple[float, float]:
    is_pair = isinstance(ends, Sequence | np.ndarray) and len(ends) == 2 and all(isinstance(end, Real) for end in ends)
    if not (is_pair and 0 < ends[1] - ends[0] < np.inf):
        raise InputError(f"{name} must be two finite numbers, [low, high], not {ends!r:.60}")
    return float(ends[0]), float(ends[1])


def choice(name: str, value: Any, valid: Sequence[str]) -> Any:
    if value not in valid:
        raise unknown(name, value, valid)
    return value


def names(option: str, given: Any, count: int | None = None) -> list[str]:
    """A list of texts, from one or several."""
    listed: Any = [given] if isinstance(given, str) else given
    if not hasattr(listed, "__len__") or len(listed) == 0 or count not in (None, len(listed)):
        raise InputError(f"{option} must list {count or 'some'} name{'s' * (count != 1)}, not {given!r:.60}")
    return [str(name) for name in listed]
