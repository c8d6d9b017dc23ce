"""New matplotlib figures, and a drawn one as the bytes of a PNG, SVG, PDF or GIF."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import unknown
from jaxgd.figures import style

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure

# For each frame of an animation, a function that shows it and gives the artists that it changed.
Frames = list[Callable[[], list["Artist"]]]
# With no date in them, the same scene gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_WHILE_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxgd", "pdf.fonttype": 42}
_DPI, _GIF_DPI = 150, 100
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 120, 2000


def file_format(ending: str, is_animation: bool) -> str:
    valid = ("gif",) if is_animation else ("png", "svg", "pdf")
    if (format := ending.lower().removeprefix(".")) not in valid:
        raise unknown("format", format, valid)
    return format


def new_figure(is_shown: bool) -> "Figure":
    if is_shown:
        from matplotlib import layout_engine, pyplot

        return pyplot.figure(figsize=style.INCHES, layout=layout_engine.ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08))
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    # At the resolution of the saved image, so that text is measured once.
    return FigureCanvasAgg(Figure(style.INCHES, _DPI, facecolor="white", layout="tight")).figure


def fix_layout(figure: "Figure") -> None:
    """Lay a finished figure out once. Under a layout engine, saving it would draw it twice."""
    figure.tight_layout(pad=0.8)
    figure.set_layout_engine(None)


def animation(figure: "Figure", frames: Frames) -> "FuncAnimation":
    from matplotlib.animation import FuncAnimation

    return FuncAnimation(figure, lambda show: show(), frames, interval=_FRAME_MILLISECONDS)


def encoded(figure: "Figure", frames: Frames, format: str, dpi: float | None) -> bytes:
    from matplotlib import rc_context

    stream = io.BytesIO()
    if format == "gif":
        _write_gif(figure, frames, stream, dpi or _GIF_DPI)
    else:
        quickly: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if format == "png" else {}
        with rc_context(_WHILE_SAVING):
            figure.savefig(stream, format=format, dpi=dpi or _DPI, metadata=_METADATA[format], **quickly)
    return stream.getvalue()


def _write_gif(figure: "Figure", frames: Frames, stream: io.BytesIO, dpi: float) -> None:
    """Draws what stands still once, which matplotlib's own writers do for every frame."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    own_canvas, own_dpi, moving = figure.canvas, figure.dpi, frames[-1]()
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(dpi)
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    background, images = canvas.copy_from_bbox(figure.bbox), []
    for show in frames:
        canvas.restore_region(background)
        for artist in show():
            figure.draw_artist(artist)
        images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    for artist in moving:
        artist.set_animated(False)
    figure.set_canvas(own_canvas)
    figure.set_dpi(own_dpi)
    palette = images[-1].quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    # Pillow matches colours coarsely, which would turn the paper grey.
    entries = np.reshape(first.getpalette() or [], (-1, 3))
    entries[np.asarray(first)[0, 0]] = np.asarray(images[0])[0, 0]
    for image in (first, *rest):
        image.putpalette(entries.ravel().tolist())
    durations = [_FRAME_MILLISECONDS] * len(rest) + [_LAST_FRAME_MILLISECONDS]
    first.save(stream, "gif", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)
