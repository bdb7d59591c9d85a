"""Convolution with neighbouring pixels in a vector, for few channels and for depthwise kernels."""

from functools import lru_cache
from typing import Any, NamedTuple

from nd4py.core.arrays.dtypes import INT32
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix, fill
from nd4py.core.backends.cpu.kernels.gemm.tiles import Tile
from nd4py.core.backends.cpu.kernels.operands import PIXELS, readable, writable
from nd4py.core.backends.cpu.kernels.windows import planes, sliding
from nd4py.core.backends.cpu.kernels.windows.planes import Band, Spot, Staging
from nd4py.core.backends.cpu.kernels.windows.tables import offsets
from nd4py.core.backends.cpu.runtime.programs import read_record, steps_of
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, minimum
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.cpu.tiling.shuffling import block_starts
from nd4py.core.backends.engine import Window

# For each number of filters in a tile, how many vectors of pixels fill the registers.
_VECTORS = {1: 8, 2: 6, 3: 6, 4: 5} if simd.REGISTERS == 32 else {1: 8, 2: 5, 3: 4, 4: 3}
_TERMS_TOGETHER = 4 if simd.REGISTERS == 32 else 3  # As many as the vector registers hold.


class _Filters(NamedTuple):
    """The weights of one group. A term is one tap of one input channel."""

    groups: Any
    count: Any
    depth: Any
    terms: Any
    group_step: Any
    filter_step: Any


class _Terms(NamedTuple):
    """The offset of each in the staged planes, and among a filter's weights."""

    total: Value
    cells: Pointer
    weights: Pointer


def convolve(out: Array, x: Array, w: Array, bias: Array, window: Window) -> None:
    """`w` is `[group, out, in, *kernel]`. It and `x` have the working dtype."""
    x = readable(x, x.dtype, PIXELS)
    with writable(out, x.dtype, PIXELS) as result:
        _plan(window, *map(layout_of, (result, x, w))).run(result, x, w, bias)


def _tables(staging: Staging, w: Layout) -> tuple[Any, ...]:
    (groups, count, depth, *_), steps = w[0], steps_of(w)
    cells = offsets((range(depth), staging.taps), (staging.planes.cells, 1))
    filters = _Filters(groups, count, depth, len(cells), *steps[:2])
    return *staging, filters, cells, offsets(map(range, w[0][2:]), steps[2:])


def _read(tables: Any) -> tuple[Staging, _Filters, _Terms]:
    *staging, record, cells, weights = tables
    filters = read_record(_Filters, record)
    return Staging(*staging).read(), filters, _Terms(filters.terms, cells, weights)


@lru_cache(maxsize=64)
def _plan(window: Window, out: Layout, x: Layout, w: Layout) -> Launch:
    (groups, count, depth, *_), dtype = w[0], x[2]
    staging = planes.stage(window, out, x, depth)
    sizes, items = staging.planes, len(staging.bands) * groups * out[0][0]
    time = items * sizes.spots * (count * depth * sizes.taps / 4 + count + depth)
    # Three filters to a tile or four, whichever leaves less of the last one empty.
    together = count if count < 3 else min((4, 3), key=lambda most: -count % most)
    settings = {"together": together}
    if count == depth == 1 and len(window.kernel) == 2:
        height = sizes.spots // -(-sizes.out_width // simd.lanes_of(dtype))
        if run := sliding.run_length(window, 0, height, out[0]):
            settings |= {"run": run, "taps": window.kernel[0]}
    scratch = depth * sizes.cells, dtype
    return Launch.of(_convolve, (dtype,) * 4, _tables(staging, w), scratch, items, time, **settings)


