"""How a run ended."""

from jaxgd.status.rule import *  # noqa: F403
