"""A call on huge arrays, which is judged as the small call that it stretches."""

from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.declare.call import Call
from nd4py.core.errors import Unsupported
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.arrays.stretched import Replaced, Run, Stretched, filled_bytes, moved
from nd4py.runner.errors import CaseError, Failed, failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.compare import element_name
from nd4py.runner.targets.binding import bind_invocation
from nd4py.runner.workers.supervisor import allowed_bytes, free_bytes
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.case import Invocation, Stretch

_DOES_NOT_STRETCH = "the result does not follow from that of a small call"
_PROBE = 64  # Copies of the slice. A mean then moves, and any block size still divides the axis.
_ROUNDING = 1e-9  # The reference works in float64, and may sum in another order.
_SECONDS_PER_BYTE = 1e-8  # A virtual machine may take so long to hand out fresh memory.
_SHARE_OF_MEMORY = 0.6  # The kernel's own temporaries, and others on the machine, need some too.


class StretchedTrial(Trial):
    """Gives the kernel the stretched arrays, and the judge the small ones."""

    def __init__(self, invocation: Invocation, context: CaseContext, stretch: Stretch) -> None:
        super().__init__(invocation, context)
        self._stretch = stretch
        if not self.contender.memory.is_host:
            raise Unsupported("`stretch` needs a kernel on the host")
        if self.oracle.is_random:
            raise Unsupported(_DOES_NOT_STRETCH)
        inputs = [entry.buffer for entry in self.inputs if entry]
        self._length = self._length_of(inputs)
        self._positions: set[int] = set()
        """The results that are positions along the axis, as that of `argmax` is."""
        self._runs = self._runs_of_results(inputs)
        pairs = zip(inputs, stretch.axes, strict=True)
        runs = {one: self._run(axis) for one, axis in pairs if axis is not None}
        for entry, run in zip(self.outputs, self._runs, strict=False):
            runs |= {entry.buffer: run} if entry and run and entry in self._written else {}
        self._bytes = self._require_room(runs)
        clock.retire()  # Nothing else is sure to give the memory back.
        for buffer, run in runs.items():
            buffer.paged = Stretched(buffer, run)
        for position in stretch.indices:
            inputs[position].paged = Replaced(self._moved(inputs[position].array, stretch.by))

    def run(self) -> list[Array]:
        try:
            return super().run()
        except Failed as problem:
            self._translate(problem)
            raise

    @property
    def description(self) -> str:
        return (
            f"{super().description}, with an axis stretched to {self._length + self._stretch.by:,}"
        )

    @property
    def _written(self) -> list[Any]:
        writes = self.contender.writes_outputs
        return [entry for entry in self.writable if writes or entry in self.inputs]

    def _run(self, axis: int, by: int | None = None) -> Run:
        return Run(axis, self._stretch.at, self._stretch.by if by is None else by)

    def _length_of(self, inputs: list[Buffer]) -> int:
        stretch = self._stretch
        pairs = zip(inputs, stretch.axes, strict=True)
        sizes = [one.array.shape[axis : axis + 1] for one, axis in pairs if axis is not None]
        if not all(size and size[0] > stretch.at for size in sizes):
            raise CaseError(f"`stretch` needs a slice {stretch.at} along each of its `axes`")
        return sizes[0][0]

    def _moved(self, indices: Array, by: int) -> Array:
        wide = moved(indices, self._length, self._stretch.at, by)
        if not np.array_equal(narrow := wide.astype(indices.dtype), wide):
            raise Unsupported(f"its indices do not fit {indices.dtype}")
        return narrow

    def _runs_of_results(self, inputs: list[Buffer]) -> list[Run | None]:
        """Asks the reference how each result grows, on a short stretch. It must only repeat."""
        buffers = []
        for position, (buffer, axis) in enumerate(zip(inputs, self._stretch.axes, strict=True)):
            values = buffer.array
            values = self._moved(values, _PROBE) if position in self._stretch.indices else values
            values = values if axis is None else self._run(axis, _PROBE).expanded(values)
            buffers.append(self.context.holding(values))
        try:
            probe = Trial(self.invocation, self.context, self.contender, buffers).oracle.dues
        except CaseError:
            raise Unsupported(_DOES_NOT_STRETCH) from None
        runs: list[Run | None] = []
        for due, longer in zip(self.oracle.dues, probe, strict=True):
            small, large = np.asarray(due.wanted.values), np.asarray(longer.wanted.values)
            sizes = enumerate(zip(small.shape, large.shape, strict=False))
            axis = next((at for at, (one, other) in sizes if one != other), None)
            if axis is not None and small.shape[axis] > self._stretch.at:
                small = self._run(axis, _PROBE).expanded(small)
            if due.dtype.kind in "iu" and not np.array_equal(small, large):
                small = moved(small, self._length, self._stretch.at, _PROBE)
                self._positions.add(len(runs))
            if small.shape != large.shape or not _are_close(small, large):
                raise Unsupported(_DOES_NOT_STRETCH)
            runs.append(None if axis is None else self._run(axis))
        return runs

    def _require_room(self, runs: dict[Buffer, Run]) -> int:
        written = [entry.buffer for entry in self._written]
        needed = sum(filled_bytes(one, run, one in written) for one, run in runs.items())
        for at, (due, run) in enumerate(zip(self.oracle.dues, self._runs, strict=True)):
            if run and not any(entry in self._written for entry in self.outputs[at : at + 1]):
                needed += prod(run.shape_of(due.wanted.values.shape)) * due.dtype.itemsize
        total = sum(filled_bytes(one, run, True) for one, run in runs.items())
        room = min(_SHARE_OF_MEMORY * free_bytes(), allowed_bytes(total))
        if needed > room:
            amounts = f"{needed / 2**30:.3g} GiB of memory, and {room / 2**30:.3g} can be spared"
            raise Unsupported(f"the arrays need {amounts}")
        return total

    def _translate(self, problem: Failed) -> None:
        """Gives a wrong element its place in the stretched result."""
        failure, problem.mask = problem.failure, None
        names = {f"output {at}": run for at, run in enumerate(self._runs)}
        if failure.index and (run := names.get(failure.array or "")):
            small = element_name(failure)
            failure.index[run.axis] += run.by * (failure.index[run.axis] > run.at)
            failure.message = failure.message.replace(small, element_name(failure))
            failure.buffer_index = failure.map = failure.worst = None
            failure.wrong = failure.total = None
        if failure.array in {f"output {at}" for at in self._positions}:
            failure.message += f" (positions past {self._stretch.at} less {self._stretch.by:,})"

    def _live_call(self, live: dict[int, Any]) -> Call | None:
        inputs = [live[id(entry.before)] if entry else None for entry in self.inputs]
        return self.call and bind_invocation(self.call.op, self.invocation, inputs)

    def _collect(self, returned: Any) -> list[Array]:
        results, at, by = super()._collect(returned), self._stretch.at, self._stretch.by
        for index in (one for one in self._positions if one < len(results)):
            wide = results[index].astype(np.int64)
            small = np.where(wide > at, np.maximum(wide - by, at), wide)
            results[index] = small.astype(results[index].dtype)
        return results

    def _typed(self, value: Any, index: int) -> Array:
        array, run = super()._typed(value, index), [*self._runs[index:], None][0]
        if run is None:
            return array
        if array.shape != (due := run.shape_of(self.oracle.dues[index].wanted.values.shape)):
            raise failed(
                "shape", f"output {index} has shape {list(array.shape)}, wanted {list(due)}"
            )
        return run.collapsed(array)

    def _clocked(self) -> AbstractContextManager[None]:
        return clock.limit(self.context.timeout + _SECONDS_PER_BYTE * self._bytes, self._bytes)

    def _own_allocations(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _run_fast_path(self) -> None:
        """That path is for small calls."""


def _are_close(first: Array, second: Array) -> bool:
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_ROUNDING * scale, equal_nan=True)
