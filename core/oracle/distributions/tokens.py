"""The distribution of a position that is drawn from a row of logits, after top-k and top-p.

Every probability is held between two bounds, which admit rounding and each valid cut. Tokens are
ranked from the likeliest. Those that a valid cut may or may not keep count as one outcome.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.oracle.distributions.base import (
    FLOAT32_UNIT,
    Distribution,
    Draws,
    part_in_words,
    unit_of,
    unless,
)
from nd4py.core.oracle.rounding import Rounding, finite_size

_BLOCK = 2**18  # Logits that are worked on at once, as each needs a dozen float64 temporaries.
_LARGEST_EXPONENT = 600  # Sums of such weights are still finite.
# Each has a share that no rounding hides, and the usual values of top-p cut between two of them.
_FEW_LIKELY = np.log([0.29, 0.18, 0.145, 0.125, 0.11, 0.075, 0.05, 0.025])
_UNLIKELY = -40.0


class Cut(NamedTuple):
    """How logits become probabilities."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    temperature_last: bool = False


class _Ranked(NamedTuple):
    """For each row, the fields of `Draws` by rank."""

    rank: Array
    """Of each token."""
    start: Array
    end: Array
    slack: Array
    chance: Array
    kept: Array
    """The most tokens that a valid cut keeps."""


