"""The settings of a sweep: which are fixed, and the value that each run has on each axis."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.names import join, under
from jaxgd.validation import check_int, is_number

MOST_RUNS = 10**10
_LONGEST_AXIS = 10**8
_SCALES = ("log", "linear")


@dataclass(frozen=True)
class Space:
    """A full grid over `axes`, or, if `is_list`, one run for each position along them."""

    fixed: dict[str, Any]
    axes: dict[str, np.ndarray]  # numbers, or objects for any other choice
    is_list: bool = False

    @property
    def dims(self) -> dict[str, int]:
        lengths = {name: len(values) for name, values in self.axes.items()}
        return {"point": max(lengths.values(), default=1)} if self.is_list else lengths

    @property
    def size(self) -> int:
        return math.prod(self.dims.values())

    def positions(self, name: str, runs: np.ndarray) -> np.ndarray:
        """Where each of the numbered runs lies along one axis."""
        if self.is_list:
            return runs
        lengths = list(self.dims.values())
        return runs // math.prod(lengths[list(self.axes).index(name) + 1 :]) % len(self.axes[name])

    def values(self, name: str, runs: np.ndarray) -> np.ndarray:
        """The value of each of the numbered runs on one axis."""
        return self.axes[name][self.positions(name, runs)]

    def with_own_starts(self) -> "Space":
        """With copies of the starts, which the user may edit later."""

        def copied(named: dict[str, Any]) -> dict[str, Any]:
            return {name: x if under("init", name) is None else copy.deepcopy(x) for name, x in named.items()}

        return Space(copied(self.fixed), copied(self.axes), self.is_list)

    def settings(self, run: int) -> dict[str, Any]:
        """All the settings of one run."""
        return self.fixed | {name: self.values(name, np.array([run])).tolist()[0] for name in self.axes}


def flatten(settings: Mapping[str, Any] | None, prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names. A range stays whole.

    >>> flatten({"init": {"b": 1}, "learning_rate": {"log": [1, 10], "num": 2}})
    {'init.b': 1, 'learning_rate': {'log': [1, 10], 'num': 2}}
    """
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must map names to values, as in {{'learning_rate': 0.1}}, not {settings!r:.40}")
    flat: dict[str, Any] = {}
    for key, value in (settings or {}).items():
        name = join(prefix, str(key))
        if isinstance(value, Mapping) and not _is_range(value):
            flat |= flatten(value, name) if value else {name + ".": None}
        else:
            flat[name] = value
    return flat


def _is_range(value: Any) -> bool:
    """A group of parameters may be called `linear` too, but its setting is no pair of ends."""
    return isinstance(value, Mapping) and ("num" in value or any(_is_sequence(value.get(scale)) for scale in _SCALES))


def _is_sequence(value: Any) -> bool:
    # Not a named tuple, which a built optimizer is.
    return type(value) in (list, tuple, range) or getattr(value, "ndim", 0) > 0


def is_table(name: str, value: Any) -> bool:
    """Whether this is a schedule that lists a value for each step."""
    return name.endswith(".schedule") and _is_sequence(value) and all(map(is_number, value[:1]))


def is_axis(name: str, value: Any) -> bool:
    return _is_range(value) or (_is_sequence(value) and not is_table(name, value))


def single(settings: Mapping[str, Any] | None) -> Space:
    """One run: a list is a value, such as a pair of betas, not an axis."""
    flat = flatten(settings)
    for name, value in flat.items():
        if _is_range(value):
            raise InputError(f"{name} is a range, but a single run takes one value; use a sweep")
    return Space({name: _hashable(value) for name, value in flat.items()}, {})


def grid(settings: Mapping[str, Any] | None) -> Space:
    flat = flatten(settings)
    axes = {name: _axis(name, value) for name, value in flat.items() if is_axis(name, value)}
    space = Space({name: value for name, value in flat.items() if name not in axes}, axes)
    if space.size > MOST_RUNS:
        raise InputError(
            f"the sweep has {space.size:,} runs, and the limit is {MOST_RUNS:,}; use fewer values or `sample`"
        )
    return space


