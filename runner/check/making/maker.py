"""A maker as a hunt sees it: its sizes and choices, and the call that it builds from them."""

import time
from collections.abc import Callable, Hashable, Mapping
from math import prod
from typing import Any

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare import REQUIRED, find_op
from nd4py.core.declare.call import bind
from nd4py.core.errors import OpError, suggestion
from nd4py.runner.check.cost_model import CostModel
from nd4py.runner.check.making import remote
from nd4py.runner.check.making.growth import Growth
from nd4py.runner.check.making.made import GET_INPUTS, Extent, Made, MakerError, Order, Rejected
from nd4py.runner.check.making.survey import Sizes, Survey, cut_down
from nd4py.runner.errors import CaseError, UsageError
from nd4py.runner.memo import Memo
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Case, Domain

# An example up to this many elements is quick enough to carry every hazard.
_SMALL_EXAMPLE = 2**14
# An example is safe to make if its sizes have this product, even with the largest taken twice.
_SAFE_PRODUCT = 2**24
# A hunt grows no call beyond 2^23 elements, and an estimate may be somewhat off.
_MOST_ELEMENTS = 3 * 2**22
# Up to these, even a reference that is quadratic is soon asked whether it takes a call.
_QUICK_ELEMENTS, _QUICK_LENGTH = 2**18, 1100
_PROBED_GROWTHS = (8, 2)
# Seconds: for the example, for any other call, and what a call may be expected to take.
_EXAMPLE_SECONDS, _CALL_SECONDS, _SLOW_SECONDS = 20.0, 5.0, 1.0
# Each loss costs a process, and the maker has had its chances by then.
_MOST_LOSSES = 3


def order_for(case: Case, limits: Domain, settings: Settings) -> Order | None:
    """The maker of a case, or `None` if its calls come from an op's domain or from `input`."""
    if limits.make is not None:
        is_backward = limits.grad is not None and limits.grad == case.kernel
        return Order(case, settings, limits.make, adds_gradient=is_backward)
    if case.like is not None and not limits.input:
        address = str(Address.parse(case.like)._replace(name=GET_INPUTS))
        return Order(case, settings, address, is_problem=True)
    return None


