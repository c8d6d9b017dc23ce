"""The types of the values that users give, in Python or in a config, and the one way to check them."""

import sys
from collections.abc import Mapping
from functools import cache
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core import core_schema

from jaxgd.errors import InputError, unknown


def is_number(value: Any) -> bool:
    """Whether it is one real number, of Python, NumPy or JAX. A bool is not."""
    if isinstance(value, int):
        return not isinstance(value, bool) and abs(value) <= sys.float_info.max
    is_scalar_array = getattr(value, "shape", None) == () and isinstance(value.dtype, np.dtype)
    return value.dtype.kind in "fiu" if is_scalar_array else isinstance(value, Real)


def expected(description: str) -> GetPydanticSchema:
    """An annotation that words any failure of those before it as "NAME must be `description`"."""
    return GetPydanticSchema(
        lambda source, build: core_schema.custom_error_schema(
            build(source), "expected", custom_error_message=description
        )
    )


def one_of(*names: str) -> GetPydanticSchema:
    """An annotation for a choice, whose error suggests the nearest name."""
    schema = core_schema.custom_error_schema(
        core_schema.literal_schema(list(names)),
        "choice",
        custom_error_message="",
        custom_error_context={"names": "\n".join(names)},
    )
    return GetPydanticSchema(lambda *_: schema)


def _as_int(value: Any) -> Any:
    return int(value) if is_number(value) and float(value).is_integer() else value


def _as_float(value: Any) -> Any:
    return float(value) if is_number(value) else value


def _as_bool(value: Any) -> Any:
    return bool(value) if isinstance(value, np.bool_) else value


Whole = Annotated[int, BeforeValidator(_as_int), expected("a whole number")]  # 1e6 is one
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_as_float), expected("a finite number")]
Flag = Annotated[bool, BeforeValidator(_as_bool), expected("true or false")]
Text = Annotated[str, expected("text in quotes")]

Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, le=2**32 - 1)]
FirstStepCount = Annotated[Whole, Field(ge=0, le=1000)]
_adapter = cache(TypeAdapter)


class Schema(BaseModel):
    """A table of options. Keys that it does not declare are left for others to read."""

    model_config = ConfigDict(strict=True, defer_build=True)

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The declared keys that `values` gives, validated. The defaults are those of the call that takes them."""
        try:
            model = cls.model_validate(dict(values))
        except ValidationError as error:
            raise _input_error(error) from None
        return {name: value for name, value in model if name in model.model_fields_set}


def validate(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type `annotation`, or else an `InputError` that calls it `name`."""
    try:
        return _adapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        raise _input_error(error, name) from None


def check_int(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    """`value` as a whole number within these bounds, or else an `InputError` that calls it `name`."""
    return validate(name, value, _whole_between(least, most))


@cache
def _whole_between(least: int, most: int | None) -> Any:
    return Annotated[Whole, Field(ge=least, le=most)]


def _input_error(error: ValidationError, *path: str) -> InputError:
    """The first of pydantic's findings, as one sentence."""
    first = error.errors()[0]
    name, value = ".".join(map(str, [*path, *first["loc"]])), first["input"]
    match first["type"], first.get("ctx"):
        case "missing", _:
            return InputError(f"it has no {name}; add a value, as in {name} = 1000")
        case "value_error", {"error": InputError() as own}:
            return own
        case "choice", {"names": names}:
            return unknown(name, value, names.splitlines())
        case "greater_than_equal", {"ge": 0}:
            return InputError(f"{name} must be zero or more, not negative, but is {value}")
        case "greater_than_equal", {"ge": least}:
            return InputError(f"{name} must be at least {least:,}, but is {value}")
        case "less_than_equal", {"le": most}:
            return InputError(f"{name} must be at most {most:,}, but is {value}")
    return InputError(f"{name} must be {first['msg']}, not {value!r:.60}")
