"""Softmax and the norms: find a row's centre, sum a measure of its spread, then scale it.

A row that fits its team's registers is read once. A longer one is read three times.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda.arrays import DeviceArray
from nd4py.core.backends.cuda.device import Geometry, Kernel
from nd4py.core.backends.cuda.kernels.teams import Team, bits_for, choose_team, folding, place
from nd4py.core.backends.cuda.packs import in_packs, pack_width
from nd4py.core.backends.cuda.primitives import device_function, each
from nd4py.core.backends.cuda.views import Constant, flat, memory_order, nearest_stride, view
from nd4py.core.backends.engine import Scalar
from nd4py.core.backends.folds import MAXIMUM, SUM, Fold, add
from nd4py.core.backends.scalars import real_dtype


class Recipe(NamedTuple):
    """Scalar functions. With `d = shape(x - centre)`, the result is `finish(d, scale, ...)`."""

    combine: Scalar
    centre: Scalar
    """From the fold of the row and its length."""
    shape: Scalar
    spread: Scalar
    """Of `d`. It is summed over the row."""
    scale: Scalar
    """From that sum, the length and epsilon."""
    finish: Scalar
    """Also gets the gain and the bias."""


def _same(d: Any) -> Any:
    return d


def _exp(d: Any) -> Any:
    return math.exp(d)


def _larger(a: Any, b: Any) -> Any:
    """It may drop a NaN, which the sum then meets again."""
    return a if a > b else b


_SOFTMAX = Recipe(
    _larger,
    centre=lambda top, length: top,
    shape=_exp,
    spread=_same,
    scale=lambda total, length, epsilon: 1.0 / total,
    finish=lambda d, scale, gain, bias: d * scale,
)
_LOG_SOFTMAX = _SOFTMAX._replace(
    shape=_same,
    spread=_exp,
    scale=lambda total, length, epsilon: math.log(total),
    finish=lambda d, scale, gain, bias: d - scale,
)
_LAYER_NORM = Recipe(
    SUM.combine,
    centre=lambda total, length: total / length,
    shape=_same,
    spread=lambda d: d * d,
    scale=lambda total, length, epsilon: 1.0 / math.sqrt(total / length + epsilon),
    finish=lambda d, scale, gain, bias: d * scale * gain + bias,
)
_RMS_NORM = _LAYER_NORM._replace(centre=lambda total, length: 0.0)


def softmax(out: DeviceArray, x: DeviceArray, log: bool = False) -> None:
    _run(_LOG_SOFTMAX if log else _SOFTMAX, MAXIMUM, out, x, None, None, 0.0)


def normalize(
    out: DeviceArray,
    x: DeviceArray,
    gain: DeviceArray | None,
    bias: DeviceArray | None,
    epsilon: float,
    center: bool,
) -> None:
    _run(_LAYER_NORM if center else _RMS_NORM, SUM, out, x, gain, bias, epsilon)


def _run(
    recipe: Recipe,
    fold: Fold,
    out: DeviceArray,
    x: DeviceArray,
    gain: DeviceArray | None,
    bias: DeviceArray | None,
    epsilon: float,
) -> None:
    if not out.size:
        return
    device, geometry, real = out.device, out.device.geometry, real_dtype([out.dtype, x.dtype])
    groups = memory_order(x, range(x.ndim - 1)), [x.ndim - 1]
    rows, columns = x.size // x.shape[-1], x.shape[-1]
    rows_adjoin = nearest_stride(x, groups[0]) < nearest_stride(x, groups[1])

    def weights(array: DeviceArray | None, default: float) -> Any:
        if array is None:
            return Constant(real.type(default))
        return flat(array.broadcast_to((columns,)), real)

    arrays = view(out, *groups), view(x, *groups, reads=real), weights(gain, 1), weights(bias, -0.0)
    width = pack_width(arrays)
    # Weights take registers too, and the widest block has none to spare.
    held = geometry.items * (16 if gain is None and bias is None else 8) // real.itemsize
    runs, most = columns // width, max(held // width, 1)
    threads, items, team = _plan(geometry, rows, runs, rows_adjoin, width, most)
    functions = Recipe(*(device.specialise(function, real) for function in recipe))
    plan = _Plan(threads, items, width, fits=runs <= items << team.lane_bits)
    kernel = _rows_kernel(geometry, functions, device.specialise(add, real), real, plan)
    numbers = fold.start(real), real.type(columns), real.type(epsilon)
    tiles = -(-rows // (threads >> team.lane_bits))
    device.launch(kernel, tiles, rows, runs, team, numbers, *in_packs(arrays, width), work=x.size)


def _plan(
    geometry: Geometry, rows: int, runs: int, rows_adjoin: bool, width: int, most: int
) -> tuple[int, int, Team]:
    """The smallest block, and the fewest runs for each thread up to `most`, that hold a row."""
    usual = min(2 * geometry.items if width == 1 else geometry.items // 2, most)
    choices = [(geometry.block, usual), (geometry.block, most)]
    if geometry.widest_block > 2 * geometry.block:
        choices.append((geometry.widest_block // 2, most))
    choices += [(geometry.widest_block, most)]
    for threads, items in choices:
        team = choose_team(geometry.warp, threads, rows, runs, items, rows_adjoin)
        if runs <= items << team.lane_bits:
            needed = 1 << bits_for(-(-runs >> team.lane_bits))
            return threads, max(needed, min(geometry.items // 2, items)), team
    return geometry.widest_block, max(most // 4, 1), team


class _Plan(NamedTuple):
    threads: int
    items: int
    """The runs that a thread holds."""
    width: int
    """The elements in a run."""
    fits: bool


@cache
def _rows_kernel(
    geometry: Geometry, recipe: Recipe, add: Scalar, real: DType, plan: _Plan
) -> Kernel:
    combine, centre_of, shape, spread, scale_of, finish = recipe
    threads, items, width, fits = plan
    number, cells, run = real.type, items * width, tuple(range(width))
    fold_centre, fold_spread = (folding(geometry, threads, how, real) for how in (combine, add))

    @device_function
    def held(first: Any, runs: Any, team: Any) -> Any:
        """How many of this thread's items, from that run on, lie within the row."""
        return np.int32(min((runs - 1 - first >> team.lane_bits) + 1, items))

    @device_function
    def load(values: Any, x: Any, row: Any, first: Any, count: Any, team: Any) -> None:
        for item in range(items):
            if item < count:
                loaded = x[row, first + (item << team.lane_bits)]
                for offset in range(width):
                    values[item * width + offset] = loaded[offset]

    @device_function
    def result(offset: Any, values: Any, item: Any, centre: Any, scale: Any, weights: Any) -> Any:
        value = values[item * width + offset]
        gain, bias = weights[0][offset], weights[1][offset]
        return finish(value if fits else shape(value - centre), scale, gain, bias)

    def rows(
        rows: Any, runs: Any, team: Any, numbers: Any, out: Any, x: Any, gain: Any, bias: Any
    ) -> None:
        start, length, epsilon = numbers
        values = cuda.local.array(cells, number)
        member, lane = place(team)
        span, per_block = items << team.lane_bits, threads >> team.lane_bits
        rounds = 1 if fits else (runs + span - 1) // span
        first_row = cuda.blockIdx.x * per_block
        while first_row < rows:
            row = first_row + member
            own_runs = runs if row < rows else 0

            total = start
            for done in range(rounds):
                first = done * span + lane
                count = held(first, own_runs, team)
                load(values, x, row, first, count, team)
                for item in range(items):
                    if item < count:
                        for offset in range(width):
                            total = combine(total, values[item * width + offset])
            centre = centre_of(fold_centre(total, team), length)

            total = number(0)
            for done in range(rounds):
                first = done * span + lane
                count = held(first, own_runs, team)
                if not fits:
                    load(values, x, row, first, count, team)
                for item in range(items):
                    if item < count:
                        for offset in range(width):
                            cell = item * width + offset
                            values[cell] = shape(values[cell] - centre)
                            total += spread(values[cell])
            scale = scale_of(fold_spread(total, team), length, epsilon)

            for done in range(rounds):
                first = done * span + lane
                count = held(first, own_runs, team)
                if not fits:
                    load(values, x, row, first, count, team)
                for item in range(items):
                    if item < count:
                        at = first + (item << team.lane_bits)
                        shared = values, item, centre, scale, (gain[at], bias[at])
                        out[row, at] = each(result, run, shared)
            first_row += cuda.gridDim.x * per_block

    return Kernel(rows, threads)
