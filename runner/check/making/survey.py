"""Finds, with a few small calls, which sizes make a valid call."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from nd4py.runner.check.hazards.sizes import NO_LIMIT, ORDINARY

Sizes: TypeAlias = dict[str, int]

# Powers of two divide one another, so sizes that are cut to one mostly stay valid together.
_CAPS = tuple(2**power for power in range(3, 13))
# Past the windows and strides of a network, whose least input may be an odd number.
_RUNGS = (*range(1, 9), 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096)
_LARGEST_STEP = 1024


def cut_down(example: Mapping[str, int]) -> Iterator[Sizes]:
    """Smaller calls that may be valid where the example is, the smallest first."""
    for cap in _CAPS:
        if cap < max(example.values(), default=0):
            yield {name: min(size, cap) for name, size in example.items()}


class Survey:
    """`anchor` is valid. Rules that tie sizes together are not learnt: such calls are dropped."""

    def __init__(self, anchor: Sizes, is_valid: Callable[[Sizes], bool]) -> None:
        self._anchor, self._is_valid = anchor, is_valid
        self._least = dict(anchor)
        # A size may have to wait for another to fall, as heads do for the heads that they share.
        for name in [*anchor, *anchor]:
            self._least[name] = self._lowest(self._least, name)
        self.allowed = {name: self._allowed(name) for name in anchor}
        """The values of each size that may be valid."""

    def small(self) -> Sizes:
        """A valid call whose sides are short, and as far as can be neither 1 nor equal."""
        sizes = dict(self._least)
        for turn, (name, allowed) in enumerate(self.allowed.items()):
            above = ORDINARY[turn % len(ORDINARY)] - 1 if allowed.step == 1 else 1 + turn % 2
            rises = (above, above + 1, 1)
            wanted = (allowed[rise] for rise in rises if rise < len(allowed))
            sizes[name] = next(
                (one for one in wanted if self._takes(sizes, name, one)), sizes[name]
            )
        return sizes

    def _takes(self, sizes: Sizes, name: str, size: int) -> bool:
        return self._is_valid({**sizes, name: size})

    def _lowest(self, sizes: Sizes, name: str) -> int:
        now, refused = sizes[name], 0
        for size in sorted({*_RUNGS, *_divisors(now)}):
            if size >= now:
                return now
            if self._takes(sizes, name, size):
                break
            refused = size
        else:
            return now
        while size - refused > 1:
            middle = (size + refused) // 2
            refused, size = (
                (refused, middle) if self._takes(sizes, name, middle) else (middle, size)
            )
        return size

    def _allowed(self, name: str) -> range:
        least, given = self._least[name], self._anchor[name]
        for step in _divisors(least):
            # No three multiples in a row are all powers of two.
            onward = (self._takes(self._least, name, least + turn * step) for turn in (1, 2))
            if given % step == 0 and all(onward):
                return range(least, NO_LIMIT, step)
        equal = [other for other, size in self._anchor.items() if size == given]
        changes = (
            {**self._anchor, **dict.fromkeys(names, size)}
            for names in ([name], equal)
            for size in (2 * given, given // 2, given + 1)
            if size
        )
        is_free = least < given or any(map(self._is_valid, changes))
        return range(1, NO_LIMIT) if is_free else range(given, given + 1)


def _divisors(size: int) -> list[int]:
    return [*(one for one in range(1, min(size, _LARGEST_STEP)) if size % one == 0), size]
