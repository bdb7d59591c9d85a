"""Generates sweeps along the lines of a tile, so that an algorithm is written once for both ways.

A line runs *across* a row, with its elements in the lanes, or *down* the columns, with one line in
each lane. Either way the views' columns are adjacent.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.simd import Value, Variable, loop
from nd4py.core.backends.cpu.tiling.routines import Grid, Tile, address_of

Combine: TypeAlias = Callable[[Value, Value], Value]


@dataclass(frozen=True, eq=False)
class Place:
    """`lanes` adjacent elements of a row, or with no lanes one. A tail has those in `mask`."""

    row: Any
    column: Any
    lanes: int
    mask: Value | None = None
    streams: bool = False
    """Whether a store goes past the caches."""

    def load(self, grid: Grid) -> Value:
        return (grid.row(self.row) + self.column).load(self.lanes, self.mask)

    def store(self, grid: Grid, value: Value) -> None:
        if self.streams:
            (grid.row(self.row) + self.column).stream(value)
        else:
            (grid.row(self.row) + self.column).store(value.spread(self.lanes), self.mask)

    def moved(self, rows: int, columns: int) -> "Place":
        return Place(self.row + rows, self.column + columns, self.lanes)

    def in_buffer(self, row: int = 0) -> "Place":
        """Its columns in a buffer, unmasked, since a load must wait for a masked store."""
        return Place(row, self.column, self.lanes)

    def prefetch(self, grid: Grid) -> None:
        """Asks for its memory, which need not exist."""
        for lane in range(0, self.lanes, CACHE_LINE // grid.start.dtype.itemsize):
            (grid.row(self.row) + self.column + lane).prefetch(2)


def places_in_row(row: Any, length: Value, lanes: int, unroll: int) -> Iterator[Place]:
    """Covers a row with runs of `unroll` vectors, then single vectors, then a masked one."""
    done: Any = 0
    for width in dict.fromkeys((lanes * unroll, lanes)):
        stop = length & -max(width, 1)
        for column in loop(done, stop, max(width, 1)):
            yield Place(row, column, width)
        done = stop
    if lanes:
        with simd.when(done < length):
            yield Place(row, done, lanes, simd.iota(lanes) < length - done)


def places_in_streams(tile: Tile, lanes: int, unroll: int, streams: int) -> Iterator[list[Place]]:
    """Covers a tile in groups of the same columns. A group's rows lie far apart, as memory is
    fastest in a few long streams.
    """
    apart = tile.rows // streams
    spans = [(0, apart, streams), (apart * streams, tile.rows, 1)]
    for start, stop, count in spans if streams > 1 else spans[:1]:
        for row in loop(start, stop):
            for place in places_in_row(row, tile.columns, lanes, unroll):
                yield [replace(place, row=row + apart * line) for line in range(count)]


def streaming_places(row: Any, length: Value, grid: Grid) -> Iterator[Place]:
    """Covers a long row of `grid`, and writes its whole cache lines past the caches."""
    size = grid.start.dtype.itemsize
    per_line = CACHE_LINE // size
    start = (-address_of(grid.row(row)) & CACHE_LINE - 1) // size
    stop = start + (length - start & -per_line)
    for column in loop(start, stop, per_line):
        yield Place(row, column, per_line, streams=True)
    # Even a masked store must keep out of the lines that are streamed.
    for edge in loop(start - per_line, stop + 1, stop - start + per_line):
        lane = simd.iota(per_line)
        Place(row + 1, edge, 1).prefetch(grid)
        yield Place(row, edge, per_line, (lane >= -edge) & (lane < length - edge))


class Line(ABC):
    """A line of a tile that generated code sweeps: `Across` a row, or `Down` some columns."""

    length: Value
    widths: tuple[int, ...]
    """The lanes that its places may have, widest first."""
    summary: Place
    """Its place in a view that has one element for each line."""

    @abstractmethod
    def places(self) -> Iterator[Place]: ...

    @abstractmethod
    def following(self, place: Place) -> Place:
        """The same place in the next line."""

    @abstractmethod
    def shared(self, place: Place, grid: Grid) -> Value:
        """Reads a view that has one element for each position along the lines."""

    @abstractmethod
    def gathered(self, combine: Combine, parts: Sequence[Value]) -> Value:
        """The line's result, from a vector of partial ones for each of its `widths`."""

    def fold(self, combine: Combine, neutral: Value, term: Callable[[Place], Value]) -> Value:
        total = Total(self, combine, neutral)
        for place in self.places():
            total.add(place, term(place))
        return total.result()


