"""How a group's runs are cut into blocks and tiles, from the work and the machine. No answer depends on it."""

import math

from jaxgd.execution import sizing
from jaxgd.execution.groups import Group
from jaxgd.execution.kernel import Shape
from jaxgd.execution.options import Options

# Nanoseconds of estimated work.
_WORTH_A_THREAD = 2e6
_WORTH_BALANCING = 2e8
_LONGEST_BLOCK = 2e9  # what an interruption may lose
_JUDGING_A_NUMBER = 5
# Observed numbers.
_USUAL_IN_BLOCK = 2**21  # with fewer, threads queue for the interpreter; with more, they leave the shared cache
_MOST_IN_BLOCK = 2**23
_VECTOR = 4


def cut(group: Group, options: Options, ticks: int, workers: int, block_size: int | None) -> tuple[int, Shape]:
    """The number of runs in each block, and the shape to compile for."""
    kernel, count, device = group.kernel, len(group.runs), group.devices[0]
    width = sizing.tile_width(kernel.cost, device)
    observed = sum(math.prod(record.shape) for record in kernel.records.values())
    history = observed * ticks
    one_tile = max(1, min(width, count, _MOST_IN_BLOCK // history))
    per_run = options.steps * kernel.cost.of_tile(one_tile) / one_tile + _JUDGING_A_NUMBER * history

    blocks = 1 if count * per_run < _WORTH_A_THREAD else workers
    if device.platform != "cpu":
        blocks = math.ceil(count / one_tile)
    elif count > workers * (largest := max(one_tile, min(_USUAL_IN_BLOCK // history, _LONGEST_BLOCK / per_run))):
        blocks = workers * math.ceil(count / largest / workers)
    elif count * per_run > _WORTH_BALANCING and workers > 1 and count >= 2 * workers * width:
        blocks *= 2  # so that a thread whose runs end early finds more to do
    size = min(count, block_size) if block_size else math.ceil(count / blocks)

    # Tiles of equal width, in whole vector registers, waste few lanes on an odd count.
    even = math.ceil(size / math.ceil(size / width))
    width = 1 if even < _VECTOR else _VECTOR * math.ceil(even / _VECTOR)
    tiles = math.ceil(size / width)
    # Where idle ticks cost little, a few lengths of call serve every step count, so that a new one rarely compiles.
    wanted, ratio = options.kept_steps.size + 16 if options.tolerance else ticks, 8 if observed * size < 64 else 2
    per_call = 16 * ratio ** max(0, math.ceil(math.log(wanted / 32, ratio)))
    return size, Shape(width, tiles, min(per_call, sizing.power_of_two_below(_MOST_IN_BLOCK / observed / size)))
