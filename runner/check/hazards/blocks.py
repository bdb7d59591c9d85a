"""The blocks that break kernels: packed ones, and floats that a kernel quantises by block.

Each hazard follows from the format's fields, and every pattern that it writes is valid.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat, Field
from nd4py.core.declare import Drawn
from nd4py.runner.check.hazards.canvas import Canvas
from nd4py.runner.check.hazards.painting import confine
from nd4py.runner.check.hazards.sizes import boundaries
from nd4py.runner.check.hazards.values import ONES, ORDINARY, SUMMABLE, Hazard

LOWEST_CODES, LARGEST_CODES = "the lowest codes", "the largest codes"
CONSTANT_BLOCKS = "constant blocks"
LONE_BLOCK = "one block in each row"

_SUBNORMAL_LEVELS = 7  # Of a scale in a table: as many as E4M3 has.
_DISTINCT_BLOCKS = 512  # Quantising more would take longer than judging the call.
_LEAST_GROUP = 16  # No format has a scale for fewer weights.


@dataclass(frozen=True)
class Blocks:
    """Ordinary blocks `[row, block, byte]`, which a hazard rewrites field by field."""

    format: BlockFormat
    data: Array
    rng: np.random.Generator

    @property
    def scales(self) -> list[Field]:
        return [*self.format.scales, *self.format.offsets]

    @property
    def outer(self) -> list[Field]:
        """The scales that are floats of some kind, and so set the magnitude."""
        return [field for field in self.scales if field.is_float or field.table]

    @property
    def inner(self) -> list[Field]:
        """The scales that are integers."""
        return [field for field in self.scales if field not in self.outer]

    def draw(self, fields: Iterable[Field], patterns: Callable[[Field], Any]) -> None:
        """Gives each entry any one of its field's `patterns`."""
        for field in fields:
            field.write(self.data, self.rng.choice(patterns(field), self._shape(field)))

    def draw_by_row(self, fields: Iterable[Field], patterns: Callable[[Field], Any]) -> None:
        """Likewise, but one for each row, so that no block drowns another in a sum."""
        for field in fields:
            field.write(self.data, self.rng.choice(patterns(field), (len(self.data), 1, 1)))

    def change(self, fields: Iterable[Field], how: Callable[[Array], Any], share: float) -> None:
        for field in fields:
            old = field.read(self.data)
            is_hit = self.rng.random(old.shape) < share
            field.write(self.data, np.where(is_hit, field.nearest(how(field.values(old))), old))

    def _shape(self, field: Field) -> tuple[int, ...]:
        return (*self.data.shape[:-1], field.count)


BlockHazard: TypeAlias = Callable[[Blocks], None]


def _nearest(*values: float) -> Callable[[Field], Array]:
    return lambda field: field.nearest(values)


@cache
def _positive(field: Field) -> Array:
    """The valid patterns above zero, rising. Of a float32 they are a sample."""
    if field.is_float:
        return np.arange(1, field.landmarks["largest"] + 1, max(2 ** (field.width - 16) - 1, 1))
    values, patterns = field.levels
    return patterns[values > 0]


def _subnormal(field: Field) -> Array:
    patterns = _positive(field)
    if field.dtype is None:
        return patterns[:_SUBNORMAL_LEVELS]
    return patterns[field.values(patterns) < float(dtypes.finfo(field.dtype).tiny)]


def _widest(field: Field) -> Array:
    ends = field.nearest([-np.inf, np.inf])
    return ends[[np.argmax(abs(field.values(ends)))]]


def _whole_numbers(*codes: float) -> BlockHazard:
    def hazard(blocks: Blocks) -> None:
        blocks.draw(blocks.format.scales, _nearest(1))
        blocks.draw(blocks.format.offsets, _nearest(0))
        # An unsigned code has no -1, and a zero in its place would hide a lost term.
        signed = "lowest" in blocks.format.code.landmarks
        blocks.draw([blocks.format.code], _nearest(*(codes if signed else map(abs, codes))))

    return hazard


def _codes_at(end: float) -> BlockHazard:
    """With the widest sub-scales too, as kernels add up their products in narrow integers."""

    def hazard(blocks: Blocks) -> None:
        blocks.draw([blocks.format.code], _nearest(end))
        blocks.draw(blocks.inner, _widest)

    return hazard


def _lone_block(blocks: Blocks) -> None:
    rows, count, _ = blocks.data.shape
    kept = np.resize(boundaries(count), rows)[:, None] == np.arange(count)
    ordinary = blocks.data[kept]
    blocks.draw([blocks.format.code, *blocks.format.offsets], _nearest(0))
    blocks.data[kept] = ordinary