class Total:
    """A fold along a line that is under way, in a vector for each of the line's widths."""

    def __init__(self, line: Line, combine: Combine, neutral: Value) -> None:
        self._line, self._combine, self._neutral = line, combine, neutral
        self.parts = {width: Variable(neutral.spread(width)) for width in line.widths}

    def add(self, place: Place, term: Value) -> None:
        part = self.parts[place.lanes]
        term = term if place.mask is None else place.mask.pick(term, self._neutral)
        part.value = self._combine(part.value, term)

    def vector(self) -> Value:
        """The result, still spread over the lanes of one vector."""
        return _in_one_vector(self._combine, [part.value for part in self.parts.values()])

    def result(self) -> Value:
        return self._line.gathered(self._combine, [part.value for part in self.parts.values()])


class Across(Line):
    """One row. What holds for the whole line is a scalar."""

    def __init__(
        self, tile: Tile, row: Value, lanes: int, unroll: int, length: Value | None = None
    ) -> None:
        self._row, self._lanes, self._unroll = row, lanes, unroll
        self.length = tile.columns if length is None else length
        self.widths = lanes * unroll, lanes
        self.summary = Place(0, row, 0)

    def places(self) -> Iterator[Place]:
        return places_in_row(self._row, self.length, self._lanes, self._unroll)

    def following(self, place: Place) -> Place:
        return place.moved(1, 0)

    def shared(self, place: Place, grid: Grid) -> Value:
        return (grid.start + place.column).load(place.lanes, place.mask)

    def gathered(self, combine: Combine, parts: Sequence[Value]) -> Value:
        total = _in_one_vector(combine, parts)
        return simd.fold_lanes(combine, total) if total.lanes else total


class Down(Line):
    """Some adjacent columns. What holds for a whole line is a vector."""

    def __init__(self, tile: Tile, top: Place) -> None:
        self.length, self.widths, self.summary = tile.rows, (top.lanes,), top

    def places(self) -> Iterator[Place]:
        for row in loop(0, self.length):
            yield Place(row, self.summary.column, self.summary.lanes, self.summary.mask)

    def following(self, place: Place) -> Place:
        return place.moved(0, place.lanes)

    def shared(self, place: Place, grid: Grid) -> Value:
        return grid.start[place.row]

    def gathered(self, combine: Combine, parts: Sequence[Value]) -> Value:
        return parts[0]


def lines(tile: Tile, across: bool, lanes: int, unroll: int = 4) -> Iterator[Line]:
    if across:
        for row in loop(0, tile.rows):
            yield Across(tile, row, lanes, unroll)
    else:
        for top in places_in_row(0, tile.columns, lanes, unroll):
            yield Down(tile, top)


def _in_one_vector(combine: Combine, parts: Sequence[Value]) -> Value:
    """Folds vectors of falling widths into one of the last."""
    total, *narrower = parts
    for other in narrower:
        while total.lanes > other.lanes:
            total = combine(*simd.pieces(total, total.lanes // 2))
        total = combine(total, other)
    return total


def fold_rows(combine: Combine, square: Grid, lanes: int) -> Value:
    """Lane `i` is the fold of row `i`. Together, rows take far fewer shuffles than one by one."""
    vectors = [square.row(row).load(lanes) for row in range(lanes)]
    while len(vectors) > 1:
        vectors = [
            combine(*(simd.shuffle(a, b, range(odd, 2 * lanes, 2)) for odd in (0, 1)))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def row_groups(tile: Tile, lanes: int) -> Iterator[tuple[Place, Value]]:
    """Up to `lanes` rows: their place in a view with an element for each row, and their number."""
    for top in loop(0, tile.rows, lanes):
        count = simd.minimum(tile.rows - top, lanes)
        yield Place(0, top, lanes, simd.few_lanes(count, lanes)), count
