"""The gradient of max pooling: finds each window's winning tap, then adds tap by tap."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.dtypes import working_dtype
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm.packing import fill
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, PIXELS, fresh, readable
from nd4py.core.backends.cpu.kernels.windows import channelwise, planes, tables
from nd4py.core.backends.cpu.kernels.windows.planes import Spot, Staging
from nd4py.core.backends.cpu.runtime.programs import read_record
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.engine import Window

_SPOTS_TOGETHER = 4  # Independent searches hide each other's latency.


def max_pool_grad(grad_x: Array, x: Array, grad: Array, window: Window) -> None:
    if not (x.size and grad.size):
        copy(grad_x, 0)
        return
    dtype = working_dtype(x.dtype)
    axis = CHANNELS if channelwise.suits(grad, dtype) else PIXELS
    source, grad, sums = readable(x, dtype, axis), readable(grad, dtype, axis), grad_x
    # The same tables lead into `x` and out to its gradient, so the two must lie alike.
    if layout_of(sums) != layout_of(source):
        sums = fresh(x, dtype, axis)
    if layout_of(sums) != layout_of(source):
        copy(source := fresh(x, dtype, axis), x)
    launch, writes_all = _plan(window, axis, layout_of(grad), layout_of(source))
    if not writes_all:
        copy(sums, 0)
    launch.run(sums, source, grad)
    if sums is not grad_x:
        copy(grad_x, sums)


@lru_cache(maxsize=64)
def _plan(window: Window, axis: int, grad: Layout, x: Layout) -> tuple[Launch, bool]:
    (images, channels, *shape), dtype = grad[0], x[2]
    lanes, kinds = simd.lanes_of(dtype), (dtype,) * 3
    time = (2 * prod(grad[0]) * prod(window.kernel) + prod(x[0])) / lanes
    if axis == CHANNELS:
        walk = channelwise.walk(window, grad, x)
        return Launch.of(_by_channels, kinds, walk, (0, dtype), images, time), False
    staging = planes.stage(window, grad, x)
    firsts = _first_taps_inside(window, tuple(shape), lanes).astype(_index_dtype(dtype))
    scratch = 4 * staging.planes.cells, dtype
    launch = Launch.of(
        _by_planes, kinds, (*staging, firsts, [channels]), scratch, images * channels, time
    )
    return launch, staging.moves[:, 2].sum() == prod(x[0][2:])


def _index_dtype(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def _first_taps_inside(window: Window, out: Shape, lanes: int) -> Array:
    """For each lane of each spot, the number of the first tap that is past the leading padding."""
    firsts = [
        np.clip(-((np.arange(count) * stride - before) // dilation), 0, kernel - 1)
        for kernel, stride, dilation, before, count in zip(*window, out, strict=True)
    ]
    columns = planes.spot_columns(out[-1], lanes)[:, None] + np.arange(lanes)
    firsts[-1] = firsts[-1][np.minimum(columns, out[-1] - 1)].ravel()
    return tables.offsets(firsts, tables.row_major_steps(window.kernel))


class _Contest:
    """The first maximum so far, in each lane. A NaN beats all but an earlier one."""

    def __init__(self, like: Pointer, default: Value) -> None:
        self.best, self.winner = Variable(simd.full_like(like, -np.inf)), Variable(default)

    def enter(self, value: Value, tap: Value) -> None:
        best = self.best.value
        wins = ~(value <= best) & (best == best)
        self.best.value, self.winner.value = (
            wins.pick(value, best),
            wins.pick(tap, self.winner.value),
        )


def _by_planes(grad_x: Pointer, x: Pointer, grad: Pointer, *operands: Any) -> None:
    """Winners and gradients are laid out like the staged plane, so that a tap is one flat pass."""
    *records, firsts, channels, staged, first, last = operands
    staging = Staging(*records).read()
    sizes, lanes = staging.planes, simd.lanes(x)
    sums, grads, winners = (staged + n * sizes.cells for n in (1, 2, 3))
    winners = winners.view(firsts.dtype)
    fill(winners, sizes.cells, -1)
    reach = read_record(Spot, staging.spots, sizes.spots - 1).cell + simd.minimum(
        sizes.out_width, lanes
    )
    for image, channel, band in planes.each_item(
        staging, staged, 1, -np.inf, channels[0], first, last
    ):
        source = image * sizes.x_image + channel * sizes.x_channel
        planes.stage_plane(staged, x + source, staging.moves, band, sizes.move_step)
        own = grad + (image * sizes.out_image + channel * sizes.out_channel)
        _find_winners(winners, grads, staged, own, firsts, staging)
        fill(sums, sizes.cells, 0)
        for tap in simd.loop(0, sizes.taps):
            cells = sums + staging.taps[tap]
            for n in simd.loop(0, reach, lanes):
                share = ((winners + n).load(lanes) == tap).pick((grads + n).load(lanes), 0)
                cells[n] = (cells + n).load(lanes) + share
        planes.unstage_plane(sums, grad_x + source, staging.moves, band, sizes.move_step)


@simd.outlined
def _find_winners(
    winners: Pointer,
    grads: Pointer,
    staged: Pointer,
    grad: Pointer,
    firsts: Pointer,
    staging: Staging,
) -> None:
    """The padding holds -inf, which beats nothing."""
    sizes, lanes = staging.planes, simd.lanes(staged)
    for first in simd.loop(0, sizes.spots, _SPOTS_TOGETHER):
        chosen = [simd.minimum(first + n, sizes.spots - 1) for n in range(_SPOTS_TOGETHER)]
        spots = [read_record(Spot, staging.spots, index) for index in chosen]
        contests = [_Contest(staged, (firsts + index * lanes).load(lanes)) for index in chosen]
        number = Variable(simd.full_like(firsts, 0))
        for tap in simd.loop(0, sizes.taps):
            for spot, contest in zip(spots, contests, strict=True):
                contest.enter((staged + spot.cell + staging.taps[tap]).load(lanes), number.value)
            number.value += 1
        for mask in planes.row_masks(sizes.out_width, lanes):
            for spot, contest in zip(spots, contests, strict=True):
                winners[spot.cell] = contest.winner.value
                grads[spot.cell] = (grad + spot.target).load(lanes, mask)


def _by_channels(grad_x: Pointer, x: Pointer, grad: Pointer, *operands: Any) -> None:
    """Windows overlap, so an item is a whole image. Taps are counted as they come."""
    *records, _, first, last = operands
    walk, lanes = channelwise.Walk(*records).read(), simd.lanes(x)
    zero = simd.as_value(0, _index_dtype(x.dtype)).spread(lanes)
    for pixel in channelwise.each_pixel(walk, first * walk.image.rows, last * walk.image.rows):
        for channels in channelwise.each_channels(walk, lanes):
            contests, turn = [_Contest(x, zero) for _ in range(channels.vectors)], Variable(0)
            for offset, _ in channelwise.each_tap(walk, pixel):
                for contest, value in zip(contests, channels.load(x + offset), strict=True):
                    contest.enter(value, turn.value)
                turn.value += 1
            grads, turn.value = channels.load(grad + pixel.target), 0
            for offset, _ in channelwise.each_tap(walk, pixel):
                parts = zip(contests, grads, channels.load(grad_x + offset), strict=True)
                added = [
                    (c.winner.value == turn.value).pick(old + new, old) for c, new, old in parts
                ]
                channels.store(grad_x + offset, added)
                turn.value += 1
