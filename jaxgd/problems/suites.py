"""Collections of problems on which to compare optimizers."""

from jaxgd.core.problem import Problem
from jaxgd.errors import unknown
from jaxgd.problems import classic, learning
from jaxgd.signatures import public

SUITES = {"classic": classic.problems, "learning": learning.problems}


@public
def suite(name: str) -> dict[str, Problem]:
    """A collection of problems, as `compare` takes them.

    Args:
        name: "classic" for 18 of Moré, Garbow and Hillstrom's sums of squares, whose minima are known; or "learning"
            for four models of real data, each with the metric "held_out".

    Returns:
        The problems by name.

    >>> from jaxgd import suite
    >>> round(suite("classic")["jennrich_sampson"].optimum.loss, 3)
    124.362
    """
    if not isinstance(name, str) or name not in SUITES:
        raise unknown("suite", name, SUITES)
    return SUITES[name]()
