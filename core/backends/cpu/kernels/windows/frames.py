"""Padded, channels-last copies of a few images or of a band of one, for matrix products to read.

The results are written channels-last too, and copied out. Both copies transpose where they must.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix, Panels, either_matrix, fill
from nd4py.core.backends.cpu.kernels.operands import rounded_up
from nd4py.core.backends.cpu.kernels.windows import tables
from nd4py.core.backends.cpu.kernels.windows.cuts import spans
from nd4py.core.backends.cpu.kernels.windows.tables import Move, offsets
from nd4py.core.backends.cpu.runtime.programs import read_record, steps_of, table
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.tiling.axes import Layout
from nd4py.core.backends.engine import Window
from nd4py.core.system import core_count


class Side(NamedTuple):
    """The input or the output: its steps, and the sizes of its buffer in elements."""

    image_step: Any
    channel_step: Any
    pixel_step: Any
    channels: Any
    pitch: Any
    """From one pixel of the buffer to the next."""
    size: Any
    """That of one image's frame."""


class Pieces(NamedTuple):
    """How a batch is cut into pieces: groups of images, and bands of each."""

    images: Any
    together: Any
    """The most images in one piece."""
    bands: Any


class Band(NamedTuple):
    """One band of an image: its moves in and out, and how many windows it has."""

    first_in: Any
    last_in: Any
    first_out: Any
    last_out: Any
    windows: Any


class Frames(NamedTuple):
    """The tables by which a kernel stages pieces and writes their results."""

    x: Any
    out: Any
    pieces: Any
    bands: Any
    moves: Any
    sources: Any
    """Where each window of a piece starts."""
    targets: Any
    """Where its results do."""
    taps: Any

    def read(self) -> "Frames":
        x, out = read_record(Side, self.x), read_record(Side, self.out)
        return self._replace(x=x, out=out, pieces=read_record(Pieces, self.pieces))


