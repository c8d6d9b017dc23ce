"""Refuses work whose results could not be held."""

import psutil

from jaxgd.errors import InputError


def require_memory(needed: float, what: str, mend: str) -> None:
    if needed > 2**27 and needed > (available := psutil.virtual_memory().available):
        raise InputError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free; {mend}"
        )
