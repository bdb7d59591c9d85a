"""Steps that rearrange a tile in registers. They move bits, and convert nothing."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.dtypes import UINT8
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.simd import Pointer, Value, loop
from nd4py.core.backends.cpu.tiling.axes import Axis
from nd4py.core.backends.cpu.tiling.plans import Program, View
from nd4py.core.backends.cpu.tiling.routines import Tile, address_of, routine

_MOST_LANES = 16  # A square of more vectors would not fit the registers.


def bits_of(dtype: DType) -> DType:
    """The integer that carries a dtype's bits unchanged."""
    return np.dtype(f"u{dtype.itemsize}")


def offsets_of(axes: Sequence[Axis], operand: int) -> list[int]:
    """Where each element that `axes` span lies in one operand, in row-major order."""
    offsets = [0]
    for axis in axes:
        offsets = [at + index * axis.steps[operand] for at in offsets for index in range(axis.size)]
    return offsets


def block_starts(size: Value, block: int) -> Iterator[Value]:
    """Starts of blocks that cover `size`, which is at least `block`. The last one overlaps."""
    for start in loop(0, size, block):
        yield simd.minimum(start, size - block)


def block_side(size: int, dtype: DType) -> int:
    """The most lanes that fit both a register and `size` elements."""
    return min(1 << size.bit_length() - 1, simd.VECTOR_BYTES // dtype.itemsize, _MOST_LANES)


class Traffic(NamedTuple):
    """What to do about memory that is not in the caches."""

    streams: bool = False
    """Whether whole cache lines are written past the caches."""
    fetches_target: bool = False
    fetches_source: bool = False
    """Whether to ask for the next tile's part, in the order of memory, during this one."""


CACHED = Traffic()


def add_transpose(
    program: Program,
    target: View,
    source: View,
    rows: Sequence[Axis],
    columns: Sequence[Axis],
    traffic: Traffic = CACHED,
    **timing: Any,
) -> None:
    """`rows` are adjacent in the source and `columns` in the target. The first of each is tiled."""
    dtype, tables = target.dtype, (offsets_of(rows, 0), offsets_of(columns, 1))
    height, width = map(len, tables)
    side = block_side(min(height, width), dtype)
    if any(offset * dtype.itemsize % CACHE_LINE for offset in tables[0]):
        side = min(side, CACHE_LINE // 2 // dtype.itemsize)  # Fewer stores span two lines.
    wanted = (
        _cache_lines(tables[0], width, dtype) if traffic.fetches_target else [],
        _cache_lines(tables[1], height, dtype) if traffic.fetches_source else [],
    )
    breadth = CACHE_LINE // dtype.itemsize if traffic.streams else side
    shares, fetches = _dealt(wanted, -(-height // side) * -(-width // breadth))
    factors = height // rows[0].size, width // columns[0].size
    numbers = [*factors, height, width, *tables[0], *tables[1], *fetches]
    code = _transpose(bits_of(dtype), side, breadth, traffic.streams, shares)
    program.add(
        code, target, source, target.upcoming(), source.upcoming(), numbers=numbers, **timing
    )


def _cache_lines(starts: Sequence[int], length: int, dtype: DType) -> list[int]:
    """An element in each cache line of these runs, in the order of memory."""
    step = CACHE_LINE // dtype.itemsize
    within = (*range(0, length, step), length - 1)
    return sorted({(start + at) // step * step for start in starts for at in within})


def _dealt(lists: Sequence[list[int]], hands: int) -> tuple[tuple[int, ...], list[int]]:
    """How many of each list a hand gets, and the hands end to end. Last entries may repeat."""
    shares = tuple(-(-len(entries) // hands) for entries in lists)
    return shares, [
        entries[min(hand * share + index, len(entries) - 1)]
        for hand in range(hands)
        for entries, share in zip(lists, shares, strict=True)
        for index in range(share)
    ]


@routine
def _transpose(
    tile: Tile, bits: DType, side: int, breadth: int, streams: bool, shares: tuple[int, int]
) -> None:
    """A block is `side` rows by `breadth` columns, in squares.

    Each asks for its `shares` of the cache lines of the next target and source.
    """
    target, source, *upcoming = (grid.start for grid in tile.grids(*[bits] * 4))
    rows, columns = tile.rows * tile.numbers[0], tile.columns * tile.numbers[1]
    row_offsets = tile.numbers + 4
    column_offsets = row_offsets + tile.numbers[2]
    fetches, fetched = column_offsets + tile.numbers[3], simd.Variable(0)
    fits = (rows >= side) & (columns >= breadth)
    for in_blocks in simd.either(fits):
        if not in_blocks:
            for row in loop(0, rows):
                for column in loop(0, columns):
                    target[row_offsets[row] + column] = source[column_offsets[column] + row]
            continue
        for row, column in _corners((rows, side), (columns, breadth), streams and not shares[1]):
            lines = [source + column_offsets[column + line] + row for line in range(breadth)]
            lefts = range(0, breadth, side)
            squares = [simd.transpose([at.load(side) for at in lines[n : n + side]]) for n in lefts]
            for index, start in enumerate(upcoming[:1] * shares[0] + upcoming[1:] * shares[1]):
                (start + fetches[fetched.value + index]).prefetch(2)
            fetched.value += sum(shares)
            for line in () if shares[1] else lines:  # They are too many for the hardware to follow.
                (line + 2 * CACHE_LINE // bits.itemsize).prefetch()
            places = [target + row_offsets[row + line] + column for line in range(side)]
            block = [vector for parts in zip(*squares, strict=True) for vector in parts]
            _write([place + left for place in places for left in lefts], block, streams)


def _corners(
    rows: tuple[Value, int], columns: tuple[Value, int], downward: bool
) -> Iterator[tuple[Value, Value]]:
    """Each pair is the tile's length and a block's."""
    for outer in block_starts(*(columns if downward else rows)):
        for inner in block_starts(*(rows if downward else columns)):
            yield (inner, outer) if downward else (outer, inner)


def _write(places: Sequence[Pointer], vectors: Sequence[Value], streams: bool) -> None:
    """To stream, the places must be whole vectors apart. Their alignment is tested here."""
    size = vectors[0].lanes * vectors[0].dtype.itemsize
    for aligned in simd.either(address_of(places[0]) & size - 1 == 0) if streams else [False]:
        for place, vector in zip(places, vectors, strict=True):
            (place.stream if aligned else place.store)(vector)


class _Side(NamedTuple):
    """How a group's elements lie in one array: in lines, each with `width` of them side by side."""

    width: int
    places: tuple[tuple[int, int], ...]
    """For each element, its line and its place there."""


def add_regroup(
    program: Program,
    target: View,
    source: View,
    group: Sequence[Axis],
    widths: tuple[int, ...],
    streams: bool = False,
    **timing: Any,
) -> None:
    """Moves a small `group` for each of the tile's columns, which are `widths` apart."""
    sides, starts = [], []
    for operand, width in enumerate(widths):
        inside = [axis for axis in group if abs(axis.steps[operand]) < width]
        within = offsets_of(
            [a if a in inside else a._replace(steps=(0, 0)) for a in group], operand
        )
        lines = [at - place for at, place in zip(offsets_of(group, operand), within, strict=True)]
        distinct = list(dict.fromkeys(lines))
        sides.append(_Side(width, tuple(zip(map(distinct.index, lines), within, strict=True))))
        starts += distinct
    code = _regroup(bits_of(target.dtype), *sides, streams)
    program.add(code, target, source, numbers=starts, **timing)


@routine
def _regroup(tile: Tile, bits: DType, into: _Side, of: _Side, streams: bool) -> None:
    target, source = (grid.start for grid in tile.grids(bits, bits))
    written, read = (1 + max(side.places)[0] for side in (into, of))
    targets = [target + tile.numbers[line] for line in range(written)]
    sources = [source + tile.numbers[written + line] for line in range(read)]
    origins = dict(zip(into.places, of.places, strict=True))
    widest = block_side(_MOST_LANES, bits)
    for fits in simd.either(tile.columns >= widest):
        lanes = widest if fits else 1
        for start in block_starts(tile.columns, lanes):
            whole = _joined([(line + start * of.width).load(lanes * of.width) for line in sources])
            for line, pointer in enumerate(targets):
                wanted = [origins[line, place] for place in range(into.width)]
                picks = [(i * lanes + at) * of.width + j for at in range(lanes) for i, j in wanted]
                first, moved = pointer + start * into.width, simd.shuffle(whole, whole, picks)
                vectors = simd.pieces(moved, lanes) if streams and fits else [moved]
                _write([first + n * lanes for n in range(len(vectors))], vectors, streams and fits)


def _joined(vectors: list[Value]) -> Value:
    """Vectors of one length end to end, repeated at the end up to a power of two of them."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [simd.shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
    return vectors[0]


def add_runs(program: Program, target: View, source: View, run: int, traffic: Traffic) -> None:
    """Moves `run` adjacent elements for each place in the tile."""
    size = run * target.dtype.itemsize
    width = min(1 << size.bit_length() - 1, simd.VECTOR_BYTES)
    code = _move_runs(bits_of(target.dtype), width, size <= 2 * width, traffic)
    program.add(code, target, source, target.upcoming(), source.upcoming(), numbers=[size])


@routine
def _move_runs(tile: Tile, bits: DType, width: int, short: bool, traffic: Traffic) -> None:
    grids, size, streams = tile.grids(*[bits] * 4), tile.numbers[0], traffic.streams
    for row in loop(0, tile.rows):
        for column in loop(0, tile.columns):
            into, read, *upcoming = (grid.at(row, column).view(UINT8) for grid in grids)
            for start in (0, size - width) if short and not streams else block_starts(size, width):
                for later in compress(upcoming, (traffic.fetches_target, traffic.fetches_source)):
                    (later + start).prefetch(2)
                _write([into + start], [(read + start).load(width)], streams)
