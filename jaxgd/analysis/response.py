"""An optimizer's own step, differentiated where the gradient is zero.

A coordinate's *slots* are its parameter and each entry of the optimizer's state that belongs to it. Near a minimum
the slots z move as z ← z + Az + Bg. Where every coordinate has the same A, and the same B up to a gain, each of the
Hessian's eigenvectors is a small system of its own, however many parameters there are.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import chain
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxgd._compiler import Batched, Context, trace
from jaxgd.core.problem import Problem
from jaxgd.core.step import Descent, stateless
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.names import Layout, Tree, named_leaves
from jaxgd.optimizers.recipe import Recipe

# The parameters and the optimizer's state.
Iterate = tuple[Tree, Tree]
LATE_STEP = 1_000_002
# A schedule may end where it began, so it is sampled on the way too.
_EARLIER_STEPS = [3**power for power in range(13)]
_MOST_MODES = 16


class NoPrediction(InputError):
    def __init__(self, why: str, *, step_is_zero: bool = False) -> None:
        super().__init__(f"there is no prediction: {why}")
        self.why, self.step_is_zero = why, step_is_zero


def check_unconstrained(problem: Problem) -> None:
    if problem.is_constrained:
        raise NoPrediction("bounds, a projection or l1 change the step wherever they act")


def check_predictable(problem: Problem) -> None:
    """Raises NoPrediction unless each step is the optimizer's answer to the gradient of the loss that is reported."""
    check_unconstrained(problem)
    if problem.asks:
        raise NoPrediction(f"its loss takes {', '.join(problem.asks)}, so each step may see another loss")


class Response(NamedTuple):
    """The last axis is the setting. Slot 0 is the parameter."""

    transition: np.ndarray  # A: (slots, slots, settings)
    forcing: np.ndarray  # B: (slots, settings)
    gains: np.ndarray  # (parameters, settings), the largest being 1
    kept: float = 1.0  # the share of that step which it takes for the gradient at hand
    drifts: bool = False  # whether it moves where the gradient is zero, as with weight decay or added noise

    def change(self, eigenvalue: np.ndarray | float) -> np.ndarray:
        """The Jacobian less the identity, along an eigenvector of the Hessian as the gains scale it."""
        first_column = self.transition[:, 0] + eigenvalue * self.forcing
        others = np.broadcast_to(self.transition[:, 1:], (*self.transition[:, 1:].shape[:2], first_column.shape[-1]))
        return np.concatenate([first_column[:, None], others], axis=1)

    def radius(self, eigenvalue: np.ndarray | float) -> np.ndarray:
        """The factor on the error along that eigenvector in each step."""
        return spectral_radius(self.change(eigenvalue))

    def worst_radius(self, eigenvalues: np.ndarray) -> np.ndarray:
        # With two slots, the eigenvalues whose radius is below any bound form an interval, so the ends decide.
        count = min(len(eigenvalues), 2 if len(self.forcing) <= 2 else _MOST_MODES)
        some = eigenvalues[np.linspace(0, len(eigenvalues) - 1, count).astype(int)]
        return np.max([self.radius(eigenvalue) for eigenvalue in some], axis=0)

    @property
    def decays(self) -> bool:
        """Whether any setting pulls the parameters toward 0 where there is no gradient."""
        return bool(np.any(np.abs(np.linalg.det(np.moveaxis(self.transition, -1, 0))) > 1e-14))

    def steepest_stable(self) -> float | None:
        """The eigenvalue above which it is unstable."""
        return last_stable(self.radius)


def spectral_radius(change: np.ndarray) -> np.ndarray:
    """Of the identity plus each matrix."""
    if len(change) == 1:
        return np.abs(1 + change[0, 0])
    if len(change) == 2:  # written out, since LAPACK takes microseconds for each
        (a, b), (c, d) = change
        middle, square = 1 + (a + d) / 2, ((a - d) / 2) ** 2 + b * c
        return np.where(square >= 0, np.abs(middle) + np.sqrt(np.abs(square)), np.sqrt(middle**2 + np.abs(square)))
    return np.abs(1 + np.linalg.eigvals(np.moveaxis(change, -1, 0))).max(axis=-1)


def last_stable(radius_at: Callable[[np.ndarray], np.ndarray]) -> float | None:
    """The positive number at which the radius first passes 1."""
    factors = np.geomspace(1e-40, 1e40, 161)
    for _ in range(6):
        unstable = radius_at(factors) > 1 + 1e-12
        if unstable[0] or not unstable.any():
            return None
        first = np.argmax(unstable)
        factors = np.linspace(factors[first - 1], factors[first], 65)
    # A step that climbs is unstable at every size, though rounding hides it at the smallest.
    return float(factors[0]) if radius_at(factors[:1] * 4)[0] > 1 + 1e-6 else None


