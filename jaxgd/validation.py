"""Checks of the single values that users give."""

import math
import sys
from numbers import Real
from typing import Any

import numpy as np

from jaxgd.errors import InputError


def is_number(value: Any) -> bool:
    if isinstance(value, int):
        return not isinstance(value, bool) and abs(value) <= sys.float_info.max
    is_scalar_array = getattr(value, "shape", None) == () and isinstance(value.dtype, np.dtype)
    return value.dtype.kind in "fiu" if is_scalar_array else isinstance(value, Real)


def check_int(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    if not is_number(value) or not math.isfinite(value) or value != int(value):
        raise InputError(f"{name} must be a whole number, not {value!r:.60}")
    if not least <= value <= most:
        bound = f"at most {most:,}" if value > most else f"at least {least}" if least else "zero or more, not negative"
        raise InputError(f"{name} must be {bound}, but is {value}")
    return int(value)
