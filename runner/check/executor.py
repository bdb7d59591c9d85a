"""Makes the calls of one hunt in a worker, whatever becomes of that worker."""

import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from dataclasses import replace as replaced
from typing import TypeVar

from msgspec.structs import replace

from nd4py.core.arrays.types import Array, DType
from nd4py.runner.check import remote
from nd4py.runner.check.cost_model import Allowance, CostModel, TimedSizes
from nd4py.runner.check.generate.cases import case_of
from nd4py.runner.check.generate.declined import Declined, without
from nd4py.runner.check.generate.example import OUT, Example, Sketch
from nd4py.runner.check.generate.forms import Forms
from nd4py.runner.check.subject import Subject
from nd4py.runner.errors import UsageError
from nd4py.runner.execute.isolated import lost_result, new_worker
from nd4py.runner.results import Evidence, Failure, Status
from nd4py.runner.settings import DEFAULT_TIMEOUT, Settings
from nd4py.runner.workers.first_calls import NOTICEABLE, usual_grace
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.case import Case

_Answer = TypeVar("_Answer")

_REMEMBERED_CALLS = 16  # The earlier calls that are replayed for a fault that needs them.
# A hunt makes only calls that should take a fraction of a second, so it need not wait a minute.
_PATIENCE, _HASTY_PATIENCE = 5.0, 0.5
_TIMES_PREDICTED = 20  # Far beyond what a busy machine adds to a call's time.
# The very first call may build a library, by means that the clock does not know of.
_FIRST_GRACE = 40.0
# One compilation may take a few times as long as another.
_TIMES_COMPILED = 3
# A first call that takes so many times what was predicted may have compiled.
_SURPRISING = 4
_TELLING_WORDS = 3  # Enough of a message to tell exceptions apart, without the sizes in it.
_WRONG_VALUES = ("mismatch", "unwritten", "gradient")


@dataclass(frozen=True)
class Outcome:
    """The result of running one example."""

    example: Example
    status: Status
    failure: Failure | None = None
    """Only what is the kernel's fault."""
    wrong: Array | None = None
    trouble: Failure | None = None
    """Why the call could not be judged."""
    reason: str | None = None
    """Why it was skipped."""
    printed: str = ""
    seconds: float = 0.0
    is_costly: bool = False
    """Each such failure takes a new worker."""
    is_hopeless: bool = False
    """The search cannot go on, for the fault that `trouble` names."""
    evidence: Evidence | None = None
    warnings: tuple[str, ...] = ()
    is_new_form: bool = False
    is_no_call: bool = False
    """The reference takes a maker's example, and refuses these sizes or values."""

    @property
    def is_judged(self) -> bool:
        """Whether a wrong result would have been seen, or was."""
        return self.failure is not None or bool(self.evidence and self.evidence.judged)

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def kind(self) -> str | None:
        return self.failure.kind if self.failure else None

    @property
    def symptom(self) -> str | None:
        """The kind of failure, which must stay the same while a fault is shrunk."""
        if self.failure and self.kind == "exception":
            place = (self.failure.trace or "").rpartition("File ")[2]
            words = re.findall("[A-Za-z]+", self.failure.message)[:_TELLING_WORDS]
            return " ".join([*words, place])
        return _WRONG_VALUES[0] if self.kind in _WRONG_VALUES else self.kind

    def fails_like(self, other: "Outcome") -> bool:
        if self.example.recipe.repeat > 1 and "nondeterministic" in (self.kind, other.kind):
            return {self.symptom, other.symptom} <= {"nondeterministic", _WRONG_VALUES[0]}
        return self.failure is not None and self.symptom == other.symptom


