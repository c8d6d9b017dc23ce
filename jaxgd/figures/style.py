"""The one look of every figure. It is set on each artist, so no matplotlib setting changes."""

import textwrap
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.colors import Colormap

INCHES = (6.4, 4.8)
INK, FAINT, RULE = "#1a1a1a", "#5f6368", "#e4e6e8"
# Okabe and Ito's colours, which stay apart under each common colour blindness.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
DASHES = ("-", "--", "-.", ":")
MARKERS = "o^sDvPX<"
STATUS_COLOURS = {"converged": "#2a7ab9", "slow": "#f0d264", "oscillating": "#cc79a7", "diverged": "#3d3d3d"}
STAR: dict[str, Any] = {"marker": "*", "ms": 14, "mfc": "#f0e442", "mec": INK, "mew": 0.8, "ls": "", "zorder": 6}
# Lightest where the loss is lowest, since that is where the paths go.
LOSS_COLOURS = ("#fffef2", "#e3f0dc", "#c2e0dc", "#a9c8de", "#9faad1", "#968bb8")
_WIDE_FONTS = (
    "Noto Sans CJK SC", "Noto Sans SC", "Source Han Sans SC", "PingFang SC", "Hiragino Sans GB", "Microsoft YaHei",
    "SimHei", "WenQuanYi Zen Hei", "Arial Unicode MS",
)  # fmt: skip
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LETTERS_PER_INCH = 15


def line_style(index: int, count: int = 2) -> dict[str, Any]:
    """The colour and dashes of one line among `count`. A line on its own is black."""
    rounds, place = divmod(index, len(COLOURS))
    return {"color": INK if count == 1 else COLOURS[place], "ls": DASHES[rounds % len(DASHES)]}


def width(index: int, count: int) -> float:
    """Each line is thinner than the last, so that one which it covers still shows."""
    return 1.3 + 0.6 * max(0, min(count, 4) - 1 - index)


def colormap(colours: Sequence[str]) -> "Colormap":
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("jaxgd", colours)


def number(value: float, digits: int = 3) -> str:
    """
    >>> number(1e-6), number(-2.5), number(101936.7), number(1000)
    ('10⁻⁶', '−2.5', '1.02×10⁵', '1000')
    """
    if value == 0 or not np.isfinite(value) or 1e-3 <= abs(value) < 1e4:
        return f"{float(f'{value + 0:.{digits}g}'):.12g}".replace("-", "−")
    factor, exponent = f"{value:.{digits - 1}e}".split("e")
    factor = f"{float(factor):.12g}×".replace("-", "−")
    return f"{factor.replace('1×', '') if factor in ('1×', '−1×') else factor}10{str(int(exponent)).translate(_RAISED)}"


@cache
def _families() -> list[str]:
    from matplotlib.font_manager import get_font_names

    installed = set(get_font_names())
    return ["DejaVu Sans", *[name for name in _WIDE_FONTS if name in installed][:1], "sans-serif"]


def literal_text(text: str, size: float = 10) -> dict[str, Any]:
    """Text properties under which `text` comes out as it was typed."""
    is_wide = any(letter >= "\u2e80" for letter in text)
    return {"parse_math": False, "usetex": False, "fontsize": size} | ({"family": _families()} if is_wide else {})


def _letters_across(ax: "Axes") -> int:
    return int(ax.bbox.width / ax.figure.dpi * _LETTERS_PER_INCH)


def _wrapped(text: str, letters: float) -> str:
    # Chinese letters are twice as wide.
    most = max(8, int(letters / (1 + sum(letter >= "\u2e80" for letter in text) / max(len(text), 1))))
    return "\n".join(textwrap.fill(line, most) if len(line) > most else line for line in text.split("\n"))


def label_axes(ax: "Axes", title: str = "", note: str = "", xlabel: str = "", ylabel: str = "") -> None:
    letters = _letters_across(ax)
    ax.set_xlabel(_wrapped(xlabel, 0.85 * letters), **literal_text(xlabel))
    ax.set_ylabel(_wrapped(ylabel, 0.6 * letters), **literal_text(ylabel))
    ax.tick_params(labelsize=9, color=FAINT, length=3)
    ax.spines[:].set(color=FAINT, linewidth=0.7)
    ax.yaxis.get_offset_text().set(ha="right", fontsize=9)  # clear of the note
    if note := _wrapped(note, letters):
        above: dict[str, Any] = {
            "xycoords": "axes fraction",
            "xytext": (0, 5),
            "textcoords": "offset points",
            "va": "bottom",
        }
        ax.annotate(note, (0, 1), color=FAINT, **above, **literal_text(note, 8.5))
    pad = 7 + 12 * len(note.splitlines())
    # A given y spares matplotlib from measuring all the ticks to place the title.
    ax.set_title(_wrapped(title, 0.75 * letters), loc="left", y=1, pad=pad, **literal_text(title, 11.5))


