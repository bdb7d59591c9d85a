"""Ways to cut a sliding-window problem into smaller ones of the same kind."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

from nd4py.core.arrays.types import Shape
from nd4py.core.backends.engine import Window


def spans(window: Window, out: Shape) -> Shape:
    """How much of the padded input these outputs read, along each axis."""
    return tuple(
        (count - 1) * stride + (kernel - 1) * dilation + 1
        for kernel, stride, dilation, _, count in zip(*window, out, strict=True)
    )


def band_height(window: Window, out: Shape, most_cells: int | None) -> int:
    """That of equal bands of the first axis, each of which reads about `most_cells` of a plane."""
    if most_cells is None:
        return out[0]
    reach = spans(window, out)
    least = 2 * spans(window, (1,) * len(out))[0]  # Thinner bands would mostly read their overlap.
    return -(-out[0] // max(1, min(prod(reach) // max(most_cells, 1), reach[0] // least)))


class Phase(NamedTuple):
    """Every `stride`-th element of a window's input, and the taps that read it."""

    inputs: tuple[Any, ...]
    taps: tuple[Any, ...]
    """In reverse."""
    window: Window | None
    """Slides over the outputs to give those inputs' gradient. `None` if no tap reads them."""


@lru_cache(maxsize=256)
def phases(window: Window, size: Shape) -> list[Phase]:
    """The adjoint of a window, as windows of stride 1."""
    found = []
    for axes in product(*map(_axis_phases, *window, size)):
        inputs, taps, kernel, dilation, before = zip(*axes, strict=True)
        adjoint = Window(kernel, (1,) * len(size), dilation, before) if all(kernel) else None
        found.append(Phase((..., *inputs), (..., *taps), adjoint))
    return found


def _axis_phases(kernel: int, stride: int, dilation: int, before: int, size: int) -> Iterator[Any]:
    common = gcd(stride, dilation)
    for first in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (first + before - tap * dilation) % stride == 0]
        last = max(taps, default=0)
        lead = (last * dilation - first - before) // stride
        backwards = slice(last, None, -stride // common)
        yield slice(first, None, stride), backwards, len(taps), dilation // common, lead
