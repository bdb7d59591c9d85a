"""The kinds of named argument. Each checks a value and knows some worth trying."""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from nd4py.core.arrays.dtypes import as_dtype
from nd4py.core.errors import OpError, suggestion


class _Required:
    def __repr__(self) -> str:
        return "required"


REQUIRED: Any = _Required()


@dataclass(frozen=True)
class Arg:
    """A named argument. `None` is accepted where it is the default."""

    kind: ClassVar[str] = "a value"

    default: Any = REQUIRED
    _: KW_ONLY
    samples: Sequence[Any] = ()
    """Values for `check` to try, unless the op's domain offers its own."""
    off: Sequence[Any] = ()
    """Other ways to write a default that turns something off, such as -1 or `None` for 0."""

    def is_off(self, value: Any) -> bool:
        return any(type(value) is type(one) and value == one for one in self.off)

    def read(self, value: Any) -> Any:
        """`convert`, which also takes the default, however it is written."""
        return self.default if value is self.default or self.is_off(value) else self.convert(value)

    def convert(self, value: Any) -> Any:
        """The value in its one canonical, hashable form. Raises `OpError` if it is not valid."""
        raise NotImplementedError

    def options(self) -> Sequence[Any]:
        return self.samples

    def describe(self) -> str:
        """What a valid value is, in words."""
        return self.kind


@dataclass(frozen=True)
class Int(Arg):
    """An integer, which is at least `low` if that is given."""

    kind = "an integer"
    low: int | None = None

    def convert(self, value: Any) -> int:
        return _integer(value, self.low)


@dataclass(frozen=True)
class Real(Arg):
    """A float, which is at least `low` if that is given."""

    kind = "a number"
    low: float | None = None

    def convert(self, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real | np.floating):
            raise OpError(f"must be a number, not {value!r}")
        if self.low is not None and not float(value) >= self.low:
            raise OpError(f"must be at least {self.low}, not {value}")
        return float(value)


@dataclass(frozen=True)
class Flag(Arg):
    """True or false."""

    kind = "true or false"
    default: Any = False

    def convert(self, value: Any) -> bool:
        if not isinstance(value, int | float | np.integer | np.bool_):
            raise OpError(f"must be true or false, not {value!r}")
        return bool(value)

    def options(self) -> Sequence[Any]:
        return (False, True)


@dataclass(frozen=True)
class Ints(Arg):
    """A tuple of integers. A single one is repeated to fill `length`."""

    length: int | None = None
    low: int | None = None
    words: tuple[str, ...] = ()
    """Words that may stand in its place, as "same" does for a padding."""

    def convert(self, value: Any) -> Any:
        if isinstance(value, str) and value.lower() in self.words:
            return value.lower()
        if isinstance(value, np.ndarray):
            value = value.tolist()
        values = value if isinstance(value, list | tuple) else [value] * (self.length or 1)
        if self.length is not None and len(values) != self.length:
            raise OpError(f"must have {self.length} entries, not {len(values)}")
        return tuple(_integer(entry, self.low) for entry in values)

    def describe(self) -> str:
        return " or ".join([f"{self.length or 'some'} integers", *map(repr, self.words)])


@dataclass(frozen=True)
class Reals(Arg):
    """A tuple of finite floats."""

    kind = "some numbers"

    def convert(self, value: Any) -> tuple[float, ...]:
        listed = value if isinstance(value, list | tuple) else np.ravel(value).tolist()
        values = tuple(map(Real().convert, listed))
        if not np.isfinite(values).all():
            raise OpError(f"must be finite, not {list(values)}")
        return values


@dataclass(frozen=True)
class Margins(Arg):
    """How much lies before and after each axis: a tuple of pairs, given nested or flat."""

    kind = "a (before, after) pair for each axis"

    def convert(self, value: Any) -> tuple[tuple[int, int], ...]:
        flat = [_integer(entry, low=0) for entry in np.ravel(np.array(value, dtype=object))]
        if len(flat) % 2:
            raise OpError(f"must hold a pair for each axis, not {len(flat)} numbers")
        return tuple(zip(flat[::2], flat[1::2], strict=True))


@dataclass(frozen=True)
class Number(Arg):
    """A number that keeps its kind, so that a large integer stays exact."""

    kind = "a number"

    def convert(self, value: Any) -> int | float:
        is_integer = isinstance(value, int | np.integer | np.bool_)
        return int(value) if is_integer else Real().convert(value)


@dataclass(frozen=True)
class AxisSet(Arg):
    """One axis, a tuple of them, or `None` for all."""

    kind = "an axis, several, or None for all"
    default: Any = None

    def convert(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(_integer(entry) for entry in value)
        return None if value is None else _integer(value)


@dataclass(frozen=True)
class Choice(Arg):
    """One of some words. ND4J's number for a word is its position in `among`."""

    among: tuple[str, ...] = ()

    def convert(self, value: Any) -> str:
        if isinstance(value, numbers.Real) and value in range(len(self.among)):
            return self.among[int(float(value))]
        if isinstance(value, str) and value.lower() in self.among:
            return value.lower()
        fix = suggestion(str(value), self.among)
        raise OpError(f"must be one of {', '.join(self.among)}, not {value!r}{fix}")

    def options(self) -> Sequence[Any]:
        return self.samples or self.among

    def describe(self) -> str:
        return " | ".join(self.among)


@dataclass(frozen=True)
class Dtype(Arg):
    """A dtype, held as its NumPy name so that it can be saved."""

    kind = "a dtype"

    def convert(self, value: Any) -> str:
        return as_dtype(int(value) if isinstance(value, float) else value).name


def _integer(value: Any, low: int | None = None) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise OpError(f"must be an integer, not {value!r}")
    if low is not None and value < low:
        raise OpError(f"must be at least {low}, not {value}")
    if not -(2**63) <= value < 2**63:
        raise OpError(f"must fit 64 bits, and {value} does not")
    return int(value)