class StepJacobian:
    """The step and its derivative, as a function of the slots and, in a last row, the gradient."""

    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        self.recipe, self.layout = recipe, layout
        values, context = dict.fromkeys(recipe.traced, np.float64(0)), Context.current()
        identity = recipe.identity and (recipe.identity, layout)
        blank = trace(self._start, [values], context, identity=identity and ("blank", identity)).result
        if blank[1].slow_params is not None:
            raise NoPrediction("the optimizer repeats a cycle of different steps")
        if blank[1].extra_evaluations is not None:
            raise NoPrediction("the optimizer probes the loss to choose each step")
        self._places = _places(blank, layout)
        self._others = {index: leaf for index, leaf in enumerate(jax.tree.leaves(blank)) if index not in self._places}
        self.slots = 1 + max(slot for slot, _ in self._places.values())
        rows = jax.ShapeDtypeStruct((self.slots + 1, layout.size), np.float64)
        example = values | {"": np.float64(0)}, (rows, rows, self._others)
        self._batched = Batched(self._differentiated, example, context, identity=identity and ("response", identity))

    @classmethod
    def of(cls, run: Run) -> "StepJacobian":
        check_unconstrained(run.problem)
        try:
            run.check_unchanged()
        except InputError as error:
            raise NoPrediction("the optimizer has been edited since the run was made") from error
        return cls(run.recipe, run.problem.layout)

    def _descent(self, values: Mapping[str, ArrayLike], gradient: jax.Array | float = 0.0) -> Descent:
        # A rule that reads the loss's value has no derivative of this form, and the NaN gives it away.
        slope = stateless(lambda params, _: jnp.sum(gradient * self.layout.flatten(params, jnp)) + jnp.nan)
        return Descent(slope, self.recipe.build({**values, "seed": np.uint32(0)}, self.layout))

    def _start(self, values: Mapping[str, ArrayLike]) -> Iterate:
        state = self._descent(values).init(self.layout.unflatten(jnp.zeros(self.layout.size)))
        return state.params, state.optimizer_state

    def _differentiated(self, values: Mapping[str, ArrayLike], shared: Tree) -> Tree:
        layout, (at, tangent, rest) = self.layout, shared

        def step(rows: jax.Array) -> Tree:
            given = rest | {
                index: rows[slot, layout.spans[name]].reshape(layout.shapes[name])
                for index, (slot, name) in self._places.items()
            }
            fresh, structure = jax.tree.flatten(self._start(values))
            params, held = jax.tree.unflatten(structure, [given.get(index, leaf) for index, leaf in enumerate(fresh)])
            descent = self._descent(values, rows[-1])
            after, info = descent.step(descent.init(params)._replace(optimizer_state=held))
            # The update in place of the new parameters, in which a tiny step would round away.
            moved = jax.tree.leaves((info.updates, after.optimizer_state))
            return _packed(moved, self._places, layout, jnp), {index: jnp.asarray(moved[index]) for index in rest}

        try:
            return jax.jvp(step, (at,), (tangent,), has_aux=True)
        except (InputError, TypeError, ValueError, NotImplementedError) as error:
            raise NoPrediction("the optimizer's step cannot be differentiated") from error

    def _call(self, rows: ArrayLike, tangent: ArrayLike, rest: Tree, values: Mapping[str, np.ndarray]) -> Tree:
        shape = (self.slots + 1, self.layout.size)
        rows, tangent = (np.broadcast_to(np.asarray(x, float), shape) for x in (rows, tangent))
        # The entry "" gives the number of settings, even where none is traced.
        own = {name: np.asarray(values[name], float) for name in self.recipe.traced} | {"": np.zeros(1)}
        own = dict(zip(own, np.broadcast_arrays(*own.values()), strict=True))
        return self._batched.map(own, lambda device: (rows, tangent, rest))

    def _rest(self, step: int) -> Tree:
        return {i: np.full(x.shape, step if x.dtype.kind in "iu" else 1, x.dtype) for i, x in self._others.items()}

    def _jacobian(self, rows: ArrayLike, rest: Tree, values: Tree) -> np.ndarray:
        """(slots, slots + 1, parameters, settings), on the assumption that coordinates do not mix."""
        return np.stack([self._call(rows, row[:, None], rest, values)[1] for row in np.eye(self.slots + 1)], axis=1)

    def linear(self, values: Tree) -> Response | None:
        """The response of an optimizer that is linear and the same at every step, as gd and momentum are."""
        rows = 1e6 * np.random.default_rng(0).uniform(1, 2, (self.slots + 1, self.layout.size))
        late = self._rest(LATE_STEP)
        moved, _, later = self._call(rows, 0, late, values)
        counters = [index for index, leaf in late.items() if leaf.dtype.kind in "iu"]
        if any(np.any((later[index] > 0) & (later[index] < LATE_STEP)) for index in counters):
            raise NoPrediction("the optimizer repeats a cycle of different steps")
        jacobian = self._jacobian(0, self._rest(0), values)
        is_still = not self._call(0, 0, late, values)[0].any()
        earlier = (self._call(rows, 0, self._rest(step), values)[0] for step in _EARLIER_STEPS if counters)
        # A number such as FISTA's t changes from step to step too.
        following = self._call(rows, 0, {index: leaf[..., 0] for index, leaf in later.items()}, values)[0]
        is_linear = is_still and all(_agrees(jacobian, rows, each, 1e-9) for each in chain([moved, following], earlier))
        return _shared(jacobian) if is_linear and moved[0].any() else None

    def frozen(self, values: Tree, iterate: Iterate, present_gradient: np.ndarray) -> Response:
        """The response at rest, with the statistics and the schedule as they stand in `iterate`."""
        leaves = jax.tree.leaves(iterate)
        rest = {index: np.asarray(leaves[index], leaf.dtype) for index, leaf in self._others.items()}
        gradient = np.eye(self.slots + 1)[-1][:, None]
        # A velocity changes sign with the gradient; a statistic does not.
        up, down = (self._call(sign * gradient, 0, rest, values)[0][..., 0] for sign in (1, -1))
        if not up[0].any():
            raise NoPrediction("the step size is now 0", step_is_zero=True)
        is_velocity = (up * down < 0) & (np.arange(self.slots) > 0)[:, None]
        held = np.where(is_velocity, 0, _packed(leaves, self._places, self.layout, np))
        rows = np.vstack([held, np.zeros(self.layout.size)])
        # A moving average decays in a step with no gradient, so it is first raised by as much.
        decayed = self._call(rows, 0, rest, values)[0][1:, :, 0]
        rows[1:-1] *= np.divide(held[1:], decayed, out=np.ones_like(decayed), where=(held[1:] > 0) & (decayed > 0))
        jacobian, resting = self._jacobian(rows, rest, values), self._call(rows, 0, rest, values)[0]
        slope = np.abs(jacobian[0, -1, :, 0])
        perturbation = gradient * 1e-7 * (np.abs(resting[0, :, 0]) + 1e-20) / np.where(slope > 0, slope, np.inf)
        perturbation *= np.random.default_rng(0).uniform(1, 2, self.layout.size)
        perturbed = self._call(rows + perturbation, 0, rest, values)[0] - resting
        if not _agrees(jacobian[:1], perturbation, perturbed[:1], 1e-2):
            raise NoPrediction("the optimizer's step is not smooth where the gradient is zero")
        taken = (self._call(rows + gradient * present_gradient, 0, rest, values)[0] - resting)[0]
        kept = float(np.linalg.norm(taken) / np.linalg.norm(slope * present_gradient))
        return _shared(jacobian)._replace(kept=kept, drifts=bool(resting[0].any()))


