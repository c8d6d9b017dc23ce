"""How a run ended."""

from jaxgd.status.judging import judge
from jaxgd.status.minimum import known_minimum, nearest_minimum
from jaxgd.status.rule import DEFAULT_TOLERANCE, STATUSES, Nearest, Reason, error_scale, sample_steps

__all__ = [
    "DEFAULT_TOLERANCE",
    "STATUSES",
    "Nearest",
    "Reason",
    "error_scale",
    "judge",
    "known_minimum",
    "nearest_minimum",
    "sample_steps",
]
