"""One call, set up among guards and poison, made, and judged.

    trial = Trial(case, CaseContext(case, settings))
    trial.run()  # raises Failed, Unsupported or CaseError

To time a call, use `invoke` and `reset`, and give what `invoke` returned to `judge`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.blocks import BlockFormat
from nd4py.core.declare import find_format, find_op
from nd4py.core.declare.call import Call, check_args
from nd4py.core.errors import OpError, Unsupported
from nd4py.core.state.generators import seed_global_generators
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.arrays.heap import poisoned_heap
from nd4py.runner.arrays.poison import bits_of
from nd4py.runner.errors import CaseError, Failed, failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.judging import judge_outputs
from nd4py.runner.execute.like import sample_like
from nd4py.runner.execute.outputs import adopt_supplied, make_outputs, shared_outputs
from nd4py.runner.execute.reference import sample_reference
from nd4py.runner.execute.seeds import scattered_seeds
from nd4py.runner.execute.strays import catching_strays
from nd4py.runner.judge.evidence import Sight
from nd4py.runner.judge.guards import Watched, find_unwritten_float8s
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.refusals import as_failure, judge_exception
from nd4py.runner.targets.binding import bind_invocation, describe_call
from nd4py.runner.targets.contender import Contender, Request
from nd4py.runner.targets.declaration import Declaration
from nd4py.runner.targets.fast_path import fast_call
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.case import Invocation

_ON_THE_FAST_PATH = ", on the fast path that a repeated call takes"


class Trial:
    """One call of a contender, with its guarded buffers and the oracle that judges it."""

    def __init__(
        self,
        invocation: Invocation,
        context: CaseContext,
        contender: Contender | None = None,
        inputs: Sequence[Buffer | None] | None = None,
    ) -> None:
        """Sets the call up. `contender` and `inputs`, if given, replace the invocation's own."""
        self.invocation, self.context = invocation, context
        self._watched: dict[Buffer, Watched] = {}
        buffers = context.inputs(invocation) if inputs is None else inputs
        self.inputs = self._watch("input", buffers, invocation.inputs)
        self.contender = contender or context.code.contender(invocation, _before(self.inputs))
        self._refusal: OpError | None = None
        self.call = self._bind()
        """Bound to the copies of the inputs that were taken beforehand."""
        self.args = self._arguments()
        if self.call is not None and self.call.op.distribution:
            given = self.args["seed"]
            self._seeds = scattered_seeds(context.settings.seed, context.step, given)
            self.args["seed"] = next(self._seeds) if given is None else given
        stated = invocation.allow
        self.invocation = invocation = self.contender.adapted(invocation, self.call, buffers)
        self._declared = self.contender.declaration(self.call.op) if self.call else None
        if isinstance(self._declared, Declaration):
            invocation = self.invocation = self._declared.allowing(invocation)
        keys = [entry.key if entry else "none" for entry in self.inputs]
        is_ours = self.contender.has_engine
        reference = None
        if invocation.specification is not None:
            sample = sample_reference if invocation.like is None else sample_like
            reference = partial(sample, invocation, context, self.args)
        self.oracle = Oracle(invocation, self.call, _before(self.inputs), keys, is_ours, reference)
        self.oracle.may_flush_float8 = not self.contender.is_users or bool(stated and stated.ftz)
        context.warn(*self.contender.input_warnings(buffers))
        self._shared = shared_outputs(invocation, self.call, buffers)
        outputs: list[Buffer | None] = []
        if self._refusal is None:
            outputs = make_outputs(
                invocation, context, self.contender, self.call, self.oracle, self._shared
            )
        if self.call is not None and self.contender.is_users:
            adopt_supplied(invocation, self.call, outputs)
        self.outputs = self._watch("output", outputs, invocation.outputs)
        self.oracle.outputs = _before(self.outputs)
        self.oracle.is_suspect = context.settings.is_suspect
        self._float8s = [entry for entry in self.writable if dtypes.is_float8(entry.buffer.dtype)]
        for entry in self._float8s:
            entry.guard_against_nans()
        self.results: list[Array] = []
        self.sights: list[Sight] = []
        """The evidence of each result, once it has passed against a reference."""
        self._passed: list[Array] = []
        """Kept where the call is made again, since the same bits need not be judged twice."""

    @property
    def watched(self) -> list[Watched]:
        return list(self._watched.values())

    @cached_property
    def writable(self) -> list[Watched]:
        """The buffers that the call may change."""
        mutated = self.call.op.mutates if self.call else ()
        inputs = [entry for position, entry in enumerate(self.inputs) if position in mutated]
        return [entry for entry in (*self.outputs, *inputs) if entry is not None]

    @cached_property
    def invoke(self) -> Callable[[], Any]:
        """The bare call."""
        if self._refusal is not None:
            raise self._refusal
        self._require_declared()
        with self.context.code.in_state_of(self.contender):
            return self.contender.prepare(self._request())

    def _request(self) -> Request:
        memory = self.contender.memory
        live = {id(entry.before): entry.buffer.within(memory) for entry in self.watched}
        inputs, outputs = (
            [live[id(entry.before)] if entry else None for entry in entries]
            for entries in (self.inputs, self.outputs)
        )
        return Request(self._live_call(live), inputs, outputs, self.args)

    def format_of(self, entry: Watched) -> BlockFormat | None:
        """The block format of an input, where its description or the op tells it."""
        declared = self.call.declarations_of(entry.before) if self.call else []
        if any(one.is_packed for one in declared):
            return find_format(self.args["format"])
        spec = entry.buffer.spec
        return find_format(spec.format) if spec and spec.format else None

    def reset(self) -> None:
        """Puts back what the call may have changed, the poison included."""
        for entry in self.writable:
            entry.restore()

    def run(self) -> list[Array]:
        """Makes the call and judges it. A call that is rightly refused has no results."""
        returned = None
        if self.oracle.is_random:  # so that the case repeats, whichever generator the kernel uses
            seed_global_generators(self.args["seed"])
        with self._reporting(lambda: returned), catching_strays(self.watched, self._call_again):
            try:
                returned = self._call()
            except (CaseError, Failed):
                raise
            except BaseException as error:
                return self._judge_exception(error)
            if self.invocation.raises:
                raise failed("not-raised", "the call should have been refused, and was not")
            if self._float8s and self.contender.writes_outputs:
                self._look_for_unwritten_float8s()
            self.judge(returned)
            if self.contender.has_fast_path:
                self._run_fast_path()
            return self.results

    def judge(self, returned: Any) -> list[Array]:
        """Judges what a call returned, and its buffers. Gives the results, or raises `Failed`."""
        self._judge_buffers()
        if self.invocation.like and self.invocation.expect == "reference":
            self.oracle.dues  # noqa: B018 (a fault of the specification's own comes first)
        self.results = self.context.results = self._collect(returned)
        if not (self._passed and _are_same(self.results, self._passed)):
            self._judge_results()
        return self.results

    def _judge_results(self) -> None:
        oracle, results, left_out = self.oracle, self.results, self.contender.left_out
        arrays = results, self.outputs, self.watched, left_out
        judge = partial(judge_outputs, self.invocation, self.context, oracle, *arrays)
        has_exact = self.invocation.expect == "reference" and not oracle.is_random
        if self.context.accuracy is None or not has_exact:
            self.sights = judge()
        else:
            self.sights = (
                self.context.accuracy.judged(judge, oracle, results, left_out) or self.sights
            )
        if self.contender.is_timed:
            self._remember_results()

    def _remember_results(self) -> None:
        self._passed = [result.copy() for result in self.results]

    def judge_again(self, results: Sequence[Array], occasion: str) -> None:
        """Judges what the same call gave on another `occasion`, unless that has passed already."""
        if _are_same(results, self.results):
            return
        try:
            judge_outputs(self.invocation, self.context, self.oracle, results, (), self.watched)
        except Failed as problem:
            problem.failure.message += occasion
            problem.failure.call = self.description
            raise

    @contextmanager
    def drawing_again(self) -> Iterator[Callable[[], Array]]:
        """Gives a function that makes a random call with another seed, and returns the result.

        Afterwards the buffers hold the first result again.
        """
        first, request = self.results[0].copy(), self._request()
        cells = [entry.buffer.cells.copy() for entry in self.writable]
        array_bytes = sum(entry.buffer.cells.nbytes for entry in self.watched)

        def draw() -> Array:
            assert request.call is not None
            request.args = request.call.args = {**self.args, "seed": next(self._seeds)}
            self.reset()
            try:
                with self.context.clocked(array_bytes):
                    returned = self.contender.prepare(request)()
                    self.contender.memory.synchronize()
            except (CaseError, Failed, Unsupported):
                raise
            except BaseException as error:
                raise as_failure(error, ", on a later call") from None
            self._judge_buffers()
            result, *others = self._collect(returned)
            if others or (result.dtype, result.shape) != (first.dtype, first.shape):
                raise failed("shape", "a later call gave a result of another shape or dtype")
            return result.copy()

        with self._reporting(), catching_strays(self.watched, self._call_again):
            yield draw
        for entry, before in zip(self.writable, cells, strict=True):
            np.copyto(entry.buffer.cells, before)
            entry.buffer.push()
        if not any(self.results[0] is entry.buffer.array for entry in self.writable):
            self.results[0] = first

    @contextmanager
    def _reporting(self, returned: Callable[[], Any] = lambda: None) -> Iterator[None]:
        """Adds the call to a failure, and gives up a worker that the kernel may have harmed."""
        try:
            yield
        except Failed as problem:
            problem.failure.call = self.description
            given = self.invocation.args or {}
            self.context.warn(*self.contender.failure_hints(problem.failure, given, returned()))
            if problem.failure.kind == "crash" or (
                problem.failure.kind == "overrun" and not all(e.is_contained for e in self.watched)
            ):
                clock.retire()
            raise

    @property
    def description(self) -> str:
        inputs = [entry.buffer.description if entry else "None" for entry in self.inputs]
        for position in range(len(inputs) - self.invocation.upstream_count, len(inputs)):
            inputs[position] = f"upstream={inputs[position]}"
        given = [entry for entry in self.outputs[: len(self.invocation.outputs)] if entry]
        inputs += [f"out={e.label if e in self.inputs else e.buffer.description}" for e in given]
        return describe_call(self.invocation.op or self.contender.name, inputs, self.args)

    def _require_declared(self) -> None:
        if isinstance(self._declared, str):
            raise Unsupported(self._declared)
        if self._declared and self.call:
            for gap in self._declared.gaps(self.call, _before(self.outputs)):
                raise Unsupported(f"{self.contender.name} declares no {self.call.op.name} {gap}")

    def _live_call(self, live: dict[int, Any]) -> Call | None:
        """The call, with each copy of an input replaced by the array that the kernel gets."""
        return self.call and replace(
            self.call, inputs=self.call.map_inputs(lambda array, _: live.get(id(array), array))
        )

    def _call(self) -> Any:
        with self._clocked():
            invoke = self.invoke
            with self.context.code.in_state_of(self.contender), self._own_allocations():
                returned = invoke()
            self.contender.memory.synchronize()
        return returned

    def _call_again(self) -> None:
        """Makes the call on the buffers where they lie now."""
        vars(self).pop("invoke", None)
        self._call()

    def _look_for_unwritten_float8s(self) -> None:
        self._judge_buffers()
        try:
            find_unwritten_float8s(self.writable, self._call)
        except (CaseError, Failed):
            raise
        except Exception as error:
            raise as_failure(error, ", when the call was repeated") from None

    def _judge_buffers(self) -> None:
        clock.suspect_kernel()
        for entry in self.watched:
            entry.buffer.pull()
        for entry in self.writable:
            entry.buffer.key, entry.buffer.is_blank = None, False
            entry.require_intact_surroundings()
        for entry in self.watched:
            if entry not in self.writable:
                entry.require_unchanged()

    def _run_fast_path(self) -> None:
        """Makes the call again as the library does from the third time on."""
        assert self.call is not None
        inputs, outputs = (
            [entry.buffer if entry else None for entry in entries]
            for entries in (self.inputs, self.outputs)
        )
        try:
            with self._clocked(), self.context.code.in_state_of(self.contender):
                if (fast := fast_call(self.call, self.invocation, inputs, outputs)) is None:
                    return
                self._remember_results()
                self.reset()
                if not fast():
                    self.invoke()
        except Exception as error:
            raise as_failure(error, _ON_THE_FAST_PATH) from None
        try:
            self.judge(None)
        except Failed as problem:
            problem.failure.message += _ON_THE_FAST_PATH
            raise

    def _clocked(self) -> AbstractContextManager[None]:
        buffers = [entry.buffer for entry in self.watched]
        arrays = tuple((one.array.dtype, one.array.shape, one.array.strides) for one in buffers)
        named = self.invocation.kernel, self.invocation.op, self.contender.name
        form = named, arrays, repr(self.args)
        return self.context.clocked(sum(one.cells.nbytes for one in buffers), form)

    def _own_allocations(self) -> AbstractContextManager[None]:
        # With far strides a kernel may allocate as vast a span, which poison would fill.
        if not self.contender.is_users or any(entry.buffer.is_far for entry in self.watched):
            return nullcontext()
        sizes = {
            prod(like.shape) * like.dtype.itemsize
            for like in (self.call.results if self.call else ())
            if not callable(like.shape)
        }
        sizes = sizes or {entry.before.nbytes for entry in self.watched}
        self.contender.memory.poison_pool(sizes)
        return poisoned_heap(sizes)

    def _watch(
        self, role: str, buffers: Sequence[Buffer | None], entries: Sequence[Any]
    ) -> list[Watched | None]:
        for position, buffer in enumerate(buffers):
            if buffer is not None and buffer not in self._watched:
                name = entries[position] if position < len(entries) else None
                label = name if isinstance(name, str) else f"{role} {position}"
                self._watched[buffer] = Watched(label, buffer)
        return [self._watched[buffer] if buffer else None for buffer in buffers]

    def _bind(self) -> Call | None:
        if self.invocation.op is None:
            return None
        try:
            op = find_op(self.invocation.op)
            return bind_invocation(op, self.invocation, _before(self.inputs))
        except OpError as refusal:
            if not self.contender.is_users:
                self._refusal = refusal
            elif not self.invocation.raises:
                raise CaseError(str(refusal)) from None
            return None

    def _arguments(self) -> dict[str, Any]:
        given = self.invocation.args or {}
        if self.call is not None or self.invocation.op is None or self._refusal is not None:
            return self.call.args if self.call else given
        op = find_op(self.invocation.op)
        try:
            return check_args(op, given)
        except OpError:  # it is for the user's kernel to refuse them
            return {**{name: declared.default for name, declared in op.args.items()}, **given}

    def _judge_exception(self, error: BaseException) -> list[Array]:
        try:
            self.contender.memory.synchronize()
        except Exception as fault:  # on a device, the exception may hide a fault or stem from one
            raise as_failure(fault) from None
        judge_exception(error, self.invocation, self.contender, self.oracle)
        for entry in self.watched:
            entry.buffer.pull()
            if not (self.contender.is_users and entry in self.writable):
                entry.require_unchanged("was changed by a call that was refused")
            entry.require_intact_surroundings()
        return []

    def _collect(self, returned: Any) -> list[Array]:
        """The results as arrays, each read from its buffer if the contender was to write there."""
        homes = [entry and entry.buffer.array for entry in self.outputs]
        writes = self.contender.writes_outputs
        # A library may have no form of the op that works in place, and then returns its result.
        is_free = self.contender.is_library and not (self.call and self.call.op.mutates)
        own = [
            index
            for index, home in enumerate(homes)
            if home is None or not (writes or (index in self._shared and not is_free))
        ]
        if homes and not own:
            return homes  # type: ignore[return-value]
        with self.context.code.in_state_of(
            self.contender
        ):  # a lazy result computes when it is read
            made = list(self.contender.collect(returned))
        if not homes or len(made) == len(homes):
            own = own if self.invocation.inplace or writes else list(range(len(made)))
            own = own or list(range(len(made)))
            made = [made[index] for index in own]
        if len(made) != len(own) or not made:
            hint = "" if made else "; to write a buffer, call its parameter `out` or say `inplace`"
            count = f"{len(made) or 'no'} result{'s' if len(made) != 1 else ''}"
            raise failed("shape", f"returned {count}, wanted {len(own) or 1}{hint}")
        results: list[Any] = homes or [None] * len(made)
        for index, value in zip(own, made, strict=True):
            results[index] = self._typed(value, index)
        return results

    def _typed(self, value: Any, index: int) -> Array:
        """Gives their dtype to a Python number and to the bits of a half type."""
        if isinstance(value, np.ndarray) and self.invocation.pass_as != "bits":
            return value
        dtype: DType = self.oracle.float_dtype
        if self.call is not None and index < len(self.call.results):
            dtype = self.call.results[index].dtype
        elif self.invocation.specification and index < len(self.oracle.dues):
            due = self.oracle.dues[index].dtype
            dtype = due if dtypes.is_narrow(due) or dtypes.is_float8(dtype) else dtype
        if isinstance(value, np.ndarray):
            is_bits = dtypes.is_narrow(dtype) and value.dtype == dtypes.RECORDS[dtype].bits
            return value.view(dtype) if is_bits else value
        if isinstance(value, float):
            return dtypes.convert(value, dtype) if dtypes.is_float(dtype) else np.asarray(value)
        fits = dtype.kind in "iu" and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        return np.array(value, dtype if fits else None)


def _are_same(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    return len(ours) == len(theirs) and all(
        one.dtype == other.dtype and np.array_equal(bits_of(one), bits_of(other))
        for one, other in zip(ours, theirs, strict=True)
    )


def _before(entries: Sequence[Watched | None]) -> list[Array | None]:
    return [entry.before if entry else None for entry in entries]
