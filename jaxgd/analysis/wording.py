"""Numbers and names as they stand in a sentence."""

import math
from itertools import islice

from jaxgd.names import Layout


def number(value: float, digits: int = 3) -> str:
    """
    >>> number(1.144931e-6, 4), number(313418, 2), number(313.4, 2), number(-4.0)
    ('1.145e-6', '3.1e5', '310', '-4')
    """
    mantissa, _, exponent = f"{float(f'{value:.{digits}g}'):.{max(digits, 4)}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def count(steps: float) -> str:
    """
    >>> count(1), count(1234), count(10_513_697)
    ('1 step', '1,234 steps', '1.1e7 steps')
    """
    if steps == 1:
        return "1 step"
    return f"{int(steps):,} steps" if steps < 1e7 else f"{number(steps, 2)} steps"


def rounded(value: float, up: bool = False) -> float:
    """A positive number to two digits, on the safe side.

    >>> rounded(1.289e-6), rounded(1234, up=True)
    (1.2e-06, 1300.0)
    """
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{(math.ceil if up else math.floor)(round(value / 10.0**exponent, 9))}e{exponent}")


def coordinate(layout: Layout, index: int) -> str:
    return next(islice(layout.coordinates(), int(index), None))
