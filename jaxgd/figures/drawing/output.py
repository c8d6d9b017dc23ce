"""A scene on axes, as an animation, or as the bytes of a PNG, SVG, PDF or GIF."""

import io
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib import rc_context
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from jaxgd.errors import InputError, unknown
from jaxgd.figures.drawing import axes, comparisons, runs, sweeps
from jaxgd.figures.scenes import File, Scene, file_format
from jaxgd.figures.style import RULE
from jaxgd.signatures import public
from jaxgd.storage.files import write_file

# With no date in them, the same scene gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_WHILE_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxgd", "pdf.fonttype": 42}
_DPI, _GIF_DPI = 150, 100
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 120, 2000
_INCHES = (6.4, 4.8)
_PAINTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (runs.contour, runs.surface, runs.profile, runs.race, runs.fit, runs.fitting)},
    **{each.__name__: each for each in (sweeps.heatmap, sweeps.final_loss, comparisons.comparison)},
    **dict.fromkeys(["performance_profile", "data_profile"], comparisons.lines_with_bands),
    **dict.fromkeys(["convergence", "sensitivity", "rank_by_budget"], comparisons.lines_with_bands),
    **dict.fromkeys(["loss", "gap", "parameters", "step_sizes", "sharpness"], runs.curves),
    **dict.fromkeys(["phase", "basins"], sweeps.status_map),
}


class Animation(FuncAnimation):
    """Plays in a notebook as a GIF, unless matplotlib's `animation.html` asks for its own player."""

    def __init__(self, figure: Figure, show: runs.ShowFrame, scene: Scene) -> None:
        super().__init__(figure, show, len(scene.content["frames"]), interval=_FRAME_MILLISECONDS)
        self._figure, self._scene = figure, scene

    def _repr_html_(self) -> str:
        from matplotlib import pyplot

        player = super()._repr_html_()  # type: ignore[misc]
        self._figure.draw_without_rendering()  # or matplotlib warns that it was never shown
        pyplot.close(self._figure)  # or the notebook would add a still of it
        return player or f'<img alt="Animation" src="data:image/gif;base64,{b64encode(render(self._scene)).decode()}">'


@public
def draw(scene: Scene, ax: Axes | None = None, file: File | None = None) -> Any:
    """The second stage of a figure.

    Args:
        scene: what to draw.
        ax: the axes to draw on; by default those of a new figure.
        file: where to save the figure, which then leaves pyplot alone.

    Returns:
        The axes, or for an animation with no file a matplotlib `FuncAnimation`.

    >>> from jaxgd import figures
    >>> scene = figures.scene("profile", "x^2")
    >>> from matplotlib.figure import Figure
    >>> figures.draw(scene, Figure().add_subplot()).get_xlabel()
    'x'
    """
    if file is None:
        ax, show = _paint(scene, ax or _pyplot_figure())
        if scene.is_animation:
            return Animation(_root(ax), show, scene)
        return ax
    ax, image = _encoded(scene, ax, Path(file).suffix, None)
    try:
        write_file(Path(file), image)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}; choose another place") from None
    return ax


@public
def render(scene: Scene, format: str | None = None, *, dpi: float | None = None) -> bytes:
    """Draws a scene into memory.

    Args:
        scene: what to draw.
        format: "png", "svg" or "pdf", or "gif" for an animation; by default a PNG or a GIF.
        dpi: the dots in an inch.

    Returns:
        The bytes of the file.

    >>> from jaxgd import figures
    >>> scene = figures.scene("profile", "x^2")
    >>> figures.render(scene, dpi=50)[1:4]
    b'PNG'
    """
    return _encoded(scene, None, format or ("gif" if scene.is_animation else "png"), dpi)[1]


def _root(ax: Axes) -> Figure:
    return cast(Figure, ax.get_figure(root=True))


def _pyplot_figure() -> Figure:
    from matplotlib import layout_engine, pyplot  # pyplot chooses a backend, which saving a file never needs

    return pyplot.figure(figsize=_INCHES, layout=layout_engine.ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08))


def _paint(scene: Scene, place: Axes | Figure) -> tuple[Axes, runs.ShowFrame]:
    if scene.kind not in _PAINTERS:
        raise unknown("figure", scene.kind, _PAINTERS)
    projection = "3d" if scene.kind == "surface" else None
    ax = place.add_subplot(projection=projection) if isinstance(place, Figure) else place
    if projection not in (None, ax.name):
        raise InputError(f"the figure {scene.kind} needs axes made with projection={projection!r}")
    axes.label_axes(ax, **scene.words)
    with np.errstate(all="ignore"):
        show = _PAINTERS[scene.kind](ax, **scene.content)
    axes.typeset_math(ax)
    return ax, _with_step_counter(ax, show, scene.content["frames"]) if scene.is_animation else show


def _with_step_counter(ax: Axes, show: runs.ShowFrame, steps: np.ndarray) -> runs.ShowFrame:
    box = {"facecolor": "white", "edgecolor": RULE, "boxstyle": "round,pad=0.3"}
    text = ax.text(0.98, 0.03, "", transform=ax.transAxes, ha="right", va="bottom", bbox=box, fontsize=10, zorder=9)

    def show_with_step(frame: int) -> list[Artist]:
        text.set_text(f"step {steps[frame]:,}")
        return [*show(frame), text]

    return show_with_step


def _encoded(scene: Scene, given: Axes | None, ending: str, dpi: float | None) -> tuple[Axes, bytes]:
    format, stream = file_format(ending, scene.is_animation), io.BytesIO()
    # A new figure has the resolution of the saved image, so that text is measured once.
    ax, show = _paint(scene, given or FigureCanvasAgg(Figure(_INCHES, _DPI, facecolor="white", layout="tight")).figure)
    figure = _root(ax)
    if given is None:  # laid out once; under a layout engine, saving would draw it twice
        figure.tight_layout(pad=0.8)
        figure.set_layout_engine(None)
    if scene.is_animation:
        _write_gif(_frame_images(figure, show, len(scene.content["frames"]), dpi or _GIF_DPI), stream)
    else:
        quickly: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if format == "png" else {}
        with rc_context(_WHILE_SAVING):
            figure.savefig(stream, format=format, dpi=dpi or _DPI, metadata=_METADATA[format], **quickly)
    return ax, stream.getvalue()


def _frame_images(figure: Figure, show: runs.ShowFrame, frames: int, dpi: float) -> list[Image.Image]:
    """Draws what stands still once, which matplotlib's own writers do for every frame."""
    own_canvas, own_dpi, moving = figure.canvas, figure.dpi, show(frames - 1)
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(dpi)
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    background, images = canvas.copy_from_bbox(figure.bbox), []
    for frame in range(frames):
        canvas.restore_region(background)
        for artist in show(frame):
            figure.draw_artist(artist)
        images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    for artist in moving:
        artist.set_animated(False)
    figure.set_canvas(own_canvas)
    figure.set_dpi(own_dpi)
    return images


def _write_gif(images: list[Image.Image], stream: io.BytesIO) -> None:
    palette = images[-1].quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    # Pillow matches colours coarsely, which would turn the paper grey.
    entries = np.reshape(first.getpalette() or [], (-1, 3))
    entries[np.asarray(first)[0, 0]] = np.asarray(images[0])[0, 0]
    for image in (first, *rest):
        image.putpalette(entries.ravel().tolist())
    durations = [_FRAME_MILLISECONDS] * len(rest) + [_LAST_FRAME_MILLISECONDS]
    first.save(stream, "gif", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)
