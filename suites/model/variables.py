"""The step that makes, converts, writes and reads variables."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from nd4py.suites.model.arrays import ArraySpec, Expectation
from nd4py.suites.model.spec import DTypeName, FilePath, Spec, pattern_problems

Int32: TypeAlias = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class Attributes(Spec, kw_only=True):
    """What a variable has beside its array."""

    name: str | None = None
    """Its name within a graph."""
    id: Int32 | None = None
    """The node that produces it."""
    index: Int32 | None = None
    """Which of that node's outputs it is."""
    kind: Literal["variable", "constant", "array", "placeholder"] | None = None
    """Trainable, constant, an op's output, or fed by the caller."""
    dtype: DTypeName | None = None
    """Its array's dtype, or without an array the declared one."""
    shape: tuple[Annotated[int, Meta(ge=-1, lt=2**63)], ...] | None = None
    """Its array's shape, or without an array the declared one, where -1 is an unknown size."""
    read_only: bool | None = None
    """Whether its array may not be replaced."""


class NewVariable(Attributes, kw_only=True):
    """A variable to make."""

    array: ArraySpec | str | None = None
    """Its array, if it has one."""

    def problems(self) -> list[tuple[str, str]]:
        declared = self.given("dtype", "shape") if self.array is not None else []
        return [(key, "is declared only without an array; move it there") for key in declared]


class VariableExpectation(Attributes, kw_only=True):
    """What must hold of a variable. Only the keys given are checked."""

    external: bool | None = None
    """Whether it was read from bytes."""
    has_array: bool | None = None
    """Whether it holds an array."""
    array: Expectation | None = None
    """What must hold of that array."""

    def problems(self) -> list[tuple[str, str]]:
        return [] if self.given(*self.__struct_fields__) else [("", "asserts nothing")]


class VariableStep(Spec, kw_only=True):
    """Makes a variable or takes an earlier one, then fills, checks, writes or drops it."""

    variable: str
    """The name under which later steps find it, and its array too."""
    new: NewVariable | None = None
    """Makes it from these parts."""
    clone: str | None = None
    """Makes it as a clone of this variable."""
    cast: str | None = None
    """Makes it by converting this variable to the dtype `to`."""
    to: DTypeName | None = None
    """The dtype for `cast`."""
    read: str | None = None
    """Reads it from the FlatVariable in this named uint8 array."""
    hex: str | None = None
    """Reads it from the FlatVariable in these bytes, written in hexadecimal."""
    file: FilePath | None = None
    """Reads it from this SameDiff graph, which has a variable of the same name."""
    fill: float | None = None
    """Writes this value into every element of its array, in place."""
    expect: VariableExpectation | None = None
    """What must then hold of it."""
    write: str | None = None
    """Writes it as a FlatVariable, into a uint8 array of this name."""
    drop: bool = False
    """Overwrites its array and forgets it, to show that nothing else depended on it."""
    raises: bool | str = False
    """The step must be refused: `true`, or a pattern for the message."""

    def problems(self) -> list[tuple[str, str]]:
        problems = []
        if len(sources := self.given("new", "clone", "cast", "read", "hex", "file")) > 1:
            problems.append((sources[1], f"cannot stand beside `{sources[0]}`; keep one"))
        if (self.cast is None) != (self.to is None):
            problems.append(("cast", "`cast` names a variable and `to` a dtype; give both"))
        try:
            bytes.fromhex(self.hex or "")
        except ValueError:
            problems.append(("hex", "must be pairs of hexadecimal digits"))
        if isinstance(self.raises, str):
            problems += [("raises", message) for message in pattern_problems(self.raises)]
        return problems

    @property
    def makes_variable(self) -> bool:
        return bool(self.given("new", "clone", "cast", "read", "hex", "file"))

    def arrays_used(self) -> list[tuple[str, ArraySpec | str]]:
        """The arrays and variables that the step needs, each with the key that asks for it."""
        used: dict[str, Any] = {
            "variable": None if self.makes_variable else self.variable,
            "new": self.new and self.new.array,
            "clone": self.clone,
            "cast": self.cast,
            "read": self.read,
            "expect": self.expect and self.expect.array,
        }
        return [(key, entry) for key, entry in used.items() if entry is not None]

    def arrays_saved(self) -> list[str]:
        return [self.variable] if self.write is None else [self.variable, self.write]
