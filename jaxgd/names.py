"""The one naming scheme for parameters and settings: `b`, `w[0]`, `layer.bias[2]`, `init.b`."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from itertools import islice
from typing import Any

import jax
import numpy as np

from jaxgd.arrays import as_numbers
from jaxgd.errors import InputError, unknown

Tree = Any
_INDEXED = re.compile(r"(.*)\[\s*(\d+(?:\s*,\s*\d+)*)\s*\]")


def join(prefix: str, name: str) -> str:
    """
    >>> join("init", "b"), join("init", "[0]"), join("init", "")
    ('init.b', 'init[0]', 'init')
    """
    return f"{prefix}.{name}" if prefix and name and not name.startswith("[") else prefix + name


def under(prefix: str, name: str) -> str | None:
    """The inverse of `join`: the rest of `name`, or None if it is not under `prefix`."""
    rest = name.removeprefix(prefix)
    inside = not prefix or (name.startswith(prefix) and rest[:1] in ("", ".", "["))
    return rest.removeprefix(".") if inside else None


def within(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries under `prefix`, by the rest of their names."""
    return {rest: value for name, value in named.items() if (rest := under(prefix, name)) is not None}


def identity(choice: Any) -> Hashable:
    """What makes two settings the same choice. Not an array's repr, which rounds and abridges."""
    if type(choice) is tuple:
        return tuple(map(identity, choice))
    return repr(choice) if isinstance(choice, str | int | float | None) else id(choice)


def named_leaves(tree: Tree) -> dict[str, Any]:
    """
    >>> named_leaves({"layers": [{"w": 1}], "b": 2})
    {'b': 2, 'layers[0].w': 1}
    """
    try:
        leaves = jax.tree.leaves_with_path(tree)
    except ValueError:
        raise InputError(f"a mapping's keys must be of one type, and are not in {tree!r:.60}") from None
    named = {}
    for path, leaf in leaves:
        name = ""
        for key in path:
            text = jax.tree_util.keystr((key,), simple=True)
            name = join(name, f"[{text}]" if isinstance(key, jax.tree_util.SequenceKey) else text)
        if name in named:
            raise InputError(f"two entries are both named {name}; rename one")
        named[name] = leaf
    return named


class Layout:
    """Where each named parameter sits in the flat vector of all of them."""

    def __init__(self, params: Tree) -> None:
        self.structure: Any = jax.tree.structure(params)
        self.shapes = {name: np.shape(leaf) for name, leaf in named_leaves(params).items()}
        self.spans: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.spans[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def __hash__(self) -> int:
        return hash(tuple(self.shapes.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.structure, self.shapes) == (other.structure, other.shapes)

    def coordinates(self) -> Iterator[str]:
        """The name of each entry of the flat vector."""
        for name, shape in self.shapes.items():
            for index in np.ndindex(shape):
                yield join(name, str(list(index)).replace(" ", "") if index else "")

    def name_at(self, index: int) -> str:
        """Of one entry of the flat vector."""
        return next(islice(self.coordinates(), index, None)) or "the parameter"

    def shapes_as(self, dtype: np.dtype) -> Tree:
        """The parameters' pytree, for tracing."""
        return self.structure.unflatten(jax.ShapeDtypeStruct(shape, dtype) for shape in self.shapes.values())

    def flatten(self, params: Tree, xp: Any = np) -> Any:
        """The flat vector, along the last axis; leading axes, such as a path's, are kept."""
        leaves = zip(jax.tree.leaves(params), self.shapes.values(), strict=True)
        return xp.concatenate(
            [xp.reshape(leaf, (*xp.shape(leaf)[: xp.ndim(leaf) - len(shape)], -1)) for leaf, shape in leaves], -1
        )

    def unflatten(self, flat: Any) -> Tree:
        if isinstance(flat, np.ndarray):
            pieces: list[Any] = [flat[..., span] for span in self.spans.values()]
        else:  # the gradient of slices would add up a padded copy for each
            pieces = list(jax.lax.split(flat, [span.stop - span.start for span in self.spans.values()], flat.ndim - 1))
        shaped = zip(pieces, self.shapes.values(), strict=True)
        return self.structure.unflatten(piece.reshape(flat.shape[:-1] + shape)[()] for piece, shape in shaped)

    def locate(self, name: str) -> tuple[slice, tuple[int, ...]]:
        """The span and shape of a subtree, a leaf, a row or a single coordinate."""
        if name in self.shapes:
            return self.spans[name], self.shapes[name]
        if inside := [span for leaf, span in self.spans.items() if under(name, leaf) is not None]:
            return slice(inside[0].start, inside[-1].stop), (inside[-1].stop - inside[0].start,)
        if not (indexed := _INDEXED.fullmatch(name)) or indexed[1] not in self.shapes:
            raise unknown("parameter", name, self.shapes if "" not in self.shapes else ["[0]", "[1]"])
        shape, index = self.shapes[indexed[1]], [int(part) for part in indexed[2].split(",")]
        if len(index) > len(shape) or any(at >= size for at, size in zip(index, shape, strict=False)):
            raise InputError(f"{name} is outside {indexed[1] or 'the parameters'}, whose shape is {shape}")
        rest = shape[len(index) :]
        start = self.spans[indexed[1]].start + int(np.ravel_multi_index(index + [0] * len(rest), shape))
        return slice(start, start + math.prod(rest)), rest

    def bare(self, name: str) -> str:
        """`name` without the `params.` that it has in a table of results."""
        return name if self._has("params") else under("params", name) or name

    def index(self, coordinate: str) -> int:
        """The position of one number, such as `b` or `w[1]`."""
        coordinate = self.bare(coordinate)
        span, shape = self.locate(coordinate)
        if span.stop - span.start != 1:
            raise InputError(f"{coordinate!r} has shape {shape}; name one number, such as '{coordinate}[0]'")
        return span.start

    def _has(self, name: str) -> bool:
        return any(under(name, leaf) is not None for leaf in self.shapes)

    def assign(
        self, flat: np.ndarray, name: str, value: Tree, what: str = "init", may_be_infinite: bool = False
    ) -> None:
        """Write `value` under `name`. A scalar fills all that is there, and a mapping may leave parts out."""
        span, shape = self.locate(name)
        # A pytree that wraps an array, as Flax's `Param` does, may have a shape too.
        is_array = hasattr(value, "shape") and jax.tree_util.all_leaves([value])
        if isinstance(value, Mapping):
            parts = {str(key): part for key, part in value.items()}
        elif name in self.shapes or not self._has(name) or np.isscalar(value) or is_array:
            numbers = as_numbers(value, join(what, name), may_be_infinite)
            if numbers.ndim and numbers.shape != shape and (numbers.size, math.prod(shape)) != (1, 1):
                raise InputError(f"{join(what, name)} has shape {numbers.shape}; expected {shape} or a scalar")
            flat[..., span] = numbers.ravel()
            return
        elif isinstance(value, list | tuple) and self._has(join(name, "[0]")):
            if self._has(join(name, f"[{len(value)}]")):
                raise InputError(f"{join(what, name)} has {len(value)} entries, which is too few")
            parts = {f"[{position}]": part for position, part in enumerate(value)}
        elif isinstance(value, list | tuple) and all(np.isscalar(part) for part in value):
            self.assign(flat, name, np.asarray(value), what, may_be_infinite)
            return
        elif "" in (parts := named_leaves(value)) or not parts:
            raise InputError(f"{join(what, name)} must hold real numbers, not {value!r:.60}")
        for key, part in parts.items():
            self.assign(flat, join(name, key), part, what, may_be_infinite)
