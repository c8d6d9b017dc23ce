"""What is to be minimised."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from jaxgd.arrays import as_numbers, call_in_float64, lists_as_arrays
from jaxgd.core.builtin import BuiltIn, Optimum, Solution
from jaxgd.core.constraints import Constraints, flat_bounds
from jaxgd.core.keywords import asked_for, step_key, value_and_state
from jaxgd.core.scaling import Scaling
from jaxgd.errors import InputError, call_user_code, unknown
from jaxgd.expressions import as_loss
from jaxgd.names import Layout, Tree, join, named_leaves
from jaxgd.signatures import public


class Maker(NamedTuple):
    """The call that made a problem, whose arguments a sweep names `problem.<name>`."""

    function: Callable[..., "Problem"]
    arguments: Mapping[str, Any]
    init: Tree  # that it gave
    numbers: Mapping[str, Any] = {}  # that have been set since


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A pure scalar loss over a pytree of parameters, and where to start.

    Args:
        loss: called as `loss(params)`, or as `loss(params, data)` if there is data. It may instead take
            each name in `init` as an argument, as in `lambda x, y: …`, or be text, as in "x^2 + 10y^2".
            It is given `key`, `step`, `training` or `model_state` if it declares that keyword with no default.
            With `model_state` it returns `(value, model_state)`.
        init: a pytree of numbers, or a function from a random key to one. Only text can do without.
        data: arrays whose rows minibatches slice. A list of numbers or a data frame arrives as one array;
            `dict(frame)` keeps the columns' names.
        numbers: values for keywords of the loss, which a sweep names `problem.<name>`.
        model_state: what the model carries from step to step but does not learn, such as batch statistics.
        bounds: `(lower, upper)`, each a number, None, or a pytree that may leave parameters out.
        project: from parameters to the nearest feasible ones, as in `optax.projections`.
        l1: adds l1·‖params‖₁, by proximal steps that give exact zeros. A built-in model spares its intercepts.
        metrics: measures that a run can ask for by name, called like the loss but without `numbers`.
        predict: a model's outputs, or the (n, k) logits of all its classes, as `predict(params, x)`.
        window: for figures, the range of each coordinate that is worth showing.
        scaling: set by `standardised`.
        maker: set by the function that builds the problem.

    >>> from jaxgd import Problem
    >>> bowl = Problem(lambda p, centre=0.0: (p["x"] - centre) ** 2, {"x": 3.0}, numbers={"centre": 1.0})
    >>> print(bowl({"x": 4.0}))
    9.0
    """

    loss: Any  # a function, once text has been parsed
    init: Tree = None
    data: Tree = None
    _: KW_ONLY
    numbers: Mapping[str, Any] = field(default_factory=dict)
    model_state: Tree = None
    bounds: tuple[Tree, Tree] | None = None
    project: Callable[[Tree], Tree] | None = None
    l1: float | None = None
    metrics: Mapping[str, Callable[..., chex.Numeric]] = field(default_factory=dict)
    predict: Callable[[Tree, jax.Array], jax.Array] | None = None
    window: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    scaling: Scaling | None = None
    maker: Maker | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", lists_as_arrays(self.data))
        loss, init = as_loss(self.loss, self.init, self.data, self.numbers)
        if not callable(loss):
            raise InputError(f"the loss must be a function, not {loss!r:.60}")
        object.__setattr__(self, "loss", loss)
        object.__setattr__(self, "init", init)
        if self.is_constrained:
            _ = self.constraints  # refuses bad ones

    def __call__(self, params: Tree, data: Tree = None, **numbers: Any) -> Any:
        """The loss at `params`, penalty included: in float64, or under a JAX transformation in that one's precision.

        Unless they are given, a loss that asks has `training=False`, the first model state, and step 0 of seed 0.
        """

        def reported(params: Tree, data: Tree) -> Any:
            step = numbers.get("step", 0)
            key = step_key(0, step) if "key" in self.asks else None
            value = self.evaluate(params, data, key, step, self.model_state, training=False, numbers=numbers)[0]
            return value if self.l1 is None else value + self.constraints.penalty(params)

        return call_in_float64(reported, params, self.data if data is None else data)

    def evaluate(
        self,
        params: Tree,
        data: Tree,
        key: jax.Array | None,
        step: chex.Numeric,
        model_state: Tree,
        *,
        training: bool = True,
        numbers: Mapping[str, Any] = {},
    ) -> tuple[jax.Array, Tree]:
        """The smooth part of the loss and the model's next state, as `core.step.Descent` takes them."""
        provided = {"key": key, "step": step, "training": training, "model_state": model_state}
        keywords = {name: provided[name] for name in self.asks} | {**self.numbers, **numbers}
        result = self.loss(*((params,) if data is None else (params, data)), **keywords)
        if "model_state" not in self.asks:
            return result, model_state
        if training:
            return value_and_state(result, model_state)
        return result[0] if isinstance(result, tuple) else result, model_state  # a metric need not return the state

    def __repr__(self) -> str:
        return f"<{self.kind} problem of {self.layout.size} parameters: {', '.join(self.layout.shapes):.80}>"

    @cached_property
    def asks(self) -> tuple[str, ...]:
        """Which of `key`, `step`, `training` and `model_state` the loss asks for."""
        return () if self.is_built_in else asked_for(self.loss, 1 if self.data is None else 2, self.numbers)

    @property
    def is_constrained(self) -> bool:
        return self.bounds is not None or self.project is not None or self.l1 is not None

    @cached_property
    def constraints(self) -> Constraints:
        if self.project is not None and not callable(self.project):
            raise InputError(f"project must be a function of the parameters, not {self.project!r:.60}")
        if self.project is not None and (self.bounds is not None or self.l1 is not None):
            raise InputError("project cannot be combined with bounds or l1: one step after the other is not their prox")
        if self.l1 is not None and "l1" in (self.keywords or self.numbers):
            raise InputError("l1 is both the problem's penalty and a keyword of its loss; rename the keyword")
        lower, upper = (None, None) if self.bounds is None else flat_bounds(self.layout, self.bounds)
        penalised = tuple(not self.is_built_in or name.rpartition(".")[2] != "b" for name in self.layout.shapes)
        l1 = None if self.l1 is None else _one_number("l1", self.l1)
        return Constraints(self.layout, lower, upper, l1, penalised, self.project)

    @property
    def has_random_start(self) -> bool:
        # An Equinox model is both callable and a pytree of parameters.
        return callable(self.init) and jax.tree_util.all_leaves([self.init])

    def start(self, seed: chex.Numeric = 0) -> Tree:
        """The first parameters of the run that has this seed."""
        return self.init(jax.random.key(seed)) if self.has_random_start else self.init

    @cached_property
    def layout(self) -> Layout:
        """The parameters' names and shapes."""
        with jax.enable_x64(), jax.ensure_compile_time_eval():
            start = call_user_code("init(key) failed", self.start)
        for name, leaf in named_leaves(start).items():
            as_numbers(leaf, join("init", name))
        layout = Layout(start)
        if layout.size == 0:
            raise InputError("init holds no parameters; give a number, an array or a pytree of them")
        return layout

    @property
    def rows(self) -> int:
        """The number of rows that minibatches draw from."""
        if not self.structure.has_rows:
            raise InputError(f"minibatches need rows of data, and a {self.kind} has none")
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(self.data)]
        if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
            found = shapes or "no data"
            raise InputError(f"minibatches need data whose arrays have one row count; the problem has {found}")
        return shapes[0][0]

    @property
    def keywords(self) -> list[str] | None:
        """The names of the loss's numbers, and of what it asks for; None if it takes any."""
        parameters = list(inspect.signature(self.loss).parameters.values())[1 if self.data is None else 2 :]
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return None
        return [parameter.name for parameter in parameters]

    def with_numbers(self, **numbers: Any) -> "Problem":
        """The same problem with other values for keywords of its loss, such as `l2`."""
        if not numbers:
            return self
        valid, l1 = self.keywords, self.l1
        maker = self.maker and self.maker._replace(numbers={**self.maker.numbers, **numbers})
        if "l1" in numbers and (l1 is not None or (valid is not None and "l1" not in valid)):
            l1 = _one_number("l1", numbers.pop("l1"))
        for name, value in numbers.items():
            if valid is not None and name not in valid:
                raise unknown("setting", f"problem.{name}", [f"problem.{key}" for key in valid])
            if self.is_built_in:
                numbers[name] = _one_number(name, value)
        return self.replace(numbers={**self.numbers, **numbers}, l1=l1, maker=maker)

    def replace(self, **changes: Any) -> "Problem":
        """Like `dataclasses.replace`, but a random start is not drawn again to learn its layout."""
        changed = replace(self, **changes)
        if changed.init is self.init:
            vars(changed)["layout"] = self.layout
        return changed

    @property
    def features(self) -> np.ndarray | None:
        """x as it was before any standardising, if the data is a pair (x, y) or x alone."""
        x = self.data[0] if isinstance(self.data, tuple | list) and len(self.data) == 2 else self.data
        if not getattr(x, "shape", ()):
            return None
        x = np.asarray(x)
        return x if self.scaling is None else self.scaling.undo(x)

    def standardised(self, scaling: Scaling | None = None) -> "Problem":
        """The same problem with each column of x at mean 0 and spread 1. A model with no intercept is only scaled.

        A run's held-out problems and figures are given the same scaling.

        Args:
            scaling: another problem's, in place of this one's own means and spreads.

        Returns:
            A problem whose parameters are those for the new columns.
        """
        if (x := self.features) is None:
            raise InputError("standardising needs a problem whose data is a pair of arrays, (x, y), or x alone")
        if scaling is None:
            scaling = Scaling.of(x, is_centred=not self.structure.is_linear_model or "b" in self.init)
        data = (scaling.apply(x), self.data[1]) if isinstance(self.data, tuple | list) else scaling.apply(x)
        return self.replace(data=data, scaling=scaling)

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.loss, BuiltIn)

    @property
    def structure(self) -> BuiltIn:
        """What is known of the loss."""
        known = self.loss if isinstance(self.loss, BuiltIn) else BuiltIn()
        return known.under_constraints() if self.is_constrained else known

    @property
    def kind(self) -> str:
        return self.structure.kind

    @cached_property
    def compressed(self) -> "Problem":
        return self.structure.compress(self) if self.structure.compress else self

    @cached_property
    def solution(self) -> Solution:
        if self.is_constrained and self.structure.solve_constrained:
            return Solution(self.structure.solve_constrained(self))
        return self.structure.solve(self) if self.structure.solve else Solution(None)

    @cached_property
    def is_separable(self) -> bool:
        return self.structure.is_separable is not None and self.structure.is_separable(self)

    @property
    def minima(self) -> tuple[Tree, ...]:
        """The known minima of a test function."""
        return () if self.numbers else self.structure.minima

    @property
    def optimum(self) -> Optimum | None:
        """The exact minimum: of several, the one of least norm. None if it is unknown or does not exist."""
        if self.minima:
            return Optimum(self.minima[0], float(self(self.minima[0])))
        return self.solution.optimum


Problem.__init__ = public(Problem.__init__)  # type: ignore[method-assign]


def _one_number(name: str, value: Any) -> float:
    if isinstance(value, str) or as_numbers(value, name).ndim:
        raise InputError(f"{name} must be one number, but is {value!r:.40}")
    if name in ("l1", "l2") and value < 0:
        raise InputError(f"{name} must be one number, not negative, but is {float(value):g}")
    return float(value)
