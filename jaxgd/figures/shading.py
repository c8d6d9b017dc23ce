"""Scales that choose themselves, for colours and for axes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.figures import style
from jaxgd.figures.scenes import Content, Limits

if TYPE_CHECKING:
    from matplotlib.colors import Colormap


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


def above(values: np.ndarray, floor: float, label: str) -> tuple[np.ndarray, str]:
    """Values measured from `floor`, with what rounding hides raised to where it begins, and their label."""
    gaps = values - floor
    rounding = 4 * np.finfo(values.dtype).eps * abs(floor)
    least = rounding or (gaps[gaps > 0].min() if np.any(gaps > 0) else np.finfo(values.dtype).eps)
    shift = f" {'−' if floor > 0 else '+'} {style.number(abs(floor), 5)}" if floor else ""
    return np.maximum(gaps, least), label + shift


def shade(
    values: np.ndarray, label: str, is_log: bool, trim: tuple[float, float] = (0, 1), limits: Limits | None = None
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


def colours(cmap: "Colormap", values: np.ndarray, limits: list[float], **_: Any) -> np.ndarray:
    """The bytes of each value's colour; a NaN is transparent."""
    return cmap((values - limits[0]) / (limits[1] - limits[0]), bytes=True)


def outline(across: np.ndarray, up: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Where `field` is 0, as places with NaN between separate pieces."""
    from contourpy import contour_generator

    pieces: Any = contour_generator(across, up, np.ma.masked_invalid(field), line_type="Separate").lines(0)
    return np.vstack([np.empty((0, 2)), *(np.vstack([piece, [np.nan] * 2]) for piece in pieces)])
