"""Loads a function that the user names as `file.py:function`. Loading runs the file."""

import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import optax

from jaxgd.errors import InputError, unknown

Load = Callable[[str], Callable[..., Any]]
_imported_by_last_config: set[str] = set()  # top-level packages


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


def own_modules() -> dict[str, ModuleType]:
    """The imported modules that are neither installed nor jaxgd's, by name."""
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return {
        name: module
        for name, module in list(sys.modules.items())
        if (file := getattr(module, "__dict__", {}).get("__file__"))
        and not file.startswith(installed)
        and "site-packages" not in file
        and name.partition(".")[0] != "jaxgd"
        and module.__name__ == name
    }


@contextmanager
def importing(files: Iterable[str]) -> Iterator[Callable[[], set[str]]]:
    """Has the user's modules imported afresh, as a new process would, in case they were edited.

    Args:
        files: The user's files that the block runs.

    Yields:
        A function that lists the files of the user's modules: those imported in the block, or below one of `files`.
    """
    folders = [Path(file).resolve().parent for file in files]
    if not folders:
        yield set
        return
    own = own_modules()
    for name in [name for name in sys.modules if name.partition(".")[0] in _imported_by_last_config]:
        del sys.modules[name]
        with suppress(KeyError, OSError):  # bytecode would miss an edit made within the same second
            Path(cache_from_source(own[name].__file__ or "")).unlink()
    before = set(sys.modules)

    def imported() -> set[str]:
        found = {name: Path(str(module.__file__)).resolve() for name, module in own_modules().items()}
        return {
            str(file) for name, file in found.items() if name not in before or any(map(file.is_relative_to, folders))
        }

    try:
        yield imported
    finally:
        _imported_by_last_config.clear()
        _imported_by_last_config.update({name.partition(".")[0] for name in own_modules()} - before)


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
    # An optimizer that is already built is a pair of functions.
    return {name: x for name, x in vars(module).items() if callable(x) or isinstance(x, optax.GradientTransformation)}
