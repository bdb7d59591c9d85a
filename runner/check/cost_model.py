"""Learns how long calls take, so that a hunt spends its budget on calls that fit in it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# What any call costs to make, in units of work. Without it, an empty call would bar all others.
_FIXED_WORK = 1000
_NEAR_OCTAVES = 5
_CALL_SECONDS, _ELEMENT_SECONDS, _WORK_SECONDS = 1e-3, 1e-7, 1e-9


class CostModel:
    """Many short rows may cost far more than a few long ones, so each longest axis has its own."""

    def __init__(self) -> None:
        self._rates: dict[str | None, dict[int, deque[float]]] = defaultdict(dict)

    def record(self, axis: str | None, work: float, seconds: float) -> None:
        for key in {None, axis}:
            rates = self._rates[key].setdefault(_octave(work), deque(maxlen=4))
            rates.append(seconds / (work + _FIXED_WORK))

    def predict(self, axis: str | None, work: float) -> float:
        """From the largest calls that were no larger: along the same axis, if any came near."""
        top = _octave(work)
        for key, bottom in ((axis, top - _NEAR_OCTAVES), (None, 0)):
            rates = self._rates[key]
            if octaves := sorted(octave for octave in rates if bottom <= octave <= top):
                # One call that the machine held up must not bar all the larger ones.
                return (work + _FIXED_WORK) * min(min(rates[octave]) for octave in octaves[-2:])
        return 0.0


class Allowance:
    """Some seconds on the clock `now`, from this moment."""

    def __init__(self, now: Callable[[], float], seconds: float) -> None:
        self._now, self._seconds, self._start = now, seconds, now()

    @property
    def used(self) -> float:
        return self._now() - self._start

    @property
    def is_spent(self) -> bool:
        return self.used >= self._seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        used = self.used
        yield
        self._start = self._now() - used


def nominal_seconds(elements: int, work: float) -> float:
    """Roughly what a call takes to make and judge, but the same on every machine."""
    return _CALL_SECONDS + elements * _ELEMENT_SECONDS + work * _WORK_SECONDS


def _octave(work: float) -> int:
    return int(work).bit_length()
