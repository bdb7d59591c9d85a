"""Neighbouring pixels in a vector: planes laid out so that each tap is one fixed offset.

A staged plane holds its padding, and an axis with a stride is split into phases. Neighbouring
outputs then read neighbouring cells, so the arithmetic needs no masks. A large image is staged a
band at a time.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import fill
from nd4py.core.backends.cpu.kernels.operands import rounded_up
from nd4py.core.backends.cpu.kernels.windows import tables
from nd4py.core.backends.cpu.kernels.windows.cuts import band_height
from nd4py.core.backends.cpu.kernels.windows.tables import Move, offsets
from nd4py.core.backends.cpu.runtime.programs import read_record, steps_of, table
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.tiling.axes import Layout
from nd4py.core.backends.engine import Window

_BAND_BYTES = 128 << 10  # A band stays in the L2 cache, with room for weights and results.


class Spot(NamedTuple):
    """A vector of outputs: the cell that its first tap reads, and its place in the output plane."""

    cell: Any
    target: Any


class Band(NamedTuple):
    """One band of a plane: the range of its moves, and where its outputs go."""

    first_move: Any
    last_move: Any
    target: Any


class Planes(NamedTuple):
    """Where the planes lie, and the sizes of a staged one."""

    images: Any
    x_image: Any
    x_channel: Any
    move_step: Any
    out_image: Any
    out_channel: Any
    out_width: Any
    cells: Any
    taps: Any
    spots: Any


class Staging(NamedTuple):
    """How planes are staged. The first four fields are a kernel's first tables."""

    planes: Any
    bands: Any
    moves: Any
    spots: Any
    """Those of a band. A row's last overlaps the one before it, or overhangs a short row."""
    taps: Any
    """Each tap's offset, in row-major order."""

    def read(self) -> "Staging":
        """At run time."""
        return self._replace(planes=read_record(Planes, self.planes))


