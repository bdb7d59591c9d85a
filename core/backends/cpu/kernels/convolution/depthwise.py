"""Convolution with one filter for each channel, and the channels of a pixel in vectors."""

from functools import lru_cache
from math import prod
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, readable, writable
from nd4py.core.backends.cpu.kernels.windows import channelwise
from nd4py.core.backends.cpu.simd import Pointer, Variable
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.cpu.tiling.plans import temporary
from nd4py.core.backends.engine import Window


def convolve(out: Array, x: Array, w: Array, bias: Array, window: Window) -> None:
    """`w` is `[channel, 1, 1, *kernel]`. It and `x` have the working dtype."""
    taps = by_tap = w[:, 0, 0].transpose(*range(1, w.ndim - 2), 0)
    if not by_tap.flags.c_contiguous:
        copy(taps := temporary(by_tap.shape, w.dtype), by_tap)
    x = readable(x, x.dtype, CHANNELS)
    with writable(out, x.dtype, CHANNELS) as result:
        _plan(window, layout_of(result), layout_of(x)).run(result, x, taps, bias)


@lru_cache(maxsize=64)
def _plan(window: Window, out: Layout, x: Layout) -> Launch:
    walk, dtype = channelwise.walk(window, out, x), x[2]
    time = prod(out[0]) * (2 + prod(window.kernel) / 2) / simd.lanes_of(dtype)
    return Launch.of(_convolve, (dtype,) * 4, walk, (0, dtype), out[0][0] * walk.image.rows, time)


def _convolve(out: Pointer, x: Pointer, w: Pointer, bias: Pointer, *operands: Any) -> None:
    *tables, _, first, last = operands
    walk = channelwise.Walk(*tables).read()
    for pixel in channelwise.each_pixel(walk, first, last):
        for channels in channelwise.each_channels(walk, simd.lanes(x)):
            sums = list(map(Variable, channels.load(bias)))
            for offset, tap in channelwise.each_tap(walk, pixel):
                values, weights = (
                    channels.load(x + offset),
                    channels.load(w + tap * walk.image.channels),
                )
                for total, value, weight in zip(sums, values, weights, strict=True):
                    total.value = simd.fma(value, weight, total.value)
            channels.store(out + pixel.target, [total.value for total in sums])
