"""What every part of the suite format is built from.

The structs are the format's one definition: the loader reads their annotations, the JSON Schema
prints the text under each field, and the writer leaves out their defaults.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias, dataclass_transform

import msgspec
from msgspec import Meta, Struct

Number: TypeAlias = bool | int | float
Size: TypeAlias = Annotated[int, Meta(ge=0)]
Count: TypeAlias = Annotated[int, Meta(ge=1)]
Amount: TypeAlias = Annotated[float, Meta(ge=0)]
Seconds: TypeAlias = Annotated[float, Meta(gt=0)]

# The loader knows these by their marks, checks them, and stores one spelling.
DTypeName: TypeAlias = Annotated[str, "dtype"]
"""NumPy's name for the dtype."""
FormatName: TypeAlias = Annotated[str, "format"]
"""A block format's name, in lower case."""
OpName: TypeAlias = Annotated[str, "op"]
"""The op's own name, not a synonym."""
FilePath: TypeAlias = Annotated[str, "path"]
"""An absolute path."""
FolderPath: TypeAlias = Annotated[str, "folder"]
InputTemplate: TypeAlias = Annotated[str, "template"]
Reason: TypeAlias = Annotated[str, "reason"]
Function: TypeAlias = Annotated[str, "function"]
"""`/absolute/file.py:name` or `module:name`."""
Kernel: TypeAlias = Annotated[str, "kernel"]
"""A `Function`, or one in C, C++ or a shared library."""
CompilerFlags: TypeAlias = Annotated[str, "cflags"]
"""With absolute paths."""


@dataclass_transform(frozen_default=True)  # tells type checkers that subclasses are frozen too
class Spec(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """One mapping of a suite file. Cases share their parts, so none is ever changed in place.

    A subclass may define `problems`, for the rules that annotations cannot state.
    """

    def problems(self) -> list[tuple[str, str]]:
        """What is wrong with this mapping, as pairs of a key and a message."""
        return []

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> Self | None:
        """The mapping that a flag or a keyword spells, or `None` if it is not a valid one."""
        try:
            spec = msgspec.convert(keys, cls)
        except msgspec.ValidationError:
            return None
        is_known = all(key in cls.__struct_fields__ and keys[key] is not None for key in keys)
        return spec if is_known and not spec.problems() else None

    def given(self, *keys: str) -> list[str]:
        """Those of `keys` that are set."""
        return [key for key in keys if getattr(self, key) is not None]


class Margin(Spec):
    """How far a value may lie from the one wanted: `ulps`, or `rtol` and `atol`, or `eps`."""

    ulps: Size | None = None
    """Steps between neighbouring values of the output's dtype."""
    rtol: Amount | None = None
    """Passes if |got - wanted| <= atol + rtol * |wanted|."""
    atol: Amount | None = None
    """The absolute part of that rule. Whichever of the two is left out is 0."""
    eps: Amount | None = None
    """ND4J's rule: passes if |got - wanted| <= eps * max(1, |got|, |wanted|)."""

    def problems(self) -> list[tuple[str, str]]:
        keys = self.given("ulps", "eps", "rtol", "atol")
        if len(keys) == 1 or keys == ["rtol", "atol"]:
            infinite = [key for key in keys if getattr(self, key) == float("inf")]
            return [(key, "an infinite tolerance would pass anything") for key in infinite]
        return [(keys[-1] if keys else "", "write one of {ulps}, {rtol, atol}, {eps} or exact")]


class Allow(Spec):
    """Errors that a kernel declares. They add to its bound, and do not replace it."""

    ftz: bool = False
    """It flushes subnormal inputs, intermediates and results to zero."""
    ulps: Amount = 0
    """Steps between neighbouring values of the output's dtype."""
    rtol: Amount = 0
    """A share of the wanted value."""
    atol: Amount = 0
    """An absolute error."""
    overread: Annotated[int, Meta(ge=0, le=2**20)] = 0
    """Bytes that it may read past the end of an array. No result may depend on them."""

    def problems(self) -> list[tuple[str, str]]:
        infinite = [key for key in ("ulps", "rtol", "atol") if getattr(self, key) == float("inf")]
        return [(key, "an infinite allowance would pass anything") for key in infinite]


Tolerance: TypeAlias = Literal["exact"] | Margin


def pattern_problems(pattern: str) -> list[str]:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return [f"is not a regular expression ({error}); put \\ before brackets and other signs"]
    return []