def listed(settings: Mapping[str, Any] | None, points: Sequence[Mapping[str, Any]]) -> Space:
    fixed, rows = single(settings).fixed, [flatten(point) for point in points]
    if not rows:
        raise InputError("points is empty; list at least one")
    names = dict.fromkeys(name for row in rows for name in row)
    for name in names:
        if name not in fixed and (missing := [n for n, row in enumerate(rows) if name not in row]):
            raise InputError(f"point {missing[0]} has no {name}; give it in every point, or a default in the settings")
    axes = {name: _axis(name, [row.get(name, fixed.get(name)) for row in rows]) for name in names}
    return Space({name: value for name, value in fixed.items() if name not in axes}, axes, is_list=True)


def sampled(settings: Mapping[str, Any] | None, count: int, seed: int) -> Space:
    """`count` random points: uniform over each range on its own scale, and over each list."""
    if not 1 <= check_int("sample", count) <= _LONGEST_AXIS:
        raise InputError(f"sample must be from 1 to {_LONGEST_AXIS:,}, but is {count}")
    flat, random, axes = flatten(settings), np.random.default_rng(seed), {}
    for name, value in flat.items():
        if _is_range(value):
            scale, low, high = _ends(name, value)
            share = random.random(count)
            axes[name] = low * (high / low) ** share if scale == "log" else low + (high - low) * share
        elif is_axis(name, value):
            choices = _axis(name, value)
            axes[name] = choices[random.integers(len(choices), size=count)]
    if not axes:
        raise InputError("sample needs at least one range or list to draw from")
    return Space({name: value for name, value in flat.items() if name not in axes}, axes, is_list=True)


def _ends(name: str, spec: Mapping[str, Any]) -> tuple[str, float, float]:
    for key in spec:
        if key not in (*_SCALES, "num"):
            raise InputError(f"{name}: {unknown('key', key, [*_SCALES, 'num'])}")
    scales = [scale for scale in _SCALES if scale in spec]
    ends = spec[scales[0]] if len(scales) == 1 else None
    if not isinstance(ends, Sequence | np.ndarray) or len(ends) != 2 or not all(map(is_number, ends)):
        raise InputError(f"{name}: a range is {{log = [from, to], num = N}} or {{linear = [from, to], num = N}}")
    low, high = map(float, ends)
    if not math.isfinite(high - low):
        raise InputError(f"{name}: the ends of a range must be finite, but are {low} and {high}")
    if scales == ["log"] and np.sign(low) * np.sign(high) <= 0:
        raise InputError(f"{name}: a log range cannot reach or pass through zero, as {low:g} to {high:g} does")
    return scales[0], low, high


def _axis(name: str, values: Any) -> np.ndarray:
    if _is_range(values):
        scale, low, high = _ends(name, values)
        if "num" not in values:
            raise InputError(f"{name}: the range needs num, the number of values")
        count = check_int(f"{name}.num", values["num"], 1, _LONGEST_AXIS)
        return np.geomspace(low, high, count) if scale == "log" else np.linspace(low, high, count)
    if len(values) == 0:
        raise InputError(f"the axis {name} is empty; give at least one value")
    is_numeric = (
        (values.dtype.kind in "fiu" and values.ndim == 1) if hasattr(values, "dtype") else all(map(is_number, values))
    )
    axis = np.array(values) if is_numeric else np.fromiter(map(_hashable, values), object, len(values))
    if is_numeric and axis.dtype == object:  # integers too long for NumPy's
        axis = axis.astype(float)
    numbers = axis if is_numeric else np.array([value for value in axis if is_number(value)], float)
    if not np.isfinite(numbers).all():
        raise InputError(f"the axis {name} must be finite, but holds {numbers[~np.isfinite(numbers)][0]}")
    return axis


def _hashable(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(_hashable, value)) if type(value) is list else value
