"""A block format, from whose fields its decoder, its kernels and its hazards all follow."""

import re
from collections.abc import Callable, Mapping, Sequence
from math import gcd, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.blocks.fields import Field
from nd4py.core.errors import OpError, require

Quantizer: TypeAlias = Callable[[Array], Mapping[str, Any]]

_PRODUCT = r"\w+(?:\*\w+)*"
_DISTINCT_SCALES = 4096  # Quantising costs far more than drawing codes does.


class Parts(NamedTuple):
    """Weights as `scale * code + offset`. Each is float64, `[..., block, group, weight or 1]`."""

    scale: Array
    code: Array
    offset: Array

    @property
    def weights(self) -> Array:
        return self.scale * self.code + self.offset


class BlockFormat:
    """How some weights are packed into a block of bytes. Blocks run along an array's last axis."""

    def __init__(
        self, name: str, fields: Sequence[Field], decode: str, quantize: Quantizer
    ) -> None:
        """`decode` is a product of the code and scales, plus or minus a product of other scales.

        `quantize` is the reference quantiser. From float32 weights `[blocks, size]` it gives each
        scale's values by name, which are then rounded. Codes that it leaves out are the nearest.
        """
        self.name, self.formula, self.quantizer = name.lower(), decode, quantize
        self.fields = {field.name: field for field in fields}
        codes = [field for field in fields if field.kind == "code"]
        self._need(len(codes) == 1, f"needs one field of codes, not {len(codes)}")
        self.code = codes[0]
        self.size = self.code.count
        """The weights of one block."""
        places = np.concatenate([field.places.ravel() for field in fields])
        self.nbytes = int(places.max()) // 8 + 1
        """The bytes of one block."""
        shared = np.flatnonzero(np.bincount(places) > 1) // 8
        self._need(not shared.size, f"uses a bit of byte {shared[:1].sum()} twice")
        for field in fields:
            self._need(self.size % field.count == 0, f"cannot share {field} among {self.size}")
        self.scales, self.offsets, self.offset_sign = self._parse(decode, fields)
        """The factors of the code, those of the offset, and -1 if that is subtracted."""
        self.group = gcd(*(self.size // field.count for field in (*self.scales, *self.offsets)))
        """This many adjacent weights share all their scales."""

    def _need(self, condition: object, what: str) -> None:
        require(condition, f"the block format {self.name} {what}")

    def _parse(
        self, formula: str, fields: Sequence[Field]
    ) -> tuple[tuple[Field, ...], tuple[Field, ...], int]:
        match = re.fullmatch(f"({_PRODUCT})(?:([+-])({_PRODUCT}))?", formula.replace(" ", ""))
        first, sign, second = match.groups("") if match else ("", "", "")
        scaled, added = (re.findall(r"\w+", term) for term in (first, second))
        has_all = sorted(scaled + added) == sorted(field.name for field in fields)
        self._need(
            has_all and self.code.name in scaled and len(scaled) > 1,
            "must decode as 'scale * code' or 'scale * code - minimum', with any number of "
            f"scales and each of {', '.join(self.fields)} once, not as {formula!r}",
        )
        scaled.remove(self.code.name)
        scales, offsets = (tuple(self.fields[name] for name in one) for one in (scaled, added))
        return scales, offsets, -1 if sign == "-" else 1

    def __repr__(self) -> str:
        return f"<{self.name}: {self.size} weights in {self.nbytes} bytes>"

    def packed_shape(self, shape: Shape, name: str = "x") -> Shape:
        """The shape of the bytes that hold weights of this shape."""
        return (*shape[:-1], self._count(shape, self.size, name, "weights") * self.nbytes)

    def decoded_shape(self, shape: Shape, name: str = "packed") -> Shape:
        """The shape of the weights in bytes of this shape."""
        return (*shape[:-1], self._count(shape, self.nbytes, name, "bytes") * self.size)

    def _count(self, shape: Shape, each: int, name: str, unit: str) -> int:
        require(shape, f"{name} must have an axis for its {self.name} blocks to run along")
        if shape[-1] % each:
            raise OpError(
                f"a row of {name} has {shape[-1]} {unit}, which is no whole number of "
                f"{self.name} blocks: each holds {self.size} weights in {self.nbytes} bytes"
            )
        return shape[-1] // each

    def blocks(self, packed: Array) -> Array:
        """A view of `packed` as `[..., block, byte]`."""
        count = self._count(packed.shape, self.nbytes, "packed", "bytes")
        return packed.reshape((*packed.shape[:-1], count, self.nbytes))

    def entry_for(self, field: Field, weight: int) -> int:
        """Which entry of `field` serves this weight of a row."""
        return weight % self.size * field.count // self.size

    def entries_in(self, byte: int) -> list[tuple[Field, int]]:
        """Each field and entry that has a bit in this byte of a row."""
        return [
            (field, int(entry))
            for field in self.fields.values()
            for entry in np.flatnonzero((field.places // 8 == byte % self.nbytes).any(axis=1))
        ]

    def is_valid(self, packed: Array) -> Array:
        """`[..., block]`: where no field holds an infinity, a NaN or a reserved pattern."""
        blocks = self.blocks(packed)
        valid = np.ones(blocks.shape[:-1], bool)
        for field in self.fields.values():
            if field.is_float or not field.is_valid(np.arange(2**field.width)).all():
                valid &= field.is_valid(field.read(blocks)).all(-1)
        return valid

    def by_group(self, entries: Array) -> Array:
        """A field's entries `[..., count]` as `[..., group, weight or 1]`."""
        groups, count = self.size // self.group, entries.shape[-1]
        if count > groups:
            return entries.reshape((*entries.shape[:-1], groups, self.group))
        return np.repeat(entries, groups // count, axis=-1)[..., None]

    def parts(self, packed: Array) -> Parts:
        blocks = self.blocks(packed)

        def product(*fields: Field) -> Any:
            return prod(self.by_group(field.values(field.read(blocks))) for field in fields)

        with np.errstate(invalid="ignore"):
            scale = product(*self.scales)
            offset = self.offset_sign * product(*self.offsets) if self.offsets else None
        return Parts(scale, product(self.code), np.zeros(scale.shape) if offset is None else offset)

    def decode(self, packed: Array) -> Array:
        """The weights, as float64."""
        scale, code, offset = self.parts(packed)
        with np.errstate(invalid="ignore"):
            code *= scale
            if self.offsets:
                code += offset
        return code.reshape(self.decoded_shape(packed.shape))

    def pack(self, patterns: Mapping[str, Any]) -> Array:
        """The bytes of patterns `[..., block, count]`, by field. The other fields' bits are 0."""
        *rows, count = np.broadcast_shapes(*(np.shape(one)[:-1] for one in patterns.values()))
        blocks = np.zeros((*rows, count, self.nbytes), np.uint8)
        for name, each in patterns.items():
            self.fields[name].write(blocks, each)
        return blocks.reshape((*rows, count * self.nbytes))

    def encode(self, x: Array) -> Array:
        """`x`, packed by the reference quantiser. Scales and codes saturate, and NaN is zero."""
        shape = self.packed_shape(x.shape)
        weights = np.nan_to_num(dtypes.convert(x, dtypes.FLOAT32)).reshape(-1, self.size)
        with np.errstate(all="ignore"):
            chosen = self.quantizer(weights)
            missing = [one.name for one in (*self.scales, *self.offsets) if one.name not in chosen]
            self._need(not missing, f"has a quantiser that gives no {', '.join(missing)}")
            patterns = {
                name: field.nearest(np.reshape(chosen[name], (len(weights), field.count)))
                for name, field in self.fields.items()
                if name in chosen
            }
            if self.code.name not in chosen:
                scale, code, offset = self.parts(self.pack(patterns))
                ideal = np.where(scale == 0, 0, (weights.reshape(code.shape) - offset) / scale)
                patterns[self.code.name] = self.code.nearest(ideal.reshape(weights.shape))
        return self.pack(patterns).reshape(shape)

    def random(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Valid bytes of this shape, with weights of order one, and any codes and inner scales."""
        count = prod(self.decoded_shape(shape)) // self.size
        weights = rng.standard_normal((min(count, _DISTINCT_SCALES), self.size), np.float32)
        some = self.encode(weights * 2 ** rng.uniform(-2, 1, (len(weights), 1)))
        blocks = some if count == len(some) else rng.choice(some, count)
        for field in (self.code, *self.scales[1:], *self.offsets[1:]):
            if field is self.code or field.is_integer:
                valid = np.flatnonzero(field.is_valid(np.arange(2**field.width))).astype(np.uint8)
                field.write(blocks, rng.choice(valid, (*blocks.shape[:-1], field.count)))
        return blocks.reshape(shape)
