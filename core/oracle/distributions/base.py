"""The one form that every distribution takes for the judge.

A result is some independent draws. The outcomes of one draw, laid end to end by their
probabilities, fill [0, 1]. A random point of the drawn outcome's part is then uniform, whatever the
distribution, and so one set of tests serves every op.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.oracle.rounding import Rounding

FLOAT32_UNIT = 2.0**-24


class Draws(NamedTuple):
    """Where draws lie in [0, 1]. The first axis counts calls, and the fields broadcast together.

    A draw that shows nothing, such as the dropping of a zero, covers the whole interval.
    """

    start: Any
    end: Any
    slack: Any
    """How far rounding, or a choice that the op leaves open, may move either end."""
    outcome: Any = None
    """Tells outcomes apart where several share one part, as tied tokens do."""
    chance: Any = None
    """The largest probability that this outcome can have."""


class Distribution(ABC):
    """Of the one result of a call. `got` is the results of some calls, stacked on a first axis."""

    judged: int
    """The elements of a result at which a wrong value would be seen."""
    split: float | None = None
    """Where the first outcome ends, if every draw has the same two."""

    @abstractmethod
    def outside(self, got: Array, allowance: Array | float) -> Array:
        """Marks the elements that no draw gives. A float may be `allowance` further off."""

    @abstractmethod
    def wanted(self, index: Shape, got: Any) -> str:
        """In words, what the element at `index` of one result may be, in place of `got`."""

    @abstractmethod
    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        """For results of which no element is `outside`."""

    def in_words(self, start: float, end: float) -> str:
        """What it means of some draws that they lie in this part of [0, 1]."""
        return f"were {part_in_words(start, end, 'lowest', 'highest')} of the distribution"

    def sharper(self, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
        """Named values for the call's last data input that show what its own may hide."""
        return iter(())


def part_in_words(start: float, end: float, first: str, last: str) -> str:
    if start == 0:
        return f"in the {first} {100 * end:.3g}%"
    if end == 1:
        return f"in the {last} {100 * (1 - start):.3g}%"
    return f"between the {first} {100 * start:.3g}% and the {last} {100 * (1 - end):.3g}%"


def unit_of(rounding: Rounding) -> float:
    """The relative error of a step. Random numbers are often float32, even for float64 data."""
    return max(rounding.intermediate_unit, FLOAT32_UNIT)


def between(least: Array, most: Array, slack: float) -> Draws:
    """Draws of which it is only known that they lie somewhere in these ranges."""
    middle = (least + most) / 2
    return Draws(middle, middle, (most - least) / 2 + slack)


def unless(is_void: Any, draws: Draws) -> Draws:
    """`draws`, of which those that are void show nothing."""
    if not np.any(is_void):
        return draws
    return draws._replace(
        start=np.where(is_void, 0.0, draws.start),
        end=np.where(is_void, 1.0, draws.end),
        slack=np.where(is_void, 0.0, draws.slack),
    )
