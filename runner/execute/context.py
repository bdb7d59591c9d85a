"""One run of one case, inside a worker: its named arrays, and what its steps share."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from itertools import count
from math import prod
from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.layouts import laid_out
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare import find_format, find_op
from nd4py.runner.arrays import values as written
from nd4py.runner.arrays.buffer import Buffer, Surroundings, placement_of
from nd4py.runner.arrays.packed import packed, weights_of
from nd4py.runner.errors import CaseError, Failed
from nd4py.runner.execute.user_code import UserCode
from nd4py.runner.judge.accuracy import Accuracy
from nd4py.runner.judge.blocks import check_weights
from nd4py.runner.judge.written import check_written
from nd4py.runner.memo import Memo
from nd4py.runner.results import Evidence
from nd4py.runner.settings import DEFAULT_TIMEOUT, Settings
from nd4py.runner.targets.contender import Contender
from nd4py.runner.targets.declaration import Declaration
from nd4py.runner.targets.registry import find_target
from nd4py.runner.workers.first_calls import first_calls, usual_grace
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.arrays import ArraySpec, Expectation
from nd4py.suites.model.case import Case, Invocation
from nd4py.suites.validate.stored import stored_values, with_stored_format

# After a case's own stream, an array's seed says which list it is in and where.
INPUT, OUTPUT, NAMED, EXPECTED, OTHER = range(5)

_generated = Memo(96 << 20, lambda array: array.nbytes)


class CaseContext:
    """What the steps of one case share: its named arrays, its code and its warnings."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self.case, self.settings = case, settings
        self.target = find_target(settings.target)
        self.timeout = case.timeout or settings.timeout or DEFAULT_TIMEOUT
        self.step = 0
        """The number of the step under way, from 1. It is 0 in a case without steps."""
        self.state: dict[str, Any] = {}
        """For steps that keep more than arrays."""
        self.warnings: list[str] = []
        self.results: list[Array] = []
        """The outputs of the latest call."""
        self.evidence: Evidence | None = None
        """Of all the calls so far that were held to a reference."""
        self.accuracy: Accuracy | None = None
        """In a benchmark, it measures what is judged."""
        self.float8s: set[DType] = set()
        """Those that the user's reference has cast to."""
        self.is_search = False
        """A search chooses its own inputs, and weighs the evidence of all its calls together."""
        self.code = UserCode(case, self.target, self.timeout, self.warn)
        self._named: dict[str, Buffer] = {}
        self._marks = count()
        self.around = _surroundings(case, self.target)
        self._stream = written.case_stream(settings.seed, case.name, case.seed)

    def warn(self, *messages: str) -> None:
        self.warnings += [message for message in messages if message not in self.warnings]

    def clocked(self, array_bytes: int = 0, form: Hashable = None) -> AbstractContextManager[None]:
        """Wraps a call of a kernel: the case's timeout holds, and a crash is the kernel's."""
        if form is None:
            return clock.limit(self.timeout, array_bytes)
        grace = usual_grace(self.timeout) if self.settings.grace is None else self.settings.grace
        return first_calls.timed(form, self.timeout, grace, array_bytes)

    def buffer(self, name: str) -> Buffer:
        if name not in self._named:
            self._named[name] = self.filled(self._spec(name), self._place_of(name))
        return self._named[name]

    def array(self, name: str) -> Array:
        """What a named array holds now. To change it, `save` it anew."""
        return _read_only(self.buffer(name).array)

    def save(self, name: str, array: Array | Buffer) -> None:
        self._named[name] = array if isinstance(array, Buffer) else self.holding(np.asarray(array))

    def holding(self, values: Array, placement: Any = None) -> Buffer:
        order = "f" if values.flags.fnc else "c"
        placement = placement or laid_out(values.shape, order)
        return Buffer(values.dtype, placement, next(self._marks), values, None, self.around)

    def blank(self, spec: ArraySpec, shape: Shape, dtype: DType, order: str = "c") -> Buffer:
        self.target.admit(prod(shape))
        placement = placement_of(spec, shape, order)
        buffer = Buffer(dtype, placement, next(self._marks), around=self.around)
        buffer.spec = spec
        return buffer

    def filled(self, spec: ArraySpec, place: tuple[int, ...], length: int = 0) -> Buffer:
        """A buffer with its values. `place` is its position in the case, which seeds them.

        It has at least `length` cells, for the arrays that share it.
        """
        self.target.admit(prod(spec.shape or ()))
        values, key = self._values_and_key(spec, place)
        placement = placement_of(spec, values.shape)
        placement = placement._replace(length=max(placement.length, length))
        buffer = Buffer(values.dtype, placement, next(self._marks), values, key, self.around)
        buffer.spec = spec
        return buffer

    def inputs(self, invocation: Invocation) -> list[Buffer | None]:
        views = [
            one for one in invocation.inputs if isinstance(one, ArraySpec) and one.given("shares")
        ]
        buffers: list[Buffer | None] = []
        for position, entry in enumerate(invocation.inputs):
            place = INPUT, self.step, position
            if not isinstance(entry, ArraySpec):
                buffers.append(None if entry is None else self.buffer(entry))
            elif entry.shares is not None:
                buffers.append(self._view(entry, place, buffers[entry.shares]))
            else:
                own = (placement_of(v, v.shape or ()).length for v in views if v.shares == position)
                buffers.append(self.filled(entry, place, max(own, default=0)))
        return buffers

    def _view(self, spec: ArraySpec, place: tuple[int, ...], owner: Buffer | None) -> Buffer:
        placement = placement_of(spec, spec.shape or ())
        if owner is None or owner.is_far or owner.dtype != dtypes.as_dtype(spec.dtype):
            raise CaseError(f"`shares` needs input {spec.shares} in its dtype, without far strides")
        values = self._values_and_key(spec, place)[0] if spec.sources else None
        buffer = owner.sharing(placement, values)
        buffer.spec = owner.spec if buffer is owner else spec
        return buffer

    def values(self, spec: ArraySpec | str, stream: int = 0) -> Array:
        """Read-only values. Within a step, each random array needs a `stream` of its own."""
        if isinstance(spec, str):
            return self.array(spec)
        return self._values_and_key(spec, (OTHER, self.step, stream))[0]

    def check(
        self, label: str, got: Array, expectation: Expectation, tolerance: Any = None
    ) -> None:
        """Raises `Failed` unless `got` is as expected."""
        expectation = with_stored_format(expectation)
        judge = check_weights if expectation.format else check_written

        def values_for(shape: Shape) -> Array:
            dtype = dtypes.as_dtype(expectation.dtype) if expectation.dtype else None
            dtype = self._dtype_of(expectation) if expectation.format else dtype
            source = expectation.copy or expectation.initial
            values = self._made(expectation, shape, dtype, (EXPECTED, self.step))
            if expectation.format:
                values = weights_of(find_format(expectation.format), values)
            if source and expectation.at is not None and values.shape != shape:
                return written.part_of(values, expectation.at)
            return values

        try:
            judge(label, got, expectation, values_for, tolerance or self.case.tolerance)
        except Failed as problem:
            index, named = problem.failure.index, self._named.get(label)
            if index is not None and named is not None and named.array.shape == got.shape:
                problem.failure.buffer_index = named.placement.index(index)
            raise

    def contender(self, invocation: Invocation) -> Contender:
        """For a caller that has not made the invocation's inputs, whose dtype a module takes."""
        inputs = self.inputs(invocation) if invocation.like else ()
        return self.code.contender(invocation, [one.array if one else None for one in inputs])

    def _spec(self, name: str) -> ArraySpec:
        if name not in self.case.arrays:
            raise CaseError(f"there is no array named {name!r}")
        spec = self.case.arrays[name]
        # A named array is made when first used, but holds what it would have held at the start.
        return spec if spec.copy is None else replace(spec, copy=None, initial=spec.copy)

    def _place_of(self, name: str) -> tuple[int, ...]:
        return NAMED, list(self.case.arrays).index(name)

    def _values_and_key(
        self, spec: ArraySpec, place: tuple[int, ...]
    ) -> tuple[Array, Hashable | None]:
        dtype = self._dtype_of(spec)
        key = None if dtype is None else written.values_key(spec, dtype, (*self._stream, *place))
        values = _generated.get(key, lambda: self._made(spec, (), dtype, place))
        return values, key

    def _dtype_of(self, spec: ArraySpec) -> DType | None:
        """That in which the values are made. `None` keeps that of their source."""
        stated = None if spec.format and spec.dtype == "uint8" else spec.dtype
        if stated is None and spec.given("file", "copy", "initial"):
            return None
        return dtypes.as_dtype(stated or ("float32" if spec.format else self.case.dtype))

    def _made(
        self, spec: ArraySpec, shape: Shape, dtype: DType | None, place: tuple[int, ...]
    ) -> Array:
        """The values of `spec`, in `shape` if it states none of its own."""
        stream = (*self._stream, *place)
        values = self._taken(spec)
        if spec.format and values is not None and values.dtype == dtypes.UINT8:
            return _read_only(packed(spec, values, stream))
        keeps_dtype = dtype is not None or values is not None
        if values is None:
            if spec.shape is None and spec.values is not None and spec.tile is None:
                shape = shape if prod(shape) == len(spec.values) else (len(spec.values),)
            values = written.generate(spec, _or(spec.shape, shape), dtype, stream)
        else:
            values = _fitted(values if dtype is None else dtypes.convert(values, dtype), spec)
        values = written.patched(values, spec, stream, keeps_dtype)
        return _read_only(packed(spec, values, stream) if spec.format else values)

    def _taken(self, spec: ArraySpec) -> Array | None:
        if spec.copy is not None:
            return self.array(spec.copy)
        if spec.initial is not None:
            return self._values_and_key(self._spec(spec.initial), self._place_of(spec.initial))[0]
        return None if spec.file is None else stored_values(spec)