def add_grid(ax: "Axes") -> None:
    """The frame of a plot of lines or points."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=RULE, linewidth=0.6)
    ax.set_axisbelow(True)


def ticks(axis: "Axis", places: ArrayLike, labels: Sequence[str], **properties: Any) -> None:
    axis.set_ticks(places, labels, **literal_text("".join(labels), 9), **properties)


def round_values(low: float, high: float, most: int = 8) -> np.ndarray:
    """Ticks for a logarithmic scale.

    >>> round_values(0.3, 30).tolist()
    [0.5, 1.0, 2.0, 5.0, 10.0, 20.0]
    """
    from matplotlib.ticker import MaxNLocator

    exponents = np.arange(np.floor(np.log10(low)), np.floor(np.log10(high)) + 1)
    if high / low > 300:
        values = 10.0 ** exponents[exponents % np.ceil(np.log10(high) / most - np.log10(low) / most) == 0]
    elif high / low > 8:
        values = np.outer(10.0**exponents, [1, 2, 5]).ravel()
    else:
        values = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
    return values[(values >= low * (1 - 1e-9)) & (values <= high * (1 + 1e-9))]


def power_labels(values: np.ndarray) -> list[str]:
    """Labels for `round_values`: all as powers of ten, if any needs to be."""
    exponents, labels = np.log10(values), [number(value, 8) for value in values]
    if np.allclose(exponents, np.round(exponents)) and np.any(np.abs(exponents) > 3.5):
        return [f"10{str(round(exponent)).translate(_RAISED)}" for exponent in exponents]
    return labels


def scale(ax: "Axes", which: str, low: float, high: float, is_log: bool) -> None:
    """Fix one axis. Logarithmic labels are plain text, as matplotlib's mathematics takes longer than the figure."""
    if is_log:
        ax.set(**{f"{which}scale": "log"})
        axis, values = getattr(ax, f"{which}axis"), round_values(low, high)
        axis.minorticks_off()
        ticks(axis, values, power_labels(values))
    ax.set(**{f"{which}lim": (low, high)})


def colour_bar(ax: "Axes", cmap: "Colormap", shaded: dict[str, Any], part: tuple[float, float] = (0, 1)) -> None:
    """A bar for the values that `shading.shade` gives, beside this part of the axes' height."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    limits, label = shaded["limits"], shaded["label"]
    where = ax.inset_axes((1.03, part[0], 0.035, part[1] - part[0]))
    bar = ax.figure.colorbar(ScalarMappable(Normalize(*limits), cmap), cax=where)
    bar.set_label(_wrapped(label, 45 * (part[1] - part[0])), **literal_text(label, 9.5))
    bar.outline.set(edgecolor=FAINT, linewidth=0.7)
    where.tick_params(labelsize=9, color=FAINT, length=3)
    if shaded["is_log"]:
        values = round_values(10 ** limits[0], 10 ** limits[1], round(8 * (part[1] - part[0])))
        ticks(where.yaxis, np.log10(values), power_labels(values))
    else:
        where.yaxis.set_major_formatter(lambda value, _: number(value, 8))


def swatch(colour: str) -> "Artist":
    from matplotlib.patches import Patch

    return Patch(facecolor=colour, edgecolor=FAINT, linewidth=0.4)


def legend(ax: "Axes", entries: Sequence[tuple["Artist", str]], most: int = 14) -> None:
    """Below the axes, where it hides nothing; inside them if the figure has no layout engine to make room."""
    from matplotlib.transforms import ScaledTranslation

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


def step_counter(ax: "Axes") -> Callable[[int], "Artist"]:
    """For an animation: a function that shows a step, and returns the text."""
    box = {"facecolor": "white", "edgecolor": RULE, "boxstyle": "round,pad=0.3"}
    text = ax.text(0.98, 0.03, "", transform=ax.transAxes, ha="right", va="bottom", bbox=box, fontsize=10, zorder=9)

    def show(step: int) -> "Artist":
        text.set_text(f"step {step:,}")
        return text

    return show
