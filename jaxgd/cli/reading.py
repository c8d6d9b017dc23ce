"""The flags with which `fit` and `predict` read a table, and messages that name options as flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from jaxgd.errors import InputError

File = Annotated[str, typer.Argument(help="A table, as text or xlsx.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet, by name or position.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether the first row holds names.")]
Delimiter = Annotated[str | None, typer.Option(metavar="MARK", help='Such as ";", or "tab" or "space".')]
Decimal = Annotated[str | None, typer.Option(metavar="MARK", help='The decimal mark, "." or ",".')]
Encoding = Annotated[str | None, typer.Option(metavar="CODEC", help="Such as cp1252 or gb18030.")]

_FLAGS = {
    "set header to true or false": "give --header or --no-header",
    "set standardise to false": "give --no-standardise",
    "optimizer, learning_rate and steps": "--optimizer, --learning-rate and --steps",
    "learning_rate must": "--learning-rate must",
    "such as l2 =": "such as --l2",
    " in categories": " in --categories",
} | {
    f"set {key}": f"set --{key}" for key in ("target", "features", "model", "sheet", "delimiter", "decimal", "encoding")
}
# What stands in quotes is the user's own text.
_PHRASE = re.compile(r"(?<!\w)'[^']*'|" + "|".join(_FLAGS))


def with_flags(message: str) -> str:
    """
    >>> with_flags("The target is 'set model' (set target for another).")
    "The target is 'set model' (set --target for another)."
    """
    return _PHRASE.sub(lambda found: _FLAGS.get(found[0], found[0]), message)


@contextmanager
def naming_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(with_flags(str(error))) from error


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
