"""Pure losses, with their optimum where it is known. To add one, write it under `@built_in` in any module here."""

from importlib import import_module
from pkgutil import iter_modules

from jaxgd.core.problem import KINDS as KINDS
from jaxgd.core.problem import Problem as Problem

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
