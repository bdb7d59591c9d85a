"""Finds the simplest rule that tells the sizes which failed from those which passed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nd4py.runner.check.hazards.sizes import LADDER

_LARGEST_BLOCK = 1024  # The most threads in a GPU's block.
# A rule is tested this far at least, which is past the usual blocks of threads.
_FAR = 1100
_LISTED = 5  # So many sizes fit in a sentence.


@dataclass(frozen=True)
class SizeRule:
    """A rule for the sizes that fail, such as "at least 65 and not a multiple of 16"."""

    form: Literal["from", "up to", "off blocks", "on blocks", "off powers", "only"]
    sizes: tuple[int, ...]
    """Those that failed, in order."""
    block: int = 1

    def covers(self, size: int) -> bool:
        if self.form == "only":
            return size in self.sizes
        if self.form == "up to":
            return size <= self.sizes[-1]
        is_round = size.bit_count() == 1 if self.form == "off powers" else size % self.block == 0
        return size >= self.sizes[0] and is_round != self.form.startswith("off")

    @property
    def edge(self) -> int:
        """The failing size that lies next to those which pass."""
        return self.sizes[-1 if self.form == "up to" else 0]

    def __str__(self) -> str:
        least = self.sizes[0]
        if self.form == "only":
            *others, last = map(str, self.sizes[:_LISTED])
            listed = f"{', '.join(others)} or {last}" if others else last
            return listed + (", among others" if len(self.sizes) > _LISTED else "")
        if self.form == "up to":
            return f"at most {self.edge}"
        start = f"at least {least}"
        if self.form == "from":
            return start
        if self.form == "on blocks":
            return (f"{start} and " if least > self.block else "") + f"a multiple of {self.block}"
        if self.form == "off powers":
            return (f"{start} and " if least > 3 else "") + "not a power of two"
        blocks = "odd" if self.block == 2 else f"not a multiple of {self.block}"
        return (f"{start} and " if least > 1 else "") + blocks


def sizes_to_try(size: int) -> list[int]:
    """Around a failing size, those that tell the rules apart. The most telling come first."""
    blocks = [2**power for power in range(_LARGEST_BLOCK.bit_length() - 1, 0, -1)]
    whole = [(size // block + 1) * block for block in blocks if block <= max(256, 2 * size)]
    odd_multiples = [(-(-size // block) | 1) * block for block in blocks if block <= max(128, size)]
    probes = [size - 1, whole[0], size + 1, *whole, *odd_multiples, whole[0] + 1, size // 2]
    probes.append(3 * whole[0] // 2)
    return [probe for probe in dict.fromkeys(probes) if probe > 0 and probe != size]


def sizes_to_test(rule: SizeRule, tried: Mapping[int, bool], covered: bool) -> list[int]:
    """Sizes on one side of a rule that it was not fitted to, near and far by turns."""
    rng = np.random.default_rng(len(tried))
    far = max(_FAR, 3 * rule.edge)
    spread = np.geomspace(max(rule.edge // 8, 1), far, 40).astype(int).tolist()
    blocks = [rule.block * count for count in (*range(1, 8), *(s // rule.block for s in spread))]
    blocks += [size + rule.block // 2 for size in blocks]
    pool = sorted({*spread, *blocks, *LADDER, *range(rule.edge - 3, rule.edge + 4)} - tried.keys())
    sizes = [size for size in pool if 0 < size <= far and rule.covers(size) == covered]
    sizes.sort(key=lambda size: abs(np.log(size / rule.edge)))
    # Half a block is what tells a block from the next smaller one.
    halves = [size for size in sizes if 2 * (size % rule.block) == rule.block]
    return list(
        dict.fromkeys([*sizes[:1], *sizes[-1:], *halves[:1], *rng.permutation(sizes).tolist()])
    )


def untried_beside(rule: SizeRule, tried: Mapping[int, bool]) -> list[int]:
    """The sizes between its edge and the nearest one that passed, at which the edge may lie."""
    if rule.form == "only":
        return []
    if rule.form == "up to":
        return list(range(rule.edge + 1, min(size for size in tried if size > rule.edge)))
    without_edge = replace(rule, sizes=(1,)).covers
    below = (size for size in tried if size < rule.edge and without_edge(size))
    return list(filter(without_edge, range(max(below, default=0) + 1, rule.edge)))


def rule_for(failed: Mapping[int, bool]) -> SizeRule | None:
    """The simplest rule that fits the sizes tried, or `None` if every size failed."""
    if all(failed.values()):
        return None
    failing = tuple(sorted(size for size, fails in failed.items() if fails))
    blocks = [2**power for power in range(1, _LARGEST_BLOCK.bit_length())]
    rules = [
        SizeRule("from", failing),
        SizeRule("up to", failing),
        *(SizeRule("off blocks", failing, block) for block in blocks),
        *(SizeRule("on blocks", failing, block) for block in blocks[::-1]),
        SizeRule("off powers", failing),
    ]
    for rule in rules if len(failing) > 1 else ():
        if all(rule.covers(size) == fails for size, fails in failed.items()):
            return rule
    return SizeRule("only", failing)
