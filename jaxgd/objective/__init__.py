"""A problem's loss and its derivatives at many points at once."""

from jaxgd.objective.batched import BatchedObjective
from jaxgd.objective.pure import FlatProblem, Situation
from jaxgd.objective.snapshots import snapshot

__all__ = ["BatchedObjective", "FlatProblem", "Situation", "snapshot"]
