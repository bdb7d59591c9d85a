"""Finds, with a few small calls, which sizes make a valid call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from nd4py.runner.check.hazards.sizes import NO_LIMIT, ORDINARY

Sizes: TypeAlias = dict[str, int]

# Powers of two divide one another, so sizes that are cut to one mostly stay valid together.
_CAPS = tuple(2**power for power in range(3, 13))
# The least valid size is looked for among these, and then between the two that it lies between.
_RUNGS = (*range(1, 9), 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096)
# No kernel works in larger blocks, and each candidate costs a call.
_LARGEST_STEP = 1024


def cut_down(example: Mapping[str, int]) -> Iterator[Sizes]:
    """Smaller calls that may be valid where the example is, the smallest first."""
    for cap in _CAPS:
        if cap < max(example.values(), default=0):
            yield {name: min(size, cap) for name, size in example.items()}


class Survey:
    """What a valid call, the `anchor`, shows of each size. Rules that tie sizes are not learnt."""

    def __init__(self, anchor: Sizes, is_valid: Callable[[Sizes], bool]) -> None:
        self._anchor, self._is_valid = anchor, is_valid
        self._least = dict(anchor)
        alone = [[name] for name in anchor]
        # A size may have to wait for another to fall, as heads do for the heads that they share.
        for names in (*alone, *alone):
            self._lower(names)
        stuck = {name: size for name, size in anchor.items() if self._least[name] == size}
        self._tied = [names for names in _equal_groups(stuck) if self._lower(names)]
        self.allowed = {name: self._allowed(name) for name in anchor}
        """The values of each size that may be valid."""

    def small(self) -> Sizes:
        """A valid call whose sides are short, and as far as can be neither 1 nor equal."""
        sizes = dict(self._least)
        for turn, (name, allowed) in enumerate(self.allowed.items()):
            names = next((group for group in self._tied if name in group), [name])
            above = ORDINARY[turn % len(ORDINARY)] - 1 if allowed.step == 1 else 1 + turn % 2
            wanted = [allowed[rise] for rise in (above, above + 1, 1) if rise < len(allowed)]
            # One that is broadcast against another is either 1 or that size.
            wanted += [one for one in sizes.values() if one > sizes[name] and one in allowed]
            taken = (one for one in wanted if self._takes(sizes, names, one))
            sizes |= dict.fromkeys(names, next(taken, sizes[name]))
        return sizes

    def _takes(self, sizes: Sizes, names: Sequence[str], size: int) -> bool:
        return self._is_valid(sizes | dict.fromkeys(names, size))

    def _lower(self, names: Sequence[str]) -> bool:
        """Takes sizes that are equal to their least, and says whether they fell."""
        now = self._least[names[0]]
        refused, taken = 0, now
        for size in sorted(one for one in {*_RUNGS, *_divisors(now)} if one < now):
            if self._takes(self._least, names, size):
                taken = size
                break
            refused = size
        while taken < now and taken - refused > 1:
            middle = (taken + refused) // 2
            if self._takes(self._least, names, middle):
                taken = middle
            else:
                refused = middle
        self._least |= dict.fromkeys(names, taken)
        return taken < now

    def _allowed(self, name: str) -> range:
        least, given = self._least[name], self._anchor[name]
        for step in _divisors(least):
            # No three multiples in a row are all powers of two.
            onward = (self._takes(self._least, [name], least + turn * step) for turn in (1, 2))
            if given % step == 0 and all(onward):
                return range(least, NO_LIMIT, step)
        equal = [other for other, size in self._anchor.items() if size == given]
        is_free = least < given or any(
            self._takes(self._anchor, names, size)
            for names in ([name], equal)
            for size in (2 * given, given + 1)
        )
        return range(1, NO_LIMIT) if is_free else range(given, given + 1)


def _equal_groups(sizes: Sizes) -> list[list[str]]:
    groups = ([name for name in sizes if sizes[name] == one] for one in sorted({*sizes.values()}))
    return [names for names in groups if len(names) > 1]


def _divisors(size: int) -> list[int]:
    return [*(one for one in range(1, min(size, _LARGEST_STEP)) if size % one == 0), size]
