"""Options as a config may give them, checked."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, unknown

if TYPE_CHECKING:
    from jaxgd.names import Layout

SCALES = ("linear", "log")
PLANES = ("path", "hessian", "random")
# The least and the most of each option that is a count.
COUNTS = {"levels": (2, 250), "resolution": (2, 2000), "samples": (2, 10_000), "frames": (12, 500), "seed": (0, 2**32)}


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


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r:.60}")
    return value


def count(name: str, value: Any) -> int:
    from jaxgd.validation import check_int

    return check_int(name, value, *COUNTS[name])


def values(kind: str, options: Mapping[str, Any], layout: "Layout", axes: list[str], metrics: list[str]) -> None:
    """Refuse what can be seen to be wrong before there are any results. `axes` are those of the sweep."""
    for name, value in options.items():
        match name:
            case _ if name in COUNTS:
                count(name, value)
            case "scale" | "xscale":
                choice(name, value, SCALES)
            case "per_row" | "classify" | "theory":
                flag(name, value)
            case "limits":
                interval(name, value)
            case "plane" if isinstance(value, str):
                choice(name, value, PLANES)
            case "plane" | "along" | "coordinates":
                for coordinate in names(name, value, {"plane": 2, "along": 1}.get(name)):
                    layout.index(coordinate)
            case "at":
                layout.assign(np.zeros(layout.size), "", value)
            case "window" if isinstance(value, Mapping):
                has_own_axes = kind in ("fit", "fitting") or isinstance(options.get("plane"), str)
                for axis, ends in value.items():
                    interval(f"window.{axis}", ends)
                    if not has_own_axes and not axis.startswith("principal direction"):
                        layout.index(axis)
            case "window":
                for ends in value if isinstance(value, list) and kind != "profile" else [value]:
                    interval(name, ends)
            case "x" | "y" | "select":
                for axis in value if isinstance(value, Mapping) else [value]:
                    choice("axis", axis, axes)
            case "value" if kind == "loss" or not str(value).startswith("params"):
                choice(name, value, ["loss", *metrics, *(("steps", "evaluations") if kind != "loss" else ())])