def _surroundings(case: Case, target: Contender) -> Surroundings:
    """What the case says of the memory around its arrays, and the target of its own kernels."""
    calls = [one for one in (case, *case.steps) if isinstance(one, Invocation)]
    own = (target.declaration(find_op(one.op)) for one in calls if one.op and not one.kernel)
    declared = [one for one in own if isinstance(one, Declaration)]
    allowed = [one.allow for one in calls] + [one.allow for one in declared]
    overread = max((one.overread for one in allowed if one), default=0)
    align = max([case.align or 0, *(one.align or 0 for one in declared)])
    return Surroundings(case.fence, overread, align or None, case.poison)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _or(shape: Shape | None, otherwise: Shape) -> Shape:
    return otherwise if shape is None else shape


def _fitted(values: Array, spec: ArraySpec) -> Array:
    """Values from elsewhere, in the shape that the description states."""
    shape = _or(spec.tile, _or(spec.shape, values.shape))
    if getattr(spec, "at", None) is not None and prod(shape) != values.size:
        return values
    if prod(shape) != values.size:
        source = spec.file or spec.copy or spec.initial
        raise CaseError(f"{source} has shape {list(values.shape)}, which is not {list(shape)}")
    values = values.reshape(shape)
    return values if spec.tile is None else written.tiled(values, _or(spec.shape, shape))