class Tokens(Distribution):
    """Positions along the last axis of `logits`. A result has one for each row, or a row of them.

    Any result passes in the rows that are free.
    """

    def __init__(
        self, rounding: Rounding, logits: Array, is_free: Array, cut: Cut, samples: Shape = ()
    ) -> None:
        self._shape, self._samples, self._cut = logits.shape, samples, cut
        width = logits.shape[-1]
        self._is_free = np.reshape(is_free, (-1, 1))
        self._logits = np.where(self._is_free, 0.0, logits.reshape(-1, width))
        self.judged = int(np.count_nonzero(~self._is_free)) * prod(samples)
        blocks = np.array_split(self._logits, self._logits.size // max(_BLOCK, width) + 1)
        parts = [_ranked(rounding, block, cut) for block in blocks]
        self._ranked = _Ranked(*map(np.concatenate, zip(*parts, strict=True)))

    def outside(self, got: Array, allowance: Array | float) -> Array:
        tokens = self._by_row(got)
        is_token = (tokens >= 0) & (tokens < self._shape[-1])
        is_kept = self._pick(self._ranked.rank, np.where(is_token, tokens, 0)) < self._ranked.kept
        return ~((is_token & is_kept) | self._is_free).reshape(got.shape)

    def wanted(self, index: Shape, got: Any) -> str:
        *rows, width = self._shape
        row = np.arange(prod(rows)).reshape(rows)[index[: len(rows)]]
        if not 0 <= got < width:
            return f"a position from 0 to {width - 1}"
        if self._logits[row, got] == -np.inf:
            return "a token whose probability is not 0"
        kept, place = self._ranked.kept[row, 0], self._ranked.rank[row, got] + 1
        likeliest = "the likeliest token" if kept == 1 else f"one of the {kept} likeliest tokens"
        return f"{likeliest}, and it is number {place}"

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        tokens = np.where(self._is_free, 0, self._by_row(got))
        ranked, ranks = self._ranked, self._pick(self._ranked.rank, tokens)
        start, end, slack, chance = (self._pick(field, ranks) for field in ranked[1:-1])
        draws = Draws(start, end, slack, tokens, np.where(self._is_free, 1.0, chance))
        return Draws(*(np.reshape(field, got.shape) for field in unless(self._is_free, draws)))

    def in_words(self, start: float, end: float) -> str:
        part = part_in_words(start, end, "likeliest", "least likely")
        return f"were tokens {part} of the probability"

    def sharper(self, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
        """Equal rows show noise that is shared among them, and one token too many or too few."""
        width = self._shape[-1]
        few = np.full(width, _UNLIKELY)
        few[rng.permutation(width)[: _FEW_LIKELY.size]] = _FEW_LIKELY[:width]
        rows = {"equal rows with a few likely tokens": few * (self._cut.temperature or 1)}
        if _FEW_LIKELY.size <= self._cut.top_k < width:
            level = np.full(width, _UNLIKELY)
            level[rng.permutation(width)[: self._cut.top_k + 1]] = [0] * self._cut.top_k + [-0.25]
            rows["equal rows with one likely token beyond top_k"] = level
        for name, row in rows.items():
            yield name, np.broadcast_to(self._from_logits(row), self._shape)

    def _from_logits(self, logits: Array) -> Array:
        return logits

    def _by_row(self, got: Array) -> Array:
        return got.astype(np.int64).reshape(len(got), len(self._logits), prod(self._samples))

    def _pick(self, table: Array, columns: Array) -> Array:
        return table[np.arange(len(table))[:, None], columns]


class WeightedTokens(Tokens):
    """For an op whose input is the exponential of the logits."""

    def _from_logits(self, logits: Array) -> Array:
        return np.exp(logits)


class _Weights:
    """Bounds on what a kernel computes for falling logits, at one temperature."""

    def __init__(self, rounding: Rounding, logits: Array, temperature: float) -> None:
        scores = logits / temperature
        below = scores - scores[:, :1]
        size, depth = finite_size(scores), finite_size(below)
        # The quotient is rounded. So are the temperature, the difference, the power and the share.
        unit = unit_of(rounding) + 4 * FLOAT32_UNIT
        error = unit * size + 2 * unit * depth + 3 * unit
        self._lowest, self._highest = below - error, below + error
        self.least = np.exp(self._lowest)
        self.most = np.exp(np.minimum(self._highest, _LARGEST_EXPONENT))
        self._unit = unit_of(rounding)
        self._loss = max(FLOAT32_UNIT, rounding.intermediate_underflow)

    def surely_among(self, count: Array) -> Array:
        """How many tokens are among the first `count`, however ties and near ties are ordered."""
        padded = np.pad(self._highest, [(0, 0), (0, 1)], constant_values=-np.inf)
        return _count(self._lowest > np.take_along_axis(padded, count, -1))

    def possibly_among(self, count: Array) -> Array:
        return _count(self._highest >= np.take_along_axis(self._lowest, count - 1, -1))

    def shares(self, fewest: Array, most: Array) -> tuple[Array, Array, Array]:
        """Bounds on the share that lies before each rank and after all, if so many tokens count.

        The third is what a running sum of the shares may lose.
        """
        ranks = np.arange(self.least.shape[-1])
        low_before = _sums(np.where(ranks < most, self.least, 0.0))[0]
        low_after = _sums(np.where(ranks < fewest, self.least, 0.0))[1]
        high_before, high_after = _sums(high := np.where(ranks < most, self.most, 0.0))
        least = np.nan_to_num(low_before / (low_before + high_after), nan=0.0)
        greatest = np.nan_to_num(high_before / (high_before + low_after), nan=1.0)
        lost = np.minimum(high / high_after[:, :1], self._loss).sum(-1, keepdims=True)
        return least, greatest, 2 * (self._unit + lost)


def _ranked(rounding: Rounding, logits: Array, cut: Cut) -> _Ranked:
    order = np.argsort(-logits, -1, stable=True)
    rank, ranks = np.empty(logits.shape, np.int32), np.arange(logits.shape[-1])
    np.put_along_axis(rank, order, ranks, -1)
    logits = np.take_along_axis(logits, order, -1)
    if cut.temperature == 0:
        cut = Cut(top_k=1)
    weights = _Weights(rounding, logits, cut.temperature)
    cutting = _Weights(rounding, logits, 1.0) if cut.temperature_last else weights
    fewest, most = _counts_kept(cutting, _count(logits > -np.inf), cut)
    sure = cutting.surely_among(fewest)
    least, greatest, lost = weights.shares(fewest, most)
    middle, doubt = (least + greatest) / 2, (greatest - least) / 2
    middle[:, 0] = doubt[:, 0] = 0
    first, is_sure = np.minimum(ranks, sure), ranks < sure
    start, start_doubt = (np.take_along_axis(one, first, -1) for one in (middle, doubt))
    is_last = ~is_sure | (ranks + 1 >= most)
    end, end_doubt = np.where(is_last, 1.0, middle[:, 1:]), np.where(is_last, 0.0, doubt[:, 1:])
    total = np.where(ranks < fewest, weights.least, 0.0).sum(-1, keepdims=True)
    chance = np.fmin(weights.most / total + lost, 1.0)
    fields = start, end, np.maximum(start_doubt, end_doubt) + lost, chance
    return _Ranked(rank, *(field.astype(np.float32) for field in fields), most)  # type: ignore[call-arg]


def _counts_kept(weights: _Weights, possible: Array, cut: Cut) -> tuple[Array, Array]:
    """The fewest and the most tokens that valid cuts keep. Some keep all that tie with the last."""
    fewest = np.minimum(possible, cut.top_k) if cut.top_k > 0 else possible
    most = np.minimum(weights.possibly_among(fewest), possible)
    if cut.top_p >= 1:
        return fewest, most
    least, greatest, lost = weights.shares(fewest, most)
    fewest = np.clip(_count(greatest + lost < cut.top_p), 1, fewest)
    reached = np.clip(_count(least - lost <= cut.top_p), 1, most)
    return fewest, np.minimum(weights.possibly_among(reached), most)


def _sums(weights: Array) -> tuple[Array, Array]:
    """The sums before each rank and from it on, with one more rank after the last."""
    zero = np.zeros((len(weights), 1))
    before, after = weights.cumsum(-1), weights[:, ::-1].cumsum(-1)[:, ::-1]
    return np.concatenate([zero, before], -1), np.concatenate([after, zero], -1)


def _count(marks: Array) -> Array:
    return marks.sum(-1, keepdims=True)
