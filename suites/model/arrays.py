"""How a suite describes an array, and what it may expect of one."""

import sys
from typing import Any, Literal, TypeAlias

from nd4py.suites.model.spec import DTypeName, FilePath, FormatName, Number, Size, Spec, Tolerance

SOURCES = ("values", "fill", "arange", "random", "file", "copy", "initial")


class Arange(Spec):
    """Counts in logical row-major order: `start + step * position`."""

    start: int | float = 0
    """The first value."""
    step: int | float = 1
    """What each position adds."""
    over: tuple[int, ...] | None = None
    """Counts along these axes alone, and is constant along the others."""
    resume: bool = False
    """Goes on from where the previous input's count ended. Loading turns this into `start`."""

    def problems(self) -> list[tuple[str, str]]:
        return _finite(self, "start", "step")


class Range(Spec):
    """Uniform random values."""

    low: int | float
    """The smallest value."""
    high: int | float
    """The largest value."""
    step: int | float | None = None
    """Draws only the points of this grid, both ends included."""

    def problems(self) -> list[tuple[str, str]]:
        if infinite := _finite(self, "low", "high", "step"):
            return infinite
        if self.low > self.high:
            return [("low", f"must not be above `high`, which is {self.high}")]
        if self.step is not None and not 0 < self.step >= (self.high - self.low) / 2**62:
            return [("step", "must be more than 0, and give at most 2**62 points")]
        return []


class Span(Spec):
    """A slice of one axis, also written `start:stop` or `start:stop:step`."""

    start: int | None = None
    """The first position."""
    stop: int | None = None
    """The position after the last."""
    step: int | None = None
    """The distance between positions."""

    def problems(self) -> list[tuple[str, str]]:
        return [("step", "must not be 0")] if self.step == 0 else []


Index: TypeAlias = tuple[int | tuple[int, ...] | Span, ...]


def numpy_index(at: Index) -> tuple[Any, ...]:
    """`at` as NumPy spells it: a position, a list of them or a slice for each leading axis."""
    return tuple(
        slice(part.start, part.stop, part.step)
        if isinstance(part, Span)
        else (list(part) if isinstance(part, tuple) else part)
        for part in at
    )


class Padding(Spec):
    """Cells around the array in its buffer, counted along the logical axes."""

    lower: tuple[Size, ...] | None = None
    """Cells before the first element of each axis."""
    upper: tuple[Size, ...] | None = None
    """Cells after the last element of each axis."""


class Values(Spec, kw_only=True):
    """The ways to write values down. At most one is used."""

    values: tuple[Number, ...] | None = None
    """Flat or nested, in logical row-major order. Loading flattens them and sets `shape`."""
    fill: Number | None = None
    """One value for every element."""
    arange: Arange | None = None
    """Counts from `start` by `step`."""
    random: Literal["normal", "uniform"] | Range | None = None
    """Standard normal, uniform in [0, 1), or `{low, high}`."""


class Patch(Values, kw_only=True):
    """Other values for part of an array. `values` fill the part, or repeat along its rows."""

    at: Index
    """For each leading axis a position, a list of positions, or `start:stop`, as in NumPy."""


class FieldValues(Values, kw_only=True):
    """One field of every block, as `[..., block]` or `[..., block, entry]`."""

    patch: tuple[Patch, ...] = ()
    """Parts that get other values, in order."""


class ArraySpec(Values, kw_only=True):
    """An array. Without values an input holds zeros, and an output starts poisoned."""

    dtype: DTypeName | None = None
    """An input without one takes the case's, unless it is an index or a mask."""
    shape: tuple[Size, ...] | None = None
    """Logical sizes, whatever the storage. An output without one gets the op's."""
    file: FilePath | None = None
    """A .npy, .npz, .safetensors, .gguf or .fb file, relative to the suite."""
    name: str | None = None
    """Which array of that file."""
    bits: bool | None = None
    """The file's integers are the bit patterns of `dtype`, and not numbers to convert to it."""
    copy: str | None = None
    """The values that this named array has now."""
    initial: str | None = None
    """The values that this entry of `arrays` had before the first step."""
    tile: tuple[Size, ...] | None = None
    """Makes the values in this smaller shape, and repeats them along each axis to fill `shape`."""
    patch: tuple[Patch, ...] = ()
    """Parts that get other values, in order."""
    format: FormatName | None = None
    """Packs the values into rows of uint8, in this block format. `shape` counts the weights."""
    fields: dict[str, FieldValues] | None = None
    """Other values for fields of the packed blocks, such as their scales."""
    keep: bool = False
    """The values have a structure, as offsets do, so no sharper or fresher ones replace them."""
    order: Literal["c", "f"] | None = None
    """Row-major or column-major storage."""
    layout: Literal["bfyx", "yxfb", "fyxb", "byxf"] | None = None
    """The order of the four axes in memory, slowest first."""
    padding: Padding | None = None
    """Guarded cells around the array."""
    strides: tuple[int, ...] | None = None
    """Elements between neighbours along each axis. They may be negative or zero."""
    offset: Size | None = None
    """The position of the first element in its buffer."""
    shares: Size | None = None
    """The input in whose buffer it lies. An output is then that very array."""

    @property
    def sources(self) -> list[str]:
        """The keys that give this array values. A valid array has at most one."""
        return self.given(*SOURCES)


class Expectation(ArraySpec, kw_only=True):
    """What must hold of an array. Only the keys given are checked."""

    at: Index | None = None
    """Looks at this part alone: every other key then describes the part."""
    sum: float | None = None
    """The sum of the elements, taken in float64."""
    mean: float | None = None
    """The mean of the elements, taken in float64."""
    finite: bool = False
    """No element is NaN or infinite."""
    differs: bool = False
    """Turns the comparison of values round: some element must lie outside the tolerance."""
    tolerance: Tolerance | None = None
    """In place of the case's."""


def _finite(spec: Spec, *keys: str) -> list[tuple[str, str]]:
    huge = [key for key in spec.given(*keys) if not abs(getattr(spec, key)) <= sys.float_info.max]
    return [(key, "must be a finite number") for key in huge]
