"""Numbers and names as they stand in a sentence."""

import math
from collections.abc import Iterable
from itertools import islice

from jaxgd.names import Layout


def number(value: float, digits: int = 3) -> str:
    """
    >>> number(1.144931e-6, 4), number(313418, 2), number(313.4, 2), number(-4.0)
    ('1.145e-6', '3.1e5', '310', '-4')
    """
    mantissa, _, exponent = f"{float(f'{value:.{digits}g}'):.{max(digits, 4)}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def digits_apart(one: float, other: float, fewest: int = 3) -> int:
    """How many digits show that two numbers differ.

    >>> digits_apart(3.2121, 3.2118), digits_apart(3, 1), digits_apart(1, 1)
    (5, 3, 3)
    """
    return next((digits for digits in range(fewest, 18) if number(one, digits) != number(other, digits)), fewest)


def vector(values: Iterable[float], digits: int) -> str:
    """
    >>> vector([1.26], 2), vector([1, 2.5], 2)
    ('1.3', '(1, 2.5)')
    """
    numbers = [number(value, digits) for value in values]
    return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"


def count(steps: float) -> str:
    """
    >>> count(1), count(1234), count(1.051e10)
    ('1 step', '1,234 steps', '1.1e10 steps')
    """
    if steps == 1:
        return "1 step"
    return f"{int(steps):,} steps" if steps < 1e9 else f"{number(steps, 2)} steps"


def rounded(value: float, up: bool = False) -> float:
    """A positive number to two digits, on the safe side.

    >>> rounded(1.289e-6), rounded(1234, up=True)
    (1.2e-06, 1300.0)
    """
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{(math.ceil if up else math.floor)(round(value / 10.0**exponent, 9))}e{exponent}")


def coordinate(layout: Layout, index: int) -> str:
    return next(islice(layout.coordinates(), int(index), None))


def parameter(name: str) -> str:
    """
    >>> parameter("w[0]"), parameter("[0]"), parameter("")
    ('w[0]', 'params[0]', 'params')
    """
    return name if name[:1].isalpha() else f"params{name}"
