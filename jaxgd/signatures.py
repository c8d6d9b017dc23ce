"""The signatures of the public functions: what `help` shows, and the error for a keyword that they lack."""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, cast

from jaxgd.errors import InputError, meant, unknown


class KeywordError(InputError, TypeError):
    """A function was given a keyword that it lacks, for which Python itself raises a `TypeError`."""


def check_keywords(function: str, given: Iterable[str], valid: Collection[str]) -> None:
    """Raises a `KeywordError` that names the function and the nearest right keyword."""
    for name in given:
        if name not in valid:
            message = f"{function}: {unknown('keyword', name, valid)}"
            if "settings" in valid and not meant(name, valid):
                message += ". An optimizer's own go in settings, as in {'learning_rate': 0.1}"
            raise KeywordError(message)


def public[Function: Callable[..., Any]](function: Function) -> Function:
    """Checks a function's keywords."""
    return with_keywords()(function)


def passes_to[Function: Callable[..., Any]](
    *receivers: Callable[..., Any], without: Collection[str] = ()
) -> Callable[[Function], Function]:
    """`public` for a function whose `**options` are the keyword-only parameters of `receivers`."""
    parameters = [each for receiver in receivers for each in inspect.signature(receiver).parameters.values()]
    return with_keywords(*(each for each in parameters if each.kind is each.KEYWORD_ONLY and each.name not in without))


def with_keywords[Function: Callable[..., Any]](
    *keywords: inspect.Parameter, hidden: Collection[str] = ()
) -> Callable[[Function], Function]:
    """`public` for a function whose `**options` are `keywords`, which `help` shows, and the `hidden` ones."""

    def decorate(function: Function) -> Function:
        signature, name = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
        shown: dict[str, inspect.Parameter] = {}
        for each in (*signature.parameters.values(), *keywords):
            if each.kind is not each.VAR_KEYWORD:
                shown.setdefault(each.name, each)
        valid = [keyword for keyword in shown if keyword != "self"]

        @wraps(function)
        def checked(*args: Any, **options: Any) -> Any:
            check_keywords(name, (keyword for keyword in options if keyword not in hidden), valid)
            return function(*args, **options)

        checked.__signature__ = signature.replace(parameters=list(shown.values()))  # type: ignore[attr-defined]
        return cast(Function, checked)

    return decorate


class _Unchanged:
    def __repr__(self) -> str:
        return "<unchanged>"


def changes_to(*names: str) -> list[inspect.Parameter]:
    """For `with_keywords`: keywords that, if they are left out, keep the values of an earlier call."""
    return [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_Unchanged()) for name in names]
