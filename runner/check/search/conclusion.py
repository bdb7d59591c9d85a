"""Whether a first round without a fault is evidence, and if it is not, what would settle it."""

from collections import Counter
from typing import Literal, NamedTuple

from nd4py.runner.check.executor import Outcome
from nd4py.runner.check.generate.example import Sketch, sketch
from nd4py.runner.check.generate.first_round import Item
from nd4py.runner.check.generate.strategies import Plan

# Many hazards are unspecified for some ops, but never nearly all.
_LEAST_JUDGED = 0.1
# Below this there is no tile, and a row is hardly a row.
_TINY = 8

DECLARE = "say which calls it takes with --input, --multiple-of, --min-size, --rank or --arg"


class Became(NamedTuple):
    """What became of one call."""

    status: Literal["judged", "refused", "void"]
    reason: str | None = None


class Tally:
    """What became of the calls of one first round that a kernel is expected to take."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._of_sizes: Counter[str] = Counter()
        self.reason: str | None = None
        """What the kernel said when it first refused one."""

    def add(self, item: Item, became: Became) -> None:
        status, reason = became
        if item.varies != "other":
            self._counts[status] += 1
            self._of_sizes[status] += item.varies == "sizes"
            self.reason = self.reason or reason

    @property
    def refuses_sizes(self) -> bool:
        return self._of_sizes["refused"] > 0

    @property
    def shortfall(self) -> str | None:
        judged, refused = self._counts["judged"], self._counts["refused"]
        calls, is_scant = self._counts.total(), judged <= _LEAST_JUDGED * self._counts.total()
        if (is_scant and 2 * refused > calls) or self._of_sizes["refused"] > 2 * self._of_sizes[
            "judged"
        ]:
            return (
                f"the kernel refused {refused} of {calls} ordinary calls ({self.reason}): {DECLARE}"
            )
        if is_scant:
            return (
                f"{f'only {judged}' if judged else 'none'} of {calls} ordinary calls had an "
                "element to judge, as the results were empty, unspecified or too loosely bounded: "
                "give sizes and values that have a definite result, with --input SHAPE:LOW..HIGH"
            )
        return None


def became_of(outcome: Outcome) -> Became:
    if outcome.status == "skipped":
        return Became("refused", outcome.reason)
    return Became("judged" if outcome.is_judged else "void")


def shortfall_of_tiny_sizes(plan: Plan, learnt: Sketch, taken: str) -> str | None:
    """A kernel that took nothing but toys may have its real sizes somewhere else."""
    could, can = (_grown(draft) for draft in (plan.home, learnt))
    if could and can and any(size(can) < _TINY <= size(could) for size in (_longest, _last)):
        return f"the kernel took only tiny calls, where {taken}: {DECLARE}"
    return None


def _grown(draft: Sketch) -> Sketch | None:
    return sketch(draft.subject, draft.recipe.answering({one.name: _TINY for one in draft.sizes}))


def _longest(draft: Sketch) -> int:
    return max((size for drawn in draft.inputs.values() for size in drawn.shape), default=0)


def _last(draft: Sketch) -> int:
    return next((drawn.shape[-1] for drawn in draft.inputs.values() if drawn.shape), 0)