class Maker:
    """The parent's handle on a maker.

    Raises `UsageError` if it cannot be loaded, and `MakerError` if it builds no call.
    """

    def __init__(self, order: Order, limits: Domain, worker: Worker) -> None:
        self._order, self._worker = order, worker
        try:
            self._parameters = asked = worker.call(remote.describe, order)
        except WorkerLost as lost:
            raise UsageError(f"loading {order.name} {lost}") from None
        self._fixed = self._pinned(limits.size)
        self.example: Sizes = {n: size for n, size in asked.sizes.items() if n not in self._fixed}
        self.choices = {n: options for n, options in asked.choices.items() if n not in self._fixed}
        stated = limits.dtype or ([order.case.dtype] if order.case.dtype != "float32" else [])
        named = stated or asked.dtypes or (["float32"] if asked.takes_dtype else [])
        self.dtypes = list(dict.fromkeys(map(dtypes.as_dtype, named)))
        """Without any that are named, the arrays stay as they are made, and `survey` finds one."""
        self._is_typed = bool(named)
        self.notes = dict.fromkeys(asked.notes)
        self.trouble: CaseError | None = None
        """Why the maker's calls are no evidence, if it went wrong in the middle of a hunt."""
        self.allowed: dict[str, range] = {}
        self.ordinary: Sizes = {}
        self._growth: Growth | None = None
        self._pace = CostModel()
        self._calls = Memo(128 << 20, lambda made: _bytes(made) if made else 0)
        self._latest: tuple[Hashable, Made | None] = (None, None)
        self._accepted: set[Hashable] = set()
        self._asks_reference = order.case.specification is not None
        self._is_reference_choosy = False
        self._losses = 0

    def make_example(self) -> Made:
        """Builds the example's call, or raises `MakerError`."""
        return self._first_call(self.example)

    def survey(self) -> None:
        """Settles `allowed` and `ordinary`, which is the call that hazards depart from."""
        verdicts: dict[str, bool] = {}

        def is_valid(sizes: Sizes) -> bool:
            if repr(sizes) not in verdicts:
                verdicts[repr(sizes)] = self._extent(sizes) is not None
            return verdicts[repr(sizes)]

        survey = Survey(self._anchor(), is_valid)
        self.ordinary, self.allowed = survey.small(), survey.allowed
        self._growth = self._measured(self.ordinary)
        if self._growth.elements(self.example) <= _SMALL_EXAMPLE and is_valid(self.example):
            self.ordinary = dict(self.example)
        if fixed := [name for name, sizes in self.allowed.items() if len(sizes) == 1]:
            listed = ", ".join(f"{name}={self.ordinary[name]}" for name in fixed)
            self.notes[f"no other value made a valid call, so these stay: {listed}"] = None
        if self._parameters.has_dry_run:  # Nothing has been run yet.
            self._require_usable(self._first_call(self.ordinary))
        if not self.dtypes:
            made = self.call(self.ordinary, dtypes.FLOAT32, self._order.settings.seed)
            kinds = [array.dtype for array in made.arrays.values()] if made else [dtypes.FLOAT32]
            self.dtypes = [next(filter(dtypes.is_float, kinds), kinds[0])]

    def call(self, answers: Mapping[str, Any], dtype: DType, seed: int) -> Made | None:
        """The call for these answers, or `None` if it is not valid or too large."""
        sizes = {name: answers[name] for name in self.example}
        asked = {**sizes, **{n: _position(answers.get(n), one) for n, one in self.choices.items()}}
        key = repr(asked), dtype, seed
        if key != self._latest[0]:
            self._latest = key, self._calls.get(key, lambda: self._valid(sizes, asked, dtype, seed))
        return self._latest[1]

    def array(
        self, answers: Mapping[str, Any], dtype: DType, seed: int, position: int, *_: object
    ) -> Array:
        """One array of the call that was asked for last."""
        made = self.call(answers, dtype, seed)
        assert made is not None
        return list(made.arrays.values())[position]

    def example_elements(self) -> float:
        """The elements of the example's arrays and largest intermediate, as far as is known."""
        if self._parameters.has_dry_run and (extent := self._extent(self.example)):
            return sum(extent.elements) + extent.largest
        return self._growth.elements(self.example) if self._growth else 0

    def is_refused(self, case: Case) -> bool:
        """Whether the user's reference has no result for a call, which is then not valid."""
        if not self._asks_reference:
            return False
        case = replace(case, timeout=self._seconds(_CALL_SECONDS))
        return self._worker.call(remote.is_refused, case, self._order.settings)

    @property
    def _first_dtype(self) -> DType:
        return self.dtypes[0] if self.dtypes else dtypes.FLOAT32

    def _seconds(self, usual: float) -> float:
        return self._order.case.timeout or self._order.settings.timeout or usual

    def _pinned(self, given: Mapping[str, int]) -> dict[str, int]:
        """An argument that is fixed also fixes the maker's parameter of that name."""
        asked, pinned = self._parameters, {}
        for name, value in (self._order.case.args or {}).items():
            if value in asked.choices.get(name, ()):
                pinned[name] = asked.choices[name].index(value)
            elif name in asked.sizes and type(value) is int and value >= 1:
                pinned[name] = value
        for name, size in given.items():
            if name in asked.sizes and size >= 1:
                pinned[name] = size
            elif size in asked.choices.get(name, ()):
                pinned[name] = asked.choices[name].index(size)
            else:
                known = [*asked.sizes, *asked.choices]
                fix = suggestion(name, known) or f"; it has {', '.join(known) or 'no sizes'}"
                what = f"takes no {name} of {size}" if name in known else f"has no {name!r}{fix}"
                raise UsageError(f"--size {name}={size}: {self._order.name} {what}")
        return pinned

    def _anchor(self) -> Sizes:
        """The first valid call. A large example is made only if nothing smaller will do."""
        if self._parameters.has_dry_run:
            return dict(self.example)
        if prod(self.example.values()) * max(self.example.values(), default=1) > _SAFE_PRODUCT:
            for sizes in cut_down(self.example):
                if not self._losses and self._extent(sizes):
                    return sizes
        self._require_usable(self.make_example())
        return dict(self.example)

    def _first_call(self, sizes: Sizes) -> Made:
        try:
            return self._make(sizes, self._first_dtype, self._order.settings.seed)
        except Rejected as error:
            raise MakerError(str(error), error.trace) from None

    def _require_usable(self, made: Made) -> None:
        """A reference that refuses the first call is broken, and the hunt will report how."""
        try:
            self._require_op_takes(made)
            self._asks_reference &= not self.is_refused(made.as_case(self._order.case))
        except OpError as error:
            raise MakerError(f"{self._order.name} built no valid call: {error}") from None
        except WorkerLost as lost:
            raise CaseError(f"{lost.culprit} {lost}", lost.failure.trace) from None

    def _measured(self, sizes: Sizes) -> Growth:
        growth = Growth(sizes, self._extent(sizes) or Extent(()))
        for name, size in sizes.items():
            for larger in (size * times for times in _PROBED_GROWTHS):
                if extent := self._extent({**sizes, name: larger}):
                    growth.measure(name, larger, extent)
                    break
        return growth

    def _extent(self, sizes: Sizes) -> Extent | None:
        """How large the call at these sizes is, or `None` if it is not valid."""
        if self._parameters.has_dry_run:
            return self._tried(self._worker.call, remote.dry_run, self._order, self._fixed | sizes)
        made = self.call(sizes, self._first_dtype, self._order.settings.seed)
        return made.extent if made else None

    def _valid(self, sizes: Sizes, asked: Sizes, dtype: DType, seed: int) -> Made | None:
        longest = max(sizes, key=sizes.__getitem__, default=None)
        elements = self._growth.elements(sizes) if self._growth else 0
        if self._growth and sizes not in (self.ordinary, self.example):
            most = max(_MOST_ELEMENTS, 3 * self._growth.elements(self.ordinary))
            if elements > most or self._pace.predict(longest, elements) > _SLOW_SECONDS:
                return None
        is_known = (repr(asked), dtype) in self._accepted
        if self._parameters.has_dry_run and not (is_known or self._extent(sizes)):
            return None
        started = time.perf_counter()
        if (made := self._tried(self._make, asked, dtype, seed)) is None:
            return None
        if self._growth:
            self._pace.record(longest, elements, time.perf_counter() - started)
            self._growth.correct(sizes, made.extent)
        if not (is_known or self._parameters.has_dry_run or self._is_taken(made, sizes)):
            return None
        self._accepted.add((repr(asked), dtype))
        return made

    def _is_taken(self, made: Made, sizes: Sizes) -> bool:
        """A reference is asked beforehand while it is surveyed, and then if it has refused any."""
        try:
            self._require_op_takes(made)
        except OpError:
            return False
        is_quick = sum(made.extent.elements) <= _QUICK_ELEMENTS
        is_quick &= max(sizes.values(), default=0) <= _QUICK_LENGTH
        if self._growth and not (is_quick and self._is_reference_choosy):
            return True
        is_taken = self._tried(self.is_refused, made.as_case(self._order.case)) is False
        self._is_reference_choosy |= not is_taken
        return is_taken

    def _require_op_takes(self, made: Made) -> None:
        case = self._order.case
        if case.op is None:
            return
        op = find_op(case.op)
        op = find_op(op.gradient_of or "") if self._order.adds_gradient else op
        needed = {n: one.options()[0] for n, one in op.args.items() if one.default is REQUIRED}
        bind(op, list(made.arrays.values()), {**needed, **made.args, **(case.args or {})})

    def _tried(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """`None` where it gives nothing. Before the survey has ended, a fault is raised at once."""
        if self.trouble is not None:
            return None
        try:
            try:
                return work(*arguments)
            except WorkerLost as lost:
                raise self._after_loss(f"{lost.culprit} {lost}", lost) from None
        except MakerError as error:
            if not self._growth:
                raise
            self.trouble = error
        except Rejected:
            pass
        return None

    def _after_loss(self, message: str, lost: WorkerLost) -> CaseError:
        self._losses += 1
        self.notes[message] = None
        kind = MakerError if self._losses >= _MOST_LOSSES else Rejected
        return kind(message, lost.failure.trace)

    def _make(self, asked: Sizes, dtype: DType, seed: int) -> Made:
        is_example = all(asked[name] == size for name, size in self.example.items())
        seconds = self._seconds(_EXAMPLE_SECONDS if is_example else _CALL_SECONDS)
        answers = dict.fromkeys(self.choices, 0) | self._fixed | asked
        request = self._order, answers, dtype if self._is_typed else None, seed, seconds
        try:
            return self._called(request)
        except WorkerLost as lost:
            sizes = ", ".join(f"{name}={asked[name]}" for name in self.example)
            message = f"{self._order.name} {lost}" + (f" with {sizes}" if sizes else "")
            raise self._after_loss(message, lost) from None

    def _called(self, request: tuple[Any, ...]) -> Made:
        try:
            return self._worker.call(remote.make, *request)
        except WorkerLost as lost:
            if self._growth is None or lost.failure.kind != "crash":
                raise
        # A kernel may have damaged the process, so the maker gets a fresh one.
        return self._worker.call(remote.make, *request)


def _position(answer: Any, options: tuple[Any, ...]) -> int:
    return next((at for at, one in enumerate(options) if repr(one) == repr(answer)), 0)


def _bytes(made: Made) -> int:
    return sum(array.nbytes for array in made.arrays.values())
