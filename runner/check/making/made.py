"""What passes between a hunt and the worker that runs its maker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nd4py.core.arrays.types import Array, Shape
from nd4py.runner.errors import CaseError
from nd4py.runner.settings import Settings
from nd4py.suites.model.address import Address
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case

GET_INPUTS = "get_inputs"


class Rejected(CaseError):
    """Raised where the sizes and choices make no valid call."""


class MakerError(CaseError):
    """Raised where a maker gives no calls, whatever the sizes."""


@dataclass(frozen=True)
class Order:
    """A maker, and the case whose calls it builds."""

    case: Case
    settings: Settings
    address: str
    is_problem: bool = False
    """It is the `get_inputs` of a problem file, whose sizes are written in that file."""
    adds_gradient: bool = False
    """The kernel is a backward one, and the maker builds only the forward call."""

    @property
    def name(self) -> str:
        return f"the maker {Address.parse(self.address).short}"


@dataclass(frozen=True)
class Parameters:
    """What a maker can be asked for."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    """Each as it is in the example."""
    choices: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """An option that is no plain value stands here as its name."""
    dtypes: tuple[str, ...] = ()
    """Those that the default of `dtype` names."""
    takes_dtype: bool = False
    has_dry_run: bool = False
    """Sizes can be tried on the meta device, where they cost nothing."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Extent:
    """How large a call is."""

    elements: tuple[int, ...]
    """Of each array."""
    largest: int = 0
    """The elements of the largest intermediate result, where that is known."""


@dataclass(frozen=True)
class Made:
    """One call that a maker has built."""

    arrays: Mapping[str, Array]
    """In C order, by the parameter that gets each."""
    kept: frozenset[str]
    """The arrays that no hazard of values may touch."""
    strides: Mapping[str, Shape]
    """In elements, of the arrays that were made in another order."""
    args: Mapping[str, Any]
    bind: Mapping[str, str]

    @property
    def extent(self) -> Extent:
        return Extent(tuple(array.size for array in self.arrays.values()))

    def as_case(self, case: Case) -> Case:
        """The call as a case. Its `values` stay arrays, as the runner needs no more."""
        inputs = tuple(
            ArraySpec(
                dtype=array.dtype.name,
                shape=array.shape,
                values=array.ravel(),  # type: ignore[arg-type]
                keep=name in self.kept,
                **strided(array.shape, self.strides.get(name)),
            )
            for name, array in self.arrays.items()
        )
        args = {**self.args, **(case.args or {})}
        return replace(case, inputs=inputs, args=args, bind={**self.bind, **case.bind})


def strided(shape: Shape, strides: Shape | None) -> dict[str, Any]:
    """The keys of a suite's array that store it so."""
    if strides is None:
        return {}
    behind = sum((1 - size) * min(step, 0) for size, step in zip(shape, strides, strict=True))
    return {"strides": strides, "offset": behind or None}
