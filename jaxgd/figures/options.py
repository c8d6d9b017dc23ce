"""The type of each option that figures take. Drawing a stored scene needs none of this, nor pydantic."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from jaxgd.errors import unknown
from jaxgd.names import Layout
from jaxgd.validation import Flag, Number, Schema, Seed, Whole, expected, one_of, validate


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | np.ndarray) and np.iterable(value) else value


def _increasing(ends: tuple[float, float]) -> tuple[float, float]:
    if not 0 < ends[1] - ends[0] < np.inf:
        raise ValueError
    return ends


def _as_texts(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    return [str(name) for name in value] if np.iterable(value) else value


Interval = Annotated[
    tuple[Number, Number],
    BeforeValidator(_as_tuple),
    AfterValidator(_increasing),
    expected("two finite numbers, [low, high]"),
]
Names = Annotated[list[str], Field(min_length=1), BeforeValidator(_as_texts), expected("a name or a list of names")]
TwoNames = Annotated[Names, Field(min_length=2, max_length=2), expected("two names")]
PlaneName = Annotated[str, one_of("path", "hessian", "random")]
_Scale = Annotated[str, one_of("linear", "log")]


class FigureOptions(Schema):
    """Those options whose type does not depend on the figure or on the results."""

    levels: Annotated[Whole, Field(ge=2, le=250)] | None = None
    resolution: Annotated[Whole, Field(ge=2, le=2000)] | None = None
    samples: Annotated[Whole, Field(ge=2, le=10_000)] | None = None
    frames: Annotated[Whole, Field(ge=12, le=500)] | None = None
    seed: Seed | None = None
    scale: _Scale | None = None
    xscale: _Scale | None = None
    per_row: Flag | None = None
    classify: Flag | None = None
    theory: Flag | None = None
    limits: Interval | None = None
    along: Annotated[Names, Field(max_length=1), expected("one name")] | None = None
    coordinates: Names | None = None
    features: Names | None = None
    classes: Names | None = None


def check_against(kind: str, options: Mapping[str, Any], layout: Layout, axes: list[str], metrics: list[str]) -> None:
    """Refuse what can be seen to be wrong before there are any results. `axes` are those of the sweep."""
    for name, value in (dict(options) | FigureOptions.read(options)).items():
        match name:
            case "plane" if isinstance(value, str):
                validate(name, value, PlaneName)
            case "plane" | "along" | "coordinates":
                for coordinate in validate(name, value, TwoNames if name == "plane" else Names):
                    layout.index(coordinate)
            case "at":
                layout.assign(np.zeros(layout.size), "", value)
            case "window" if isinstance(value, Mapping):
                has_own_axes = kind in ("fit", "fitting") or isinstance(options.get("plane"), str)
                for axis, ends in value.items():
                    validate(f"window.{axis}", ends, Interval)
                    if not has_own_axes and not axis.startswith("principal direction"):
                        layout.index(axis)
            case "window":
                for ends in value if isinstance(value, list) and kind != "profile" else [value]:
                    validate(name, ends, Interval)
            case "x" | "y" | "select":
                for axis in value if isinstance(value, Mapping) else [value]:
                    if axis not in axes:
                        raise unknown("axis", axis, axes)
            case "value" if kind == "loss" or not str(value).startswith("params"):
                valid = ["loss", *metrics] if kind == "loss" else ["loss", *metrics, "steps", "evaluations"]
                if value not in valid:
                    raise unknown(name, value, valid)
