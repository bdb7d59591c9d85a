"""Convolution with one filter for each channel, and the channels of a pixel in vectors."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from nd4py.core.arrays.dtypes import INT64, UINT64
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm.packing import fill, vectors_of
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, readable, writable
from nd4py.core.backends.cpu.kernels.windows import channelwise, sliding
from nd4py.core.backends.cpu.runtime.programs import read_record, steps_of
from nd4py.core.backends.cpu.simd import Pointer, Variable
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.cpu.tiling.plans import temporary
from nd4py.core.backends.cpu.tiling.shuffling import block_starts
from nd4py.core.backends.engine import Window


class _Row(NamedTuple):
    """A row's pixels in the input, the padding before them, and the step of its outputs."""

    width: Any
    before: Any
    out_step: Any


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
    items, kinds = out[0][0] * walk.image.rows, (dtype,) * 4
    if run := sliding.run_length(window, -1, out[0][-1], out[0]):
        tables = *walk, _Row(x[0][-1], window.before[-1], steps_of(out)[-1])
        settings = {"run": run, "taps": window.kernel[-1]}
        return Launch.of(_slide_along, kinds, tables, (0, dtype), items, time / 2, **settings)
    return Launch.of(_convolve, kinds, walk, (0, dtype), items, time)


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


def _slide_along(
    out: Pointer, x: Pointer, w: Pointer, bias: Pointer, *operands: Any, run: int, taps: int
) -> None:
    """Takes `run` pixels of a row at a time. The padding beside it is read from `zeros`."""
    *tables, record, zeros, first, last = operands
    walk, sizes, lanes = channelwise.Walk(*tables).read(), read_record(_Row, record), simd.lanes(x)
    image, width = walk.image, sizes.width.view(UINT64)
    fill(zeros, lanes, 0)
    for item in simd.loop(first, last):
        entry, row = (
            item // image.rows,
            read_record(channelwise.Reach, walk.rows, item % image.rows),
        )
        source, target = x + (entry * image.x_image + row.source), out + entry * image.out_image
        for left in block_starts(image.columns, run):
            # Unsigned, so that those before the row lie past its end too.
            columns = [(left - sizes.before + n).view(UINT64) for n in range(run + taps - 1)]
            for channel, mask in vectors_of(image.channels, lanes):
                sums = [Variable((bias + channel).load(lanes, mask)) for _ in range(run)]
                for index in simd.loop(row.first, row.last):
                    weights = w + (walk.row_taps[2 * index + 1] * taps * image.channels + channel)
                    line = [(weights + n * image.channels).load(lanes, mask) for n in range(taps)]
                    pixels = source + (walk.row_taps[2 * index] + channel)
                    places = (
                        (pixels + column.view(INT64) * image.tap_step).unless(
                            column >= width, zeros
                        )
                        for column in columns
                    )
                    sliding.slide(sums, line, (place.load(lanes, mask) for place in places))
                for n, total in enumerate(sums):
                    offset = row.target + (left + n) * sizes.out_step + channel
                    (target + offset).store(total.value, mask)