def frame(window: Window, out: Layout, x: Layout, most_windows: int, tile: int = 1) -> Frames:
    """A window gives a square of `tile` outputs on each side."""
    (images, _, *shape), lanes = out[0], simd.lanes_of(x[2])
    grid = [-(-size // tile) for size in shape]
    height = _band_height(grid[0], prod(grid) // most_windows, images)
    band = height, *grid[1:]
    together = min(max(most_windows // prod(grid), 1), images)
    sides, parts, cell_steps = [], [], []
    for layout, extent, before, stride in (
        (x, spans(window, band), window.before, window.stride[0]),
        (out, [count * tile for count in band], (0,) * len(band), tile),
    ):
        steps, channels = steps_of(layout), layout[0][1]
        steps = steps if layout[0][-1] > 1 else (*steps[:-1], 1)
        # With a pitch of a power of two, neighbouring pixels would compete for the same cache sets.
        pitch = rounded_up(channels, lanes) + lanes * (channels % 128 == 0)
        sides.append(Side(steps[0], steps[1], steps[-1], channels, pitch, prod(extent) * pitch))
        cell_steps.append([pitch * step for step in tables.row_major_steps(extent)])
        for top in range(0, grid[0], height):
            firsts = top * stride - before[0], *(-lead for lead in before[1:])
            runs = [
                [run]
                for run in map(tables.run_inside, firsts, [1] * len(band), extent, layout[0][2:])
            ]
            moves = tables.moves_of(runs, (1,) * len(band), steps[2:], cell_steps[-1])
            parts.append(_merged(moves, steps[-1], pitch))
    moves, ranges = tables.joined(parts)
    count = len(ranges) // 2
    windows = [min(height, grid[0] - n * height) * prod(grid[1:]) for n in range(count)]
    bands = table([(*ranges[n], *ranges[count + n], windows[n]) for n in range(count)])
    sources, targets = (
        offsets(map(range, (together, *band)), (side.size, *np.multiply(steps, apart)))
        for side, steps, apart in zip(
            sides, cell_steps, (window.stride, (tile,) * len(band)), strict=True
        )
    )
    taps = offsets(map(range, window.kernel), np.multiply(cell_steps[0], window.dilation))
    return Frames(
        sides[0], sides[1], Pieces(images, together, count), bands, moves, sources, targets, taps
    )


def _band_height(rows: int, bands: int, images: int) -> int:
    """With few images, there are bands enough for each core to get as many as the others."""
    cores = core_count()
    if bands and images % cores and images < 4 * cores:
        bands = rounded_up(bands, cores)
    return -(-rows // max(bands, 1))


def _merged(moves: Array, step: int, pitch: int) -> Array:
    """One move in place of rows that follow one another on both sides."""
    if len(moves) and (np.diff(moves[:, :2], axis=0) == moves[:-1, 2:] * (step, pitch)).all():
        return table([(*moves[0, :2], moves[:, 2].sum())])
    return moves


class Piece(NamedTuple):
    """One piece at run time: a band of some images."""

    image: Value
    images: Value
    band: Band

    @property
    def windows(self) -> Value:
        return self.images * self.band.windows


def each_piece(
    frames: Frames, staged: Pointer, x: Pointer, first: Any, last: Value
) -> Iterator[Piece]:
    """Loops over a range of the images of each band in turn, and stages them."""
    side, pieces = frames.x, frames.pieces
    rounds = (last - first + pieces.together - 1) // pieces.together
    together = (last - first + rounds - 1) // rounds
    for item in simd.loop(first, last, together):
        band = read_record(Band, frames.bands, item // pieces.images)
        piece = Piece(item % pieces.images, simd.minimum(together, last - item), band)
        with simd.when((item == first) | (piece.image == 0)):
            fill(staged, together * side.size, 0)
        for image, cells, length in _moves(frames, side, piece, x, staged, *band[:2]):
            Panels(*cells).take(image, length, side.channels)
        yield piece


def write_piece(
    frames: Frames, piece: Piece, out: Pointer, sums: Pointer, first: Value, last: Value
) -> None:
    """Copies a range of the channels out. `out` is dense along those or along its rows."""
    for image, cells, length in _moves(frames, frames.out, piece, out, sums, *piece.band[2:4]):
        image, cells = image.starting(0, first), cells.starting(0, first)
        flips = (image.column_step != 1) & (last - first > 1)
        target, source = (either_matrix(flips, one.transposed, one) for one in (image, cells))
        rows, columns = flips.pick(last - first, length), flips.pick(length, last - first)
        Panels(target.origin, target.row_step, 1).take(source, rows, columns)


def read_results(frames: Frames, piece: Piece, out: Pointer, sums: Pointer) -> None:
    """The reverse, for all the channels."""
    for image, cells, length in _moves(frames, frames.out, piece, out, sums, *piece.band[2:4]):
        Panels(*cells).take(image, length, frames.out.channels)


def _moves(
    frames: Frames, side: Side, piece: Piece, array: Pointer, buffer: Pointer, *span: Value
) -> Iterator[tuple[Matrix, Matrix, Value]]:
    """Runs of pixels by channels: in the array, in the buffer, and how many pixels there are."""
    for entry in simd.loop(0, piece.images):
        image, cells = array + (piece.image + entry) * side.image_step, buffer + entry * side.size
        for index in simd.loop(*span):
            move = read_record(Move, frames.moves, index)
            source = Matrix(image + move.source, side.pixel_step, side.channel_step)
            yield source, Matrix(cells + move.cell, side.pitch, 1), move.length


def shares_filters(frames: Frames) -> bool:
    """Whether threads should share the filters, because the pieces are too few."""
    cores, items = core_count(), frames.pieces.images * frames.pieces.bands
    return items % cores > 0 and items < 4 * cores


def spans_of(
    frames: Frames, filters: Value, grain: Value, first: Value, last: Value
) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
    """A thread's range of pieces and of filters. An item is `grain` filters, or with 0 a piece."""
    by_filters, items = grain > 0, frames.pieces.images * frames.pieces.bands
    some = first * grain, by_filters.pick(simd.minimum(last * grain, filters), filters)
    return (by_filters.pick(0, first), by_filters.pick(items, last)), some
