"""Neighbouring outputs of one filter, which share each input that they load along one axis."""

from collections.abc import Iterable, Sequence
from math import prod

from nd4py.core.arrays.types import Shape
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.simd import Value, Variable
from nd4py.core.backends.cpu.tiling.plans import LARGE
from nd4py.core.backends.engine import Window

# Enough sums to hide each other's latency, with registers left for a line of taps.
_RUNS = (14, 10, 8, 7) if simd.REGISTERS == 32 else (8, 7)
_TAPS = range(3, 16)


def run_length(window: Window, axis: int, count: int, out: Shape) -> int:
    """How many of `count` outputs along an axis to take at once, or 0 where that does not pay."""
    is_plain = window.stride[axis] == window.dilation[axis] == 1 and window.kernel[axis] in _TAPS
    runs = [run for run in _RUNS if run <= count and is_plain and prod(out) >= LARGE]
    return min(runs, key=lambda run: -(-count // run) * (run + 2), default=0)


def slide(sums: Sequence[Variable], taps: Sequence[Value], inputs: Iterable[Value]) -> None:
    """`sums[i] += taps[j] * inputs[i + j]`. Lazy `inputs` are loaded as they are needed."""
    totals = [total.value for total in sums]
    for place, value in enumerate(inputs):
        for index in range(max(place - len(taps) + 1, 0), min(place + 1, len(sums))):
            totals[index] = simd.fma(value, taps[place - index], totals[index])
    for total, value in zip(sums, totals, strict=True):
        total.value = value
