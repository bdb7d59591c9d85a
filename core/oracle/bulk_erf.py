"""The error function of many float64 values. NumPy has none, and the C library's is slow."""

import math

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu.runtime.compiling import kernel

_END, _STEPS = 6.0, 256  # From 6 on the function is 1.
_STARTS = np.arange(_END * _STEPS + 1) / _STEPS
_VALUES = np.array(list(map(math.erf, _STARTS.tolist())))
_SLOPES = np.exp(-_STARTS * _STARTS) * (2 / math.sqrt(math.pi))


def bulk_erf(x: Array) -> Array:
    result = np.empty(x.shape)
    _from_table(np.require(x, np.float64, ["C", "A", "W"]).ravel(), result.ravel())
    return result


@kernel
def _from_table(x: Array, out: Array) -> None:
    """Taylor's series from the nearest step. The next term is under a rounding."""
    for index in range(x.size):
        size = abs(x[index]) if abs(x[index]) < _END else _END
        step = np.uint32(size * _STEPS + 0.5)
        start = step * (1 / _STEPS)
        gap, square = size - start, start * start
        series = (square * (square * (2 / 15) - 2 / 5) + 1 / 10) * gap
        series = (series - start * (square * (1 / 3) - 1 / 2)) * gap
        series = ((series + (square * (2 / 3) - 1 / 3)) * gap - start) * gap + 1
        found = math.copysign(_VALUES[step] + _SLOPES[step] * gap * series, x[index])
        out[index] = found if x[index] == x[index] else math.nan
