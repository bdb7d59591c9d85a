"""Runs cases on one worker of this machine, and replaces it where one case could harm the next."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from nd4py.runner.execute.isolated import functions_of, run_until_stopped
from nd4py.runner.execute.verdicts import settle
from nd4py.runner.results import Result
from nd4py.runner.scheduling.blame import Retrier, is_foreign
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import Worker
from nd4py.suites.model.case import Case

_CUT_SHORT = ("crash", "timeout", "exception")


class LocalLane:
    """A worker, the cases that its process has run, and a spare worker for retries."""

    def __init__(self, worker: Worker, settings: Settings) -> None:
        self.worker, self.settings = worker, settings
        self._spare = worker.twin()
        self._retrier = Retrier(self._spare)
        self._process: object = None
        self._earlier: list[Case] = []
        """The cases with foreign code that `_process` has run."""
        self._passes: list[Result] = []
        """The results of those that passed."""

    def run(self, cases: Sequence[Case]) -> Iterator[Result]:
        """One result for each case, in order."""
        done = 0
        while done < len(cases):
            if (process := self.worker.start()) is not self._process:
                self._process, self._earlier, self._passes = process, [], []
            rest = cases[done:]
            for result in [self._hunt(rest[0])] if _is_hunt(rest[0]) else self._plain(rest):
                done += 1
                yield result

    def cancel(self) -> None:
        self.worker.cancel()
        self._spare.cancel()

    def close(self) -> None:
        self.worker.close()
        self._spare.close()

    def _hunt(self, case: Case) -> Result:
        """Runs a hunt in a process free of other foreign code, as it is too long to retry."""
        from nd4py.runner.check.hunt import hunt_case

        if self._earlier:
            self.worker.close()
        result = settle(hunt_case(case, self.worker, self.settings), case)
        if functions_of(case, "kernel", "reference") or (
            case.domain and (case.domain.grad or case.domain.make)
        ):
            self.worker.close()
        return result

    def _plain(self, cases: Sequence[Case]) -> Iterator[Result]:
        """The results of the first few cases, or of none if the worker must first be replaced."""
        harmful = self._culprits_in(cases[0])
        if self._earlier and self._culprits_in(self._earlier[-1]) - harmful:
            self.worker.close()
            return
        batch = list(
            takewhile(lambda case: not _is_hunt(case) and self._culprits_in(case) == harmful, cases)
        )
        # A worker that ran on during a retry would not be watched.
        may_retry = bool(self._earlier) or any(is_foreign(case, self.settings) for case in batch)
        results = run_until_stopped(self.worker, batch, self.settings, stop_at_failure=may_retry)
        for result, case in zip(results, batch, strict=False):
            if result.is_bad and may_retry:
                list(results)  # lets the worker finish its reply
                result = self._retried(case, result)
            if case.skip is None and is_foreign(case, self.settings):
                self._earlier.append(case)
                if result.status == "passed":
                    self._passes.append(result)
            yield result

    def _culprits_in(self, case: Case) -> set[str]:
        return self._retrier.culprits & functions_of(case, "kernel", "reference")

    def _retried(self, case: Case, failed: Result) -> Result:
        retrier = self._retrier
        if not retrier.is_worth_it(case, failed, self._earlier, self.settings):
            return failed
        alone = retrier.alone(case, self.settings)
        if alone.is_bad:
            # A failure that kept the result from being judged may still be another's doing.
            was_judged = failed.status == "failed" and failed.cause not in _CUT_SHORT
            return alone if alone.status == "failed" and not was_judged else failed
        self.worker.close()
        settled = retrier.settle(case, failed, alone, self._earlier, self.settings)
        # A kernel that takes its process down is wrong, though its result was given out as a pass.
        for result in self._passes:
            if crash := retrier.crashes.get(result.id):
                result.status, result.failure, result.evidence = "failed", crash, None
        return settled


def _is_hunt(case: Case) -> bool:
    return case.domain is not None and case.skip is None
