"""Packs the lanes that a mask chooses side by side."""

import numpy as np

from nd4py.core.arrays.dtypes import FLOAT32, INT32
from nd4py.core.backends.cpu.simd.pointers import Pointer
from nd4py.core.backends.cpu.simd.primitives import mask_bits
from nd4py.core.backends.cpu.simd.shuffles import shuffle
from nd4py.core.backends.cpu.simd.tables import permute
from nd4py.core.backends.cpu.simd.values import Value

LANES_IN = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(INT32)
"""For each mask of 8 lanes, those that it holds and then the others."""


def compressed(values: Value, mask: Value) -> Value:
    """With AVX-512. The remaining lanes are arbitrary."""
    # In a register: the form that writes to memory is many times slower on AMD's Zen 4.
    return values.apply("x86.avx512.mask.compress", values, mask)


def chosen_first(values: Value, mask: Value, lanes_in: Pointer) -> Value:
    """With AVX2. The other lanes follow."""
    words = shuffle(mask, mask, [word * values.lanes // 8 for word in range(8)])
    order = (lanes_in + mask_bits(words) * 8).load(8)
    return permute(values.view(FLOAT32), order).view(values.dtype)
