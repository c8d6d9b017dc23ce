"""The one exception for bad input, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_LISTING = 12


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the mend."""


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """An error for a name that is not among `valid`, with the nearest one that is.

    >>> unknown("optimizer", "adagard", ["gd", "adagrad"])
    InputError("unknown optimizer 'adagard'; did you mean 'adagrad'?")
    """
    names = list(valid)
    # Swapped letters are the commonest slip, and one that difflib ranks low.
    anagrams = [candidate for candidate in names if sorted(candidate) == sorted(str(name))]
    if nearest := get_close_matches(str(name), anagrams, n=1) or get_close_matches(str(name), names, n=1):
        return InputError(f"unknown {what} {name!r}; did you mean {nearest[0]!r}?")
    listing = ", ".join(names[:_LONGEST_LISTING]) + (", …" if len(names) > _LONGEST_LISTING else "")
    return InputError(f"unknown {what} {name!r}; " + (f"choose from {listing}" if names else "there are none"))
