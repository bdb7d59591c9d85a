"""Tries readings on the calls that failed and on fresh ones. It names only one that held."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol, TypeAlias

import numpy as np
from msgspec.structs import replace

from nd4py.runner.check.cost_model import Allowance
from nd4py.runner.check.readings.candidates import rounds_of
from nd4py.runner.check.readings.reading import Reading, passed_args
from nd4py.runner.check.readings.redrawing import redrawn
from nd4py.runner.check.subject import Signature
from nd4py.runner.results import Evidence, Failure, Status
from nd4py.suites.model.arrays import Range
from nd4py.suites.model.case import Case

# A wrong reading passes one call of small whole numbers now and then, but not this many.
_FEWEST_FRESH = 4
_FULL_MANTISSAS, _SHORT_MANTISSAS = Range(0.25, 2), Range(0.25, 2, 0.125)
_LARGEST_CODES = Range(-127, 127, 254)
_ROUNDING_DRAWS = 3  # So that one lucky draw does not decide.
# Those of a float32 that are zero once it has been rounded to tf32 or to a half type.
_LOW_BITS = 2**13 - 1

Fate: TypeAlias = Literal["passes", "has a counterpart", "is no call"]


class Verdict(Protocol):
    """What a verifier needs of a result: a `Result` or an `Outcome` will do."""

    @property
    def status(self) -> Status: ...

    @property
    def failure(self) -> Failure | None: ...

    @property
    def evidence(self) -> Evidence | None: ...


@dataclass(frozen=True)
class Verified:
    """A reading that held, with the calls that support it."""

    reading: Reading
    passed: int
    """Fresh calls."""
    refused: int
    """Fresh calls on which the kernel raised. That is a limit of its own, and no wrong value."""
    fate: Fate
    """Of the failing call."""

    def hint(self, spelling: str) -> str:
        calls = {
            "passes": f"this call and {self.passed} fresh ones pass",
            "has a counterpart": f"this call, reshaped to suit, and {self.passed} fresh ones pass",
            "is no call": f"this call is not valid, and {self.passed} fresh ones pass",
        }[self.fate]
        refused = f" (it raises on {self.refused} more)" if self.refused else ""
        return f"With {spelling}, {calls}{refused}. Is that what is meant?"


@dataclass
class Verifier:
    """Tries readings on a kernel's failing calls, and on fresh ones."""

    judge: Callable[[Case], Verdict]
    signature: Signature
    failing: Sequence[Case]
    """The cheapest first."""
    fresh: Callable[[Reading], Iterable[Case]]
    """Calls that were not made before, under a reading."""
    counterpart: Callable[[Reading, int], Case | None] = lambda reading, position: None
    """A failing call with its inputs shaped as the reading shapes them."""

    def find(self, allowance: Allowance, is_everywhere: bool) -> Verified | None:
        """The reading that changes least, unless the kernel raises less often under another."""
        best: Verified | None = None
        for readings in rounds_of(self.failing[0], self.signature, is_everywhere):
            earlier = best
            for reading in readings:
                if allowance.is_spent or (best and not best.refused):
                    return best
                is_worth_a_try = earlier is None or reading.extends(earlier.reading)
                verified = self.verify(reading) if is_worth_a_try else None
                if verified and (best is None or verified.refused < best.refused):
                    best = verified
        return best

    def verify(self, reading: Reading) -> Verified | None:
        fates: list[Fate] = []
        for position in range(len(self.failing)):
            if (fate := self._fate(reading, position)) is None:
                return None
            fates.append(fate)
        if reading.precision and not (
            self._quantizes if reading.precision == "int8" else self._rounds
        ):
            return None
        passed: list[Case] = []
        refused = 0
        for case in self.fresh(reading):
            verdict = self.judge(case)
            if verdict.evidence and verdict.evidence.judged:
                passed.append(case)
            elif verdict.status == "failed":
                refused += 1
                if not _is_refusal(verdict) or refused > len(passed):
                    return None
        if len(passed) < _FEWEST_FRESH:
            return None
        # A special case of the op would pass only by leaving the fault out.
        is_narrower = reading.is_other_function or set(fates) != {"passes"}
        if is_narrower and all(map(self._passes_as_first_read, passed)):
            return None
        return Verified(reading, len(passed), refused, fates[0])

    def _fate(self, reading: Reading, position: int) -> Fate | None:
        """What becomes of a failing call under the reading. `None` if it still fails."""
        case = self.failing[position]
        status = self.judge(reading.applied(case, self.signature.args)).status
        if status != "error":
            return "passes" if status == "passed" else None
        if other := self.counterpart(reading, position):
            return "has a counterpart" if self.judge(other).status == "passed" else None
        return "is no call" if self._is_refused else None

    @cached_property
    def _is_refused(self) -> bool:
        return _is_refusal(self.judge(self.failing[0]))

    def _passes_as_first_read(self, case: Case) -> bool:
        first, named = self.failing[0], self.signature.args
        args = (first.args or {}) | passed_args(case, named)
        unread = replace(case, op=first.op, args=args, bind=first.bind, outputs=())
        return self.judge(unread).status == "passed"

    @cached_property
    def _rounds(self) -> bool:
        """Whether the error is that of rounding, as any small error fits a lower precision's bound.

        Long mantissas must fail, and either short ones pass, or the results have short ones.
        """
        case, seeds = self.failing[0], range(_ROUNDING_DRAWS)
        failures = [self.judge(redrawn(case, seed, _FULL_MANTISSAS)).failure for seed in seeds]
        got = np.array([one.got for one in failures if one and one.got], np.float32)
        if not got.size:
            return False
        if np.isfinite(got).all() and not (got.view(np.uint32) & _LOW_BITS).any():
            return True
        return self._passes_on(_SHORT_MANTISSAS)

    @cached_property
    def _quantizes(self) -> bool:
        """Likewise for `int8`: activations that it holds exactly must pass."""
        return self._passes_on(_LARGEST_CODES) and not self._passes_on(_FULL_MANTISSAS)

    def _passes_on(self, floats: Range) -> bool:
        cases = (redrawn(self.failing[0], seed, floats) for seed in range(_ROUNDING_DRAWS))
        return all(self.judge(case).status == "passed" for case in cases)


def _is_refusal(verdict: Verdict) -> bool:
    failure = verdict.failure
    return verdict.status == "failed" and failure is not None and failure.kind == "exception"
