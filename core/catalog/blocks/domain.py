"""What the domains of the ops on blocks share."""

from functools import partial

from nd4py.core.arrays.types import Shape
from nd4py.core.blocks import BlockFormat
from nd4py.core.declare import Drawn, Picker, find_format


def format_and_length(pick: Picker) -> tuple[BlockFormat, int]:
    """A format, and the number of weights in a row of it."""
    format = find_format(pick.arg("format"))
    return format, pick.size("blocks") * format.size


def packed_weights(format: BlockFormat, shape: Shape) -> Drawn:
    shape = format.packed_shape(shape)
    return Drawn(shape, make=partial(format.random, shape), format=format.name)
