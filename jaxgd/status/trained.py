"""The loss that a run descends, where that is not the one that it reports."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from jaxgd.names import Tree
from jaxgd.objective import BatchedObjective, Situation


class Trained(BatchedObjective):
    """With `training=True`, as batch norm or a penalty for training alone has another minimum there."""

    @classmethod
    def of(cls, objective: BatchedObjective) -> BatchedObjective:
        """For steps that are not random."""
        if "training" not in objective.problem.asks:
            return objective
        wide = objective.in_float64()
        trained, identity = wide.as_a(cls), wide._once("trained identity", lambda: wide.identity_on(None, True))
        trained._made, trained.identity = wide._once("trained", dict), identity and ("trained", identity)
        return trained

    def loss_of(
        self, params: Tree, data: Tree, numbers: Mapping[str, jax.Array], situation: Situation | None = None
    ) -> jax.Array:
        _, step, model_state = situation or self._one_situation() or (0, 0, None)
        return self.step_loss(params, data, None, jnp.asarray(step, int), model_state, numbers)[0]
