"""The keys of a run, sweep or comparison that are not an optimizer's own, and the type of each."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from jaxgd.errors import InputError

_NUMBER, _FLAG, _TEXT = (int | float, "a number"), (bool, "true or false"), (str, "text in quotes")
_NAMES = (str | int | list[str | int], "a name or a list of names")
_COMMON: dict[str, Any] = dict.fromkeys(["steps", "tolerance", "batch_size", "seed"], _NUMBER) | {"dtype": _TEXT}
_MANY = {"curve": (bool | int, "true or a number of steps"), "threads": _NUMBER, "block_size": _NUMBER}

OPTIONS: dict[str, dict[str, Any]] = {
    "runs": _COMMON | {"record": (str | list[str], "a list of names"), "every": _NUMBER, "first_steps": _NUMBER},
    "sweeps": _COMMON | _MANY | {"points": (list[dict[str, Any]], "a list of tables"), "sample": _NUMBER},
    "comparisons": _COMMON | _MANY | {"budget": _NUMBER, "seeds": _NUMBER, "by": _TEXT, "highest": _FLAG},
}
READING = {"sheet": (str | int, "a name or a position"), "header": _FLAG, "categories": _NAMES} | dict.fromkeys(
    ["delimiter", "decimal", "encoding"], _TEXT
)
CHOOSING = {"target": (str | int, "a column's name or position"), "features": _NAMES} | dict.fromkeys(
    ["formula", "model", "missing"], _TEXT
)
# An argument of a built-in problem, by its annotation.
ARGUMENTS = {bool: _FLAG, str: _TEXT, float: _NUMBER, int | None: (int, "a whole number")}
DATA = {"data": (str, "the name of a file")}

_adapter = cache(TypeAdapter)


def checked(settings: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the settings that `types` lists, each of its type. Their ranges are the engine's to check."""
    found = {name: value for name, value in settings.items() if name in types}
    for name, value in found.items():
        try:
            _adapter(types[name][0]).validate_python(value, strict=True)
        except ValidationError:
            raise InputError(f"{name} must be {types[name][1]}, not {value!r:.60}") from None
    return found
