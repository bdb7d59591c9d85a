"""From a failing call to a fault: shrunk, explained, and told apart from the others."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from nd4py.runner.check.cost_model import Allowance
from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import Example
from nd4py.runner.check.hazards.memory import STRETCH
from nd4py.runner.check.readings.verifying import Verified
from nd4py.runner.check.shrink.blocks import fields_in_words
from nd4py.runner.check.shrink.causes import Cause, MemoryCause, StorageCause, ValueCause
from nd4py.runner.check.shrink.explain import Explainer
from nd4py.runner.check.shrink.memory_words import memory_in_words
from nd4py.runner.check.shrink.probing import Prober
from nd4py.runner.check.shrink.rereading import Rereader
from nd4py.runner.check.shrink.shrinker import Shrinker
from nd4py.runner.check.shrink.size_causes import size_causes
from nd4py.runner.results import MISREAD_KINDS

FLAKY_REPEATS = 30  # Enough to see, 19 times in 20, a fault that shows in a tenth of calls.
_SHRINKING_SECONDS = 10.0  # The least time for shrinking, however small the search's budget.
# A hanging call is timed from this many halvings down, where a sound kernel is quick.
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
    """A shrunk failure, with its causes."""

    steps: list[Outcome]
    """The failure as found, and each smaller one."""
    causes: list[Cause]
    earlier: list[Example]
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
        """The flag that would exclude the failing calls, if one flag is all that it takes.

        So is a wrong result that comes back in silence, whatever the kernel is meant for.
        """
        if self.smallest.kind not in _LOUD_KINDS and not self._is_empty:
            return None
        telling = [cause for cause in self.causes if cause.key != "size"] or self.causes
        return telling[0].flag if len(telling) == 1 else None

    @property
    def is_refusal(self) -> bool:
        """Whether it only shows a call that the kernel cannot take, and no wrong value."""
        return self.smallest.kind == "exception" or self._is_empty

    def covers(self, example: Example) -> bool:
        return all(cause.holds_in(example) for cause in self.causes)

    def repeats(self, known: "Fault") -> bool:
        """Whether nothing tried sets this apart from a fault that is `known`."""
        if known._keys and self._keys >= known._keys:
            return True
        if self.smallest.kind == "exception" and self.smallest.symptom == known.smallest.symptom:
            return True
        if self._keys or known._keys or self.smallest.symptom != known.smallest.symptom:
            return False
        return is_same_scale(*(fault.smallest.example.sketch.elements for fault in (self, known)))

    @property
    def _is_empty(self) -> bool:
        return any(array.size == 0 for array in self.smallest.example.data.values())

    @property
    def _keys(self) -> set[str]:
        keys = {cause.key for cause in self.causes} - {"size", "dtype"}
        return keys | {"values"} if self.is_by_chance else keys


def is_same_scale(*elements: int) -> bool:
    low, high = sorted(elements)
    return (low == 0) == (high == 0) and high <= _SAME_SCALE * max(low, 8)


def isolate(executor: Executor, found: Outcome, budget: float) -> Fault | None:
    """Shrinks and explains a failure. `None` if the call was only too large for a slow kernel."""
    earlier = list(executor.history)[:-1]
    if found.kind == "timeout" and _is_only_slow(executor, found.example):
        return None
    if STRETCH in found.example.memory:  # It is small in all else, and each call takes seconds.
        sentence = memory_in_words(found.example, STRETCH)
        return Fault([found], [MemoryCause(key=STRETCH, sentence=sentence, hazard=STRETCH)], [])
    steady = _steadied(executor, found)
    if steady is None:
        return Fault([found], [], earlier)
    seconds = max(budget, _SHRINKING_SECONDS)
    steps = _shrunk(executor, steady, seconds)
    with executor.after_a_failure():
        return _explained(executor, steady, steps, earlier, seconds)


def _explained(
    executor: Executor,
    steady: Outcome,
    steps: list[Outcome],
    earlier: list[Example],
    seconds: float,
) -> Fault:
    prober = Prober(executor, steady, steps[-1], _allow(executor, seconds))
    if not prober.is_steady:
        return Fault(steps, [], earlier, is_flaky=True)
    causes = Explainer(prober).causes()
    verified = _other_reading(executor, steps, causes, _allow(executor, seconds / 2))
    if verified and verified.reading.changes_meaning:
        # All else that could be said, or found, would be about the wrong op.
        return Fault(steps, [], earlier, verified=verified)
    prober.allowance = _allow(executor, seconds)
    # A protected page only shows a stray access, and leaves open at which sizes there is one.
    is_explained = any(not (isinstance(one, MemoryCause) and one.side) for one in causes)
    causes += size_causes(prober, explained=is_explained)
    is_by_chance = prober.needs_values and not causes
    remarks = list(fields_in_words(prober)) or [_BY_CHANCE] * is_by_chance
    remarks += filter(None, [prober.error_pattern()])
    return Fault(steps, causes, earlier, remarks, is_by_chance, verified)


def avoiding(faults: list[Fault], example: Example | None) -> Example | None:
    """`example`, changed as little as it takes to steer clear of the known faults."""
    for _ in range(len(faults) + 1):
        if example is None:
            break
        hit = next((fault for fault in faults if fault.covers(example)), None)
        if hit is None:
            return example
        example = hit.causes[0].without(example) if hit.causes else None
    return None


def _shrunk(executor: Executor, found: Outcome, seconds: float) -> list[Outcome]:
    """The steps of shrinking. Judged in haste, they may end at a mere tie, and are taken again."""
    with executor.after_a_failure():
        steps = Shrinker(executor, found, _allow(executor, seconds)).shrink()
    is_of_values = len(steps) > 1 and steps[-1].kind in ("mismatch", "gradient")
    if is_of_values and not steps[-1].is_costly and executor.run(steps[-1].example).passed:
        return Shrinker(executor, found, _allow(executor, seconds)).shrink()
    return steps


def _allow(executor: Executor, seconds: float) -> Allowance:
    share = _SHARE_OF_COMPILING
    return Allowance(lambda: (1 - share) * executor.now() + share * time.perf_counter(), seconds)


def _other_reading(
    executor: Executor, steps: list[Outcome], causes: list[Cause], allowance: Allowance
) -> Verified | None:
    smallest, found = steps[-1], steps[0]
    is_users = smallest.example.sketch.subject.case.kernel is not None
    is_stored_oddly = any(isinstance(cause, StorageCause | MemoryCause) for cause in causes)
    if not is_users or is_stored_oddly or smallest.kind not in MISREAD_KINDS:
        return None
    needs_hazard = any(isinstance(cause, ValueCause) for cause in causes)
    is_everywhere = not needs_hazard and 0 < smallest.example.sketch.elements <= _FEW_ELEMENTS
    return Rereader(executor, [smallest.example, found.example]).find(allowance, is_everywhere)


def _is_only_slow(executor: Executor, example: Example) -> bool:
    """Whether its time grows towards the limit with the size. That of a hang jumps."""
    longest = example.sketch.longest
    if longest is None:
        return False
    for halvings in range(_HALVINGS, 0, -1):
        size = example.recipe.answers[longest] >> halvings
        if size and (smaller := example.answering({longest: size})):
            limit = executor.timeout_for(smaller, hasty=True)
            outcome = executor.run(smaller, hasty=True)
            if outcome.kind == "timeout":
                return False
            if outcome.passed and min(outcome.seconds, executor.run(smaller).seconds) > limit / 5:
                return True
    return False


def _steadied(executor: Executor, found: Outcome) -> Outcome | None:
    """A form of the failure that comes back whenever it is run, if there is one."""
    if found.is_costly:
        return found
    if found.kind != "nondeterministic":
        again = executor.run(found.example.changed(repeat=2) or found.example)
        if again.fails_like(found) and again.failure == found.failure:
            return found
    again = executor.run(found.example.changed(repeat=FLAKY_REPEATS) or found.example)
    return again if again.failure else None
