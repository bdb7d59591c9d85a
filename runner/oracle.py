"""What a call should give: by its op's reference, or by the user's."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare.call import Call
from nd4py.core.oracle.expectation import Expected, expect
from nd4py.core.oracle.reference import evaluate
from nd4py.core.oracle.rounding import finite_size, half_step
from nd4py.runner.errors import CaseError, summary_of, trace_of
from nd4py.runner.judge.compare import Wanted, wrong_elements
from nd4py.runner.memo import Memo
from nd4py.runner.scene import Scene
from nd4py.runner.workers.clock import clock
from nd4py.suites.arrays import ArraySpec
from nd4py.suites.model import Invocation

_ESTIMATED = "the error bound is an estimate from the reference; `tolerance` replaces it"
# The estimate calls the user's reference several times.
_REFERENCE_CALLS = 10


@dataclass(slots=True)
class Due:
    """One output."""

    dtype: DType
    wanted: Wanted
    zeros_pass: bool | None = None
    """Kept here once it is known, for the next point with the same reference."""


_known = Memo(160 << 20, lambda dues: sum(due.wanted.values.size * 20 for due in dues))


class Oracle:
    """Every array that it is given is a copy from before the call. It works only when asked."""

    def __init__(
        self,
        invocation: Invocation,
        scene: Scene,
        call: Call | None,
        inputs: Sequence[Array | None],
        args: dict[str, Any],
        keys: Sequence[Hashable | None],
        is_ours: bool,
    ) -> None:
        """`keys` stand for the values of the inputs. `is_ours` says that the kernel is nd4py's."""
        self._is_ours = is_ours
        self._invocation, self._scene, self._call = invocation, scene, call
        self._inputs, self._args, self._keys = inputs, args, tuple(keys)
        self.outputs: Sequence[Array | None] = ()
        """For an op that adds onto them."""

    @cached_property
    def dues(self) -> list[Due]:
        tolerance = self._invocation.tolerance
        if self._invocation.reference is not None:
            found = self._by_user()
            return [Due(one.dtype, Wanted(one.value, one.bound, tolerance)) for one in found]
        return _known.get(self._key(), self._by_op)

    def meet(self, results: Sequence[Array]) -> None:
        """Where several answers are valid, makes `dues` the one that is nearest to `results`."""
        call = self._call
        if call is None or self._invocation.reference or len(results) != len(call.results):
            return
        for index, (got, like) in enumerate(zip(results, call.results, strict=True)):
            if got.dtype in like.other_dtypes and got.dtype != like.dtype and not self._is_ours:
                call.results[index] = like._replace(dtype=got.dtype)
                vars(self).pop("dues", None), vars(self).pop("_bounded", None)
        shapes = [got.shape for got in results]
        is_typed = [got.dtype for got in results] == [like.dtype for like in call.results]
        if call.op.nearest and is_typed and shapes == list(map(tuple, call.result_shapes())):
            expected = partial(expect, outputs=self.outputs, precision=self._invocation.precision)
            if (nearest := call.op.nearest(call, results, expected)) is None:
                return
            self._bounded = nearest
            tolerance = self._invocation.tolerance
            self.dues = [
                Due(one.dtype, Wanted(_own(one.value), one.bound, tolerance))
                for one in self._bounded
            ]

    def waiving(self, index: int) -> Wanted:
        """The same as in `dues`, but sure to know the elements that are never held against one."""
        wanted = self.dues[index].wanted
        if wanted.tolerance is None or self._call is None or self._invocation.reference:
            return wanted
        return Wanted(wanted.values, self._bounded[index].bound, wanted.tolerance)

    def shape_of(self, index: int, otherwise: Shape) -> Shape:
        if self._invocation.reference is not None:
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
        """That of the first float input."""
        given = (array.dtype for array in self._inputs if array is not None)
        return next(filter(dtypes.is_float, given), dtypes.FLOAT64)

    @cached_property
    def _bounded(self) -> list[Expected]:
        assert self._call is not None
        return expect(self._call, self.outputs, self._invocation.precision)

    def _key(self) -> Hashable | None:
        call, invocation = self._call, self._invocation
        if call is None or call.reads_output or None in self._keys:
            return None
        results = tuple(like.dtype for like in call.results)
        given = self._keys, tuple(array is None for array in call.inputs), repr(call.args)
        return call.op, given, call.dtype, results, invocation.precision, invocation.tolerance

    def _by_op(self) -> list[Due]:
        call, tolerance = self._call, self._invocation.tolerance
        if call is None:
            raise CaseError("nothing says what to expect: give `op`, `reference` or `expect`")
        if tolerance is None:
            return [Due(one.dtype, Wanted(_own(one.value), one.bound)) for one in self._bounded]
        # The bound costs many times the reference, and is needed only to excuse a mismatch.
        return [
            Due(like.dtype, Wanted(_own(_as_result(value, like.dtype)), None, tolerance))
            for value, like in zip(evaluate(call, self.outputs), call.results, strict=True)
        ]

    def _by_user(self) -> list[Expected]:
        from nd4py.runner.check.estimate import estimate

        reference = self._user_reference()
        inputs = [array for array in self._inputs if array is not None]
        try:
            with clock.limit(_REFERENCE_CALLS * self._scene.timeout, blame=False):
                found = estimate(reference, inputs, self._invocation.precision)
        except CaseError:
            raise
        except (Exception, SystemExit) as error:
            raise CaseError(f"the reference raised {summary_of(error)}", trace_of(error)) from None
        if any(one.value.dtype not in dtypes.CODES for one in found):
            raise CaseError("the reference must return an array of numbers, or a tuple of them")
        if self._call is not None and len(self._bounded) == len(found):
            pairs = list(zip(found, self._bounded, strict=True))
            if all(_agree(theirs, ours) for theirs, ours in pairs):
                return [_with_bound_of(ours, theirs) for theirs, ours in pairs]
        for index, spec in enumerate(self._invocation.outputs[: len(found)]):
            if isinstance(spec, ArraySpec) and spec.dtype:
                found[index] = _stored_as(found[index], dtypes.as_dtype(spec.dtype))
        if self._invocation.tolerance is None:
            self._scene.warn(_ESTIMATED)
        else:
            found = [replace(one, bound=None) for one in found]
        return found

    def _user_reference(self) -> Callable[..., Any]:
        assert self._invocation.reference is not None
        function, signature = self._scene.function(self._invocation.reference, self._invocation)
        signature.has_out = False  # a reference returns its result
        signature.warnings(self._inputs)

        def reference(*arrays: Array) -> Any:
            given = iter(arrays)
            inputs = [array if array is None else next(given) for array in self._inputs]
            positional, keywords = signature.arrange(inputs, None, self._args)
            if signature.takes_any_keyword:
                named = signature.arguments.values()
                keywords.update({key: self._args[key] for key in self._args if key not in named})
            return function(*positional, **keywords)

        return reference


def _own(value: Array) -> Array:
    """In C order, so that it is flattened for free each time that it is used."""
    return np.asarray(value, order="C")


def _as_result(value: Array, dtype: DType) -> Array:
    stays_wide = dtypes.is_float(dtype) and dtypes.is_float(value.dtype)
    return value if stays_wide else dtypes.convert(value, dtype)


def _stored_as(expected: Expected, dtype: DType) -> Expected:
    """For an output whose dtype the case states, where it would otherwise be a guess."""
    bound = expected.bound
    if bound is not None and dtypes.is_float(dtype) and dtype != expected.dtype:
        bound = bound + half_step(finite_size(expected.value), dtype)
    return replace(expected, dtype=dtype, bound=bound)


def _agree(theirs: Expected, ours: Expected) -> bool:
    """Whether the user's reference computes the op, so that the op's bound holds for it."""
    if theirs.value.shape != ours.value.shape:
        return False
    rounded = dtypes.convert(theirs.value, ours.dtype)
    return wrong_elements(rounded, Wanted(ours.value, ours.bound)) is None


def _with_bound_of(ours: Expected, theirs: Expected) -> Expected:
    return replace(ours, value=_as_result(theirs.value, ours.dtype))
