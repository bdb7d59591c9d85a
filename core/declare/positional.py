"""ND4J's calling convention, as a thin front on an op's named arguments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.declare.promotion import Promotion
from nd4py.core.declare.record import Like, Op
from nd4py.core.errors import VALIDATION, OpError

WHOLE_ARRAY = 2**31 - 1
"""The axis by which ND4J means all of them."""


@dataclass(frozen=True, kw_only=True)
class Positional:
    """Names what stands in each of ND4J's lists, as in `iargs="kernel:2 mode [format] *axis"`.

    `name` is required, `[name]` optional, `name:2` a tuple of two entries, and `*name` the rest
    (left out if there are none). `_` is an entry that is ignored, as surplus ones are.
    """

    inputs: str | None = None
    """Only where they differ from the op's. An argument named here is read from that array."""
    targs: str = ""
    iargs: str = ""
    bargs: str = ""
    dargs: str = ""
    lists_first: tuple[str, ...] = ()
    """Arguments for which an entry of the lists overrides an input. For others the input wins."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """ND4J's defaults, where they are not the op's."""
    adapt: Callable[[dict[str, Any]], None] | None = None
    """Edits the mapping of everything named above into the op's own inputs and arguments."""
    promote: Promotion | None = None
    """Without it, inputs are cast to the first one's dtype, if the op accepts a mix at all."""
    retype: Callable[..., Like] | None = None
    """Turns each output's `Like` into ND4J's, given that and then the inputs."""
    output_dtypes: tuple[DType, ...] = ()
    """Other dtypes that a supplied output may have."""
    floats_only: bool = False
    """Without it, integers may stand for float inputs, and are converted."""
    inplace_only: bool = False

    def name_everything(
        self, op: Op, arrays: Sequence[Any], lists: Mapping[str, Sequence[Any]]
    ) -> dict[str, Any]:
        """The inputs and arguments of a call, by the op's names for them."""
        from_inputs = spread(arrays, self._input_arities(op))
        named = dict(self.defaults)
        for key, values in lists.items():
            named.update(_read_slots(key, getattr(self, key), values))
        for name, array in from_inputs.items():
            if array is not None and not (name in self.lists_first and name in named):
                named[name] = _as_argument(array) if name in op.args else array
        if self.adapt:
            self.adapt(named)
        return named

    def _input_arities(self, op: Op) -> dict[str, str]:
        if self.inputs is None:
            return {name: entry.arity for name, entry in op.inputs.items()}
        marks = {"[": "optional", "*": "many"}
        return {word.strip("[]*"): marks.get(word[0], "one") for word in self.inputs.split()}


def spread(arrays: Sequence[Any], arities: Mapping[str, str]) -> dict[str, Any]:
    """Deals arrays out to named inputs. Spare ones fill the optional inputs from the left."""
    kinds = list(arities.values())
    needed = len(kinds) - kinds.count("optional")
    spare = len(arrays) - needed
    if spare < 0 or (len(arrays) > len(kinds) and "many" not in kinds):
        wanted = f"at least {needed}" if spare < 0 else f"at most {len(kinds)}"
        names = ", ".join(arities)
        raise OpError(f"takes {wanted} inputs ({names}), not {len(arrays)}", VALIDATION)
    remaining = iter(arrays)
    named: dict[str, Any] = {}
    for name, arity in arities.items():
        extra = {"one": 0, "optional": min(spare, 1), "many": spare}[arity]
        spare -= extra
        if arity == "many":
            named[name] = [next(remaining) for _ in range(1 + extra)]
        else:
            named[name] = next(remaining) if arity == "one" or extra else None
    return named


def _read_slots(key: str, slots: str, values: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    position = 0
    for slot in slots.split():
        name, _, width = slot.strip("[]*").partition(":")
        count = len(values) - position if slot[0] == "*" else int(width or 1)
        taken = tuple(values[position : position + count])
        position += count
        if len(taken) < count and slot[0] != "[":
            raise OpError(f"{key} must be ({slots}), but has {len(values)} entries", VALIDATION)
        if taken and len(taken) == count and name != "_":
            yield name, taken if width or slot[0] == "*" else taken[0]


def _as_argument(array: Any) -> Any:
    values = np.asarray(array).ravel().tolist()
    return values[0] if len(values) == 1 else tuple(values)


def indices_from_floats(*names: str) -> Callable[[dict[str, Any]], None]:
    """An `adapt` for an op whose indices ND4J also accepts as floats."""

    def adapt(named: dict[str, Any]) -> None:
        for name in names:
            if name in named and dtypes.is_float(named[name].dtype):
                named[name] = dtypes.convert(named[name], dtypes.INT64)

    return adapt


def each_axis_once(named: dict[str, Any]) -> None:
    """An `adapt`: to ND4J, an axis of x that is listed twice counts once."""
    if isinstance(listed := named.get("axis"), tuple):
        rank = named["x"].ndim
        distinct = {axis + rank if -rank <= axis < 0 else axis: axis for axis in listed}
        named["axis"] = tuple(distinct.values())


def whole_array_axis(named: dict[str, Any]) -> None:
    """An `adapt` for reductions: no axis, or ND4J's largest one, means the whole array."""
    each_axis_once(named)
    if named.get("axis") in ((), WHOLE_ARRAY, (WHOLE_ARRAY,)):
        named["axis"] = None


def empty_fits_anything(named: dict[str, Any]) -> None:
    """An `adapt` for binary ops: ND4J's shapeless empty, `[0]`, makes any result empty."""
    for empty, other in ("xy", "yx"):
        is_misfit = named[empty].shape == (0,) and max(named[other].shape[-1:], default=0) > 1
        if is_misfit and "grad" not in named:
            named[other] = np.empty(0, named[other].dtype)
