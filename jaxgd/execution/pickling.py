"""Turns a user's code and data into bytes that another process can load, with cloudpickle."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
import jax

from jaxgd.usercode import own_modules


def pack(value: Any) -> bytes:
    with _own_modules_by_value(), io.BytesIO() as packed:
        _Pickler(packed).dump(value)
        return packed.getvalue()


def unpack(packed: bytes) -> Any:
    with jax.enable_x64():  # or float64 JAX arrays in the user's code would be rounded
        return pickle.loads(packed)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, jax.tree_util.PyTreeDef):
            # By example: a structure may hold markers that only their own process knows, as Equinox's does.
            return jax.tree.structure, (value.unflatten([0] * value.num_leaves),)
        return super().reducer_override(value)


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Have code from modules that are not installed travel whole: a worker may lack them, or hold an older copy."""
    skipped = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in own_modules().items()
        if skipped.isdisjoint((name, name.partition(".")[0])) and str(module.__file__).endswith(".py")
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
