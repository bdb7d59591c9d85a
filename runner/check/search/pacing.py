"""Keeps the calls of a user's reference within their time, where no flop count tells their cost."""

from collections.abc import Callable, Iterator
from math import prod

from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import Sketch
from nd4py.runner.check.generate.shapes import mended

# However dear the smallest call is, one may take a few times as long.
_TIMES_QUICKEST = 3
# Halving leaves alone the sizes up to this, which are cheap and often the least that is valid.
_SHORT = 8
# However long its call takes, the first round keeps a lone axis at a large tile's length, and
# several axes past the edge of a small tile.
_LEAST_ALONE, _LEAST_TOGETHER = 128, 33


class Pacer:
    """Times the reference, and approaches a call far larger than any so far by smaller ones."""

    def __init__(self, executor: Executor, call: Callable[[Sketch], Outcome | None]) -> None:
        self._executor, self._costs, self._call = executor, executor.costs, call

    def reaches(self, draft: Sketch, seconds: float) -> bool:
        """Whether the call is expected to take at most `seconds`."""
        seconds = max(seconds, _TIMES_QUICKEST * self._costs.quickest)
        if self._executor.forms.compiles_each:  # Each smaller call would cost a compilation.
            return self._costs.likely(draft.extents) <= seconds
        while self._costs.at_most(draft.extents) > seconds:
            halves = (one for one in _halves(draft) if self._costs.at_most(one) <= seconds)
            if (half := next(halves, None)) is None or self._costs.has_timed(half):
                return False
            step = _resized(draft, half)
            if step is None or self._costs.has_timed(step.extents):
                return False
            if not (self._call(step) and self._costs.has_timed(step.extents)):
                return False
        return True

    def shortened(self, draft: Sketch, seconds: float) -> Sketch:
        """Itself, or else the largest of its halves that is quick enough or may not be halved."""
        shortest = draft
        for half in _halves(draft):
            long = [size for size in half.values() if size >= _LEAST_TOGETHER]
            if prod(long) < _LEAST_ALONE or self.reaches(shortest, seconds):
                break
            shortest = _resized(draft, half) or shortest
        return shortest


def _halves(draft: Sketch) -> Iterator[dict[str, int]]:
    """Its sizes halved again and again. They come out odd, and so leave every tile a tail."""
    sizes = draft.extents
    while max(sizes.values(), default=0) > _SHORT:
        sizes = {name: size // 2 | 1 if size > _SHORT else size for name, size in sizes.items()}
        yield sizes


def _resized(draft: Sketch, sizes: dict[str, int]) -> Sketch | None:
    return mended(draft.subject, draft.recipe.answering(sizes))