def _convolve(
    out: Pointer,
    x: Pointer,
    w: Pointer,
    bias: Pointer,
    *operands: Any,
    together: int,
    run: int = 0,
    taps: int = 0,
) -> None:
    *tables, staged, first, last = operands
    staging, filters, terms = _read(tables)
    sizes = staging.planes
    for image, group, band in planes.each_item(
        staging, staged, filters.depth, 0, filters.groups, first, last
    ):
        _stage(staged, x, image, group, band, staging, filters)
        for top in simd.loop(0, filters.count, together):
            channel = group * filters.count + top
            target = out + (image * sizes.out_image + channel * sizes.out_channel + band.target)
            weights = w + (group * filters.group_step + top * filters.filter_step)
            if run:
                _slide_down(target, weights, bias[channel], staged, staging, terms, run, taps)
                continue
            rows = Matrix(target, sizes.out_channel, 1), Matrix(weights, filters.filter_step, 1)
            _filter(*rows, bias + channel, filters.count - top, staged, staging, terms, together)


@simd.outlined
def _filter(
    out: Matrix,
    w: Matrix,
    bias: Pointer,
    count: Value,
    staged: Pointer,
    staging: Staging,
    terms: _Terms,
    together: int,
) -> None:
    """Runs a tile's worth of filters over a band. The last is repeated to fill the tile."""
    lanes, rows = simd.lanes(staged), [minimum(row, count - 1) for row in range(together)]
    simd.assume(terms.total > 0)
    for spots in planes.spot_groups(staging.spots, staging.planes.spots, _VECTORS[together]):
        tile = Tile([bias[row].spread(lanes) for row in rows], len(spots))

        def factors(k: Value, spots: list[Spot] = spots) -> Any:
            weight, cell = terms.weights[k], terms.cells[k]
            return [w.at(row, 0) + weight for row in rows], [staged + s.cell + cell for s in spots]

        tile.accumulate(terms.total, factors)
        for mask in planes.row_masks(staging.planes.out_width, lanes):
            for row, n, sums in tile:
                out.at(rows[row], spots[n].target).store(sums, mask)


