"""Weighs a timeout: a hang on that input, a hang at random, or a stall that never comes back."""

from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import Example
from nd4py.runner.check.shrink.faults import Fault

# Enough to see again, nearly always, a hang that comes in one call of a thousand.
_MOST_REPEATS, _FEWEST_REPEATS = 5000, 30
# A call that takes this share of its limit may pass or miss it by the machine's load.
_NEAR_THE_LIMIT = 0.2


class Stalls:
    """Decides whether a timeout is a fault, by making the call again."""

    def __init__(self, executor: Executor, budget: float) -> None:
        self._executor, self._budget = executor, budget
        self.lone: Outcome | None = None
        """A timeout that did not come back."""

    def weigh(self, found: Outcome) -> Outcome | Fault:
        """The outcome of the same call made again, or the fault of hanging at random."""
        executor, example = self._executor, found.example
        again = executor.run(example, grace=executor.known_grace)
        if again.failure or again.seconds > _NEAR_THE_LIMIT * executor.timeout_for(example):
            return again
        repeated = self._repeated(example, again.seconds / example.recipe.repeat)
        if self.lone is None:
            # It may have been compiling onto the disk, and the next such call should get to finish.
            executor.be_patient()
            self.lone, found = found, executor.run(repeated)
            if found.kind != "timeout":
                return found if found.failure else again
        self.lone = None
        return Fault([Outcome(repeated, "failed", found.failure, is_costly=True)], [], [])

    def _repeated(self, example: Example, seconds: float) -> Example:
        affordable = int(self._budget / seconds) if seconds else _MOST_REPEATS
        repeat = min(max(affordable, _FEWEST_REPEATS), _MOST_REPEATS)
        return example.changed(repeat=repeat) or example
