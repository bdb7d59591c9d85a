"""Counts a model's calls, with one entry for all that are alike."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare import find_op
from nd4py.core.declare.call import Call, bind, bind_positional
from nd4py.core.errors import OpError
from nd4py.runner.record.calls import Operand, Recorded, Unmapped
from nd4py.runner.record.journal import Journal
from nd4py.runner.record.stand_ins import stand_in, written_out
from nd4py.runner.record.store import Store
from nd4py.suites.limits import Limits

_MOST_WRITTEN = 256  # More values than these go into a file.
_ND4J_LISTS = ("targs", "iargs", "bargs", "dargs")
# An optimiser changes these at each step, and it is the same call all the same.
_DRIFTING = {"axpy": "alpha"}


@dataclass(eq=False)
class Entry:
    """All the calls that are alike."""

    number: int
    flops: float
    is_mapped: bool
    counters: dict[str, int] = field(default_factory=dict)
    peaks: list[float] | None = None
    """Those of the call whose values are kept, the largest first."""
    files: Sequence[str | None] = ()
    ranked: Sequence[int] = ()
    """The inputs by whose magnitude one call is more extreme than another."""


class Tally:
    def __init__(self, journal: Journal, value_bytes: int) -> None:
        self.keeps_values = value_bytes > 0
        self._journal, self._store = journal, Store(journal.folder, value_bytes)
        self._entries: dict[Hashable, Entry] = {}
        self._notes: set[str] = set()
        self._attached = count()
        self._limits = Limits.from_environment()

    def add(self, call: Recorded | Unmapped, place: str) -> Entry:
        """Counts one call of the module or node `place`, and keeps its values if they are due."""
        entry = self.entry(call)
        self.count(entry, place)
        if self.keeps_values and isinstance(call, Recorded):
            self.offer(entry, call.inputs)
        return entry

    def note(self, text: str) -> None:
        """Tells the user something about the recording, once."""
        if text not in self._notes:
            self._notes.add(text)
            self._journal.write("note", text)

    def refuse(self, text: str) -> None:
        """For a fault in the request that only shows once the model has run to its end."""
        self._journal.write("refusal", text)

    def attach(self, source: str) -> str:
        """Saves Python code that goes beside the suite, and gives the file for a case to name."""
        path = self._journal.folder / f"{next(self._attached)}.py"
        path.write_text(source, "utf-8")
        return str(path)

    def entry(self, call: Recorded | Unmapped) -> Entry:
        """The entry for calls like this one. A call that its op refuses is unmapped."""
        key = call if isinstance(call, Unmapped) else _identity(call)
        if key not in self._entries:
            self._entries[key] = self._new_entry(call)
        return self._entries[key]

    def count(self, entry: Entry, place: str, calls: int = 1) -> None:
        """A negative number takes back calls that have turned out to be pieces of a larger one."""
        if (counter := entry.counters.get(place)) is None:
            counter = entry.counters[place] = self._journal.counter(entry.number, place)
        self._journal.counts[counter] += calls

    def offer(self, entry: Entry, inputs: Sequence[Operand | None]) -> None:
        """Keeps these values if they are the most extreme so far."""
        peaks = sorted((one.peak() for at in entry.ranked if (one := inputs[at])), reverse=True)
        if not entry.is_mapped or (entry.peaks is not None and peaks <= entry.peaks):
            return
        saved = [
            one if one and one.shape and prod(one.shape) and not one.exact else None
            for one in inputs
        ]
        files, unused = self._store.replace(entry.files, saved)
        entry.peaks, entry.files = peaks, files
        self._journal.write("files", entry.number, files)
        for file in unused:
            os.unlink(file)

    def _new_entry(self, call: Recorded | Unmapped) -> Entry:
        number = len(self._entries)
        if isinstance(call, Recorded):
            try:
                return self._mapped(call, number)
            except OpError as error:
                flops = call.flops or max(
                    (prod(one.shape) for one in call.inputs if one), default=0
                )
                reason = str(error).removeprefix(f"{call.op}: ")
                call = Unmapped(call.op or call.keys["like"].rpartition(":")[2], flops, reason)
        self._journal.write("call", call, call.flops)
        return Entry(number, call.flops, False)

    def _mapped(self, recorded: Recorded, number: int) -> Entry:
        if sum(_bytes(one) for one in recorded.inputs if one) > self._limits.case_bytes / 2:
            raise OpError(self._limits.refusal("case_bytes", "with its result it may be too large"))
        arrays: list[Any] = [one and _for_binding(one) for one in recorded.inputs]
        call = _bound(recorded, arrays) if recorded.op else None
        flops = float(_flops(call) if call and recorded.flops is None else recorded.flops or 0)
        case: dict[str, Any] = {"op": call.op.name} if call else {}
        case |= recorded.keys
        case["inputs"] = [
            operand and self._input(operand, array, call)
            for operand, array in zip(recorded.inputs, arrays, strict=True)
        ]
        if recorded.args is not None:
            case["args"] = _unusual(recorded.args, call)
        self._journal.write("call", _plain(case), flops)
        return Entry(number, flops, True, ranked=_ranked(recorded.inputs, arrays, call))

    def _input(self, operand: Operand, array: Array, call: Call | None) -> dict[str, Any]:
        keys: dict[str, Any] = {"dtype": operand.dtype.name, "shape": operand.shape}
        if strides := operand.unusual_strides:
            keys["strides"] = strides
        # ND4J's convention passes some arguments as arrays, which are no inputs of the op.
        positions = [at for at, one in enumerate(call.arrays) if one is array] if call else [0]
        if positions and (values := stand_in(operand, call, positions[0])) is not None:
            return keys | values
        if prod(operand.shape) > _MOST_WRITTEN:
            return keys | {"file": self._store.save(operand), "keep": True}
        is_scalar = not operand.shape and not operand.exact
        return keys | written_out(operand.read()) | ({} if is_scalar else {"keep": True})


def _identity(call: Recorded) -> Hashable:
    inputs = [
        one and (one.dtype, one.shape, one.unusual_strides, one.exact and one.read().tobytes())
        for one in call.inputs
    ]
    args = call.args and sorted(
        pair for pair in _plain(call.args).items() if pair[0] != _DRIFTING.get(call.op or "")
    )
    return call.op, *inputs, repr((args, call.keys))


def _flops(call: Call) -> float:
    """A gather has no count of its own, and does no work on most of its table."""
    is_sparse = call.op.traffic and not call.op.flops
    return sum(map(prod, call.result_shapes())) if is_sparse else call.flop_count()


def _bytes(operand: Operand) -> int:
    return prod(operand.shape) * operand.dtype.itemsize


def _for_binding(operand: Operand) -> Array:
    """The shape of a result may depend on integers, but never on an array of floats."""
    if operand.exact or not (operand.shape and dtypes.is_float(operand.dtype)):
        return operand.read().view()
    return np.broadcast_to(np.zeros((), operand.dtype), operand.shape)


def _bound(recorded: Recorded, arrays: Sequence[Array]) -> Call:
    op = find_op(str(recorded.op))
    if recorded.args is None:
        lists = (recorded.keys.get(name, ()) for name in _ND4J_LISTS)
        call = bind_positional(op, arrays, *lists)
    else:
        call = bind(op, arrays, recorded.args)
    for like, (dtype, shape) in zip(call.results, recorded.results, strict=False):
        if not callable(like.shape) and tuple(like.shape) != tuple(shape):
            raise OpError(f"would give the shape {list(like.shape)}, and not {list(shape)}")
        if dtype not in (like.dtype, *like.other_dtypes):
            raise OpError(f"would give {like.dtype}, and not {dtype}")
    return call


def _unusual(args: Mapping[str, Any], call: Call | None) -> dict[str, Any]:
    """The arguments that are not at their defaults."""
    if call is None:
        return dict(args)
    declared = call.op.args
    return {
        name: value for name, value in args.items() if call.args[name] != declared[name].default
    }


def _ranked(
    inputs: Sequence[Operand | None], arrays: Sequence[Array], call: Call | None
) -> list[int]:
    """The activations. A mask's huge numbers say nothing, and weights are slow to look through."""
    return [
        at
        for at, (one, array) in enumerate(zip(inputs, arrays, strict=True))
        if one and one.shape and one.constant is None and dtypes.is_float(one.dtype)
        if call is None or any(entry.role == "data" for entry in call.declarations_of(array))
    ]


def _plain(value: Any) -> Any:
    """In the types of a YAML file."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.name if isinstance(value, np.dtype) else value
