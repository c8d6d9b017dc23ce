"""How a run ended: `minimum` finds the minimum that it is near, `rule` decides, and `judging` joins the two."""

from jaxgd.status.judging import judge
from jaxgd.status.minimum import known_minimum, nearest_minimum
from jaxgd.status.rule import DEFAULT_TOLERANCE, STATUSES, Nearest, Reason, sample_steps

__all__ = [
    "DEFAULT_TOLERANCE",
    "STATUSES",
    "Nearest",
    "Reason",
    "judge",
    "known_minimum",
    "nearest_minimum",
    "sample_steps",
]
