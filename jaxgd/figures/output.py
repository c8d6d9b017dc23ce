"""The second stage: a scene on axes, or as the bytes of a PNG, SVG, PDF or GIF."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.figures import style
from jaxgd.figures.registry import find
from jaxgd.figures.scenes import File, Scene
from jaxgd.storage.files import atomic

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STILL_FORMATS = ("png", "svg", "pdf")
# With no date in them, the same scene gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}, "gif": {}}
_WHILE_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxgd", "pdf.fonttype": 42}
_DPI, _GIF_DPI = 150, 100
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 120, 2000


def draw(scene: Scene, ax: "Axes | None" = None, file: File | None = None) -> Any:
    """Draw on `ax`, or on a new figure, and return the axes. With `file`, save it too, and leave pyplot alone.

    An animation with no file is returned as a matplotlib `FuncAnimation`.
    """
    format = None if file is None else checked_format(scene.kind, Path(file).suffix)
    ax, frames = _painted(scene, ax, is_shown=file is None)
    if file is not None and format is not None:
        picture = _encoded(ax, frames, format, None)
        try:
            with atomic(file) as temporary:
                temporary.write_bytes(picture)
        except OSError as error:
            raise InputError(f"cannot write {file}: {error.strerror}; choose another place") from None
    elif frames:
        from matplotlib.animation import FuncAnimation

        return FuncAnimation(ax.figure, lambda show: show(), frames, interval=_FRAME_MILLISECONDS)
    return ax


def render(scene: Scene, format: str | None = None, *, dpi: float | None = None) -> bytes:
    """A picture's bytes: by default a PNG, or for an animation a GIF."""
    format = checked_format(scene.kind, format or ("gif" if find(scene.kind).is_animation else "png"))
    return _encoded(*_painted(scene, None, is_shown=False), format, dpi)


def checked_format(kind: str, ending: str) -> str:
    valid = ("gif",) if find(kind).is_animation else STILL_FORMATS
    if (format := ending.lower().removeprefix(".")) not in valid:
        raise InputError(f"the figure {kind}: {unknown('format', format, valid)}")
    return format


def _painted(scene: Scene, ax: Any, is_shown: bool) -> tuple[Any, Any]:
    kind = find(scene.kind)
    if ax is None:
        ax = _new_figure(is_shown).add_subplot(projection=kind.projection)
    elif kind.projection not in (None, ax.name):
        raise InputError(f"the figure {kind.name} needs axes made with projection={kind.projection!r}")
    style.dress(ax, **scene.words)
    with np.errstate(all="ignore"):
        frames = kind.paint(ax, **scene.content)
    return ax, frames if kind.is_animation else None


def _new_figure(is_shown: bool) -> Any:
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    layout = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08)
    if is_shown:
        from matplotlib import pyplot

        return pyplot.figure(figsize=style.INCHES, layout=layout)
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    # At the resolution of the saved picture, so that text is measured once.
    return FigureCanvasAgg(Figure(style.INCHES, _DPI, facecolor="white", layout=layout)).figure


def _encoded(ax: Any, frames: Any, format: str, dpi: float | None) -> bytes:
    from matplotlib import rc_context

    stream, figure = io.BytesIO(), ax.get_figure(root=True)
    if format == "gif":
        _write_gif(figure, frames, stream, dpi or _GIF_DPI)
    else:
        quickly = {"pil_kwargs": {"compress_level": 3}} if format == "png" else {}
        with rc_context(_WHILE_SAVING):
            figure.savefig(stream, format=format, dpi=dpi or _DPI, metadata=_METADATA[format], **quickly)
    return stream.getvalue()


def _write_gif(figure: Any, frames: Any, stream: io.BytesIO, dpi: float) -> None:
    """Draws what stands still once, which matplotlib's own writers do for every frame."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    own_canvas, own_dpi, moving = figure.canvas, figure.dpi, frames[-1]()
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(dpi)
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    background, pictures = canvas.copy_from_bbox(figure.bbox), []
    for show in frames:
        canvas.restore_region(background)
        for artist in show():
            figure.draw_artist(artist)
        pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    for artist in moving:
        artist.set_animated(False)
    figure.set_canvas(own_canvas)
    figure.set_dpi(own_dpi)
    palette = pictures[-1].quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    # Pillow matches colours coarsely, which would turn the paper grey.
    entries = np.reshape(first.getpalette() or [], (-1, 3))
    entries[np.asarray(first)[0, 0]] = np.asarray(pictures[0])[0, 0]
    for picture in (first, *rest):
        picture.putpalette(entries.ravel().tolist())
    durations = [_FRAME_MILLISECONDS] * len(rest) + [_LAST_FRAME_MILLISECONDS]
    first.save(stream, "gif", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)
