"""From a failing call to a fault: shrunk, explained, and told apart from the others."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from nd4py.runner.check.causes import Cause, StorageCause, ValueCause
from nd4py.runner.check.explain import Explainer
from nd4py.runner.check.lab import Lab, Outcome
from nd4py.runner.check.pace import Allowance
from nd4py.runner.check.probing import Prober
from nd4py.runner.check.rereading import Rereader
from nd4py.runner.check.shrink import Shrinker
from nd4py.runner.check.size_causes import size_causes
from nd4py.runner.check.specimen import Specimen
from nd4py.runner.readings.verifying import Verified
from nd4py.runner.results import MISREAD_KINDS

FLAKY_REPEATS = 30
_SHRINKING_SECONDS = 10.0
_HALVINGS = 12
# Faults of size alone are taken for one if their smallest calls are within this factor.
_SAME_SCALE = 4
# A kernel that is taken for another op fails on calls that are no larger than this.
_FEW_ELEMENTS = 512
# Each new shape may be compiled, which would make explaining endless if it were free.
_SHARE_OF_COMPILING = 0.4
# The kernel stops, or oversteps an array, as one does that is given what it is not meant for.
_LOUD_KINDS = ("exception", "crash", "overrun")
_BY_CHANCE = "Depends on the values: some ordinary inputs fail, and others pass."


@dataclass(frozen=True)
class Fault:
    steps: list[Outcome]
    """The failure as found, and each smaller one."""
    causes: list[Cause]
    earlier: list[Specimen]
    """The calls that came just before it was found."""
    remarks: Sequence[str] = ()
    """What else was seen, and gives the search nothing to steer clear of."""
    is_by_chance: bool = False
    """Some ordinary values show it, whatever the sizes."""
    verified: Verified | None = None
    """Another reading under which it passes."""
    is_flaky: bool = False

    @property
    def smallest(self) -> Outcome:
        return self.steps[-1]

    @property
    def flag(self) -> str | None:
        """The limit that would put it out of bounds. A fault that needs more than that is a bug.

        So is a wrong result that comes back in silence, whatever the kernel is meant for.
        """
        if self.smallest.kind not in _LOUD_KINDS and not self._is_empty:
            return None
        telling = [cause for cause in self.causes if cause.key != "size"] or self.causes
        return telling[0].flag if len(telling) == 1 else None

    @property
    def is_refusal(self) -> bool:
        """It only shows a call that the kernel cannot take, and no wrong value."""
        return self.smallest.kind == "exception" or self._is_empty

    def covers(self, specimen: Specimen) -> bool:
        return all(cause.holds_in(specimen) for cause in self.causes)

    def repeats(self, known: "Fault") -> bool:
        """Whether nothing tried sets this apart from a fault that is `known`."""
        if known._keys and self._keys >= known._keys:
            return True
        if self.smallest.kind == "exception" and self.smallest.symptom == known.smallest.symptom:
            return True
        if self._keys or known._keys or self.smallest.symptom != known.smallest.symptom:
            return False
        low, high = sorted(fault.smallest.specimen.sketch.elements for fault in (self, known))
        return (low == 0) == (high == 0) and high <= _SAME_SCALE * max(low, 8)

    @property
    def _is_empty(self) -> bool:
        return any(array.size == 0 for array in self.smallest.specimen.data.values())

    @property
    def _keys(self) -> set[str]:
        keys = {cause.key for cause in self.causes} - {"size", "dtype"}
        return keys | {"values"} if self.is_by_chance else keys


def isolate(lab: Lab, found: Outcome, budget: float) -> Fault | None:
    """`None` if it proves to be no fault: a slow kernel that was given too large a call."""
    earlier = list(lab.history)[:-1]
    if found.kind == "timeout" and _is_only_slow(lab, found.specimen):
        return None
    steady = _steadied(lab, found)
    if steady is None:
        return Fault([found], [], earlier)
    seconds = max(budget, _SHRINKING_SECONDS)
    steps = Shrinker(lab, steady, _allow(lab, seconds)).shrink()
    prober = Prober(lab, steady, steps[-1], _allow(lab, seconds))
    if not prober.is_steady:
        return Fault(steps, [], earlier, is_flaky=True)
    causes = Explainer(prober).causes()
    verified = _other_reading(lab, steps, causes, _allow(lab, seconds / 2))
    if verified and verified.reading.changes_meaning:
        # All else that could be said, or found, would be about the wrong op.
        return Fault(steps, [], earlier, verified=verified)
    prober.allowance = _allow(lab, seconds)
    causes += size_causes(prober, explained=bool(causes))
    is_by_chance = prober.needs_values and not causes
    remarks = [_BY_CHANCE] * is_by_chance + list(filter(None, [prober.whereabouts()]))
    return Fault(steps, causes, earlier, remarks, is_by_chance, verified)


def avoiding(faults: list[Fault], specimen: Specimen | None) -> Specimen | None:
    """`specimen`, changed as little as it takes to steer clear of the known faults."""
    for _ in range(len(faults) + 1):
        if specimen is None:
            break
        hit = next((fault for fault in faults if fault.covers(specimen)), None)
        if hit is None:
            return specimen
        specimen = hit.causes[0].without(specimen) if hit.causes else None
    return None


def _allow(lab: Lab, seconds: float) -> Allowance:
    share = _SHARE_OF_COMPILING
    return Allowance(lambda: (1 - share) * lab.now() + share * time.perf_counter(), seconds)


def _other_reading(
    lab: Lab, steps: list[Outcome], causes: list[Cause], allowance: Allowance
) -> Verified | None:
    smallest, found = steps[-1], steps[0]
    is_users = smallest.specimen.sketch.subject.case.kernel is not None
    is_stored_oddly = any(isinstance(cause, StorageCause) for cause in causes)
    if not is_users or is_stored_oddly or smallest.kind not in MISREAD_KINDS:
        return None
    needs_hazard = any(isinstance(cause, ValueCause) for cause in causes)
    is_everywhere = not needs_hazard and 0 < smallest.specimen.sketch.elements <= _FEW_ELEMENTS
    return Rereader(lab, [smallest.specimen, found.specimen]).find(allowance, is_everywhere)


def _is_only_slow(lab: Lab, specimen: Specimen) -> bool:
    """Whether its time grows towards the limit with the size. That of a hang jumps."""
    longest = specimen.sketch.longest
    if longest is None:
        return False
    for halvings in range(_HALVINGS, 0, -1):
        size = specimen.recipe.answers[longest] >> halvings
        if size and (smaller := specimen.answering({longest: size})):
            limit = lab.timeout_for(smaller, hasty=True)
            outcome = lab.run(smaller, hasty=True)
            if outcome.kind == "timeout":
                return False
            if outcome.passed and min(outcome.seconds, lab.run(smaller).seconds) > limit / 5:
                return True
    return False


def _steadied(lab: Lab, found: Outcome) -> Outcome | None:
    """A form of the failure that comes back whenever it is run, if there is one."""
    if found.is_costly:
        return found
    if found.kind != "nondeterministic":
        again = lab.run(found.specimen.changed(repeat=2) or found.specimen)
        if again.fails_like(found) and again.failure == found.failure:
            return found
    again = lab.run(found.specimen.changed(repeat=FLAKY_REPEATS) or found.specimen)
    return again if again.failure else None
