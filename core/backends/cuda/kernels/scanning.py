"""Running folds. A long row is cut into parts, whose totals are scanned first and carried in."""

from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda.arrays import DeviceArray, empty
from nd4py.core.backends.cuda.device import Geometry, Kernel
from nd4py.core.backends.cuda.kernels.copying import copy
from nd4py.core.backends.cuda.kernels.reducing import folding_by
from nd4py.core.backends.cuda.kernels.teams import bits_for
from nd4py.core.backends.cuda.primitives import device_function, each, shuffle
from nd4py.core.backends.cuda.views import memory_order, nearest_stride, view
from nd4py.core.backends.engine import Scalar
from nd4py.core.backends.folds import Fold
from nd4py.core.backends.scalars import real_dtype, working_type

_ROUNDS_PER_PART = 8  # A shorter part does not repay the pass over the parts' totals.


def scan(fold: Fold, out: DeviceArray, x: DeviceArray, exclusive: bool = False) -> None:
    device, geometry = out.device, out.device.geometry
    accumulator = working_type(out.dtype, real_dtype([out.dtype, x.dtype]))
    combine, start, _ = folding_by(device, fold, accumulator)
    if exclusive:
        copy(out[..., :1], start if dtypes.is_float(out.dtype) else fold.start(out.dtype))
        out, x = out[..., 1:], x[..., :-1]
    if not out.size:
        return
    groups = memory_order(x, range(x.ndim - 1)), [x.ndim - 1]
    rows, columns = out.size // out.shape[-1], out.shape[-1]
    rows_adjoin = rows >= geometry.warp and nearest_stride(x, groups[0]) < abs(x.strides[-1])
    lane_bits = 0 if rows_adjoin else bits_for(min(geometry.warp, columns))
    round_length = geometry.items << lane_bits
    room = 4 * geometry.busy_threads // (rows << lane_bits)
    parts = max(min(room, columns // (round_length * _ROUNDS_PER_PART)), 1)
    length = -(-columns // (parts * round_length)) * round_length
    sizes = rows, columns, parts, length, lane_bits
    source = view(x, *groups, reads=accumulator)
    tiles = -(-(rows * parts << lane_bits) // geometry.block)

    def run(into: Any, carries: Any, totals_only: bool) -> None:
        kernel = _scan_kernel(geometry, combine, accumulator, totals_only)
        device.launch(kernel, tiles, sizes, start, into, source, carries, work=x.size)

    # With one part there is no carry to read, so any view of this type will do.
    carries = source
    if parts > 1:
        totals, running = (empty(device, (rows, parts), accumulator) for _ in range(2))
        run(view(totals, [0], [1]), carries, totals_only=True)
        scan(fold, running, totals)
        carries = view(running, [0], [1])
    run(view(out, *groups), carries, totals_only=False)


@cache
def _scan_kernel(
    geometry: Geometry, combine: Scalar, accumulator: DType, totals_only: bool
) -> Kernel:
    block, items = geometry.block, geometry.items
    number, steps = accumulator.type, tuple(range(items))

    @device_function
    def read(item: Any, x: Any, row: Any, first: Any, lanes: Any, columns: Any, start: Any) -> Any:
        column = first + item * lanes
        return x[row, column] if column < columns else start

    @device_function
    def scan_lanes(value: Any, lane: Any, lanes: Any) -> Any:
        distance = 1
        while distance < lanes:
            earlier = shuffle(value, np.int32(cuda.threadIdx.x - distance))
            if lane >= distance:
                value = number(combine(earlier, value))
            distance *= 2
        return value

    def scan(sizes: Any, start: Any, out: Any, x: Any, carries: Any) -> None:
        rows, columns, parts, length, lane_bits = sizes
        lanes, per_block = 1 << lane_bits, block >> lane_bits
        lane = cuda.threadIdx.x & lanes - 1
        first_task = cuda.blockIdx.x * per_block
        while first_task < rows * parts:
            # A team without a task starts past the end, and only keeps its warp company.
            task = first_task + (cuda.threadIdx.x >> lane_bits)
            part, row = task // rows, task % rows
            carry = carries[row, part - 1] if not totals_only and 0 < part < parts else start
            for done in range(0, length, lanes * items):
                first = part * length + done + lane
                loaded = each(read, steps, (x, row, first, lanes, columns, start))
                for item in range(items):
                    value = number(combine(carry, scan_lanes(loaded[item], lane, lanes)))
                    if not totals_only and first + item * lanes < columns:
                        out[row, first + item * lanes] = value
                    last_lane = np.int32(cuda.threadIdx.x | lanes - 1)
                    carry = shuffle(value, last_lane) if lanes > 1 else value
            if totals_only and part < parts and lane == 0:
                out[row, part] = carry
            first_task += cuda.gridDim.x * per_block

    return Kernel(scan, block)
