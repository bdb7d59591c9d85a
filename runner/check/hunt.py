"""From a case with a `domain` to its result."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace as replaced
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.core.errors import OpError, Unsupported
from nd4py.runner.check import remote
from nd4py.runner.check.executor import Executor
from nd4py.runner.check.generate.told import as_told
from nd4py.runner.check.making.maker import Maker, order_for
from nd4py.runner.check.search.groundwork import INTERRUPTED
from nd4py.runner.check.search.loop import Search
from nd4py.runner.check.shrink.reproducer import Kept, advice, keep_all
from nd4py.runner.check.shrink.saving import save
from nd4py.runner.check.subject import Signature, Subject, subject_of
from nd4py.runner.errors import CaseError, UsageError
from nd4py.runner.execute.isolated import declarations_of, functions_of
from nd4py.runner.execute.verdicts import blank_result, repeat_command
from nd4py.runner.results import Coverage, Evidence, Failure, Result
from nd4py.runner.settings import Settings
from nd4py.runner.targets.registry import find_target
from nd4py.runner.targets.user.loading import is_state_changed_beyond
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.case import Backward, Case, Domain

# Seconds: about a thousand calls of a quick kernel, and short enough to wait for.
DEFAULT_BUDGET = 10.0
_UNTOLD = "the call does not tell the kernel of {}; if it assumes such sizes, give --input"


def hunt_case(case: Case, worker: Worker, settings: Settings) -> Result:
    """Runs a hunt as one case of a run. Limits that admit no call end only that case."""
    hunt = Hunt(case, worker, settings)
    try:
        hunt.run()
    except (UsageError, OpError) as error:
        result = blank_result(case, settings)
        failure = Failure(kind="usage" if case.call else "exception", message=str(error))
        result.status, result.failure = "error", failure
        return result
    if hunt.may_have_overrun:
        worker.close()
    return hunt.saved_result()


class Hunt:
    """One search for the kernel, and one for its backward kernel. They share the budget."""

    def __init__(self, case: Case, worker: Worker, settings: Settings) -> None:
        self._case, self._worker, self._settings = case, worker, settings
        self._limits = case.domain or Domain()
        self._searches: list[Search] = []
        self._started = time.perf_counter()
        self._loading_seconds = 0.0
        self._makers: list[Maker] = []
        self._trouble: CaseError | None = None
        """Why a maker's calls could not be had."""
        self._lacking: str | None = None
        """Why the target has no kernel to hunt through."""
        self.kept: list[Kept] = []

    def run(self, stop_at_first: bool = False) -> None:
        """Searches and shrinks. Raises `UsageError` if the kernel or the limits are unusable."""
        cases = list(self._plain_cases())
        budget = (self._limits.budget or DEFAULT_BUDGET) / len(cases)
        for case in cases:
            signature = self._signature(case)
            try:
                subject = self._subject(case, signature)
            except Unsupported as error:
                self._lacking = str(error)
                return
            except CaseError as error:
                self._trouble = error
                return
            subject = replaced(subject, is_on_host=self._is_on_host(case))
            executor = Executor(as_told(subject), self._worker, self._settings)
            self._searches.append(Search(executor, self._settings.seed, budget, stop_at_first))
        for search in self._searches:
            if len(cases) > 1:
                self._part_kernels(search.executor.subject.case)
            with closing(search.executor):
                search.run()
                keep_all(search.executor, search.faults, self.kept)

    def result(self) -> Result:
        """The result so far, which also serves after an interrupt."""
        result = blank_result(self._case, self._settings)
        executors = [search.executor for search in self._searches]
        compiling = self._loading_seconds + sum(executor.compile_seconds for executor in executors)
        result.compile_seconds = round(compiling, 6)
        result.seconds = round(max(time.perf_counter() - self._started - compiling, 0), 6)
        warnings = [
            *result.warnings,
            *(note for maker in self._makers for note in maker.notes if note != str(self._trouble)),
            *(warning for executor in executors for warning in executor.warnings),
        ]
        result.warnings = list(dict.fromkeys(warnings))
        result.libraries = {
            name: one for executor in executors for name, one in executor.libraries.items()
        }
        result.coverage = _joined([search.coverage() for search in self._searches])
        for subject in (one.subject for one in executors if one.subject.declared):
            if subject.declared and subject.declared.words:
                result.coverage.hazards["declared"] = subject.declared.words
            asked = (dtypes.as_dtype(name) for name in self._limits.dtype)
            for dtype in (one for one in asked if one not in subject.dtypes):
                result.warnings.append(
                    f"{dtype} was not checked, as the target does not declare it"
                )
        result.findings = [kept.finding for kept in self.kept]
        if self._lacking:
            result.status, result.reason = "skipped", self._lacking
        elif result.findings:
            result.status, result.failure = "failed", result.findings[0].failure
            result.printed = self.kept[0].printed
            result.warnings += advice(self._case, self.kept)
            if untold := ", ".join(executors[0].subject.untold):
                result.warnings.append(_UNTOLD.format(untold))
        else:
            self._settle_without_findings(result)
        return result

    def saved_result(self) -> Result:
        """Also saves each finding, if asked to. One that cannot be is still reported."""
        result, path = self.result(), self._settings.save
        for kept in self.kept if path else ():
            case = kept.case
            if self._settings.xfail:
                case = replace(case, xfail=kept.reason)
            try:
                saved = replace(save(Path(str(path)), case), origin=str(path))
            except Exception as error:  # Whatever went wrong, the finding matters more.
                cause = f"{path}: {error.strerror}" if isinstance(error, OSError) else error
                result.warnings.append(f"{case.name!r} was not saved: {cause}")
            else:
                kept.finding.saved = repeat_command(saved, Settings(target=self._settings.target))
        return result

    @property
    def may_have_overrun(self) -> bool:
        """Whether the worker's memory may be harmed."""
        is_found = any(kept.finding.failure.kind == "overrun" for kept in self.kept)
        return is_found or any(search.known for search in self._searches)

    def _settle_without_findings(self, result: Result) -> None:
        """Passes the hunt only if each kernel's first round was completed with evidence."""
        for search in self._searches:
            if search.faults:
                result.status, result.failure = "failed", search.faults[0].smallest.failure
                return
        for error in filter(None, (self._trouble, *(maker.trouble for maker in self._makers))):
            failure = Failure(kind="exception", message=str(error), trace=error.trace)
            result.status, result.failure = "error", failure
            return
        shortfalls = [search.shortfall for search in self._searches] or [INTERRUPTED]
        for search in self._searches:
            trouble = search.unjudged and search.unjudged.trouble
            is_ours = not search.executor.subject.case.specification
            if trouble and (is_ours or search.is_mostly_unjudged or search.shortfall):
                result.status, result.failure = "error", trouble
                return
        if shortfall := next(filter(None, shortfalls), None):
            result.status, result.failure = "error", Failure(kind="inconclusive", message=shortfall)
        elif idle := [search for search in self._searches if not search.ledger.calls]:
            refused = idle[0].unjudged
            result.status, result.reason = "skipped", refused.reason if refused else None
        elif known := {case.xfail: None for s in self._searches for case in s.known.values()}:
            result.status, result.reason = "xfailed", "; ".join(map(str, known))
        else:
            result.evidence = _total([one for s in self._searches for one in s.ledger.evidence])

    def _plain_cases(self) -> Iterator[Case]:
        case = replace(self._case, domain=None, xfail=None, tags=(), params={}, agree=())
        grad = self._limits.grad
        # A random op's gradient is right only for the draws of its own forward pass.
        is_joint = case.op is None or (case.kernel and find_op(case.op).distribution)
        if grad is not None and is_joint:
            yield replace(case, backward=Backward(kernel=grad))
            return
        if grad is None or case.kernel is not None:
            yield case
        if grad is not None:
            op = find_op(f"grad({case.op})").name
            name = f"gradient of {case.name}"
            case = replace(case, call=None, cflags=None)
            yield replace(
                case, name=name, op=op, kernel=grad, reference=None, inplace=(), backward=False
            )

    def _subject(self, case: Case, signature: Signature) -> Subject:
        """Within what the target declares, if the kernel is its own. Raises `Unsupported`."""
        subject = subject_of(case, self._limits, signature, self._maker(case))
        if case.kernel or not case.op:
            return subject
        declared = declarations_of(self._worker, self._settings, [case.op])[case.op]
        if isinstance(declared, str):
            raise Unsupported(declared)
        return subject if declared is None else subject.within(declared, self._settings.target)

    def _is_on_host(self, case: Case) -> bool:
        if case.kernel is None or case.kernel_takes == "torch":
            return find_target(self._settings.target).memory.is_host
        return case.kernel_takes in ("numpy", "bits")

    def _part_kernels(self, case: Case) -> None:
        """Replaces the worker if the other kernel has changed a setting of its process."""
        functions = functions_of(case, "kernel", "reference")
        with suppress(WorkerLost):
            if self._worker.call(is_state_changed_beyond, functions):
                self._worker.close()

    def _maker(self, case: Case) -> Maker | None:
        if (order := order_for(case, self._limits, self._settings)) is None:
            return None
        started = time.perf_counter()
        self._makers.append(maker := Maker(order, self._limits, self._worker))
        self._loading_seconds += time.perf_counter() - started
        maker.survey()
        return maker

    def _signature(self, case: Case) -> Signature:
        started = time.perf_counter()
        case = replace(case, args=dict.fromkeys(self._limits.vary) | (case.args or {}))
        try:
            read = self._worker.call(remote.read_signature, case, self._settings)
        except WorkerLost as lost:
            said = f"\n{lost.printed.rstrip()}" if lost.printed.strip() else ""
            raise UsageError(f"loading {case.kernel or case.reference} {lost}{said}") from None
        self._loading_seconds += time.perf_counter() - started
        writes = find_target(self._settings.target).writes_outputs
        return read or Signature(frozenset(find_op(case.op or "").args), has_out=writes)


def _total(calls: list[Evidence]) -> Evidence:
    resolutions = [one.resolution for one in calls if one.judged and one.resolution is not None]
    typical = median(resolutions) if resolutions else None
    return Evidence(judged=sum(one.judged for one in calls), resolution=typical)


def _joined(parts: list[Coverage]) -> Coverage:
    hazards: dict[str, list[str]] = {}
    left_out = []
    for part, prefix in zip(parts, ("", "gradient: "), strict=False):
        for kind, names in part.hazards.items():
            is_apart = prefix and kind in ("sizes", "arguments") and names != hazards.get(kind)
            names = [prefix + name for name in names] if is_apart else names
            hazards[kind] = list(dict.fromkeys([*hazards.get(kind, ()), *names]))
        left_out += [prefix + entry for entry in part.left_out]
    return Coverage(calls=sum(part.calls for part in parts), hazards=hazards, left_out=left_out)
