"""What a source is asked for, and what it tells of each call that a model makes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nd4py.core.arrays.layouts import laid_out
from nd4py.core.arrays.types import Array, DType, Shape


@dataclass(frozen=True)
class Request:
    source: Path
    suite: Path
    value_bytes: int = 0
    """The cap on the real values that are kept. 0 keeps none."""
    modules: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    force: bool = False


class Operand(NamedTuple):
    """One input of a call."""

    dtype: DType
    shape: Shape
    read: Callable[[], Array]
    """Gives its values. It is seldom called, and only while the tally is told of the call."""
    strides: Shape | None = None
    """In elements. `None` is C order."""
    constant: Hashable = None
    """For a model's weight: equal wherever these very values appear, which are then saved once."""
    exact: bool = False
    """No other values would do, so they are written out, and they tell one call from another."""

    @classmethod
    def of(cls, array: Array, constant: Hashable = None, exact: bool = False) -> Self:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(array.dtype, array.shape, lambda: array, strides, constant, exact)

    @property
    def unusual_strides(self) -> Shape | None:
        """The strides, unless they are C order's. That of an axis of one element says nothing."""
        if self.strides is None or 0 in self.shape:
            return None
        steps = zip(self.shape, self.strides, laid_out(self.shape).strides, strict=True)
        return self.strides if any(size > 1 and own != due for size, own, due in steps) else None

    def peak(self) -> float:
        """The largest finite magnitude."""
        values = self.read()
        sizes = np.abs(values.astype(np.float32) if values.itemsize < 4 else values)
        if np.isfinite(peak := sizes.max(initial=0)):
            return float(peak)
        return float(sizes.max(initial=0, where=np.isfinite(sizes)))


class Recorded(NamedTuple):
    """A call that a case can repeat."""

    op: str | None
    """`None` for a case that has `like` among its `keys`."""
    inputs: Sequence[Operand | None]
    """`None` holds the place of an optional input that has others after it."""
    args: Mapping[str, Any] | None = None
    """`None` asks for ND4J's convention."""
    keys: Mapping[str, Any] = {}
    """Other keys of the case, as a suite writes them, such as `iargs`."""
    results: Sequence[tuple[DType, Shape]] = ()
    """Those that the model got, where they are known. A call that would give others is unmapped."""
    flops: float | None = None
    """Without it, the op's own count."""


class Unmapped(NamedTuple):
    """A call that no case can repeat."""

    op: str
    """As the model's library names it."""
    flops: float
    """An estimate, where nothing better is known: one for each element of the largest array."""
    reason: str = ""
    """Why, if it is not simply that we lack the op."""


@dataclass
class Counted:
    """All the calls that are alike, once the recording has ended."""

    case: dict[str, Any] | Unmapped
    """The keys of a case. Each input is a mapping too."""
    flops: float
    """Of one call."""
    places: dict[str, int] = field(default_factory=dict)
    """How often each module or node made it."""
    files: Sequence[str | None] = ()
    """For each input, where its real values lie."""

    @property
    def subject(self) -> str:
        """The op, or the class of the module."""
        if isinstance(self.case, Unmapped):
            return self.case.op
        return self.case.get("op") or self.case["like"].rpartition(":")[2]

    @property
    def weight(self) -> int:
        return sum(self.places.values())
