"""Makes the calls of one hunt in a worker, whatever becomes of that worker."""

import re
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass

from msgspec.structs import replace

from nd4py.core.arrays.types import Array
from nd4py.runner.check import remote
from nd4py.runner.check.cases import case_of
from nd4py.runner.check.hazards import storage
from nd4py.runner.check.pace import Allowance, Pace
from nd4py.runner.check.specimen import OUT, Sketch, Specimen
from nd4py.runner.check.subject import Subject
from nd4py.runner.results import Failure, Status
from nd4py.runner.scheduling.batch import lost_result, new_worker
from nd4py.runner.settings import DEFAULT_TIMEOUT, Settings
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model import Case

_REMEMBERED_CALLS = 16
# A hunt makes only calls that should take a fraction of a second, so it need not wait a minute.
_PATIENCE, _HASTY_PATIENCE = 5.0, 0.5
_TIMES_PREDICTED = 20
_TELLING_WORDS = 3
_WRONG_VALUES = ("mismatch", "unwritten", "gradient")


@dataclass(frozen=True)
class Outcome:
    specimen: Specimen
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

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def kind(self) -> str | None:
        return self.failure.kind if self.failure else None

    @property
    def symptom(self) -> str | None:
        """What stays the same as one fault is shrunk."""
        if self.failure and self.kind == "exception":
            place = (self.failure.trace or "").rpartition("File ")[2]
            words = re.findall("[A-Za-z]+", self.failure.message)[:_TELLING_WORDS]
            return " ".join([*words, place])
        return _WRONG_VALUES[0] if self.kind in _WRONG_VALUES else self.kind

    def fails_like(self, other: "Outcome") -> bool:
        if self.specimen.recipe.repeat > 1 and "nondeterministic" in (self.kind, other.kind):
            return {self.symptom, other.symptom} <= {"nondeterministic", _WRONG_VALUES[0]}
        return self.failure is not None and self.symptom == other.symptom


class Lab:
    def __init__(self, subject: Subject, worker: Worker, settings: Settings) -> None:
        self.subject, self._worker, self._settings = subject, worker, settings
        self.calls = 0
        self.compile_seconds = 0.0
        self.warnings: dict[str, None] = {}
        self.history: deque[Specimen] = deque(maxlen=_REMEMBERED_CALLS)
        self._pace = Pace()
        self._spare = new_worker(settings, None)
        self._off_the_clock = 0.0
        self._forms: set[Hashable] = set()
        self._has_returned = self._is_restarting = False

    def now(self) -> float:
        """A clock that stands still while a kernel is first compiled."""
        return time.perf_counter() - self._off_the_clock

    def allow(self, seconds: float) -> Allowance:
        return Allowance(self.now, seconds)

    def predict(self, draft: Sketch, work: float) -> float:
        """The seconds that a call would take."""
        return self._pace.predict(draft.longest, work)

    def may_compile_for(self, specimen: Specimen) -> bool:
        """Whether it is new to a compiler that specialises on dtypes, ranks and layouts."""
        return _form(specimen) not in self._forms

    def case_of(self, specimen: Specimen) -> Case:
        case = case_of(specimen, specimen.result_shapes)
        if specimen.call is None and OUT in specimen.storage:
            try:
                shapes = self._worker.call(remote.result_shapes, case, self._settings)
            except WorkerLost:
                return case
            return case_of(specimen, shapes)
        return case

    def run(self, specimen: Specimen, hasty: bool = False) -> Outcome:
        """`hasty` is for a call that is expected to hang."""
        self.calls += 1
        self.history.append(specimen)
        case = replace(self.case_of(specimen), timeout=self.timeout_for(specimen, hasty))
        started = self.now()
        outcome = self.run_case(case, specimen)
        # A first call pays for imports, and may compile by means that the clock does not know of.
        if self.calls == 1:
            self._off_the_clock += self.now() - started
        if outcome.passed and self.calls > 1:
            seconds = outcome.seconds / specimen.recipe.repeat
            self._pace.record(specimen.sketch.longest, specimen.work, seconds)
        self._forms.add(_form(specimen))
        return outcome

    def timeout_for(self, specimen: Specimen, hasty: bool = False) -> float:
        given = self.subject.case.timeout or self._settings.timeout or DEFAULT_TIMEOUT
        predicted = _TIMES_PREDICTED * self.predict(specimen.sketch, specimen.work)
        if hasty:
            return min(given, max(_HASTY_PATIENCE, round(predicted, 1)))
        if self._settings.timeout or self.subject.case.timeout:
            return given
        # A first call may compile by some means that the clock does not know of.
        patience = _PATIENCE if self._has_returned else given / 4
        return min(given, max(patience, round(predicted)))

    def run_fresh(self, case: Case, specimen: Specimen) -> Outcome:
        """In a process that has made no other call, as under `nd4py run`."""
        try:
            return self._run_on(self._spare, case, specimen)
        finally:
            self._spare.close()

    def expect_fresh_run(self) -> None:
        """Starts the process for it, which then loads while other work goes on."""
        self._spare.start()

    def close(self) -> None:
        self._spare.close()

    def run_case(self, case: Case, specimen: Specimen) -> Outcome:
        return self._run_on(self._worker, case, specimen)

    def _run_on(self, worker: Worker, case: Case, specimen: Specimen) -> Outcome:
        try:
            reply = worker.call(remote.judge, case, self._settings)
            reply.result.printed = worker.printed
            self._has_returned = True
        except WorkerLost as lost:
            reply = remote.Reply(lost_result(case, self._settings, lost, 0.0), is_spoilt=True)
        result = reply.result
        self.compile_seconds += result.compile_seconds
        self._off_the_clock += 0 if self._is_restarting else result.compile_seconds
        self._is_restarting = reply.is_spoilt
        self.warnings.update(dict.fromkeys(result.warnings if self.calls <= 1 else ()))
        return Outcome(
            specimen,
            result.status,
            failure=result.failure if result.status == "failed" else None,
            wrong=reply.wrong,
            trouble=result.failure if result.status == "error" else None,
            reason=result.reason,
            printed=result.printed,
            seconds=result.seconds,
            is_costly=reply.is_spoilt,
        )


def _form(specimen: Specimen) -> Hashable:
    def layout(name: str) -> str:
        way = specimen.storage.get(name, storage.CONTIGUOUS)
        return "C" if storage.is_contiguous(way) else "F" if way == storage.FORTRAN else "any"

    arrays = tuple((one.dtype, one.ndim, layout(name)) for name, one in specimen.data.items())
    return arrays, layout(OUT), tuple(map(type, specimen.sketch.args.values()))
