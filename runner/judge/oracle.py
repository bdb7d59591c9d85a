"""What a call should give: by its op's reference, or by the user's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from msgspec import structs

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare.call import Call
from nd4py.core.oracle.distributions.base import Distribution
from nd4py.core.oracle.expectation import Expected, as_result, expect, rounding_of
from nd4py.core.oracle.noise.samplers import OpSampler, RoundingFor, Sampler, Specification
from nd4py.core.oracle.reference import evaluate, reference_operands
from nd4py.core.oracle.rounding import Rounding, finite_size, half_step, rounding_for
from nd4py.runner.errors import CaseError
from nd4py.runner.judge.compare import Wanted, wrong_elements
from nd4py.runner.judge.evidence import Sight
from nd4py.runner.judge.tolerances import relative_margin
from nd4py.runner.memo import Memo
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Invocation
from nd4py.suites.model.spec import Allow

# Two formulas for one op agree in float64 this many times better than a narrower kernel must.
_SAME_FORMULA = 1024


@dataclass(slots=True)
class Due:
    """What one output should be."""

    dtype: DType
    wanted: Wanted
    allowance: Array | float = 0.0
    """What the kernel declares that it loses. It is part of the bound already."""
    is_bounded: bool = True
    """A user's reference has no bound, so only its noise says how far off a result may be."""
    sight: Sight | None = None
    """What the bound can see. It is kept for the next point with the same reference."""


_known = Memo(160 << 20, lambda dues: sum(due.wanted.values.size * 20 for due in dues))


