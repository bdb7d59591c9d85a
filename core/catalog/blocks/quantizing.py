"""Our quantiser, which follows from a format's fields alone and runs on the general engines.

Scales are chosen so that the codes span each group, from the coarsest scale to the finest. Each
weight then takes the code that is nearest under the scales as they are stored. Under a lone float
scale it does so before that is rounded, which gives ggml's bytes for q4_0 and q8_0.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM, MINIMUM, SUM
from nd4py.core.backends.steps import converted, folded, mapped, pour
from nd4py.core.blocks import BlockFormat, Field
from nd4py.core.catalog.elementwise.unary import clamp
from nd4py.core.declare import find_format

_LARGEST = float(np.finfo(np.float32).max)
_WITHIN = 1 - 2.0**-20  # A scale this near to a level is not rounded up past it.


def quantize(engine: Engine, out: Array, x: Array, format: str) -> None:
    if not x.size:
        return
    codec = find_format(format)
    finite = engine.empty(x.shape, dtypes.FLOAT32)
    engine.map(lambda x: clamp(x, -_LARGEST, _LARGEST) if x == x else 0.0, finite, x)
    weights, packer = finite.reshape(-1, codec.size), _Packer(engine, codec, x.size // codec.size)
    lowest, highest = codec.code.limits
    if codec.offsets:
        groups = _grouped(weights, max(field.count for field in codec.offsets))
        low, high = (folded(engine, fold, -1, groups) for fold in (MINIMUM, MAXIMUM))
        share, sign = lowest / (highest - lowest), float(codec.offset_sign)
        offset = packer.factors(codec.offsets, mapped(engine, _offset, low, high, share, sign))
        engine.map(lambda x, offset, sign: x - sign * offset, groups, groups, offset, sign)
    groups = _grouped(weights, max(field.count for field in codec.scales))
    wanted = _spanning_scales(engine, codec, groups)
    held = packer.factors(codec.scales, wanted)
    is_lone_float = [field.is_float for field in codec.scales] == [True] and not codec.offsets
    engine.map(_times_inverse, groups, groups, wanted if is_lone_float else held)
    packer.choose(codec.code, weights)
    pour(engine, out, packer.blocks())


def _spanning_scales(engine: Engine, format: BlockFormat, groups: Array) -> Array:
    lowest, highest = format.code.limits
    if lowest >= 0:
        peaks, end = folded(engine, MAXIMUM, -1, groups), highest
    elif -lowest > highest and format.code.width < 8 and _is_signed(format.scales):
        # The codes reach one step further below zero, and a scale of either sign can use that.
        places = engine.empty((*groups.shape[:-1], 1), dtypes.INT64)
        engine.arg_reduce(MAXIMUM, places, mapped(engine, _size, groups))
        peaks, end = engine.empty(places.shape, groups.dtype), lowest
        engine.gather(peaks, groups, places)
    else:
        peaks, end = folded(engine, MAXIMUM, -1, groups, term=_size), min(-lowest, highest)
    most = math.prod(field.limits[1] for field in format.scales)
    return mapped(engine, lambda x, end, most: clamp(x / end, -most, most), peaks, end, most)


def _times_inverse(x: float, scale: float) -> float:
    inverse = 1.0 / scale
    return x * inverse if abs(inverse) <= _LARGEST else _over(x, scale)


def _offset(low: float, high: float, share: float, sign: float) -> float:
    return sign * (low - share * high + share * low)


def _over(x: float, scale: float) -> float:
    return x / scale if scale != 0.0 else 0.0


def _grouped(array: Array, count: int) -> Array:
    return array.reshape(len(array), count, array.size // (len(array) * count))


def _is_signed(fields: Sequence[Field]) -> bool:
    return _coarse_to_fine(fields)[-1].limits[0] < 0


def _coarse_to_fine(fields: Sequence[Field]) -> list[Field]:
    return sorted(fields, key=lambda field: (field.count, not field.is_float))


class _Moves(NamedTuple):
    """Each byte of a block is the sum over an axis of `(patterns[source] << 8 >> shift) & mask`."""

    source: Array
    shift: Array
    mask: Array


@cache
def _columns(format: BlockFormat) -> tuple[dict[str, slice], _Moves]:
    """Where each field lies among a block's patterns, taken as bytes, and how those are packed."""
    columns, first = {}, 0
    masks: list[dict[tuple[int, int], int]] = [{} for _ in range(format.nbytes)]
    for name, field in format.fields.items():
        each = -(-field.width // 8)
        for (entry, bit), place in np.ndenumerate(field.places):
            move = first + entry * each + bit // 8, 8 + bit % 8 - place % 8
            masks[place // 8][move] = masks[place // 8].get(move, 0) | 1 << place % 8
        columns[name] = slice(first, first := first + field.count * each)
    moves = np.zeros((3, max(map(len, masks)), format.nbytes), np.uint32)
    for byte, of_byte in enumerate(masks):
        for index, (move, mask) in enumerate(of_byte.items()):
            moves[:, index, byte] = *move, mask
    return columns, _Moves(*moves)


class _Packer:
    """Rounds values to the patterns of each field, and then packs those into blocks."""

    def __init__(self, engine: Engine, format: BlockFormat, count: int) -> None:
        self._engine, (self._columns, self._moves) = engine, _columns(format)
        width = max(columns.stop for columns in self._columns.values())
        self._patterns = engine.empty((count, width), dtypes.UINT8)

    def factors(self, fields: Sequence[Field], wanted: Array) -> Array:
        """Chooses scales whose product is about `wanted`, and gives that product."""
        engine, ordered = self._engine, _coarse_to_fine(fields)
        if not _is_signed(fields):
            engine.map(lambda x: max(x, 0.0), wanted, wanted)
        product = engine.empty(wanted.shape, wanted.dtype)
        engine.copy(product, 1.0)
        for index, field in enumerate(ordered):
            left, so_far = (_grouped(one, field.count) for one in (wanted, product))
            values = mapped(engine, _over, left, so_far)
            if finer := ordered[index + 1 :]:
                reach = math.prod(one.limits[1] for one in finer)
                values = mapped(
                    engine, _over, folded(engine, MAXIMUM, -1, values, term=_size), reach
                )
            if finer and field.dtype is not None and field.is_float:
                # A subnormal scale that was rounded down would leave the finer ones short.
                half_step = float(dtypes.finfo(field.dtype).smallest_subnormal) / 2
                engine.map(lambda x, more: x + more, values, values, half_step)
            held = self._values(field, self.choose(field, values[..., 0]))
            engine.map(lambda a, b: a * b, so_far, so_far, held[..., None])
        return product

    def choose(self, field: Field, values: Array) -> Array:
        """Stores the patterns for `values`, and gives them.

        A coarse scale is rounded away from zero, since one that is too small clips the weights.
        """
        engine, home = self._engine, self._patterns[:, self._columns[field.name]]
        is_scale = field.kind == "scale"
        if field.dtype is not None and field.is_float:
            held = engine.empty(values.shape, field.dtype)
            engine.map(clamp, held, values, *field.limits)
            engine.copy(home, held.view(dtypes.UINT8))
            return held
        if field.table is None and not field.reserved:
            limits = *field.limits, float(field.zero)
            engine.map(_outward_pattern if is_scale else _nearest_pattern, home, values, *limits)
            return home
        levels, patterns = field.levels
        edges = (levels[1:] + levels[:-1]) / 2
        if is_scale:
            edges = np.where(edges > 0, levels[:-1], levels[1:]) / _WITHIN
        places = engine.empty((*values.shape, 1), dtypes.UINT8)
        edges = engine.asarray(dtypes.convert(edges, dtypes.FLOAT32))
        engine.reduce(SUM, places, values[..., None], edges, term=lambda x, edge: x > edge)
        engine.gather(home, engine.asarray(patterns), places[..., 0])
        return home

    def _values(self, field: Field, patterns: Array) -> Array:
        if field.is_float:
            return converted(self._engine, patterns, dtypes.FLOAT32)
        table = dtypes.convert(field.values(np.arange(2**field.width)), dtypes.FLOAT32)
        values = self._engine.empty(patterns.shape, dtypes.FLOAT32)
        self._engine.gather(values, self._engine.asarray(table), patterns)
        return values

    def blocks(self) -> Array:
        engine, count = self._engine, len(self._patterns)
        source, shift, mask = map(engine.asarray, self._moves)
        moved = engine.empty((count, *source.shape), dtypes.UINT8)
        engine.gather(moved.reshape(count, -1), self._patterns, source.reshape(-1))
        blocks = engine.empty((count, 1, source.shape[1]), dtypes.UINT8)
        engine.reduce(SUM, blocks, moved, shift, mask, term=lambda x, by, mask: x << 8 >> by & mask)
        return blocks


def _size(x: float) -> float:
    return abs(x)


def _nearest_pattern(x: float, lowest: float, highest: float, zero: float) -> float:
    """A tie goes to the pattern that is further from zero."""
    value = clamp(x, lowest, highest)
    if zero > 0.0:
        return math.floor(value + (zero + 0.5))
    whole = math.floor(abs(value))
    size = whole + 1.0 if abs(value) - whole >= 0.5 else whole
    return 256.0 - size if value < 0.0 and size > 0.0 else size


def _outward_pattern(x: float, lowest: float, highest: float, zero: float) -> float:
    return _nearest_pattern(math.copysign(math.ceil(abs(x) * _WITHIN), x), lowest, highest, zero)
