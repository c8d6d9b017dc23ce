"""A table of a config with its nested keys joined by dots, and how one such table overrides another."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxgd import usercode
from jaxgd.errors import InputError
from jaxgd.execution import space
from jaxgd.names import under

DottedTable = dict[str, Any]
# A part of these refines the whole, as `init.b` does `init`. A part of any other setting replaces it.
_LAYERED = ("init", "metrics")
_DATA_KEY = re.compile(r"(metrics\.\w+\.|problems\.[^.]+\.)?data")
_WORDS = ("title", "note", "label", "xlabel", "ylabel")  # of a figure, which may speak of a file


def head(name: str) -> str:
    """
    >>> head("init.w[0]"), head("init[0]")
    ('init', 'init')
    """
    return re.split(r"[.\[]", name)[0]


def dotted_table(table: Mapping[str, Any], folder: Path) -> DottedTable:
    """The table under dotted names, with the files that it names found from `folder`."""

    def anchored(value: Any, name: str = "") -> Any:
        if isinstance(value, list):
            return [anchored(part) for part in value]
        if isinstance(value, dict):
            return {key: anchored(part) for key, part in value.items()}
        if isinstance(value, str) and "\0" in value:
            raise InputError(f"{value!r} holds a NUL character; remove it")
        if _names_a_file(name, value):
            return str(folder / os.path.expanduser(value))
        return value

    return {
        name.removesuffix("."): {} if value is None else anchored(value, name)
        for name, value in space.flatten(table).items()
    }


def files(value: Any, name: str = "") -> Iterator[str]:
    """Every file of data, and every `file.py:function`, that settings name."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else (("", part) for part in value):
            yield from files(part, key)
    elif _names_a_file(name, value):
        yield value


def _names_a_file(name: str, value: Any) -> bool:
    is_data = isinstance(value, str) and bool(_DATA_KEY.fullmatch(name))
    return is_data or (usercode.is_reference(value) and name not in _WORDS)


def overlaid(below: DottedTable, above: DottedTable, kept: Collection[str] = ()) -> DottedTable:
    """Both layers, less what `above` replaces. A `kept` part of `init` survives a whole `init` in `above`.

    >>> overlaid({"init.b": 1, "rate": {"log": [1, 9], "num": 3}}, {"init": 0, "rate.num": 5})
    {'rate': {'log': [1, 9], 'num': 5}, 'init': 0}
    """
    merged = dict(below)
    for name, value in above.items():
        is_layered, is_placed = head(name) in _LAYERED, False
        for old in [old for old in below if old in merged and old != name]:
            if (part := under(old, name)) and (edited := _edited(merged[old], part, value, is_layered)) is not None:
                merged[old], is_placed = edited, True
            elif (part and not is_layered) or (under(name, old) and not (is_layered and old in kept)):
                del merged[old]
        if not is_placed:
            merged[name] = value
    return merged


def _edited(whole: Any, part: str, value: Any, is_layered: bool) -> Any:
    """A range or list with one entry changed, if `part` names one."""
    if isinstance(whole, dict) and whole and part in ("num", "log", "linear"):
        return {key: old for key, old in whole.items() if "num" in (key, part)} | {part: value}
    if isinstance(whole, list) and not is_layered and (index := re.fullmatch(r"\[([0-9]{1,9})\]", part)):
        if (position := int(index[1])) >= len(whole):
            raise InputError(f"{part} is past the end of a list of {len(whole)}; count from 0")
        return [*whole[:position], value, *whole[position + 1 :]]
    return None
