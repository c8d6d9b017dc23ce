"""The rule of `judging`, compiled, so that runs on a GPU are judged where their samples are."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd._compiler import Batched, Tiles
from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective
from jaxgd.status.judging import judge
from jaxgd.status.minimum import is_known, is_small
from jaxgd.status.path import Path
from jaxgd.status.rule import DEFAULT_TOLERANCE, OPEN


class Screen:
    """For runs with exact gradients and no tolerance, on a loss that has an identity and is not a network's."""

    def __init__(self, objective: BatchedObjective, at: np.ndarray, device: jax.Device) -> None:
        self.objectives, self.device = (objective, objective.in_float64()), device
        optimum = objective.optimum if is_known(objective) else None
        self.shared = at, optimum, [(each.numbers, each.data_on(device)) for each in self.objectives]
        problem, structure = objective.problem, objective.problem.structure
        # All that the rule asks of the problem while it is traced.
        facts = structure.solve is None, structure.is_linear_model, structure.is_quadratic, is_small(problem)
        identity = "screen", facts, problem.is_constrained, *(each.identity for each in self.objectives)

        flat = jax.ShapeDtypeStruct((objective.layout.size,), objective.dtype)
        numbers = {name: objective.numbers[name] for name in objective.swept}
        example = ([flat] * len(at), jax.ShapeDtypeStruct((), objective.dtype), numbers), self.shared
        context = objective.context._replace(dtype=np.dtype(np.float64))
        self.batched = objective._once("screen", lambda: Batched(self._reason, example, context, identity=identity))

    def __call__(self, samples: Sequence[jax.Array], loss: np.ndarray, tiles: Tiles) -> np.ndarray:
        """The `Reason` of each run that has a last `loss`, or `LEFT_TO_HOST`. The samples fill the tiles."""
        own = list(samples), loss, dict(self.objectives[0]._each)
        return np.array(self.batched(own, self.shared, len(loss), tiles, self.device))[: len(loss)]

    def _reason(self, own: Tree, shared: Tree) -> jax.Array:
        (samples, loss, numbers), (at, optimum, arguments) = own, shared
        objective, wide = (_OneRun.of(*pair, numbers) for pair in zip(self.objectives, arguments, strict=True))
        objective.wide, objective.known = wide, optimum
        path: Any = jnp.stack(samples)[..., None]
        return jnp.squeeze(judge(objective, Path(path, at), loss[None], np.array([OPEN]), DEFAULT_TOLERANCE, False))


class _OneRun(BatchedObjective):
    """The objective inside the trace, where the data, the numbers and the optimum are arguments."""

    untraced: BatchedObjective
    arguments: tuple[Tree, Tree]
    wide: "_OneRun"
    known: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, objective: BatchedObjective, shared: Tree, own_numbers: Tree) -> "_OneRun":
        traced = objective.as_a(cls)
        traced.untraced = objective
        traced.arguments = jax.tree.map(lambda x: x.astype(objective.dtype), own_numbers), shared
        return traced

    @property
    def optimum(self) -> tuple[np.ndarray, np.ndarray]:
        return self.known

    def in_float64(self) -> BatchedObjective:
        return self.wide

    def select(self, points: np.ndarray | slice) -> "_OneRun":
        return self

    def _batched(self, quantity: Callable[..., Tree], vectors: int) -> Batched:
        return self.untraced._batched(quantity, vectors)  # which is kept, so it must hold no tracer

    def _evaluate(self, batched: Batched, *vectors: np.ndarray) -> Tree:
        own_numbers, shared = self.arguments
        at_each = jax.vmap(lambda points: batched.program((points, own_numbers), shared), -1, -1)
        return at_each([jnp.asarray(vector, self.dtype) for vector in vectors])
