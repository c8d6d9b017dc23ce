"""How a run ended. `judging` holds the rule, and the other modules what it asks of each run."""

from jaxgd.status.judging import OPEN, as_judged, judge, prepare
from jaxgd.status.minimum import known_minimum, nearest_minimum
from jaxgd.status.path import Path, sample_steps
from jaxgd.status.rule import DEFAULT_TOLERANCE, STATUSES, Nearest, Reason
from jaxgd.status.trained import Trained

__all__ = [
    "DEFAULT_TOLERANCE",
    "OPEN",
    "STATUSES",
    "Nearest",
    "Path",
    "Reason",
    "Trained",
    "as_judged",
    "judge",
    "known_minimum",
    "nearest_minimum",
    "prepare",
    "sample_steps",
]
