"""What is to be minimised."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.names import Layout, Tree, as_numbers, join, named_leaves


class Optimum(NamedTuple):
    params: Tree
    loss: float


class Solution(NamedTuple):
    """What a convex problem knows of its own minimum."""

    optimum: Optimum | None
    # Why there is no single answer: "collinear", "underdetermined", "separable" or "partly_separable".
    degeneracy: str | None = None
    # The Hessian's diagonal there, up to a factor, which tells the units of each parameter.
    curvature: Tree = None


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A pure scalar loss over a pytree of parameters, and where to start.

    The loss is called as `loss(params)`, or as `loss(params, data)` if there is data, whose rows minibatches
    slice. `init` is a pytree or `init(key)`. `numbers` are keywords of the loss, swept as `problem.<name>`.
    In the data, a list of numbers or a data frame arrives as one array; `dict(frame)` keeps the columns' names.

    >>> bowl = Problem(lambda p, centre=0.0: (p["x"] - centre) ** 2, {"x": 3.0}, numbers={"centre": 1.0})
    >>> bowl({"x": 4.0})
    9.0
    """

    loss: Callable[..., Any]
    init: Tree
    data: Tree = None
    _: KW_ONLY
    numbers: Mapping[str, Any] = field(default_factory=dict)
    # Measures that a run can ask for by name, called like the loss but without `numbers`.
    metrics: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    # A model's outputs, or logits, for rows of features: `predict(params, x)`.
    predict: Callable[[Tree, Any], Any] | None = None
    # For figures: the range of each coordinate that shows the landscape, and the known minima in it.
    window: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    minima: tuple[Tree, ...] = ()
    kind: str = "custom"
    solve: Callable[["Problem"], Solution] | None = None
    # Gives a problem with the same loss and derivatives over the whole data, from less data.
    shrink: Callable[["Problem"], "Problem"] | None = None

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise InputError(f"the loss must be a function, not {self.loss!r:.60}")
        object.__setattr__(self, "data", _lists_as_arrays(self.data))

    def __call__(self, params: Tree, data: Tree = None, **numbers: Any) -> Any:
        """The loss at `params`, as a pure function; on the problem's own data unless given other data."""
        data = self.data if data is None else data
        return self.loss(params, *(() if data is None else (data,)), **{**self.numbers, **numbers})

    def __repr__(self) -> str:
        return f"<{self.kind} problem of {self.layout.size} parameters: {', '.join(self.layout.shapes):.80}>"

    @property
    def has_random_start(self) -> bool:
        # An Equinox model is both callable and a pytree of parameters.
        return callable(self.init) and jax.tree_util.all_leaves([self.init])

    def start(self, seed: Any = 0) -> Tree:
        return self.init(jax.random.key(seed)) if self.has_random_start else self.init

    @cached_property
    def layout(self) -> Layout:
        try:
            with jax.enable_x64():
                start = self.start()
        except Exception as error:
            raise InputError(f"init(key) failed: {type(error).__name__}: {error}") from error
        for name, leaf in named_leaves(start).items():
            as_numbers(leaf, join("init", name))
        if (layout := Layout(start)).size == 0:
            raise InputError("init holds no parameters; give a number, an array or a pytree of them")
        return layout

    @property
    def rows(self) -> int:
        """The number of rows that minibatches draw from."""
        if self.kind == "quadratic":  # its data is its spectrum
            raise InputError("minibatches need rows of data, and a quadratic has none")
        lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(self.data)}
        if len(lengths) != 1 or lengths == {()}:
            shapes = [np.shape(leaf) for leaf in jax.tree.leaves(self.data)] or "no data"
            raise InputError(f"minibatches need data whose arrays have one row count; the problem has {shapes}")
        return lengths.pop()[0]

    @cached_property
    def shrunk(self) -> "Problem":
        return self.shrink(self) if self.shrink else self

    @cached_property
    def solution(self) -> Solution:
        return self.solve(self) if self.solve else Solution(None)

    @property
    def optimum(self) -> Optimum | None:
        """The exact minimum: of several, the one of least norm. None if it is unknown or does not exist."""
        if self.solve or not self.minima:
            return self.solution.optimum
        with jax.enable_x64():
            return Optimum(self.minima[0], float(self(self.minima[0])))

    def with_numbers(self, **numbers: Any) -> "Problem":
        """The same problem with other values for keywords of its loss, such as `l2`."""
        if not numbers:
            return self
        arguments = list(inspect.signature(self.loss).parameters.values())[1 if self.data is None else 2 :]
        if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
            valid = [argument.name for argument in arguments]
            for name in numbers.keys() - valid:
                raise unknown("setting", f"problem.{name}", [f"problem.{key}" for key in valid])
        if self.kind != "custom":
            numbers = {name: _checked_number(name, value) for name, value in numbers.items()}
        return replace(self, numbers={**self.numbers, **numbers}, minima=())


Make = TypeVar("Make", bound=Callable[..., Problem])
KINDS: dict[str, Callable[..., Problem]] = {}


def built_in(make: Make) -> Make:
    """Offer a problem as `jaxgd.<name>`, and to configs as a `kind`."""
    KINDS[make.__name__] = make
    return make


def _lists_as_arrays(data: Tree) -> Tree:
    """JAX would take a list of numbers for so many scalars. An outermost list of lists is columns, as in [x, y]."""

    def is_array(node: Any) -> bool:
        if type(node) is not list or not node:
            return False
        if node is not data and all(map(is_array, node)):
            return len(set(map(np.shape, node))) == 1
        return all(isinstance(entry, Real) for entry in node)

    if not any(type(leaf) is list for leaf in jax.tree.leaves(data, is_leaf=is_array)):
        return data
    return jax.tree.map(lambda leaf: np.array(leaf) if type(leaf) is list else leaf, data, is_leaf=is_array)


def _checked_number(name: str, value: Any) -> float:
    if isinstance(value, str) or (number := as_numbers(value, name)).ndim or (name == "l2" and number < 0):
        raise InputError(f"{name} must be one number{', not negative' * (name == 'l2')}, but is {value!r:.40}")
    return float(number)
