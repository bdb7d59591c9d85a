"""Plans for large copies of one dtype between two orders of its axes.

A tile here may span more than two axes, so that short ones still fill whole vectors.
"""

from collections.abc import Sequence
from math import gcd, prod

from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.tiling import shuffling
from nd4py.core.backends.cpu.tiling.axes import SHORT, Axis, unit_axis
from nd4py.core.backends.cpu.tiling.plans import STREAMED_FROM, Plan, Program, View
from nd4py.core.backends.cpu.tiling.shuffling import CACHED, Traffic

_TARGET, _SOURCE = 0, 1
# Elements. Smaller tiles spend their time on the walk, and larger ones leave the cache.
_TILE = 8192
# The columns of a transposed tile. Each is a stream through the source. Short ones come twice over.
_COLUMNS = 32
# A transposition of this many bytes outgrows the second cache, and so fetches its next tile.
_FETCHED_FROM = 1 << 20
# A group up to this size takes few shuffles. One that is up to 4 times as large beats small blocks.
_SMALL_GROUP = 8
# Runs are read in this many streams, or in as many as make this much of the target adjacent.
_STREAMS, _ADJACENT_BYTES = 8, 512
_LONG_RUN_BYTES = 16384  # A longer run is copied as fast without a plan of this kind.


def plan_reorder(axes: Sequence[Axis], dtype: DType) -> Plan | None:
    """`None` where there is nothing to rearrange, or one side has no adjacent elements."""
    first = [_adjacent(axes, side, 1) for side in (_TARGET, _SOURCE)]
    if first[0] is None or first[1] is None:
        return None
    group, along = _smallest_group(axes)
    if along and _size(group) <= _SMALL_GROUP:
        return _regrouping(axes, group, along, dtype)
    if first[0] is first[1]:
        return _in_runs(axes, first[0], dtype)
    rows, columns = _chains(axes, first[1], first[0])
    has_permutes = simd.VECTOR_BYTES == 64 and dtype.itemsize >= 4
    is_narrow = min(_size(rows), _size(columns)) < _SMALL_GROUP
    if along and has_permutes and is_narrow and _size(group) <= 4 * _SMALL_GROUP:
        return _regrouping(axes, group, along, dtype)
    return _transposing(axes, rows, columns, dtype)


def _size(axes: Sequence[Axis]) -> int:
    return prod(axis.size for axis in axes)


def _adjacent(axes: Sequence[Axis], side: int, step: int) -> Axis | None:
    return next((axis for axis in axes if axis.steps[side] == step), None)


def _without(axes: Sequence[Axis], inner: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis not in inner]


def _smallest_group(axes: Sequence[Axis]) -> tuple[list[Axis], Axis | None]:
    """A long axis, and the short ones that fill the gaps between its elements on both sides."""
    found: list[tuple[list[Axis], Axis | None]] = []
    for along in axes:
        if along.size < SHORT or not 0 < min(along.steps) <= max(along.steps) <= 4 * _SMALL_GROUP:
            continue
        sides = list(enumerate(along.steps))
        inside = [[axis for axis in axes if abs(axis.steps[i]) < width] for i, width in sides]
        if (inside[0] or inside[1]) and all(
            _size(inside[i]) == width
            and sorted(shuffling.offsets_of(inside[i], i)) == [*range(width)]
            for i, width in sides
        ):
            found.append((inside[0] + _without(inside[1], inside[0]), along))
    return min(found, key=lambda pair: _size(pair[0]), default=([], None))


def _chains(axes: Sequence[Axis], row: Axis, column: Axis) -> tuple[list[Axis], list[Axis]]:
    """Axes that are adjacent in the source, and others in the target. The shorter grows first."""
    chains = {_SOURCE: [row], _TARGET: [column]}
    growing = [_SOURCE, _TARGET]
    while growing:
        side = min(growing, key=lambda side: _size(chains[side]))
        free = _without(axes, chains[_SOURCE] + chains[_TARGET])
        following = _adjacent(free, side, _size(chains[side]))
        if following and _size(chains[side]) < 4 * SHORT:
            chains[side].insert(0, following)
        else:
            growing.remove(side)
    return chains[_SOURCE], chains[_TARGET]