class Oracle:
    """Computes what a call should give, on demand, from copies of its arrays before the call."""

    def __init__(
        self,
        invocation: Invocation,
        call: Call | None,
        inputs: Sequence[Array | None],
        keys: Sequence[Hashable | None] = (None,),
        is_ours: bool = False,
        reference: Callable[[Sequence[Array | None], RoundingFor], Specification] | None = None,
    ) -> None:
        """`keys` stand for the values of the inputs. `is_ours` says that the kernel is nd4py's."""
        self.is_ours = is_ours
        self._invocation, self._call, self._reference = invocation, call, reference
        self._inputs, self._keys = inputs, tuple(keys)
        self._precision = invocation.precision or ("strict" if is_ours else None)
        self._allow = invocation.allow or Allow()
        self._nearest: list[Expected] | None = None
        self.is_suspect = False
        """Whether the kernel is known to be wrong on inputs like these."""
        self.outputs: Sequence[Array | None] = ()
        """For an op that adds onto them."""
        self.may_flush_float8 = True
        """Whether `ftz` covers a float8 too. The mode of a processor does not."""
        self._adopted: dict[int, DType] = {}
        self.typical_of_whole: float | None = None
        """Where the call is a part of another, the typical size of an element of that result."""

    @property
    def call(self) -> Call | None:
        return self._call

    @cached_property
    def dues(self) -> list[Due]:
        if self._nearest is not None:
            return list(map(self._due, self._nearest))
        if not self._is_op:
            return self._by_user()
        return _known.get(self._key(), self._by_op)

    @cached_property
    def sampler(self) -> Sampler:
        if not self._is_op:
            return self._users
        assert self._call is not None
        rounding = rounding_of(self._call, self._precision, self._allow.ftz)
        return OpSampler(self._call, self.outputs, rounding)

    @property
    def is_random(self) -> bool:
        return self._call is not None and self._call.op.distribution is not None

    @cached_property
    def distribution(self) -> Distribution:
        """What the result of a random op is held to. `dues` then tell only its form."""
        assert self._call is not None and self._call.op.distribution is not None
        rounding = rounding_of(self._call, self._precision, self._allow.ftz)
        inputs, args = reference_operands(self._call)
        with np.errstate(all="ignore"):
            return self._call.op.distribution(rounding, *inputs, **args)

    def allowance(self, got: Array) -> Array | float:
        """What `allow` and `tolerance` add to the error of a result that has no one right value."""
        allow, tolerance = self._allow, self._invocation.tolerance
        relative, absolute = relative_margin(tolerance, got.dtype) if tolerance else (0, 0)
        allow = structs.replace(allow, rtol=allow.rtol + relative, atol=allow.atol + absolute)
        return _allowance(allow, got, got.dtype)

    @property
    def specification(self) -> Specification | None:
        """What the user's own code says, where that is what the results are held to."""
        return None if self._is_op else self._users

    @property
    def plain_call(self) -> Call | None:
        """The call, if its op's own bound is what counts and is yet to be worked out."""
        is_own = self._reference is None and self._invocation.tolerance is None
        is_known = "dues" in vars(self) or self._key() in _known
        is_plain = is_own and not (is_known or self.is_suspect or self.is_random)
        return self._call if is_plain and self._call and self._call.op.widen else None

    def of_part(self, call: Call, typical: float) -> Oracle:
        oracle = Oracle(self._invocation, call, call.placed, is_ours=self.is_ours)
        oracle.typical_of_whole, oracle.may_flush_float8 = typical, self.may_flush_float8
        return oracle

    def label(self, index: int) -> str:
        """What messages call a result."""
        count, users = self._invocation.upstream_count, self.specification
        if not count or users is None:
            return f"output {index}"
        inputs = enumerate(self._inputs[:-count])
        names = [
            f"input {at}" for at, one in inputs if one is not None and dtypes.is_float(one.dtype)
        ]
        return f"the gradient of {[*names, *users.parameters][index]}"

    def meet(self, results: Sequence[Array]) -> None:
        """Where several answers are valid, makes `dues` the one that is nearest to `results`."""
        call = self._call
        self._adopt_dtypes(results)
        if self.specification is not None and self.specification.follow(results):
            self._forget("dues")
        if call is None or len(results) != len(call.results) or not self._is_op:
            return
        for index, (got, like) in enumerate(zip(results, call.results, strict=True)):
            if got.dtype in like.other_dtypes and got.dtype != like.dtype and not self.is_ours:
                others = (like.dtype, *like.other_dtypes)
                call.results[index] = like._replace(dtype=got.dtype, other_dtypes=others)
                self._forget("dues", "sampler", "distribution", "_bounded")
        shapes = [got.shape for got in results]
        is_typed = [got.dtype for got in results] == [like.dtype for like in call.results]
        if call.op.nearest and is_typed and shapes == list(map(tuple, call.result_shapes())):
            nearest = call.op.nearest(call, results, self._expect)
            if nearest is not self._nearest:
                self._nearest = nearest
                self._forget("dues")

    def _adopt_dtypes(self, results: Sequence[Array]) -> None:
        """No promotion says what a NumPy reference gives beside a float8, so the kernel does."""
        users = self.specification
        if users is None or users.dtypes is not None or not self._has_float8:
            return
        adopted = {
            at: got.dtype
            for at, (got, value) in enumerate(zip(results, users.values, strict=False))
            if dtypes.is_float(value.dtype) and got.dtype in (*dtypes.FLOATS, *self._float_dtypes)
        }
        if adopted != self._adopted:
            self._adopted = adopted
            self._forget("dues", "sampler", "_users")

    @property
    def _has_float8(self) -> bool:
        return any(map(dtypes.is_float8, (*self._float_dtypes, *self._users.float8s)))

    def with_flushed_inputs(self) -> Oracle | None:
        """The oracle with subnormal inputs as zero, if there are any and `ftz` is declared."""
        if not self._allow.ftz:
            return None
        flushed = {id(array): _flushed(array) for array in self._inputs if array is not None}
        inputs = [flushed.get(id(array)) for array in self._inputs]
        if all(new is old for new, old in zip(inputs, self._inputs, strict=True)):
            return None
        call = self._call and replace(
            self._call, inputs=self._call.map_inputs(lambda one, _: flushed.get(id(one), one))
        )
        oracle = Oracle(self._invocation, call, inputs, (None,), self.is_ours, self._reference)
        oracle.outputs, oracle.may_flush_float8 = self.outputs, self.may_flush_float8
        oracle.typical_of_whole = self.typical_of_whole
        return oracle

    def waiving(self, index: int) -> Wanted:
        """The entry of `dues`, with its waived elements marked even under a tolerance."""
        wanted = self.dues[index].wanted
        if wanted.tolerance is None or self._call is None or not self._is_op:
            return wanted
        return Wanted(wanted.values, self._expected[index].bound, wanted.tolerance)

    def shape_of(self, index: int, otherwise: Shape) -> Shape:
        if self._reference is not None:
            shapes = [np.shape(due.wanted.values) for due in self.dues]
        else:
            shapes = self._call.result_shapes() if self._call and self._invocation.kernel else []
        return tuple(shapes[index]) if index < len(shapes) else otherwise

    @property
    def corners(self) -> tuple[str, ...]:
        """The corners that the call touches on which libraries disagree."""
        if self._call is None or not self._call.op.unspecified:
            return ()
        return tuple(corner for one in self._bounded for corner in one.corners)

    @property
    def overflows(self) -> bool:
        """Whether a sound method may meet an infinity or a zero that exact arithmetic would not."""
        bounds = [one.bound for one in self._bounded] if self._call else []
        return any(bound is not None and np.isinf(bound).any() for bound in bounds)

    @property
    def float_dtype(self) -> DType:
        """The dtype of the first float input."""
        return next(iter(self._float_dtypes), dtypes.FLOAT64)

    @property
    def _float_dtypes(self) -> list[DType]:
        given = (array.dtype for array in self._inputs if array is not None)
        return list(filter(dtypes.is_float, given))

    @property
    def _expect(self) -> Callable[[Call], list[Expected]]:
        return partial(
            expect, outputs=self.outputs, precision=self._precision, flushes=self._allow.ftz
        )

    @cached_property
    def _bounded(self) -> list[Expected]:
        assert self._call is not None
        return self._expect(self._call)

    @property
    def _expected(self) -> list[Expected]:
        return self._nearest or self._bounded

    def _forget(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)

    def _key(self) -> Hashable | None:
        call = self._call
        if call is None or call.reads_output or None in self._keys:
            return None
        results = tuple(like.dtype for like in call.results)
        given = self._keys, tuple(array is None for array in call.inputs), repr(call.args)
        rounding = rounding_of(call, self._precision, self._allow.ftz)
        return (
            call.op,
            given,
            call.dtype,
            results,
            rounding,
            self._allow,
            self.may_flush_float8,
            self._invocation.tolerance,
        )

    def _due(self, expected: Expected, is_bounded: bool = True) -> Due:
        # In C order, it is flattened for free each time that it is used.
        value, tolerance = np.asarray(expected.value, order="C"), self._invocation.tolerance
        allow = self._allow
        if dtypes.is_float8(expected.dtype) and not self.may_flush_float8:
            allow = structs.replace(allow, ftz=False)
        allowance, bound = _allowance(allow, value, expected.dtype), expected.bound
        if np.any(allowance):
            bound = np.asarray(allowance if bound is None else bound + allowance)
        return Due(expected.dtype, Wanted(value, bound, tolerance), allowance, is_bounded)

    def _by_op(self) -> list[Due]:
        call = self._call
        if call is None:
            raise CaseError("nothing says what to expect: give `op`, `reference` or `expect`")
        if self._invocation.tolerance is None:
            return list(map(self._due, self._bounded))
        # The bound costs many times the reference, and is needed only to excuse a mismatch.
        return [
            self._due(Expected(as_result(value, like.dtype), like.dtype, None))
            for value, like in zip(evaluate(call, self.outputs), call.results, strict=True)
        ]

    @cached_property
    def _users(self) -> Specification:
        assert self._reference is not None
        return self._reference(self._inputs, self._users_rounding)

    def _users_rounding(self, own: Sequence[DType] | None) -> Rounding:
        stated = self._adopted | self._stated_dtypes
        results = frozenset(filter(dtypes.is_float, own or stated.values()))
        # Without floats among the inputs, PyTorch computes in float32.
        worked = self._promoted if self._float_dtypes or own is None else dtypes.FLOAT32
        narrowest = min({worked} | results, key=lambda dtype: dtype.itemsize)
        floats, results = frozenset(self._float_dtypes), results or frozenset([worked])
        return rounding_for(narrowest, self._precision, floats, results, self._allow.ftz)

    @property
    def _promoted(self) -> DType:
        """The dtype of a float result of the user's reference, unless the case states one."""
        wide = [one for one in self._float_dtypes if not dtypes.is_float8(one)]
        alone = dtypes.FLOAT32 if self._float_dtypes else dtypes.FLOAT64
        return reduce(dtypes.promote, wide or [alone])

    @property
    def _stated_dtypes(self) -> dict[int, DType]:
        return {
            index: dtypes.as_dtype(spec.dtype)
            for index, spec in enumerate(self._invocation.outputs)
            if isinstance(spec, ArraySpec) and spec.dtype
        }

    @cached_property
    def _is_op(self) -> bool:
        """Whether the op says what is due: the user's reference, if there is one, computes it."""
        if self._reference is None:
            return True
        if self.is_random:
            raise CaseError("a random op is judged by its distribution, and takes no reference")
        call, values = self._call, self._users.values
        if call is None or [one.shape for one in values] != list(map(tuple, call.result_shapes())):
            return False
        pairs = zip(values, call.results, strict=True)
        results = [dtypes.convert(value, like.dtype) for value, like in pairs]
        chosen = call.op.nearest and call.op.nearest(call, results, self._expect)
        return all(map(_agrees, values, self._bounded, chosen or self._bounded))

    def _by_user(self) -> list[Due]:
        users, stated = self._users, self._stated_dtypes
        values = users.values
        unbounded: list[Any] = [None if users.is_defined else np.array(np.inf)] * len(values)
        bounds = users.bounds or unbounded
        guessed = [self._promoted if one.dtype.kind == "f" else one.dtype for one in values]
        if self._has_float8:
            chosen = self._adopted | dict(users.narrow_results)
            guessed = [chosen.get(at, dtype) for at, dtype in enumerate(guessed)]
        has_tolerance = self._invocation.tolerance is not None
        return [
            self._due(
                Expected(value, held_as(stated.get(at), dtype), bound),
                has_tolerance or bound is not None,
            )
            for at, (value, dtype, bound) in enumerate(
                zip(values, users.dtypes or guessed, bounds, strict=True)
            )
        ]


