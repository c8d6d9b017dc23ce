"""Figures by name, each a pair of stages."""

import pkgutil
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Any, Literal

from jaxgd.errors import InputError, unknown
from jaxgd.figures import kinds
from jaxgd.figures.scenes import WORDS, Content, File, Scene

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
        self.check(options)
        given = {name: str(text) for name in WORDS if (text := options.pop(name, None)) is not None}
        content = self.compose(results, **options)
        words = {name: content.pop(name) for name in WORDS if name in content}
        return Scene(self.name, content, words | given)

    def __call__(self, results: Any, /, *, ax: "Axes | None" = None, file: File | None = None, **options: Any) -> Any:
        from jaxgd.figures.output import draw

        return draw(self.scene(results, **options), ax, file)

    def __repr__(self) -> str:
        return f"<figure {self.name}({self.takes}, *, {', '.join(self.options)}, ax, file)>"


def figure(paint: Callable[..., Any], takes: Takes = "runs", **traits: Any) -> Callable[[Callable[..., Content]], Kind]:
    """Register the decorated first stage, with `paint` as its second."""

    def register(compose: Callable[..., Content]) -> Kind:
        _registered[compose.__name__] = Kind(compose, paint, takes, **traits)
        return _registered[compose.__name__]

    return register


@cache
def available() -> dict[str, Kind]:
    """Every figure by its name."""
    for module in pkgutil.iter_modules(kinds.__path__, f"{kinds.__name__}."):
        import_module(module.name)
    return _registered


def find(name: str) -> Kind:
    if name not in available():
        raise unknown("figure", name, available())
    return available()[name]


def scene(name: str, results: Any, /, **options: Any) -> Scene:
    """The first stage of the figure that has this name."""
    return find(name).scene(results, **options)
