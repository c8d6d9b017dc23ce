"""The one exception for bad input, and the wording that its messages share."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_LONGEST_LISTING = 12
# What SciPy, PyTorch and papers call the same things.
_SYNONYMS = {"lr": "learning_rate", "step_size": "learning_rate", "beta1": "b1", "beta2": "b2", "x0": "init"}
_SYNONYMS |= {"trials": "budget", "n_trials": "budget", "random_state": "seed"}
_SYNONYMS |= dict.fromkeys(["maxiter", "max_iter", "n_iter", "iterations"], "steps")


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the fix."""


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """An error for a name that is not among `valid`, with the nearest one that is.

    >>> unknown("optimizer", "adagard", ["gd", "adagrad"])
    InputError("unknown optimizer 'adagard'; did you mean 'adagrad'?")
    """
    names = list(valid)
    if match := meant(name, names):
        return InputError(f"unknown {what} {name!r}; did you mean {match!r}?")
    listing = ", ".join(names[:_LONGEST_LISTING]) + (", …" if len(names) > _LONGEST_LISTING else "")
    return InputError(f"unknown {what} {name!r}; " + (f"choose from {listing}" if names else "there are none"))


def meant(name: object, valid: Collection[str]) -> str | None:
    """The valid name that `name` is a synonym, a misspelling or the beginning of.

    >>> [meant(name, ["steps", "tolerance", "l2"]) for name in ("max_iter", "L2", "tol", "x")]
    ['steps', 'l2', 'tolerance', None]
    """
    lower = str(name).lower()
    if (same := _SYNONYMS.get(lower, lower)) in valid:
        return same
    completions = (candidate for candidate in valid if len(lower) > 2 and candidate.startswith(lower))
    return nearest(name, valid) or next(completions, None)


def nearest(name: object, valid: Collection[str]) -> str | None:
    """The valid name that `name` may be a misspelling of."""
    # Swapped letters are the commonest slip, and one that difflib ranks low.
    anagrams = [candidate for candidate in valid if sorted(candidate) == sorted(str(name))]
    matches = get_close_matches(str(name), anagrams, n=1) or get_close_matches(str(name), valid, n=1)
    return matches[0] if matches else None


def call_user_code[Result](what: str, call: Callable[[], Result]) -> Result:
    """Turns a failure of the user's own code into one message. Keep ours out of `call`, or our bugs become theirs."""
    try:
        return call()
    except InputError as error:
        error.__notes__ = []  # JAX's remarks on its own traceback
        raise
    except Exception as error:
        from jax.errors import JAXTypeError

        cause = " ".join(str(error).strip().split("\n")[0].split())
        if isinstance(error, JAXTypeError):
            cause += " Write it with jax.numpy, and with jnp.where in place of `if`."
        raise InputError(f"{what}: {type(error).__name__}: {cause}") from error


@contextmanager
def located(where: object) -> Iterator[None]:
    """Say where any bad input came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
