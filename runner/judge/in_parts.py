"""Passes a large result part by part, so that the work stays in the cache.

An error that is negligible, and is below the floor of its bound, passes both tests of values.
Only the other elements get a bound and noisy runs. Nothing fails here: whatever stays in doubt is
left to the judge of the whole, which describes it.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare.parts import Part, Parts
from nd4py.core.errors import OpError
from nd4py.core.oracle.floor import floor_of
from nd4py.runner.errors import Failed
from nd4py.runner.judge.evidence import Sight
from nd4py.runner.judge.noise import negligible_error, typical_size
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.values import judge_values, require_count

# In elements of all its arrays. A smaller call is quicker to judge whole.
_LEAST = 1 << 15
# The same, for a part. A few of its temporaries in float64 then fit the L2 cache.
_PART = 3 << 15
# The same, for the part that is judged in full to say what could have been seen.
_SAMPLE = 1 << 11
# A sample that is a larger share of the result would leave little to gain.
_MOST_SAMPLED = 1 / 4


def pass_in_parts(oracle: Oracle, results: Sequence[Array]) -> Sight | None:
    """The evidence of a call's one result, if that can be shown right in parts."""
    call = oracle.plain_call
    if call is None or len(results) != 1 or len(call.results) != 1:
        return None
    got, like = results[0], call.results[0]
    is_float = got.dtype == like.dtype and dtypes.is_float(got.dtype) and got.itemsize > 1
    if not is_float or got.shape != like.shape or not got.size:
        return None
    if (parts := Parts.of(call, _LEAST)) is None:
        return None
    try:
        with np.errstate(all="ignore"):
            return _Pass(oracle, parts, got.reshape(parts.shape)).run()
    except (Failed, OpError):
        return None


class _Pass:
    def __init__(self, oracle: Oracle, parts: Parts, got: Array) -> None:
        self._oracle, self._parts, self._got = oracle, parts, got
        self._typical = typical_size(got)
        self._doubts: dict[int, Array] = {}
        """The part that waits to be judged in full."""
        self._is_screening, self._has_doubted = True, False
        self._blind = self._trivial = 0
        self._largest: tuple[float, dict[int, int]] = 0.0, {}
        """The size and place of the largest element, whose bound is often the sharpest."""

    def run(self) -> Sight | None:
        parts, whole = self._parts, self._parts.lengths
        for lengths in parts.halvings():
            share = prod(lengths.values()) / prod(whole.values())
            if parts.elements(lengths) <= _SAMPLE and share <= _MOST_SAMPLED:
                break
        if share > _MOST_SAMPLED:
            return None
        tiles = list(parts.tiles(_PART))
        for tile in tiles:
            self._screen(tile)
        if len(tiles) == 1 and self._doubts and not self._is_screening:
            return None  # Most of it is in doubt, and the judge of the whole does no more work.
        self._judge_doubts()
        spread = {
            axis: (2 * np.arange(n) + 1) * whole[axis] // (2 * n) for axis, n in lengths.items()
        }
        for axis, position in self._largest[1].items():
            spread[axis] = np.union1d(spread[axis], position)
        sample = self._judged(spread, by_noise=self._has_doubted)
        telling = self._got.size - self._blind - self._trivial
        sight = replace(sample, size=self._got.size, telling=telling, trivial=self._trivial)
        # Thin evidence decides what is tried next, so it is counted exactly.
        is_thin = sample.is_blunt or sample.is_patchy or telling <= 0 or sight.is_patchy
        return self._counted_exactly(tiles) if is_thin else sight

    def _counted_exactly(self, tiles: Sequence[Part]) -> Sight | None:
        if len(tiles) == 1:
            return None
        sights = list(map(self._judged, tiles))
        telling, trivial = sum(one.telling for one in sights), sum(one.trivial for one in sights)
        known = [one.resolution for one in sights if one.resolution is not None]
        return Sight(self._got.size, telling, trivial, min(known)) if telling and known else None

    def _screen(self, tile: Part) -> None:
        parts, rounding = self._parts, self._oracle.sampler.rounding
        got = parts.of_result(self._got, tile)
        found = floor_of(parts.call_for(tile), rounding) if self._is_screening else None
        if found is None:
            self._has_doubted = True
            self._count(self._judged(tile))
            return
        value, size, floor = found
        error = np.subtract(value, got.astype(np.float64))
        np.minimum(
            floor, negligible_error(size, self._typical, got.dtype, rounding.unit), out=floor
        )
        is_right = np.abs(error, out=error) <= floor
        at = np.unravel_index(size.argmax(), size.shape)
        smallest = float(dtypes.finfo(got.dtype).smallest_subnormal)
        if has_tiny := not size.min() >= smallest:  # What rounds to zero may be given as zero.
            is_right |= (got == 0) & (size < smallest / 2)
        if not size[at] < np.inf:
            is_right &= size < np.inf
        elif size[at] > self._largest[0]:
            self._largest = size[at], {axis: tile[axis][at[axis]] for axis in tile}
        if has_tiny:
            self._trivial += int(np.count_nonzero(is_right & (size == 0)))
            self._blind += int(np.count_nonzero(is_right & (size > 0) & (size < smallest)))
        if not is_right.all():
            self._doubt(tile, ~is_right)

    def _doubt(self, tile: Part, is_doubted: Array) -> None:
        self._has_doubted = True
        # A kernel that rounds its steps to a half type is in doubt nearly everywhere.
        self._is_screening = 2 * int(np.count_nonzero(is_doubted)) < is_doubted.size
        found = {}
        for axis, positions in tile.items():
            others = tuple(other for other in range(is_doubted.ndim) if other != axis)
            found[axis] = positions[0] + np.flatnonzero(is_doubted.any(others))
        joined = {axis: _union(self._doubts.get(axis, at), at) for axis, at in found.items()}
        if self._elements(joined) > max(self._elements(tile), _PART):
            self._judge_doubts()
        self._doubts = joined if self._doubts else found

    def _elements(self, part: Part) -> int:
        return self._parts.elements({axis: len(positions) for axis, positions in part.items()})

    def _judge_doubts(self) -> None:
        if self._doubts:
            self._count(self._judged(self._doubts))
        self._doubts = {}

    def _count(self, sight: Sight) -> None:
        self._trivial += sight.trivial
        self._blind += sight.size - sight.telling - sight.trivial

    def _judged(self, part: Part, by_noise: bool = False) -> Sight:
        oracle = self._oracle.of_part(self._parts.call_for(part), self._typical)
        results = [self._parts.of_result(self._got, part)]
        require_count(oracle, results)
        return judge_values(oracle, results, 0, by_noise)


def _union(earlier: Array, later: Array) -> Array:
    """Both ascend. Tiles come in order, so a sort is seldom needed."""
    if earlier[-1] < later[0]:
        return np.concatenate([earlier, later])
    return np.union1d(earlier, later)