@simd.outlined
def _slide_down(
    out: Pointer,
    w: Pointer,
    bias: Value,
    staged: Pointer,
    staging: Staging,
    terms: _Terms,
    run: int,
    taps: int,
) -> None:
    """Runs a lone filter of `taps` rows over a band, `run` rows at a time. The last overlap."""
    lanes, sizes, width = simd.lanes(staged), staging.planes, terms.total // taps
    across = (sizes.out_width + (lanes - 1)) // lanes
    pitch, out_pitch = read_record(Spot, staging.spots, across)
    for top in block_starts(sizes.spots // across, run):
        for index in simd.loop(top * across, (top + 1) * across):
            spot = read_record(Spot, staging.spots, index)
            sums = [Variable(bias.spread(lanes)) for _ in range(run)]
            for column in simd.loop(0, width):
                line = [w[terms.weights[row * width + column]].spread(lanes) for row in range(taps)]
                cells = staged + (spot.cell + terms.cells[column])
                rows = ((cells + row * pitch).load(lanes) for row in range(run + taps - 1))
                sliding.slide(sums, line, rows)
            for mask in planes.row_masks(sizes.out_width, lanes):
                for row, total in enumerate(sums):
                    (out + (spot.target + row * out_pitch)).store(total.value, mask)


def _stage(
    staged: Pointer,
    x: Pointer,
    image: Value,
    group: Value,
    band: Band,
    staging: Staging,
    filters: _Filters,
) -> None:
    sizes = staging.planes
    for channel in simd.loop(0, filters.depth):
        plane = x + (image * sizes.x_image + (group * filters.depth + channel) * sizes.x_channel)
        planes.stage_plane(
            staged + channel * sizes.cells, plane, staging.moves, band, sizes.move_step
        )


def weight_grad(grad_w: Array, x: Array, grad: Array, window: Window) -> None:
    x, grad = readable(x, x.dtype, PIXELS), readable(grad, x.dtype, PIXELS)
    with writable(grad_w, x.dtype) as sums:
        _plan_weight_grad(window, *map(layout_of, (grad, x, sums))).run(sums, x, grad)


@lru_cache(maxsize=64)
def _plan_weight_grad(window: Window, grad: Layout, x: Layout, w: Layout) -> Launch:
    (groups, count, depth, *_), dtype = w[0], x[2]
    staging, lanes = planes.stage(window, grad, x), simd.lanes_of(dtype)
    sizes, positions = staging.planes, planes.spot_positions(grad[0][2:], lanes).astype(INT32)
    partials = (count + 3) * (depth * sizes.taps + _TERMS_TOGETHER) * lanes
    time = groups * sizes.images * sizes.spots * count * depth * sizes.taps / 3
    tables, scratch = (*_tables(staging, w), positions), (partials + depth * sizes.cells, dtype)
    return Launch.of(
        _weight_grad, (dtype,) * 3, tables, scratch, groups, time, together=min(count, 3)
    )


def _weight_grad(grad_w: Pointer, x: Pointer, grad: Pointer, *operands: Any, together: int) -> None:
    """Each weight has a vector of partial sums in memory, which is added up at the end."""
    *tables, positions, staged, first, last = operands
    staging, filters, terms = _read(tables)
    sizes, lanes, band = staging.planes, simd.lanes(x), read_record(Band, staging.bands)
    partials = Matrix(
        staged + filters.depth * sizes.cells, (terms.total + _TERMS_TOGETHER) * lanes, lanes
    )
    fill(staged, filters.depth * sizes.cells, 0)
    for group in simd.loop(first, last):
        fill(partials.origin, (filters.count + together) * partials.row_step, 0)
        for image in simd.loop(0, sizes.images):
            _stage(staged, x, image, group, band, staging, filters)
            own = grad + (image * sizes.out_image + group * filters.count * sizes.out_channel)
            for top in simd.loop(0, filters.count, together):
                rows = [minimum(top + row, filters.count - 1) for row in range(together)]
                grads = tuple(own + row * sizes.out_channel for row in rows)
                for term in simd.loop(0, terms.total, _TERMS_TOGETHER):
                    chosen = [minimum(term + n, terms.total - 1) for n in range(_TERMS_TOGETHER)]
                    cells = tuple(staged + terms.cells[one] for one in chosen)
                    _add_dots(partials.starting(top, term), grads, cells, staging, positions)
        for row in simd.loop(0, filters.count):
            weights = grad_w + (group * filters.group_step + row * filters.filter_step)
            for term in simd.loop(0, terms.total):
                weights[terms.weights[term]] = simd.total(partials.at(row, term).load(lanes))


@simd.outlined
def _add_dots(
    partials: Matrix,
    grads: tuple[Pointer, ...],
    cells: tuple[Pointer, ...],
    staging: Staging,
    positions: Pointer,
) -> None:
    """Both factors are masked where spots overlap, since zero times infinity is not zero."""
    lanes = simd.lanes(grads[0])
    places = {(row, n): partials.at(row, n) for row in range(len(grads)) for n in range(len(cells))}
    sums = {key: Variable(simd.full_like(place, 0)) for key, place in places.items()}
    for mask in planes.row_masks(staging.planes.out_width, lanes):
        for index in simd.loop(0, staging.planes.spots):
            spot = read_record(Spot, staging.spots, index)
            counts = (positions + index * lanes).load(lanes) >= 0
            if mask is None:
                factors = [counts.pick((grad + spot.target).load(lanes), 0) for grad in grads]
            else:
                factors = [(grad + spot.target).load(lanes, counts) for grad in grads]
            for n, cell in enumerate(cells):
                values = counts.pick((cell + spot.cell).load(lanes), 0)
                for row, factor in enumerate(factors):
                    sums[row, n].value = simd.fma(factor, values, sums[row, n].value)
    for key, place in places.items():
        place.store(place.load(lanes) + sums[key].value)
