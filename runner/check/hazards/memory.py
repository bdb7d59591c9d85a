"""What may lie around the arrays of a call on the host, and what they may have in common."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.layouts import Placement
from nd4py.core.arrays.types import Array

# The keys of a recipe's `memory`.
FENCE = "fence"
"""The end of every array that lies against a protected page."""
POISON = "poison"
"""The byte around inputs of integers."""
SHARING = "sharing"
ALIAS = "alias"
"""The input that is `out` too."""
WIDTH = "width"
"""The dtype of the indices."""
STRETCH = "stretch"
"""How the arrays are made huge."""

# Every bit and none, which are NaN and zero as a scale, and the ends of a signed byte.
POISONS = (0xFF, 0x00, 0x7F, 0x80)
# No unsigned ones: PyTorch takes uint8 for a mask, and NumPy adds uint64 to int64 as floats.
WIDTHS = (dtypes.INT32, dtypes.INT16, dtypes.INT8)
# A fence adds a fifth to a small call's cost. Most strays are at the end, where a fence also takes
# away the aligned start that a fast path may need.
_FENCES = (None, "end", None, "start", None, "end")


class Sharing(NamedTuple):
    """Two inputs in one buffer, each with its own strides. The second starts `shift` cells in."""

    first: str
    second: str
    shift: int = 0


def by_chance(seed: int) -> dict[str, Any]:
    """What surrounds a call that is about something else."""
    fence, poison = _FENCES[seed % 6], (None, *POISONS)[seed // 6 % 5]
    return {key: one for key, one in ((FENCE, fence), (POISON, poison)) if one is not None}


def name_of(key: str, value: Any) -> str:
    """A hazard as a report lists it."""
    if key == FENCE:
        return f"{value}s against protected pages"
    if key == POISON:
        return f"poison {value:#04x}"
    if key == STRETCH:
        return "dense arrays beyond 2^31 elements"
    if key == WIDTH:
        return f"{value} indices"
    return "inputs that share memory" if key == SHARING else "out as an input"


def in_one_buffer(arrays: Mapping[str, Array], places: Mapping[str, Placement]) -> dict[str, Array]:
    """What the arrays hold once they are so placed. Where they overlap, the first one's values."""
    dtype = arrays[next(iter(places))].dtype
    cells, size = np.zeros(max(one.length for one in places.values()), dtype), dtype.itemsize
    views: dict[str, Array] = {
        name: np.ndarray(shape, dtype, cells, offset * size, [step * size for step in strides])
        for name, (shape, strides, offset, _) in places.items()
    }
    for name in reversed(views):
        views[name][...] = arrays[name]
    return {name: view.copy() for name, view in views.items()}