class Executor:
    """Runs a hunt's examples in a worker, and keeps their timeouts and costs."""

    def __init__(self, subject: Subject, worker: Worker, settings: Settings) -> None:
        self.subject, self._worker, self._settings = subject, worker, settings
        self._given = subject.case.timeout or settings.timeout
        self.calls = 0
        self.compile_seconds = 0.0
        self.warnings: dict[str, None] = {}
        self.libraries: dict[str, str] = {}
        self.float8s: set[DType] = set()
        """Those that the user's reference has been seen to cast to."""
        self.forms, self.declined = Forms(), Declined()
        self.history: deque[Example] = deque(maxlen=_REMEMBERED_CALLS)
        self._pace = CostModel()
        self.costs = TimedSizes()
        """Kept only where the user describes the calls, so that all have the same sizes."""
        self._spare = new_worker(settings, None)
        self._off_the_clock = 0.0
        self._longest_compilation = 0.0
        """Of those that did not stop the clock."""
        self._least_grace = usual_grace(self._given or _PATIENCE)
        self._has_returned = self._is_restarting = False
        self._dtypes_tried: set[object] = set()

    def now(self) -> float:
        """A clock that stands still while a kernel is first compiled."""
        return time.perf_counter() - self._off_the_clock

    def allow(self, seconds: float) -> Allowance:
        return Allowance(self.now, seconds)

    @property
    def known_grace(self) -> float:
        """The extra time that a first call gets, from the compilations seen so far."""
        return _TIMES_COMPILED * self._longest_compilation

    @contextmanager
    def after_a_failure(self) -> Iterator[None]:
        """For the calls that shrink and explain one, in which a plain error needs less proof."""
        settings, self._settings = self._settings, replaced(self._settings, is_suspect=True)
        try:
            yield
        finally:
            self._settings = settings

    def be_patient(self) -> None:
        """Gives every later first call of a form as long as the very first call got."""
        self._least_grace = _FIRST_GRACE

    def predict(self, draft: Sketch, work: float) -> float:
        """The seconds that a call would take."""
        return self._pace.predict(draft.longest, work)

    def case_of(self, example: Example) -> Case:
        case = case_of(example, example.result_shapes)
        if example.call is None and OUT in example.storage:
            try:
                shapes = self.ask(remote.result_shapes, case)
            except WorkerLost:
                return case
            return case_of(example, shapes)
        return case

    def run(
        self,
        example: Example,
        hasty: bool = False,
        patient: bool = False,
        grace: float | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Outcome:
        """Runs one example. `hasty` is for an expected hang, and `patient` for a slow call.

        `grace` replaces the time that the call gets for compiling, if its form is new. Where a
        hazard of memory is refused, the outcome is that of the same call without it.
        """
        example = self.declined.cleared(example)
        outcome = self.run_once(example, hasty, patient, grace, meanwhile)
        reason = outcome.trouble.message if outcome.trouble else outcome.reason
        if not (outcome.passed or outcome.is_hopeless) and (
            name := self.declined.suspect(example, outcome.failure, reason)
        ):
            plain = self.run(without(example, name), hasty, patient, grace)
            if plain.passed:
                self.declined.refuse(name, outcome.failure, reason)
            return plain
        if outcome.passed or outcome.failure:  # A hazard that showed a fault is never given up.
            self.declined.take(example)
        return outcome

    def run_once(
        self,
        example: Example,
        hasty: bool = False,
        patient: bool = False,
        grace: float | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Outcome:
        self.calls += 1
        self.history.append(example)
        timeout = self.timeout_for(example, hasty)
        timeout = (self._given or DEFAULT_TIMEOUT) if patient else timeout
        is_new = self.forms.is_new(example)
        grace = is_new * (self._grace(hasty) if grace is None else grace)
        if not (self._given or hasty):
            # The limit is only our guess, so a second call need not be held to it.
            timeout, grace = round(timeout + grace), 0.0
        case = replace(self.case_of(example), timeout=timeout)
        slow = max(NOTICEABLE, _SURPRISING * self.predict(example.sketch, example.work))
        started, compiled = self.now(), self.compile_seconds
        outcome = self._run_on(self._worker, case, example, grace, slow, meanwhile)
        # A first call pays for imports, and the wait for a hang is no time spent on searching.
        if self.calls == 1 or (outcome.kind == "timeout" and not hasty):
            self._off_the_clock += self.now() - started
        if outcome.passed and (self.calls > 1 or outcome.seconds > _HASTY_PATIENCE):
            seconds = outcome.seconds / example.recipe.repeat
            self._pace.record(example.sketch.longest, example.work, seconds)
            if self.subject.is_described and all(one.size for one in example.data.values()):
                self.costs.record(example.sketch.extents, seconds)
        if outcome.status != "skipped" and not outcome.is_costly:
            self.forms.record(example, self.compile_seconds - compiled)
        return replaced(outcome, is_new_form=is_new, is_no_call=self._is_no_call(outcome, case))

    def _is_no_call(self, outcome: Outcome, case: Case) -> bool:
        if self.subject.maker is None or outcome.trouble is None or outcome.is_costly:
            return False
        try:
            return self.subject.maker.is_refused(case)
        except WorkerLost:
            return False

    def timeout_for(self, example: Example, hasty: bool = False) -> float:
        """The timeout for one call, compilation apart."""
        most = self._given or DEFAULT_TIMEOUT
        predicted = _TIMES_PREDICTED * self.predict(example.sketch, example.work)
        if hasty:
            return min(most, max(_HASTY_PATIENCE, round(predicted, 1)))
        return self._given or min(most, max(_PATIENCE, round(predicted)))

    def _grace(self, hasty: bool) -> float:
        if hasty:
            return self.known_grace
        is_first = not (self._has_returned or self._given)
        return max(self.known_grace, _FIRST_GRACE if is_first else self._least_grace)

    def run_fresh(self, case: Case, example: Example) -> Outcome:
        """Runs a case in a process that has made no other call, as `nd4py run` would."""
        try:
            return self._run_on(self._spare, case, example)
        finally:
            self._spare.close()

    def expect_fresh_run(self) -> None:
        """Starts the process for `run_fresh` early, so that it loads during other work."""
        self._spare.start()

    def close(self) -> None:
        self._spare.close()

    def ask(self, question: Callable[[Case, Settings], _Answer], case: Case) -> _Answer:
        """Runs a function of ours on a case, in the worker. Raises `WorkerLost`."""
        return self._worker.call(question, case, self._settings)

    def run_case(self, case: Case, example: Example) -> Outcome:
        return self._run_on(self._worker, case, example)

    def _run_on(
        self,
        worker: Worker,
        case: Case,
        example: Example,
        grace: float | None = None,
        slow: float = math.inf,
        meanwhile: Callable[[], object] | None = None,
    ) -> Outcome:
        settings = replaced(self._settings, grace=self.known_grace if grace is None else grace)
        try:
            reply = worker.call(remote.judge, case, settings, slow, meanwhile=meanwhile)
            reply.result.printed = worker.printed
            self._has_returned = True
        except WorkerLost as lost:
            reply = remote.Reply(lost_result(case, settings, lost, 0.0), is_spoilt=True)
            reply.is_hopeless = not (lost.blame or self._has_returned)
        result = reply.result
        # A later call may have been changed on purpose, to explain a fault.
        is_first = example.recipe.dtype not in self._dtypes_tried
        if is_first and result.failure and result.failure.kind == "usage":
            raise UsageError(result.failure.message)
        self._dtypes_tried.add(example.recipe.dtype)
        self.compile_seconds += result.compile_seconds
        self._off_the_clock += 0 if self._is_restarting else result.compile_seconds
        self._longest_compilation = max(self._longest_compilation, reply.once_seconds)
        self._is_restarting = reply.is_spoilt
        if reply.is_spoilt and worker is self._worker:
            self.forms.forget()
        self.libraries.update(result.libraries)
        self.float8s |= reply.float8s
        return Outcome(
            example,
            result.status,
            failure=result.failure if result.status == "failed" else None,
            wrong=reply.wrong,
            trouble=result.failure if result.status == "error" else None,
            reason=result.reason,
            printed=result.printed,
            seconds=result.seconds,
            is_costly=reply.is_spoilt,
            is_hopeless=reply.is_hopeless,
            evidence=result.evidence,
            warnings=tuple(result.warnings),
        )