def stage(window: Window, out: Layout, x: Layout, depth: int = 0) -> Staging:
    """`depth` planes of a band are to fit in the cache. With 0, there is only one band."""
    (images, _, *whole), dtype, size = out[0], x[2], x[0][2:]
    lanes, out_steps, x_steps = simd.lanes_of(dtype), steps_of(out), steps_of(x)
    most = _BAND_BYTES // dtype.itemsize // depth if depth else None
    shape = band_height(window, tuple(whole), most), *whole[1:]
    shifts, phases, slots = zip(*map(_phases, *window[:3]), strict=True)
    lengths = [count + int(shift[-1]) for count, shift in zip(shape, shifts, strict=True)]
    pitches = [*lengths[:-1], rounded_up(lengths[-1], lanes)]
    extent = [len(some) * pitch for some, pitch in zip(phases, pitches, strict=True)]
    cell_steps = tables.row_major_steps(extent)
    # Rows then start on a vector's boundary, where stores are quickest.
    lead = (-window.before[-1] // window.stride[-1]) % lanes

    def moves_from(top: int) -> Array:
        before = window.before[0] - top * window.stride[0], *window.before[1:]
        runs = [
            [
                tables.run_inside(phase - before[n], stride, lengths[n], size[n], slot * pitches[n])
                for slot, phase in enumerate(phases[n].tolist())
            ]
            for n, stride in enumerate(window.stride)
        ]
        return tables.moves_of(runs, window.stride, x_steps[2:], cell_steps) + table([0, lead, 0])

    tops = [min(top, whole[0] - shape[0]) for top in range(0, whole[0], shape[0])]
    moves, ranges = tables.joined([moves_from(top) for top in tops])
    bands = table([(*rows, top * out_steps[2]) for rows, top in zip(ranges, tops, strict=True)])
    starts = [*map(range, shape[:-1]), spot_columns(shape[-1], lanes)]
    spots = np.stack([offsets(starts, cell_steps), offsets(starts, out_steps[2:])], axis=1)
    places = (
        slot * pitch + shift for slot, pitch, shift in zip(slots, pitches, shifts, strict=True)
    )
    taps = offsets(places, cell_steps) + lead
    planes = Planes(
        images, x_steps[0], x_steps[1], x_steps[-1] * window.stride[-1],
        out_steps[0], out_steps[1], shape[-1],
        prod(extent) + 2 * lanes, len(taps), len(spots),
    )  # fmt: skip
    return Staging(planes, bands, moves, spots, taps)


def _phases(kernel: int, stride: int, dilation: int) -> tuple[Array, Array, Array]:
    """How many cells each tap is ahead, the phases that taps read, and which of them each does."""
    shifts, phase_of_tap = np.divmod(np.arange(kernel) * dilation, stride)
    return shifts, *np.unique(phase_of_tap, return_inverse=True)


def spot_columns(width: int, lanes: int) -> Array:
    return np.minimum(np.arange(0, width, lanes), max(width - lanes, 0))


def spot_positions(out: Shape, lanes: int) -> Array:
    """Each lane's row-major place in the output; -1 if it overhangs, or an earlier spot has it."""
    columns = spot_columns(out[-1], lanes)[:, None] + np.arange(lanes)
    is_own = (np.arange(0, out[-1], lanes)[:, None] <= columns) & (columns < out[-1])
    places = np.arange(prod(out[:-1]))[:, None, None] * out[-1] + columns
    return np.where(is_own, places, -1).reshape(-1, lanes)


def each_item(
    staging: Staging, staged: Pointer, depth: Any, padding: float, groups: Value, *span: Value
) -> Iterator[tuple[Value, Value, Band]]:
    """Loops over a range of the bands of each group of each image, and pads `depth` planes."""
    images, (first, last) = staging.planes.images, span
    for item in simd.loop(first, last):
        within = item % (images * groups)
        with simd.when((item == first) | (within == 0)):
            fill(staged, depth * staging.planes.cells, padding)
        band = read_record(Band, staging.bands, item // (images * groups))
        yield within // groups, within % groups, band


@simd.outlined
def stage_plane(staged: Pointer, plane: Pointer, moves: Pointer, band: Band, step: Value) -> None:
    """Copies a band of a plane to its cells. The padding is left alone."""
    lanes = simd.lanes(staged)
    for constant in simd.cases(step, (1, 2, 0)):
        for index in simd.loop(band.first_move, band.last_move):
            move = read_record(Move, moves, index)
            row, cells = plane + move.source, staged + move.cell
            if not constant:
                for n in simd.loop(0, move.length):
                    cells[n] = row[n * step]
                continue
            for start, count in _row_vectors(move.length, lanes):
                values = _load_every(row + start * constant, constant, count)
                (cells + start).store(
                    values, None if count is None else simd.few_lanes(count, lanes)
                )


@simd.outlined
def unstage_plane(staged: Pointer, plane: Pointer, moves: Pointer, band: Band, step: Value) -> None:
    """The way back."""
    lanes = simd.lanes(staged)
    for constant in simd.cases(step, (1, 2, 0) if simd.HAS_MASKS else (1, 0)):
        for index in simd.loop(band.first_move, band.last_move):
            move = read_record(Move, moves, index)
            row, cells = plane + move.source, staged + move.cell
            if not constant:
                for n in simd.loop(0, move.length):
                    row[n * step] = cells[n]
                continue
            for start, count in _row_vectors(move.length, lanes):
                values, wide = (cells + start).load(lanes), constant * lanes
                mask = None if count is None else simd.few_lanes(constant * count, wide)
                if constant > 1:
                    values = simd.shuffle(values, values, [n // constant for n in range(wide)])
                    is_own = simd.iota(wide) % constant == 0
                    mask = is_own if mask is None else is_own & mask
                (row + start * constant).store(values, mask)


def _row_vectors(length: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """Where each vector starts and, if it needs a mask, how many elements are left from there."""
    if simd.HAS_MASKS:
        last = (length - 1) & -lanes
        for start in simd.loop(0, last, lanes):
            yield start, None
        yield last, length - last
        return
    for is_short in simd.either(length < lanes):
        for start in (simd.as_value(0),) if is_short else simd.loop(0, length, lanes):
            yield (start, length) if is_short else (simd.minimum(start, length - lanes), None)


def _load_every(source: Pointer, step: int, count: Value | None) -> Value:
    lanes = simd.lanes(source)

    def load(first: int) -> Value:
        mask = None if count is None else simd.first_lanes((count - 1) * step + 1 - first, lanes)
        return (source + first).load(lanes, mask)

    if step == 1:
        return load(0)
    # The second load starts one early, so that it ends on the last element that is wanted.
    picks = [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)]
    return simd.shuffle(load(0), load(lanes - 1), picks)


def spot_groups(spots: Pointer, count: Value, together: int) -> Iterator[list[Spot]]:
    """Loops over the spots, several at a time. The last is repeated to fill its group."""
    for first in simd.loop(0, count, together):
        yield [
            read_record(Spot, spots, simd.minimum(first + n, count - 1)) for n in range(together)
        ]


def row_masks(width: Value, lanes: int) -> Iterator[Value | None]:
    """Generates its body with the mask that keeps a spot within its row, and with none."""
    for is_masked in simd.masked_or_whole(width >= lanes):
        yield simd.first_lanes(width, lanes) if is_masked else None