def held_as(stated: DType | None, own: DType) -> DType:
    """The dtype of a result for which a case may state another. C keeps a float8 in a byte."""
    is_bits = dtypes.is_float8(own) and stated in (dtypes.UINT8, dtypes.INT8)
    return own if stated is None or is_bits else stated


def _allowance(allow: Allow, value: Array, dtype: DType) -> Array | float:
    """The extra error that `allow` grants. An integer gets only the absolute part."""
    if not dtypes.is_float(dtype) or not (allow.ftz or allow.ulps or allow.rtol):
        return allow.atol
    size = finite_size(value)
    smallest = float(dtypes.finfo(dtype).smallest_normal)
    flushed = np.where(allow.ftz & (size < 2 * smallest), smallest, 0.0)
    return allow.atol + allow.rtol * size + allow.ulps * 2 * half_step(size, dtype) + flushed


def _flushed(array: Array) -> Array:
    """The array with its subnormals flushed to zero, or the array itself if it has none."""
    if not dtypes.is_float(array.dtype):
        return array
    size = finite_size(array)
    is_subnormal = (size > 0) & (size < float(dtypes.finfo(array.dtype).smallest_normal))
    if not is_subnormal.any():
        return array
    return np.where(is_subnormal, array * array.dtype.type(0), array)


def _agrees(theirs: Array, own: Expected, chosen: Expected) -> bool:
    """Whether the user's reference computes the op, and not a near one with another epsilon."""
    bound = chosen.bound
    if bound is not None and own.dtype != dtypes.FLOAT64:
        bound = np.where(own.value == chosen.value, bound / _SAME_FORMULA, bound)
    return wrong_elements(theirs, Wanted(chosen.value, bound)) is None
