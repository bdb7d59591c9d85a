"""How an op says which calls are valid, so that they can be generated and shrunk.

A domain is a function that asks a `Picker` for named sizes and choices, and returns the shapes of
the inputs. The same answers give the same call, so a failure shrinks by changing one answer and
is explained in that answer's name. A draw that the op then refuses is simply dropped.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare.args import REQUIRED
from nd4py.core.declare.record import Input, Op
from nd4py.core.errors import OpError

_Option = TypeVar("_Option")


@dataclass(frozen=True)
class Drawn:
    """One input as a domain describes it: its shape, and any limits on its values."""

    shape: Shape
    values: tuple[float, float] | None = None
    """The valid range, both ends included: that of an index, say."""
    make: Callable[[np.random.Generator], Array] | None = None
    """Builds values that have a structure: a permutation, a well-conditioned matrix."""
    dtype: DType | None = None
    hazards: tuple[str, ...] = ()
    """Names for what `make` builds in, for the list of what a hunt covered."""
    format: str | None = None
    """The block format, where the input holds the bytes of blocks."""
    name: str = ""
    """Set by `Picker.draw`: the input's name, numbered where there are several."""


class Picker(ABC):
    """Answers a domain's questions. In every list of options the first is the simplest."""

    largest_rank = 4
    """The highest rank to offer where a domain sets no limit."""
    portable = False
    """The calls are for someone else's kernel: offer only what NumPy and PyTorch accept too."""

    def __init__(self, op: Op, dtype: DType) -> None:
        self.op = op
        self.dtype = dtype
        self.args: dict[str, Any] = {}

    @abstractmethod
    def size(self, name: str, low: int = 0, high: int | None = None) -> int: ...

    @abstractmethod
    def choice(self, name: str, options: Sequence[_Option]) -> _Option: ...

    def sizes(self, names: str, low: int = 0, high: int | None = None) -> Shape:
        return tuple(self.size(name, low, high) for name in names.split())

    def shape(
        self,
        name: str,
        min_rank: int = 0,
        max_rank: int | None = None,
        low: int = 0,
        high: int | None = None,
    ) -> Shape:
        """A shape whose axes are named from the end, so their sizes survive a change of rank."""
        max_rank = max(min_rank, self.largest_rank) if max_rank is None else max_rank
        rank = self.choice(f"rank of {name}", range(min_rank, max_rank + 1))
        return tuple(self.size(f"{name}[{axis}]", low, high) for axis in range(-rank, 0))

    def broadcastable(self, name: str, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        dropped = self.choice(f"leading axes that {name} lacks", range(len(shape) + 1))
        return tuple(
            1 if self.choice(f"{name}[{axis}] is broadcast", (False, True)) else shape[axis]
            for axis in range(dropped - len(shape), 0)
        )

    def has(self, name: str) -> bool:
        """Whether the optional input `name` is given."""
        return self.choice(f"{name} is given", (False, True))

    def arg(self, name: str, options: Sequence[Any] | None = None) -> Any:
        """Settles one of the op's arguments: one of `options`, or of its declared samples."""
        if name not in self.args:
            declared = self.op.args[name]
            if options is None:
                default = [] if declared.default is REQUIRED else [declared.default]
                options = default + [value for value in declared.options() if value not in default]
            self.args[name] = self.choice(name, options)
        return self.args[name]

    def axis(self, rank: int, name: str = "axis") -> int:
        axis = self.arg(name, [-1, *range(rank), *range(-rank, -1)])
        if isinstance(axis, int) and not -max(rank, 1) <= axis < max(rank, 1):
            raise OpError(f"{name} is fixed at {axis}, which rank {rank} lacks")
        return axis

    def axes(self, rank: int, name: str = "axis") -> Any:
        pairs = [(first, second) for second in range(rank) for first in range(second)]
        mixed = [(-1, 0), tuple(range(rank))] if rank > 2 else []
        mixed += [(-2, -1), (rank - 1, 0)] if rank > 1 else []
        return self.arg(name, [None, *range(-1, -rank - 1, -1), *range(rank), *pairs, *mixed])

    def draw(self, domain: "Domain | None" = None) -> list[Drawn | None]:
        """The inputs of one call, flat, with `None` for one left out. `args` is then complete."""
        entries = (domain or self.op.domain or same_shapes)(self)
        for name in self.op.args:
            self.arg(name)
        drawn: list[Drawn | None] = []
        for (name, declared), entry in zip(self.op.inputs.items(), entries, strict=True):
            if isinstance(entry, list):
                drawn += [self._full(f"{name}{n}", declared, one) for n, one in enumerate(entry)]
            else:
                drawn.append(None if entry is None else self._full(name, declared, entry))
        return drawn

    def _full(self, name: str, declared: Input, entry: Drawn | Shape) -> Drawn:
        drawn = entry if isinstance(entry, Drawn) else Drawn(tuple(entry))
        follows = declared.role == "data" and self.dtype in declared.dtypes
        dtype = drawn.dtype or (self.dtype if follows else declared.dtypes[0])
        return replace(drawn, name=name, dtype=dtype, values=drawn.values or declared.values)


Domain: TypeAlias = Callable[[Picker], Sequence[Any]]
"""Returns one entry for each declared input: a shape, a `Drawn`, `None`, or a list of them."""


def same_shapes(pick: Picker) -> list[Any]:
    """Every input has the same shape, of any rank."""
    shape = pick.shape("x")
    return [
        [shape] * pick.size("inputs", 1, 4)
        if declared.arity == "many"
        else (shape if declared.arity == "one" or pick.has(name) else None)
        for name, declared in pick.op.inputs.items()
    ]


def broadcast_shapes(pick: Picker) -> list[Any]:
    """The inputs broadcast against one another."""
    shape = pick.shape("x")
    return [pick.broadcastable(name, shape) for name in pick.op.inputs]


def along_axis(pick: Picker) -> list[Any]:
    """Every input has the same shape, and `axis` is one of its axes."""
    shape = pick.shape("x", min_rank=1)
    pick.axis(len(shape))
    return [shape] * len(pick.op.inputs)


def over_axes(pick: Picker) -> list[Any]:
    """One input, and `axis` is any set of its axes."""
    shape = pick.shape("x")
    pick.axes(len(shape))
    return [shape]
