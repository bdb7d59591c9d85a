"""The record that declares an op. Validation, `check`, `bench` and the docs all read it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType, Shape
from nd4py.core.declare import promotion
from nd4py.core.declare.args import Arg

if TYPE_CHECKING:
    from nd4py.core.declare.domain import Domain, Drawn
    from nd4py.core.declare.positional import Positional


@dataclass(frozen=True)
class Input:
    """One input. The first of `dtypes` is the one that an index or a mask gets by default."""

    dtypes: tuple[DType, ...]
    role: Literal["data", "index", "mask", "own"] = "data"
    """Data inputs are promoted to one dtype. The others keep theirs."""
    arity: Literal["one", "optional", "many"] = "one"
    values: tuple[float, float] | None = None
    """The range on which the op is defined, where that is not every number."""
    is_packed: bool = False
    """Whether it holds the bytes of blocks, in the format that the op's `format` names."""
    draw: Callable[..., Drawn] | None = None
    """Its values where a user gives only shapes, as `draw(pick, shape, first_inputs_shape)`."""

    @property
    def optional(self) -> Input:
        """This input, reaching the op as `None` where it is not given."""
        return replace(self, arity="optional")

    @property
    def many(self) -> Input:
        """One or more of this input, reaching the op as a list."""
        return replace(self, arity="many")

    def within(self, low: float, high: float) -> Input:
        return replace(self, values=(low, high))

    def drawn_by(self, draw: Callable[..., Drawn]) -> Input:
        return replace(self, draw=draw)


FLOAT = Input(dtypes.FLOATS)
INTEGER = Input(dtypes.INTEGERS)
NUMBER = Input(dtypes.NUMBERS)
ANY = Input(dtypes.ALL)
STORED = Input(dtypes.STORABLE)
"""For an op that only moves its data, and so takes the float8 dtypes too."""
INDEX = Input(tuple(dict.fromkeys((dtypes.INT64, *dtypes.INTEGERS))), "index")
MASK = Input((dtypes.BOOL,), "mask")
PACKED = Input((dtypes.UINT8,), "own", is_packed=True)


class Like(NamedTuple):
    """The shape and dtype that one output of a call will have.

    Where the shape depends on the values it is a function, called only if it is needed. The kernel
    then gets `None` for that output, makes it, and returns all its outputs.
    """

    shape: Shape | Callable[[], Shape]
    dtype: DType
    order: Literal["C", "F"] = "C"
    other_dtypes: tuple[DType, ...] = ()
    """What other libraries give instead. A kernel that is not ours may give any of them."""
    format: str | None = None
    """The block format, where the output holds the bytes of blocks."""

    @classmethod
    def any_of(cls, shape: Shape | Callable[[], Shape], choices: tuple[DType, ...]) -> Like:
        """An output in the first of these dtypes from our kernels, and any of them from others."""
        return cls(shape, choices[0], other_dtypes=choices[1:])

    @classmethod
    def indices(
        cls, shape: Shape | Callable[[], Shape], asked: Any = None, usual: DType = dtypes.INT64
    ) -> Like:
        """An output of positions or counts, in any index dtype unless an unusual one is `asked`."""
        dtype = usual if asked is None else np.dtype(asked)
        return cls(shape, dtype, other_dtypes=dtypes.INDICES if dtype == usual else ())


class Split(NamedTuple):
    """How a result falls into parts, each of which needs only a part of the inputs."""

    axes: Sequence[Sequence[int | None]]
    """For each axis of each input, the result's axis that it runs along, or `None` if it is needed
    whole. Neighbours in the result share one position of a shorter axis."""
    inputs: list[Any] | None = None
    """With `args` and the result's `shape`, the same call in a form that can be cut further."""
    args: dict[str, Any] | None = None
    shape: Shape | None = None
    temporary: int = 0
    """The elements of the reference's largest temporary, where that outgrows the call's arrays."""


class Delegated(Enum):
    """In place of a kernel: the `cpu` target runs the op's reference, for this reason."""

    SHAPE_ONLY = "shape only: NumPy moves the data, and there is no arithmetic"
    LAPACK = "a dense decomposition or solver: NumPy and its LAPACK, in float64"


