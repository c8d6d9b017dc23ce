"""Text, ticks, colour bars and legends. The look is set on each artist, so no matplotlib setting changes."""

import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize
from matplotlib.font_manager import get_font_names
from matplotlib.mathtext import MathTextParser
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from jaxgd.figures.scenes import Content
from jaxgd.figures.style import FAINT, INK, MATH, RAISED, RULE, number

_WIDE_FONTS = (
    "Noto Sans CJK SC", "Noto Sans SC", "Source Han Sans SC", "PingFang SC", "Hiragino Sans GB", "Microsoft YaHei",
    "SimHei", "WenQuanYi Zen Hei", "Arial Unicode MS",
)  # fmt: skip
_LETTERS_PER_INCH = 15
STAR: Content = {"marker": "*", "ms": 14, "mfc": "#f0e442", "mec": INK, "mew": 0.8, "ls": "", "zorder": 6}


def line_width(index: int, count: int, thinnest: float = 1.5, taper: float = 0.3) -> float:
    """Each line is thinner than the last, so that one which it covers still shows."""
    return thinnest + taper * max(0, min(count, 4) - 1 - index)


@cache
def _families() -> list[str]:
    installed = set(get_font_names())
    return ["DejaVu Sans", *[name for name in _WIDE_FONTS if name in installed][:1], "sans-serif"]


def literal_text(text: str, size: float = 10) -> dict[str, Any]:
    """Text properties under which `text` comes out as it was typed."""
    is_wide = any(letter >= "\u2e80" for letter in text)
    return {"parse_math": False, "usetex": False, "fontsize": size} | ({"family": _families()} if is_wide else {})


def _as_mathtext(text: str) -> str:
    """For matplotlib's parser: only what `style.with_math` marked is mathematics, and only if it can be read."""
    marked = text.replace("$", r"\$").replace(MATH, "$")
    try:
        for line in marked.split("\n") if MATH in text else ():
            MathTextParser("path").parse(line)
    except (ValueError, RecursionError):
        return _as_mathtext(text.replace(MATH, "$"))
    return marked


def typeset_math(ax: Axes) -> None:
    """Call once everything is drawn."""
    for text in ax.findobj(Text):
        if MATH in text.get_text():
            text.set(text=_as_mathtext(text.get_text()), parse_math=True)


def _letters_across(ax: Axes) -> int:
    return int(ax.bbox.width / ax.figure.dpi * _LETTERS_PER_INCH)


def _wrapped(text: str, letters: float) -> str:
    # Chinese letters are twice as wide.
    most = max(8, int(letters / (1 + sum(letter >= "\u2e80" for letter in text) / max(len(text), 1))))
    return "\n".join(
        textwrap.fill(line, most) if len(line) > most and MATH not in line else line for line in text.split("\n")
    )


def label_axes(ax: Axes, title: str = "", note: str = "", xlabel: str = "", ylabel: str = "") -> None:
    letters = _letters_across(ax)
    ax.set_xlabel(_wrapped(xlabel, 0.85 * letters), **literal_text(xlabel))
    ax.set_ylabel(_wrapped(ylabel, 0.6 * letters), **literal_text(ylabel))
    ax.tick_params(labelsize=9, color=FAINT, length=3)
    ax.spines[:].set(color=FAINT, linewidth=0.7)
    ax.yaxis.get_offset_text().set(ha="right", fontsize=9)  # clear of the note
    if note := _wrapped(note, letters):
        above = ax.transAxes + ScaledTranslation(0, 5 / 72, ax.figure.dpi_scale_trans)
        ax.annotate(note, (0, 1), xycoords=above, va="bottom", color=FAINT, **literal_text(note, 8.5))
    pad = 7 + 12 * len(note.splitlines())
    # A given y spares matplotlib from measuring all the ticks to place the title.
    ax.set_title(_wrapped(title, 0.75 * letters), loc="left", y=1, pad=pad, **literal_text(title, 11.5))


