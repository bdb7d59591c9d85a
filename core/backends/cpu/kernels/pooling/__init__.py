"""The pooling engines. A vector holds neighbouring pixels, or the channels of one."""

import operator
from functools import lru_cache
from math import prod
from typing import Any

from nd4py.core.arrays.dtypes import INT32, working_dtype
from nd4py.core.arrays.types import Array
from nd4py.core.backends import folds
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, PIXELS, readable, writable
from nd4py.core.backends.cpu.kernels.pooling.maximum_gradient import max_pool_grad
from nd4py.core.backends.cpu.kernels.windows import channelwise, planes
from nd4py.core.backends.cpu.kernels.windows.cuts import phases
from nd4py.core.backends.cpu.kernels.windows.planes import Staging
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.engine import Window
from nd4py.core.backends.folds import Fold

__all__ = ["max_pool_grad", "pool", "sum_pool_grad"]

_SPOTS_TOGETHER = 4  # Independent folds hide each other's latency.


def _larger(a: Value, b: Value) -> Value:
    return (b != b).pick(b, simd.maximum(b, a))


_ON_VECTORS = {folds.SUM: operator.add, folds.MAXIMUM: _larger}


def pool(fold: Fold, out: Array, x: Array, window: Window) -> None:
    if not out.size:
        return
    dtype = INT32 if x.dtype.kind in "iu" and x.itemsize < 4 else working_dtype(x.dtype)
    axis = CHANNELS if channelwise.suits(out, dtype) else PIXELS
    x = readable(x, dtype, axis)
    with writable(out, dtype, axis) as result:
        _plan(fold, window, axis, layout_of(result), layout_of(x)).run(result, x)


def sum_pool_grad(grad_x: Array, grad: Array, window: Window) -> None:
    for phase in phases(window, grad_x.shape[2:]):
        if phase.window:
            pool(folds.SUM, grad_x[phase.inputs], grad, phase.window)
        else:
            copy(grad_x[phase.inputs], 0)


@lru_cache(maxsize=64)
def _plan(fold: Fold, window: Window, axis: int, out: Layout, x: Layout) -> Launch:
    (images, channels, *_), dtype = out[0], x[2]
    time = (prod(out[0]) * prod(window.kernel) / 2 + prod(x[0])) / simd.lanes_of(dtype)
    settings = {"combine": _ON_VECTORS[fold], "neutral": fold.start(dtype).item()}
    if axis == CHANNELS:
        walk = channelwise.walk(window, out, x)
        items = images * walk.image.rows
        return Launch.of(_pool_channels, (dtype, dtype), walk, (0, dtype), items, time, **settings)
    staging = planes.stage(window, out, x, depth=1)
    tables, scratch = (*staging, [channels]), (staging.planes.cells, dtype)
    items = len(staging.bands) * images * channels
    return Launch.of(_pool_planes, (dtype, dtype), tables, scratch, items, time, **settings)


def _pool_planes(out: Pointer, x: Pointer, *operands: Any, combine: Any, neutral: float) -> None:
    *tables, channels, staged, first, last = operands
    staging = Staging(*tables).read()
    sizes = staging.planes
    for image, channel, band in planes.each_item(
        staging, staged, 1, neutral, channels[0], first, last
    ):
        plane = x + (image * sizes.x_image + channel * sizes.x_channel)
        planes.stage_plane(staged, plane, staging.moves, band, sizes.move_step)
        target = out + (image * sizes.out_image + channel * sizes.out_channel + band.target)
        _pool_band(target, staged, staging, combine)


@simd.outlined
def _pool_band(out: Pointer, staged: Pointer, staging: Staging, combine: Any) -> None:
    lanes, sizes, taps = simd.lanes(out), staging.planes, staging.taps
    for spots in planes.spot_groups(staging.spots, sizes.spots, _SPOTS_TOGETHER):
        cells = [staged + spot.cell for spot in spots]
        results = [Variable((cell + taps[0]).load(lanes)) for cell in cells]
        for tap in simd.loop(1, sizes.taps):
            for result, cell in zip(results, cells, strict=True):
                result.value = combine(result.value, (cell + taps[tap]).load(lanes))
        for mask in planes.row_masks(sizes.out_width, lanes):
            for result, spot in zip(results, spots, strict=True):
                (out + spot.target).store(result.value, mask)


def _pool_channels(out: Pointer, x: Pointer, *operands: Any, combine: Any, neutral: float) -> None:
    *tables, _, first, last = operands
    walk = channelwise.Walk(*tables).read()
    for pixel in channelwise.each_pixel(walk, first, last):
        for channels in channelwise.each_channels(walk, simd.lanes(x)):
            results = [Variable(simd.full_like(x, neutral)) for _ in range(channels.vectors)]
            for offset, _ in channelwise.each_tap(walk, pixel):
                for result, value in zip(results, channels.load(x + offset), strict=True):
                    result.value = combine(result.value, value)
            channels.store(out + pixel.target, [result.value for result in results])
