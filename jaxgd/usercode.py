"""Loads a function that the user names as `file.py:function`. Loading runs the file."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxgd.errors import InputError, unknown


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ".py:" in name


def load(reference: str) -> Callable[..., Any]:
    file, _, name = reference.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"{reference}: there is no file {file}")
    folder = str(Path(file).resolve().parent)
    sys.path.insert(0, folder)  # as for a script, so that it can import its neighbours
    try:
        with jax.enable_x64():  # or its module-level jnp constants would be rounded to float32
            defined = runpy.run_path(file, run_name="jaxgd_user_code")
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} failed to import: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    functions = {key: value for key, value in defined.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{file}: {unknown('function', name, functions)}")
    return functions[name]