def like_first(x: Any, *others: Any, **args: Any) -> Like:
    """The rule of an op whose one output has the shape and dtype of its first input."""
    return Like(x.shape, x.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """An op, declared once.

    `infer`, `reference`, `bound`, `flops` and the corners in `unspecified` are all called as
    `f(*inputs, **args)`, with every declared input and argument. `kernel` is called as
    `kernel(engine, out, *inputs, **args)`. With several outputs, `out` and the results are lists.
    """

    name: str
    family: str
    summary: str = ""
    """What the op means, where the reference has no docstring of its own to say so."""
    inputs: Mapping[str, Input]
    args: Mapping[str, Arg] = field(default_factory=dict)
    synonyms: tuple[str, ...] = ()
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    """The op's names that mean something else in another library. Each has a sentence that says
    how it differs, and which op or argument has that meaning here."""
    nd4j: Positional | None = None
    """Where ND4J's convention puts the arguments. Without it, they stay at their defaults."""

    makes: tuple[DType, ...] = (dtypes.FLOAT32,)
    """For an op without inputs, the dtypes that its domain can ask of it."""
    promote: promotion.Promotion = promotion.as_numpy
    infer: Callable[..., Any] = like_first
    """Gives a `Like`, or a list of them, and makes every refusal: a kernel never has to."""

    reference: Callable[..., Any]
    """Plain NumPy. Floats arrive as float64, unless `widen` is off."""
    widen: bool = True
    """Off where the op is defined in its inputs' own precision. Results must then be exact,
    unless there is a `bound`."""
    bound: Callable[..., Any] | None = None
    """The absolute error allowed; it gets a `Rounding` before the inputs. Without one, the bound
    is found by following the rounding errors through `reference`."""
    backward_stable: bool = False
    """Widens that bound by one rounding of each input, which sound kernels of this op may lose."""
    takes_int8: bool = False
    """Whether `bound` knows what `precision: int8` means. Any other op refuses it."""
    unspecified: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Corners on which libraries disagree, each with a mask of the output elements in it.
    Any value passes there, unless the entry is a `Corner`, which says what libraries give."""
    nearest: Callable[..., Any] | None = None
    """For an op with several valid answers, such as either index of a tie. It is called as
    `nearest(call, got, expect)`, and gives the valid answer that is nearest to the kernel's results
    `got`, as a list of `Expected`. `expect(call)` gives the reference's own answer to any call.
    It may give `None` where the inputs leave no choice."""
    split: Callable[..., Split | None] | None = None
    """Lets a large call be judged in parts. An elementwise op needs none. With a `bound`, that must
    be no tighter than what following `reference` gives."""

    distribution: Callable[..., Any] | None = None
    """For a random op, which has one result and takes a `seed`. It gets a `Rounding` before the
    inputs, and gives the `Distribution` that results are held to. `reference` is then one draw."""

    kernel: Callable[..., Any] | Delegated
    reads_output: Callable[..., bool] | None = None
    """Whether these arguments add onto the output. `reference` and `bound` then get it as `out`."""
    mutates: tuple[int, ...] = ()
    """Inputs that the op changes. Output `i` is then input `i`."""
    elementwise: bool = False
    """Each output element reads only its own position, so an input may be the output."""

    domain: Domain | None = None
    """Draws valid shapes and arguments. Without one, all inputs have any one shape."""
    gradient_of: str | None = None
    """The forward op. This one takes its inputs and then the gradient of its output."""
    flops: Callable[..., float] | None = None
    """Without it, one for each element of the largest array."""
    traffic: Callable[..., int] | None = None
    """The fewest bytes moved, for an op that touches only part of its arrays."""

    @property
    def meaning(self) -> str:
        return self.summary or inspect.getdoc(self.reference) or ""

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """The dtypes that the op computes in: those of its first data input."""
        declared = list(self.inputs.values())
        data = [entry for entry in declared if entry.role == "data"] or declared
        return data[0].dtypes if data else self.makes

    def notes_on(self, name: str) -> list[str]:
        """The notes of `elsewhere` that concern someone who calls the op by this name."""
        meant = self.name.lower(), name.lower()
        return [note for spelling, note in self.elsewhere.items() if spelling.lower() in meant]