def add_grid(ax: Axes) -> None:
    """The frame of a plot of lines or points."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=RULE, linewidth=0.6)
    ax.set_axisbelow(True)


def ticks(axis: Axis, places: ArrayLike, labels: Sequence[str], **properties: Any) -> None:
    look = literal_text("".join(labels), 9)
    if MATH in "".join(labels):  # ticks are made again as the figure is drawn, so `typeset_math` cannot reach them
        labels, look = list(map(_as_mathtext, labels)), look | {"parse_math": True}
    axis.set_ticks(places, labels, **look, **properties)


def log_ticks(low: float, high: float, most: int = 8) -> tuple[np.ndarray, list[str]]:
    """Round values and their labels. These are plain text, as matplotlib's mathematics takes longer than the figure.

    >>> log_ticks(0.3, 30)[1], log_ticks(1, 1e4, 2)[1]
    (['0.5', '1', '2', '5', '10', '20'], ['10⁰', '10²', '10⁴'])
    """
    exponents = np.arange(np.floor(np.log10(low)), np.floor(np.log10(high)) + 1)
    if high / low > 300:
        values = 10.0 ** exponents[exponents % np.ceil(np.log10(high) / most - np.log10(low) / most) == 0]
    elif high / low > 8:
        values = np.outer(10.0**exponents, [1, 2, 5]).ravel()
    else:
        values = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
    values = values[(values >= low * (1 - 1e-9)) & (values <= high * (1 + 1e-9))]
    exponents = np.log10(values)
    if np.allclose(exponents, np.round(exponents)) and np.any(np.abs(exponents) > 3.5):
        return values, [f"10{str(round(exponent)).translate(RAISED)}" for exponent in exponents]
    return values, [number(value, 8) for value in values]


def set_scale(ax: Axes, which: str, low: float, high: float, is_log: bool) -> None:
    """Fix the limits and the scale of the axis "x" or "y"."""
    if is_log:
        ax.set(**{f"{which}scale": "log"})
        axis = getattr(ax, f"{which}axis")
        axis.minorticks_off()
        ticks(axis, *log_ticks(low, high))
    ax.set(**{f"{which}lim": (low, high)})


def clipped(values: np.ndarray, y: list[Any]) -> np.ndarray:
    """What is infinite, or nearly, is drawn as leaving the frame of the axis `y`."""
    low, high = sorted(y[:2])
    far = 1e4 * (high - low)
    return np.clip(values, low / 1e30, high * 1e30) if y[2] else np.clip(values, low - far, high + far)


def shade_ticks(axis: Axis, shaded: Content, most: int) -> None:
    """Label an axis that holds the values that `style.shade` gives, which may be logarithms."""
    if shaded["is_log"]:
        values, labels = log_ticks(10 ** shaded["limits"][0], 10 ** shaded["limits"][1], most)
        ticks(axis, np.log10(values), labels)
    else:
        axis.set_major_formatter(lambda value, _: number(value, 8))


def colour_bar(ax: Axes, cmap: Colormap, shaded: Content, part: tuple[float, float] = (0, 1)) -> None:
    """A bar for the values that `style.shade` gives, beside this part of the axes' height."""
    limits, label = shaded["limits"], shaded["label"]
    where = ax.inset_axes((1.03, part[0], 0.035, part[1] - part[0]))
    bar = ax.figure.colorbar(ScalarMappable(Normalize(*limits), cmap), cax=where)
    bar.set_label(_wrapped(label, 45 * (part[1] - part[0])), **literal_text(label, 9.5))
    bar.outline.set(edgecolor=FAINT, linewidth=0.7)
    where.tick_params(labelsize=9, color=FAINT, length=3)
    shade_ticks(where.yaxis, shaded, round(8 * (part[1] - part[0])))


def swatch(colour: str) -> Artist:
    return Patch(facecolor=colour, edgecolor=FAINT, linewidth=0.4)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], most: int = 14) -> None:
    """Below the axes, where it hides nothing; inside them if the figure has no layout engine to make room."""
    if not entries:
        return
    if len(entries) > most:
        entries = [*entries[: most - 1], (swatch("none"), f"and {len(entries) - most + 1} more")]
    labels = [_wrapped(label, _letters_across(ax) - 6) for _, label in entries]
    place: dict[str, Any] = {}
    if ax.figure.get_layout_engine() is not None:
        widest = max(len(line.encode("gb18030", "replace")) for label in labels for line in label.split("\n"))
        drop = 0.35 if ax.name == "3d" else 0.45 + 0.17 * ax.get_xlabel().count("\n")
        place = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "bbox_transform": ax.transAxes + ScaledTranslation(0, -drop, ax.figure.dpi_scale_trans),
            "ncols": max(1, int(1.15 * _letters_across(ax) / (widest + 7))),
            "frameon": False,
        }
    # Labels are set afterwards, since matplotlib may drop one that starts with an underscore.
    handles = [handle for handle, _ in entries]
    box = ax.legend(handles, ["-"] * len(labels), fontsize=8.5, columnspacing=1.4, borderaxespad=0.3, **place)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **literal_text(label, 8.5))
