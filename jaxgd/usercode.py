"""Loads a function that the user names as `file.py:function`. Loading runs the file."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

from jaxgd.errors import InputError, unknown

Load = Callable[[str], Callable[..., Any]]


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ".py:" in name


def load(reference: str) -> Callable[..., Any]:
    return loader()(reference)


def loader(files: Iterable[str] = ()) -> Load:
    """A `load` that runs each file once, so that its functions share its data. It runs `files` now."""
    functions_in = cache(_functions_in)
    for file in files:
        functions_in(file)

    def load(reference: str) -> Callable[..., Any]:
        file, _, name = reference.rpartition(":")
        if name not in (functions := functions_in(file)):
            raise InputError(f"{file}: {unknown('function', name, functions)}")
        return functions[name]

    return load


def _functions_in(file: str) -> dict[str, Callable[..., Any]]:
    """From the source, as cached bytecode would miss an edit made within the same second."""
    if not Path(file).is_file():
        raise InputError(f"there is no file {file}")
    folder, module = str(Path(file).resolve().parent), ModuleType("jaxgd_user_code")
    module.__file__, sys.modules[module.__name__] = file, module  # where a dataclass looks for it
    sys.path.insert(0, folder)  # as for a script, so that it can import its neighbours
    try:
        with jax.enable_x64():  # or its module-level jnp constants would be rounded to float32
            exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} failed to import: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
        sys.modules.pop(module.__name__, None)
    return {name: value for name, value in vars(module).items() if callable(value)}
