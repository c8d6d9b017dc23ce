"""A figure as a public function, and the types of the options that figures take."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from jaxgd import figures
from jaxgd.errors import InputError, unknown
from jaxgd.figures.kinds.docstrings import docstring
from jaxgd.figures.kinds.trajectories import trajectories_of
from jaxgd.figures.scenes import WORDS, Content, File, Scene
from jaxgd.figures.style import with_math
from jaxgd.problems import Problem
from jaxgd.signatures import check_keywords
from jaxgd.validation import Flag, Number, Whole, expected, one_of, validate


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | np.ndarray) and np.iterable(value) else value


def _increasing(ends: tuple[float, float]) -> tuple[float, float]:
    if not 0 < ends[1] - ends[0] < np.inf:
        raise ValueError
    return ends


def _as_texts(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    return [str(name) for name in value] if np.iterable(value) else value


Pair = Annotated[tuple[Number, Number], BeforeValidator(_as_tuple)]
Interval = Annotated[Pair, AfterValidator(_increasing), expected("two finite numbers, [low, high]")]
Label = Annotated[str, BeforeValidator(str)]
Names = Annotated[list[str], Field(min_length=1), BeforeValidator(_as_texts), expected("a name or a list of names")]
Scale = Annotated[str, one_of("linear", "log")]
Frames = Annotated[Whole, Field(ge=3, le=500)]
_TwoNames = Annotated[Names, Field(min_length=2, max_length=2), expected("two names")]
_PlaneName = Annotated[str, one_of("path", "hessian", "random")]


def _plane(value: Any) -> str | list[str]:
    return validate("plane", value, _PlaneName if isinstance(value, str) else _TwoNames)


def _ranges(window: Any) -> dict[str, Interval] | list[Interval]:
    """A window maps some names to their ranges, lists a range for each axis, or is the one range of a line."""
    if isinstance(window, Mapping):
        return {str(name): validate(f"window.{name}", ends, Interval) for name, ends in window.items()}
    is_nested = np.iterable(window) and any(map(np.iterable, window))
    return [validate("window", ends, Interval) for ends in (window if is_nested else [window])]


PlaneChoice = Annotated[str | list[str], PlainValidator(_plane)]
Window = Annotated[dict[str, Interval] | list[Interval], PlainValidator(_ranges)]


class Kind:
    """One figure. `compose(results, **options)` gives its content, and the annotations of its options check them.

    Runs reach `compose` as trajectories. If it `takes_problem`, a problem may come in their place.
    """

    def __init__(self, compose: Callable[..., Content], takes: str, takes_problem: bool) -> None:
        self.compose, self.takes, self.takes_problem = compose, takes, takes_problem
        self.name = self.__name__ = compose.__name__
        own = {name: each for name, each in signature(compose).parameters.items() if each.kind is each.KEYWORD_ONLY}
        if takes == "runs":
            own["status"] = Parameter("status", Parameter.KEYWORD_ONLY, default=True, annotation=Flag)
        self.types = {name: each.annotation for name, each in own.items()} | dict.fromkeys(WORDS, Label)
        self.options, self.is_animation = list(self.types), "frames" in own
        common = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in (*WORDS, "ax", "file")]
        shown = [each.replace(annotation=Parameter.empty) for each in (*own.values(), *common)]
        self.__signature__ = Signature([Parameter("results", Parameter.POSITIONAL_ONLY), *shown])
        self.__doc__ = docstring(self.name, compose.__doc__ or "", takes, [each.name for each in shown])

    def __get__(self, instance: Any, owner: type | None = None) -> "Kind":
        """`help` shows the signature only of what binds like a function."""
        return self

    def check(self, options: Iterable[str]) -> None:
        """Refuse an option that this figure lacks, before there are any results."""
        for name in options:
            if name not in self.options:
                raise InputError(f"the figure {self.name}: {unknown('option', name, self.options)}")

    def validated(self, options: Mapping[str, Any]) -> dict[str, Any]:
        self.check(options)
        return {name: validate(name, value, self.types[name]) for name, value in options.items() if value is not None}

    def scene(self, results: Any, /, **options: Any) -> Scene:
        options = self.validated(options)
        given = {name: with_math(options.pop(name)) for name in WORDS if name in options}
        shows_status = options.pop("status", True)
        if self.takes_problem and isinstance(results, Problem | str):
            results = Problem(results) if isinstance(results, str) else results
        elif self.takes == "runs":
            results = trajectories_of(results, shows_status)
        content = self.compose(results, **options)
        words = {name: content.pop(name) for name in WORDS if name in content}
        return Scene(self.name, content, words | given)

    def __call__(self, results: Any, /, *, ax: Any = None, file: File | None = None, **options: Any) -> Any:
        check_keywords(self.name, options, self.__signature__.parameters)
        return figures.draw(self.scene(results, **options), ax, file)

    def __repr__(self) -> str:
        return f"<figure {self.name}({self.takes}, *, {', '.join(self.options)}, ax, file)>"


def figure(takes: str = "runs", *, takes_problem: bool = False) -> Callable[..., Kind]:
    """Makes a first stage a figure that takes "runs", a "sweep" or a "comparison"."""
    return partial(Kind, takes=takes, takes_problem=takes_problem)