_EXTREMES = _nearest(-np.inf, np.inf)
_PACKED: dict[str, BlockHazard] = {
    ORDINARY: lambda b: None,
    "negative scales": lambda b: b.change(b.outer, lambda scale: -abs(scale), 0.8),
    "extreme codes": lambda b: b.draw([b.format.code], _EXTREMES),
    "subnormal scales": lambda b: b.draw_by_row(b.outer, _subnormal),
    "zero scales": lambda b: b.change(b.scales, lambda scale: 0 * scale, 0.4),
    "the largest scales": lambda b: b.draw(b.outer, _nearest(np.inf)),
    "the lowest scales": lambda b: b.draw(b.outer, _nearest(-np.inf)),
    "the smallest scales": lambda b: b.draw(b.outer, lambda field: _positive(field)[:1]),
    LOWEST_CODES: _codes_at(-np.inf),
    LARGEST_CODES: _codes_at(np.inf),
    "extreme sub-scales": lambda b: b.draw(b.inner, _nearest(-np.inf, -1, 0, 1, np.inf)),
    "rows of any scale": lambda b: b.draw_by_row(b.outer, _positive),
    "blocks of any scale": lambda b: b.draw(b.outer, _positive),
    LONE_BLOCK: _lone_block,
    "every field zero": lambda b: b.draw(b.format.fields.values(), _nearest(0)),
    SUMMABLE: _whole_numbers(-3, -2, -1, 1, 2, 3),
    ONES: _whole_numbers(1),
}


def _groups_apart(canvas: Canvas) -> Array:
    sizes = 10 ** canvas.rng.uniform(-2, 1, (canvas.rows, -(-canvas.length // _LEAST_GROUP)))
    return canvas.normal() * sizes.repeat(_LEAST_GROUP, -1)[:, : canvas.length]


def _opposite_peaks(canvas: Canvas) -> Array:
    peak = canvas.cell("boundary")
    return np.where(peak, 4, np.where(np.roll(peak, 5, -1), -4, canvas.uniform(-3, 3)))


# Here each row of the canvas is one block.
FLOAT_HAZARDS: dict[str, Hazard] = {
    "all-zero blocks": lambda c: c.normal() * ~c.some_rows(),
    "an outlier in each block": lambda c: c.normal() + c.cell("boundary") * c.per_row([-900, 40]),
    "one value in each block": lambda c: c.cell("boundary") * c.per_row([-3.3, 0.1, 1]),
    CONSTANT_BLOCKS: lambda c: np.ones(c.shape) * c.per_row([-3.3, -1, 0.1, 1]),
    "blocks of one sign": lambda c: c.uniform(0.5, 4) * c.per_row([-1, 1]),
    "opposite peaks in each block": _opposite_peaks,
    "blocks of different scales": lambda c: c.normal() * c.per_row([1e-3, 1, 1e3]),
    "groups of different scales": _groups_apart,
    "blocks that need a subnormal scale": lambda c: c.normal() * c.per_row([1e-3, 1e-4, 1e-5]),
}


@cache
def packed_hazards(format: BlockFormat) -> dict[str, BlockHazard]:
    """Those that the format's fields can carry."""
    blank = Blocks(format, np.empty(0), np.random.default_rng(0))
    is_signed = any("lowest" in field.landmarks for field in blank.outer)
    needs = {
        "negative scales": is_signed,
        "the lowest scales": is_signed,
        "zero scales": any("zero" in field.landmarks for field in blank.scales),
        "extreme sub-scales": bool(blank.inner),
    }
    return {name: hazard for name, hazard in _PACKED.items() if needs.get(name, True)}


def paint_blocks(hazard: str, drawn: Drawn, format: BlockFormat, rng: np.random.Generator) -> Array:
    """The input `drawn`, which is packed or else is floats, with `hazard` in its blocks."""
    if drawn.format is None:
        dtype = np.dtype(drawn.dtype)
        canvas = Canvas(rng, prod(drawn.shape) // format.size, format.size, dtype)
        values = dtypes.convert(FLOAT_HAZARDS[hazard](canvas), dtype)
        return confine(values, drawn, rng).reshape(drawn.shape)
    count = prod(drawn.shape) // format.nbytes
    data = format.random((min(count, _DISTINCT_BLOCKS), format.nbytes), rng)
    if count > len(data):
        data = data[rng.integers(len(data), size=count)]
    if count:
        blocks = data.reshape(-1, drawn.shape[-1] // format.nbytes, format.nbytes)
        _PACKED[hazard](Blocks(format, blocks, rng))
    return data.reshape(drawn.shape)