def _views(program: Program, dtype: DType) -> tuple[View, View]:
    return program.operand(_TARGET, dtype), program.operand(_SOURCE, dtype)


def _fills_lines(size: int, dtype: DType) -> bool:
    """Whether a vector along an axis is a cache line, or two of AVX2's are."""
    least = CACHE_LINE // 2 if simd.VECTOR_BYTES == 32 and dtype.itemsize >= 4 else CACHE_LINE
    return shuffling.block_side(size, dtype) * dtype.itemsize >= least


def _traffic(axes: Sequence[Axis], adjacent: Sequence[Axis], dtype: DType, whole: bool) -> Traffic:
    """To be streamed, stores must be `whole` cache lines, and the `adjacent` axes made of those."""
    if _size(axes) * dtype.itemsize < STREAMED_FROM:
        return CACHED
    lengths = [_size(adjacent), *(axis.steps[_TARGET] for axis in _without(axes, adjacent))]
    streams = whole and all(length * dtype.itemsize % CACHE_LINE == 0 for length in lengths)
    return Traffic(streams, fetches_target=not streams, fetches_source=True)


def _regrouping(axes: Sequence[Axis], group: list[Axis], along: Axis, dtype: DType) -> Plan:
    columns = _TILE // _size(group) // SHORT * SHORT
    program = Program(_without(axes, group), unit_axis(2), along, 1, columns, _size(group))
    is_one_stream = along.steps[_TARGET] == _size(group) and _fills_lines(along.size, dtype)
    streams = is_one_stream and _size(axes) * dtype.itemsize >= STREAMED_FROM
    shuffling.add_regroup(program, *_views(program, dtype), group, along.steps, streams)
    return program.plan()


def _in_runs(axes: Sequence[Axis], run: Axis, dtype: DType) -> Plan | None:
    others = _without(axes, [run])
    if not others or run.size * dtype.itemsize > _LONG_RUN_BYTES:
        return None
    *others, column = others
    row = min(others, key=lambda axis: abs(axis.steps[_SOURCE]), default=unit_axis(2))
    area = 2 * _TILE // run.size
    columns = min(column.size, max(_STREAMS, _ADJACENT_BYTES // (run.size * dtype.itemsize)))
    as_read = sorted([*others, column], key=lambda axis: -abs(axis.steps[_SOURCE]))
    program = Program(as_read, row, column, area // columns, columns, run.size)
    shuffling.add_runs(
        program, *_views(program, dtype), run.size, _traffic(axes, [run], dtype, True)
    )
    return program.plan()


def _transposing(axes: Sequence[Axis], rows: list[Axis], columns: list[Axis], dtype: DType) -> Plan:
    traffic = _traffic(axes, columns, dtype, _fills_lines(_size(rows), dtype))
    has_many_streams = _size(columns) >= _COLUMNS
    if traffic == CACHED and has_many_streams and _size(axes) * dtype.itemsize >= _FETCHED_FROM:
        traffic = Traffic(fetches_target=True, fetches_source=True)
    width = _tile_length(columns, _COLUMNS * (2 if _size(rows) * _COLUMNS < _TILE else 1))
    height = _tile_length(rows, _TILE // (width * _size(columns[1:])))
    inner = rows[1:] + columns[1:]
    as_read = sorted(_without(axes, inner), key=lambda axis: -abs(axis.steps[_SOURCE]))
    program = Program(as_read, rows[0], columns[0], height, width, _size(inner))
    rows = [rows[0]._replace(size=height), *rows[1:]]
    columns = [columns[0]._replace(size=width), *columns[1:]]
    shuffling.add_transpose(program, *_views(program, dtype), rows, columns, traffic)
    return program.plan(0.1)


def _tile_length(chain: Sequence[Axis], elements: int) -> int:
    """How much of its outer axis gives a chain about this many elements, in whole blocks."""
    inner, size = _size(chain[1:]), chain[0].size
    grain = SHORT // gcd(SHORT, inner)
    count = max(1, size * inner // max(elements, SHORT))
    return min(size, -(-size // (count * grain)) * grain)
