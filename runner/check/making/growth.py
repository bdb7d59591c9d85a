"""Tells how large a maker's arrays would be, so that it is never asked for what cannot fit."""

from collections.abc import Mapping
from math import log, prod

from nd4py.runner.check.making.made import Extent

# Random shapes and padding blur a power, so one within this of a whole number is taken for that.
_BLUR = 0.25
# An array that is this many times its estimate shows that a power was put too low.
_SURPRISE = 4


class Growth:
    """Each array's elements as a product of powers of the sizes."""

    def __init__(self, sizes: Mapping[str, int], extent: Extent) -> None:
        self._sizes, self._elements = sizes, [max(count, 1) for count in extent.elements]
        self._powers = [dict.fromkeys(sizes, 1.0) for _ in extent.elements]

    def measure(self, name: str, size: int, extent: Extent) -> None:
        """Learns one size's power, from a call that differs from the first in that size alone."""
        for powers, old, new in zip(self._powers, self._elements, extent.elements, strict=False):
            power = log(max(new, 1) / old) / log(size / self._sizes[name])
            powers[name] = round(power) if abs(power - round(power)) < _BLUR else power

    def correct(self, sizes: Mapping[str, int], extent: Extent) -> None:
        """A size that is rounded up to blocks seems to count for nothing while it is small."""
        ratios = {name: sizes[name] / size for name, size in self._sizes.items()}
        name = max(ratios, key=ratios.__getitem__, default="")
        guesses = self._each(sizes)
        for powers, guess, count in zip(self._powers, guesses, extent.elements, strict=False):
            if count > _SURPRISE * guess and ratios.get(name, 0) > _SURPRISE:
                powers[name] += log(count / guess) / log(ratios[name])

    def elements(self, sizes: Mapping[str, int]) -> float:
        return sum(self._each(sizes))

    def _each(self, sizes: Mapping[str, int]) -> list[float]:
        return [
            count * prod((sizes[name] / size) ** powers[name] for name, size in self._sizes.items())
            for count, powers in zip(self._elements, self._powers, strict=True)
        ]
