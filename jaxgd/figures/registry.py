"""Figures by name, each a pair of stages."""

from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.figures import output, style
from jaxgd.figures.scenes import WORDS, Content, File, Scene
from jaxgd.storage.files import write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Takes = Literal["runs", "sweep", "comparison"]
_registered: dict[str, "Kind"] = {}


class Kind:
    """One figure: `compose(results, **options)` gives its content, and `paint(ax, **content)` draws that.

    An animation's `paint` gives a list of functions, one for each frame, which return the artists they changed.
    """

    def __init__(
        self,
        compose: Callable[..., Content],
        paint: Callable[..., Any],
        takes: Takes,
        projection: str | None = None,
        is_animation: bool = False,
        options_of: "Kind | None" = None,
    ) -> None:
        self.compose, self.paint, self.takes = compose, paint, takes
        self.projection, self.is_animation = projection, is_animation
        self.name, self.__doc__ = compose.__name__, compose.__doc__
        subject, *own = (each for each in signature(compose).parameters.values() if each.kind is not each.VAR_KEYWORD)
        common = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in (*WORDS, "ax", "file")]
        others = list(signature(options_of).parameters.values())[1:] if options_of else common
        self.__signature__: Signature = Signature([subject, *own, *others])  # for `help` and editors
        self.options = [each.name for each in (*own, *others[:-2])]

    def check(self, options: Iterable[str]) -> None:
        """Refuse an option that this figure lacks, before there are any results."""
        for name in options:
            if name not in self.options:
                raise InputError(f"the figure {self.name}: {unknown('option', name, self.options)}")

    def scene(self, results: Any, /, **options: Any) -> Scene:
        from jaxgd.figures.options import FigureOptions

        self.check(options)
        options = {name: value for name, value in options.items() if value is not None}
        options |= FigureOptions.read(options)
        given = {name: str(options.pop(name)) for name in WORDS if name in options}
        content = self.compose(results, **options)
        words = {name: content.pop(name) for name in WORDS if name in content}
        return Scene(self.name, content, words | given)

    def __call__(self, results: Any, /, *, ax: "Axes | None" = None, file: File | None = None, **options: Any) -> Any:
        return draw(self.scene(results, **options), ax, file)

    def __repr__(self) -> str:
        return f"<figure {self.name}({self.takes}, *, {', '.join(self.options)}, ax, file)>"


def figure(paint: Callable[..., Any], takes: Takes = "runs", **traits: Any) -> Callable[[Callable[..., Content]], Kind]:
    """Register the decorated first stage, with `paint` as its second."""

    def register(compose: Callable[..., Content]) -> Kind:
        _registered[compose.__name__] = Kind(compose, paint, takes, **traits)
        return _registered[compose.__name__]

    return register


def available() -> dict[str, Kind]:
    """Every figure by its name."""
    return _registered


def find(name: str) -> Kind:
    if name not in available():
        raise unknown("figure", name, available())
    return available()[name]


def scene(name: str, results: Any, /, **options: Any) -> Scene:
    """The first stage of the figure that has this name."""
    return find(name).scene(results, **options)


def draw(scene: Scene, ax: "Axes | None" = None, file: File | None = None) -> Any:
    """The second stage of a figure.

    Args:
        scene: What to draw.
        ax: The axes to draw on; by default those of a new figure.
        file: Where to save the figure, which then leaves pyplot alone.

    Returns:
        The axes, or for an animation with no file a matplotlib `FuncAnimation`.
    """
    if file is None:
        figure, ax, frames = _paint(scene, ax, is_shown=True)
        return output.animation(figure, frames) if frames else ax
    format = output.file_format(Path(file).suffix, find(scene.kind).is_animation)
    figure, ax, frames = _paint(scene, ax, is_shown=False)
    image = output.encoded(figure, frames, format, None)
    try:
        write_file(Path(file), image)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}; choose another place") from None
    return ax


def render(scene: Scene, format: str | None = None, *, dpi: float | None = None) -> bytes:
    """A scene as the bytes of a file: by default a PNG, or for an animation a GIF."""
    is_animation = find(scene.kind).is_animation
    format = output.file_format(format or ("gif" if is_animation else "png"), is_animation)
    figure, _, frames = _paint(scene, None, is_shown=False)
    return output.encoded(figure, frames, format, dpi)


def _paint(scene: Scene, given: "Axes | None", is_shown: bool) -> tuple["Figure", "Axes", output.Frames]:
    kind = find(scene.kind)
    ax = output.new_figure(is_shown).add_subplot(projection=kind.projection) if given is None else given
    if kind.projection not in (None, ax.name):
        raise InputError(f"the figure {kind.name} needs axes made with projection={kind.projection!r}")
    style.label_axes(ax, **scene.words)
    with np.errstate(all="ignore"):
        frames = kind.paint(ax, **scene.content)
    figure = cast("Figure", ax.get_figure(root=True))
    if given is None and not is_shown:
        output.fix_layout(figure)
    return figure, ax, frames if kind.is_animation else []
