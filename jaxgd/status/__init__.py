"""How a run ended. `judging` holds the rule, and the other modules what it asks of each run."""

from jaxgd.status.judging import as_judged, judge, prepare, with_no_minimum
from jaxgd.status.minimum import known_minimum, nearest_minimum
from jaxgd.status.network import is_network
from jaxgd.status.path import Path, sample_steps
from jaxgd.status.rule import DEFAULT_TOLERANCE, LEFT_TO_HOST, OPEN, STATUSES, Nearest, Reason
from jaxgd.status.screen import Screen
from jaxgd.status.trained import Trained

__all__ = [
    "DEFAULT_TOLERANCE",
    "LEFT_TO_HOST",
    "OPEN",
    "STATUSES",
    "Nearest",
    "Path",
    "Reason",
    "Screen",
    "Trained",
    "as_judged",
    "is_network",
    "judge",
    "known_minimum",
    "nearest_minimum",
    "prepare",
    "sample_steps",
    "with_no_minimum",
]