def _places(iterate: Iterate, layout: Layout) -> dict[int, tuple[int, str]]:
    """The slot and the parameter of each leaf that has a parameter's name and shape."""
    places, taken = {}, Counter[str]()
    for index, (path, leaf) in enumerate(named_leaves(iterate).items()):
        owners = [name for name, shape in layout.shapes.items() if shape == leaf.shape and path.endswith(name)]
        if owners and jnp.issubdtype(leaf.dtype, jnp.floating):
            name = max(owners, key=len)
            places[index] = taken[name], name
            taken[name] += 1
    return places


def _packed(leaves: list[jax.Array], places: dict[int, tuple[int, str]], layout: Layout, xp: ModuleType) -> Tree:
    held = {place: xp.ravel(leaves[index]) for index, place in places.items()}
    blanks = {name: xp.zeros(shape).ravel() for name, shape in layout.shapes.items()}
    slots = range(1 + max(held)[0])
    return xp.stack([xp.concatenate([held.get((slot, name), blanks[name]) for name in blanks]) for slot in slots])


def _agrees(jacobian: np.ndarray, rows: np.ndarray, moved: np.ndarray, tolerance: float) -> bool:
    terms = jacobian * rows[..., None]
    return bool(np.all(np.abs(terms.sum(axis=1) - moved) <= tolerance * np.abs(terms).sum(axis=1)))


def _shared(jacobian: np.ndarray) -> Response:
    """The system that all coordinates share, without the slots that the gradient does not reach."""
    kept = np.arange(len(jacobian)) == 0
    links = (jacobian != 0).any(axis=(2, 3))
    for _ in jacobian:
        kept |= links[:, np.append(kept, True)].any(axis=1)
    transition, forcing = jacobian[kept][:, np.append(kept, False)], jacobian[kept, -1]
    for slot in range(1, len(transition)):
        transition[slot, slot] -= 1
    # Two systems are the same if an impulse in the gradient moves their parameters alike.
    impulse_response, moving = [forcing[0]], forcing
    for _ in range(2 * len(forcing) - 1):
        moving = moving + np.einsum("ij...,j...->i...", transition, moving)
        impulse_response.append(moving[0])
    strength, settings = np.abs(impulse_response).sum(axis=0), np.arange(forcing.shape[-1])
    if not (np.isfinite(transition).all() and np.isfinite(strength).all() and strength.any()):
        raise NoPrediction("the optimizer's step does not follow the size of a small gradient")
    lead = strength.argmax(axis=0)
    gains = np.where(strength.any(axis=0), strength / strength[lead, settings], 1)
    if not all(np.all(np.abs(term - gains * term[lead, settings]) <= 1e-5 * strength) for term in impulse_response):
        raise NoPrediction("the optimizer treats its parameters in different ways")
    return Response(transition[:, :, lead, settings], forcing[:, lead, settings], gains)
