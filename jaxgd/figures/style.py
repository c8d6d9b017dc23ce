"""The colours, numbers and scales of every figure, which both stages need."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator

from jaxgd.errors import InputError
from jaxgd.figures.scenes import Content

INK, FAINT, RULE = "#1a1a1a", "#5f6368", "#e4e6e8"
# Okabe and Ito's colours, which stay apart under each common colour blindness.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
DASHES = ("-", "--", "-.", ":")
STATUS_COLOURS = {
    "converged": "#2a7ab9",
    "settled": "#009e73",
    "slow": "#f0d264",
    "oscillating": "#cc79a7",
    "diverged": "#3d3d3d",
}
# The places in COLOURS of the usual rivals. The first is left for the user's own optimizer.
_USUAL_PLACES = {"adam": 1, "momentum": 2, "lbfgs": 3, "adagrad": 4, "rmsprop": 5, "gd": 6, "sgd": 7}
MATH = "\u2063"  # an invisible letter, which in a scene stands for a dollar sign that opens or closes mathematics
_FORMULA = re.compile(r"(?<!\\)\$(?=\S)([^$\n]*[^\s$\\])\$(?!\d)")
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def line_style(index: int, count: int = 2) -> dict[str, Any]:
    """The colour and dashes of one line among `count`. A line on its own is black."""
    rounds, place = divmod(index, len(COLOURS))
    return {"color": INK if count == 1 else COLOURS[place], "ls": DASHES[rounds % len(DASHES)]}


def named_styles(names: Sequence[str]) -> list[dict[str, Any]]:
    """Those of optimizers' lines. A usual optimizer has one colour in every figure; the others follow in order.

    >>> named_styles(["adam", "mine"]) == named_styles(["mine", "gd", "Adam"])[::-2]
    True
    """
    keys = [str(name).lower().removeprefix("optax.").replace("-", "") for name in names]
    own = [_USUAL_PLACES.get(key) if keys.count(key) == 1 else None for key in keys]
    free = (place for place in range(len(names) + len(COLOURS)) if place not in own)
    return [line_style(next(free) if place is None else place) for place in own]


def with_math(text: str) -> str:
    """Marks what stands between dollar signs as mathematics. It is for what the user wrote, and never for data.

    As in Pandoc, no space may touch the inside of a dollar sign, and no digit may follow the last.

    >>> with_math("$x^2$").count(MATH), with_math("from $5 to $10").count(MATH)
    (2, 0)
    """
    return _FORMULA.sub(rf"{MATH}\1{MATH}", text)


def number(value: float, digits: int = 3) -> str:
    """
    >>> number(1e-6), number(-2.5), number(101936.7), number(1000)
    ('10⁻⁶', '−2.5', '1.02×10⁵', '1000')
    """
    if value == 0 or not np.isfinite(value) or 1e-3 <= abs(value) < 1e4:
        return f"{float(f'{value + 0:.{digits}g}'):.12g}".replace("-", "−")
    factor, exponent = f"{value:.{digits - 1}e}".split("e")
    factor = f"{float(factor):.12g}×".replace("-", "−")
    return f"{factor.replace('1×', '') if factor in ('1×', '−1×') else factor}10{str(int(exponent)).translate(RAISED)}"


def text_of(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)


def wants_log(values: np.ndarray, scale: str | None, ratio: float = 30) -> bool:
    if scale is not None:
        return scale == "log"
    positive = values[np.isfinite(values) & (values > 0)]
    return bool(positive.size and not np.any(values < 0) and positive.max() / ratio > positive.min())


def extent(values: np.ndarray, is_log: bool, margin: float = 0.05) -> tuple[float, float]:
    """Limits that hold all the values which the scale can show, with some room."""
    with np.errstate(all="ignore"):
        shown = np.log10(values) if is_log else np.clip(values[np.isfinite(values)], -1e300, 1e300)
    shown = shown[np.isfinite(shown)]
    low, high = (float(shown.min()), float(shown.max())) if shown.size else (0.0, 0.0)
    room = margin * (high - low) if high - low > 1e-12 * abs(high) else 0.3 if is_log else abs(high) / 10 or 1
    if is_log:
        low = min(max(low - room, -250), 249)
        return 10**low, 10 ** max(min(high + room, 250), low + 1e-12)
    return low - room, high + room


def axis(
    values: np.ndarray, scale: str | None, limits: tuple[float, float] | None = None, margin: float = 0.05
) -> list[Any]:
    """`[low, high, is_log]` of an axis that shows these values."""
    is_log = wants_log(values, scale)
    ends = limits or extent(values, is_log, margin)
    if is_log and ends[0] <= 0:
        raise InputError(f"limits on a log scale must be positive, not {limits!r}; or set scale to 'linear'")
    return [*ends, is_log]


def above(values: np.ndarray, floor: float, label: str) -> tuple[np.ndarray, str]:
    """Values measured from `floor`, with what rounding hides raised to where it begins, and their label."""
    gaps = values - floor
    rounding = 4 * np.finfo(values.dtype).eps * abs(floor)
    least = rounding or (gaps[gaps > 0].min() if np.any(gaps > 0) else np.finfo(values.dtype).eps)
    shift = f" {'−' if floor > 0 else '+'} {number(abs(floor), 5)}" if floor else ""
    return np.maximum(gaps, least), label + shift


def shade(
    values: np.ndarray,
    label: str,
    is_log: bool,
    trim: tuple[float, float] = (0, 1),
    limits: tuple[float, float] | None = None,
) -> Content:
    """Values as colours will show them. The colours span `limits`, or the quantiles `trim`."""
    with np.errstate(all="ignore"):
        shown = np.log10(np.maximum(values, 1e-250)) if is_log else np.asarray(values, float)
    if limits is not None:
        ends = np.log10(np.maximum(limits, 1e-250)) if is_log else np.array(limits)
    else:
        finite = shown[np.isfinite(shown)]
        ends = np.array(extent(np.quantile(finite, trim) if finite.size else finite, False, 0))
    ends = np.clip(ends, (-250, -249), (249, 250)) if is_log else ends
    return {"values": np.clip(shown, *ends), "limits": ends.tolist(), "label": label, "is_log": is_log}


def outline(across: np.ndarray, up: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Where `field` is 0, as places with NaN between separate pieces."""
    pieces: Any = contour_generator(across, up, np.ma.masked_invalid(field), line_type="Separate").lines(0)
    return np.vstack([np.empty((0, 2)), *(np.vstack([piece, [np.nan] * 2]) for piece in pieces)])
