"""How a group's runs are cut into blocks and tiles, from the work and the machine. No answer depends on it."""

import math
from typing import NamedTuple

from jaxgd._compiler import Tiles
from jaxgd.execution.groups import Group

# Nanoseconds of estimated work.
_WORTH_A_THREAD = 2e6
_WORTH_BALANCING = 2e8
_LONGEST_BLOCK = 2e9  # what an interruption may lose
_JUDGING_A_NUMBER = 5
# Observed numbers.
_USUAL_IN_CALL = 2**17
_USUAL_IN_BLOCK = 2**21  # with fewer, threads queue for the interpreter; with more, they leave the shared cache
_MOST_IN_BLOCK = 2**23
_FEWEST_STRIDES = 16


class Block(NamedTuple):
    """A piece of work that can run anywhere, in any order."""

    group: int
    first: int  # positions among the group's runs
    stop: int
    tiles: Tiles
    strides: int  # in one call of the loop


def partition(index: int, group: Group, observations: int, workers: int, block_size: int | None) -> list[Block]:
    """The blocks of the group with this index, whose runs are each observed so many times."""
    cost, count, device = group.kernel.cost, len(group.runs), group.devices[0]
    width, observed = cost.tile_width(device), group.objective.layout.size * (1 + 2 * len(group.options.record))
    history = observed * observations
    one_tile = max(1, min(width, count, _MOST_IN_BLOCK // history))
    per_run = group.options.steps * cost.of_tile(one_tile) / one_tile + _JUDGING_A_NUMBER * history

    blocks = 1 if count * per_run < _WORTH_A_THREAD else workers
    largest = max(one_tile, min(_USUAL_IN_BLOCK // history, _LONGEST_BLOCK / per_run))
    if device.platform != "cpu":
        blocks = math.ceil(count / one_tile)
    elif count > workers * largest:
        blocks = workers * math.ceil(count / largest / workers)
    elif count * per_run > _WORTH_BALANCING and workers > 1 and count >= 2 * workers * width:
        blocks *= 2  # so that a thread whose runs end early finds more to do
    size = min(count, block_size) if block_size else math.ceil(count / blocks)

    tiles = Tiles.even(size, width)
    strides = _strides(observations, observed * size, is_cheap=not group.options.record)
    return [Block(index, first, min(first + size, count), tiles, strides) for first in range(0, count, size)]


def _strides(observations: int, numbers: int, is_cheap: bool) -> int:
    """Each count of strides is another compilation, so a few serve every number of steps. Spare ones take no step."""
    ratio = 8 if is_cheap and numbers < 64 else 2
    strides = _FEWEST_STRIDES
    while 2 * strides < observations and ratio * strides * numbers <= _USUAL_IN_CALL:
        strides *= ratio
    return max(1, min(strides, _MOST_IN_BLOCK // numbers))
