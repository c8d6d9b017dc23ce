"""The signatures of the public functions: what `help` shows, and the error for a keyword that they lack."""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

from jaxgd.errors import InputError, unknown

Function = TypeVar("Function", bound=Callable[..., Any])


class KeywordError(InputError, TypeError):
    """A function was given a keyword that it lacks, for which Python itself raises a `TypeError`."""


def check_keywords(function: str, given: Iterable[str], valid: Collection[str]) -> None:
    for name in given:
        if name not in valid:
            raise KeywordError(f"{function}: {unknown('keyword', name, valid)}")


def public(function: Function) -> Function:
    """Makes a wrong keyword name the function and the nearest right one."""
    return passes_to()(function)


def passes_to(*receivers: Callable[..., Any], refused: Collection[str] = ()) -> Callable[[Function], Function]:
    """`public` for a function whose `**options` are the keyword-only parameters of `receivers`. `help` shows them.

    Those in `refused` are not shown, and are left for the function to refuse in its own words.
    """

    def decorate(function: Function) -> Function:
        signature, name = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
        shown = {each.name: each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD}
        for receiver in receivers:
            for each in inspect.signature(receiver).parameters.values():
                if each.kind is each.KEYWORD_ONLY and each.name not in refused:
                    shown.setdefault(each.name, each)
        valid = [keyword for keyword in shown if keyword != "self"]

        @wraps(function)
        def checked(*args: Any, **keywords: Any) -> Any:
            check_keywords(name, (keyword for keyword in keywords if keyword not in refused), valid)
            return function(*args, **keywords)

        checked.__signature__ = signature.replace(parameters=list(shown.values()))  # type: ignore[attr-defined]
        return cast(Function, checked)

    return decorate
