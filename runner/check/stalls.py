"""Weighs a timeout: a hang on that input, a hang at random, or a stall that never comes back."""

from nd4py.runner.check.faults import Fault
from nd4py.runner.check.lab import Lab, Outcome
from nd4py.runner.check.specimen import Specimen

# Enough to see again, nearly always, a hang that comes in one call of a thousand.
_MOST_REPEATS, _FEWEST_REPEATS = 5000, 30
# A call that takes this share of its limit may pass or miss it by the machine's load.
_NEAR_THE_LIMIT = 0.2


class Stalls:
    def __init__(self, lab: Lab, budget: float) -> None:
        self._lab, self._budget = lab, budget
        self.lone: Outcome | None = None
        """A timeout that did not come back."""

    def weigh(self, found: Outcome) -> Outcome | Fault:
        """The outcome of the same call made again, or the fault of hanging at random."""
        lab, specimen = self._lab, found.specimen
        again = lab.run(specimen, grace=lab.known_grace)
        if again.failure or again.seconds > _NEAR_THE_LIMIT * lab.timeout_for(specimen):
            return again
        repeated = self._repeated(specimen, again.seconds / specimen.recipe.repeat)
        if self.lone is None:
            # It may have been compiling onto the disk, and the next such call should get to finish.
            lab.be_patient()
            self.lone, found = found, lab.run(repeated)
            if found.kind != "timeout":
                return found if found.failure else again
        self.lone = None
        return Fault([Outcome(repeated, "failed", found.failure, is_costly=True)], [], [])

    def _repeated(self, specimen: Specimen, seconds: float) -> Specimen:
        affordable = int(self._budget / seconds) if seconds else _MOST_REPEATS
        repeat = min(max(affordable, _FEWEST_REPEATS), _MOST_REPEATS)
        return specimen.changed(repeat=repeat) or specimen
