"""Finds who is at fault when a case fails in a worker that has run foreign code before it."""

from collections.abc import Sequence
from dataclasses import replace as replaced

from msgspec.structs import replace

from nd4py.runner.execute.isolated import functions_of, run_plain
from nd4py.runner.results import Failure, Result
from nd4py.runner.settings import Settings
from nd4py.runner.targets.registry import is_built_in
from nd4py.runner.workers.worker import Worker
from nd4py.suites.model.case import Case

# To be cleared, a case must pass this often alone and fail this often after the culprit. A kernel
# that fails by chance, at whatever rate, does both less than once in 5,000 times.
_PASSES_ALONE, _FAILURES_AFTER = 20, 3
# A slow case passes alone as often as fits this time, and at least this often.
_PASSING_SECONDS, _FEWEST_PASSES = 60.0, 5
# A fresh process takes from half a second to several. Once this many failures in a row have proved
# real, the later ones share a process, which is replaced after as many again and so on.
_FRESH_RETRIES = 8
_MOST_NAMED = 3  # Cases in one warning, which stays one readable line.


def kernels_of(case: Case, settings: Settings) -> frozenset[str]:
    """The foreign code that the case puts to the test. A plugin's target counts as one kernel."""
    plugin = () if is_built_in(settings.target) else (settings.target,)
    return frozenset(functions_of(case, "kernel") or plugin)


def is_foreign(case: Case, settings: Settings) -> bool:
    return bool(kernels_of(case, settings) or functions_of(case, "reference"))


class Retrier:
    """Runs failed cases again in a spare worker."""

    def __init__(self, spare: Worker) -> None:
        self._spare = spare
        self._in_spare: frozenset[str] | None = None
        """The kernels of the latest retry."""
        self._real_in_a_row = 0
        self._faulty: set[frozenset[str]] = set()
        self.crashes: dict[str, Failure] = {}
        """By the id of a case that was shown to leave a crash behind."""
        self.culprits: set[str] = set()
        """The kernels and references that were shown to make a later case fail."""

    def is_worth_it(
        self, case: Case, failed: Result, earlier: Sequence[Case], settings: Settings
    ) -> bool:
        """Whether to retry: always after another kernel's case, and else once for each kernel."""
        kernels = kernels_of(case, settings)
        if any(not kernels & kernels_of(one, settings) for one in earlier):
            return True
        is_timeout = failed.failure is not None and failed.failure.kind == "timeout"
        return bool(earlier) and not is_timeout and kernels not in self._faulty

    def alone(self, case: Case, settings: Settings) -> Result:
        """The result of the case without the other cases of its worker."""
        kernels, count = kernels_of(case, settings), self._real_in_a_row
        if kernels != self._in_spare and (count < _FRESH_RETRIES or count.bit_count() == 1):
            self._spare.close()
        (result,) = run_plain(self._spare, [case], settings)
        if not result.is_bad:
            self._real_in_a_row, self._in_spare = 0, None
        elif kernels != self._in_spare:
            self._real_in_a_row, self._in_spare = count + 1, kernels
            self._faulty.add(kernels)
        return result

    def settle(
        self, case: Case, failed: Result, alone: Result, earlier: Sequence[Case], settings: Settings
    ) -> Result:
        """The verdict on a case that failed after `earlier`, and has just passed `alone`."""
        settings = replaced(settings, dump=None)
        kernels = kernels_of(case, settings)
        own = [one for one in earlier if kernels & kernels_of(one, settings)]
        passes = int(_PASSING_SECONDS / max(alone.seconds, _PASSING_SECONDS / _PASSES_ALONE))
        passes = max(passes, _FEWEST_PASSES)
        self._spare.close()
        # Other random inputs come first, since a stale cache is right while the inputs stay.
        repeats = [replace(case, seed=(case.seed or 0) + 1), *[case] * passes]
        if any(result.is_bad for result in run_plain(self._spare, repeats, settings)[1:]):
            why = "passes as the first call in a fresh worker, and not every time after that"
        elif own and self._fails_after(own, case, settings):
            named = _named(self._fewest(own, case, settings))
            why = f"passes in a fresh worker, and fails after its kernel has run {named}"
        elif len(own) == len(earlier):
            why = "did not fail again in a fresh worker, and no other kernel had run before it"
        else:
            return self._with_other_suspects(case, failed, alone, earlier, settings)
        self._faulty.add(kernels)
        failed.warnings = [
            *failed.warnings,
            f"the case {why}: its kernel depends on earlier calls or on chance",
        ]
        return failed

    def _with_other_suspects(
        self, case: Case, failed: Result, alone: Result, earlier: Sequence[Case], settings: Settings
    ) -> Result:
        assert failed.failure is not None
        seen = f"{failed.failure.kind}: {failed.failure.message}"
        if self._fails_after(earlier, case, settings):
            culprits = self._fewest(earlier, case, settings)
            if all(self._fails_after(culprits, case, settings) for _ in range(_FAILURES_AFTER - 1)):
                self.culprits.update(
                    *(functions_of(one, "kernel", "reference") for one in culprits)
                )
                if len(culprits) == 1 and failed.failure.kind == "crash":
                    message = f"its process crashes afterwards, as it did during {case.id}"
                    self.crashes[culprits[0].id] = Failure(kind="crash", message=message)
                alone.warnings = [
                    *alone.warnings,
                    f"{_named(culprits)} left its process in a state that fails this case"
                    f" ({seen}); this result is from a fresh worker",
                ]
                return alone
        message = f"failed once after {_named(earlier[::-1])} ({seen}), and not in a fresh worker"
        if not kernels_of(case, settings):  # the only foreign code was in those other cases
            alone.warnings = [*alone.warnings, message]
            return alone
        advice = "Its kernel fails by chance, or one of those harmed it: run it with `repeat`"
        failed.status = "error"
        failed.failure = Failure(kind="inconclusive", message=f"{message}. {advice}")
        return failed

    def _fails_after(self, earlier: Sequence[Case], case: Case, settings: Settings) -> bool:
        self._spare.close()
        *_, last = run_plain(self._spare, [*earlier, case], settings)
        return last.is_bad

    def _fewest(self, earlier: Sequence[Case], case: Case, settings: Settings) -> Sequence[Case]:
        """Bisects `earlier` to the fewest cases after which this one still fails."""
        middle = len(earlier) // 2
        for half in (earlier[middle:], earlier[:middle]) if middle else ():
            if self._fails_after(half, case, settings):
                return self._fewest(half, case, settings)
        return earlier


def _named(cases: Sequence[Case]) -> str:
    named, more = ", ".join(case.id for case in cases[:_MOST_NAMED]), len(cases) - _MOST_NAMED
    return f"{named} and {more} more" if more > 0 else named
