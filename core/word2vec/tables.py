"""The tables that training looks things up in. `skipgram` and `cbow` take the same ones."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.word2vec.domain import sigmoid_table
from nd4py.core.word2vec.errors import Word2VecError

__all__ = ["HuffmanTree", "alias_table", "negative_table", "sigmoid_table"]

_FLATTENING = 0.75  # Negative samples follow the counts to this power.


class HuffmanTree:
    """The paths of hierarchical softmax, for words with these counts.

    Word `w` owns `starts[w]` to `starts[w + 1]` of `indices` and `codes`.
    """

    def __init__(self, counts: Sequence[int] | Array) -> None:
        words = len(counts)
        parents, bits = _join_lightest(np.asarray(counts).tolist())
        depths = [0] * len(parents)
        for node in reversed(range(len(parents) - 1)):
            depths[node] = depths[parents[node]] + 1
        self.starts: Array = np.cumsum([0, *depths[:words]])
        self.indices: Array = np.empty(self.starts[-1], np.int32)
        self.codes: Array = np.empty(self.starts[-1], np.int8)
        # All words climb together, filling their paths from the end.
        nodes, places = np.arange(words), self.starts[1:] - 1
        while (climbing := nodes != len(parents) - 1).any():
            nodes, places = nodes[climbing], places[climbing]
            self.indices[places], self.codes[places] = parents[nodes] - words, bits[nodes]
            nodes, places = parents[nodes], places - 1

    def path(self, word: int) -> tuple[Array, Array]:
        """The inner nodes from the root down to a word, and the bit taken at each."""
        span = slice(self.starts[word], self.starts[word + 1])
        return self.indices[span], self.codes[span]


def _join_lightest(weights: list[int]) -> tuple[Array, Array]:
    """Each node's parent and bit. Inner nodes are numbered after the words, the root last."""
    leaves = deque(sorted(range(len(weights)), key=lambda word: (weights[word], -word)))
    inner: deque[int] = deque()
    parents, bits = np.zeros((2, max(2 * len(weights) - 1, 0)), np.int64)

    def take_lightest() -> int:
        from_inner = inner and (not leaves or weights[inner[0]] <= weights[leaves[0]])
        return (inner if from_inner else leaves).popleft()

    for parent in range(len(weights), len(parents)):
        first, second = take_lightest(), take_lightest()
        parents[first] = parents[second] = parent
        bits[second] = 1
        weights.append(weights[first] + weights[second])
        inner.append(parent)
    return parents, bits


def negative_table(counts: Sequence[int] | Array, length: int = 100_000) -> Array:
    """word2vec's table of word numbers, in which each fills its share of the slots."""
    counts = np.asarray(counts)
    if counts.ndim != 1 or not (counts >= 0).all() or not counts.any():
        raise Word2VecError("counts must be a list of numbers from 0 up, not all of them 0")
    weights = counts**_FLATTENING
    slots, words = np.arange(length), np.arange(len(weights))
    past_share = np.searchsorted(slots / length, weights.cumsum() / weights.sum(), side="right")
    # A word's last slot is the first one past its share, and no word is left without a slot.
    last_slots = np.maximum.accumulate(past_share - words) + words
    return np.searchsorted(last_slots[:-1], slots).astype(np.float32)


def alias_table(counts: Array) -> Array:
    """Walker's table, which draws from the same distribution exactly, in one look-up.

    Pick a row at random. It stands for its own word if 32 random bits fall under its first
    column, and otherwise for the word in its second.
    """
    weights = counts**_FLATTENING
    shares = (weights * (len(weights) / weights.sum())).tolist()
    aliases = list(range(len(shares)))
    light = [word for word, share in enumerate(shares) if share < 1]
    heavy = [word for word, share in enumerate(shares) if share >= 1]
    while light and heavy:
        word = light.pop()
        aliases[word] = donor = heavy[-1]
        shares[donor] -= 1 - shares[word]
        if shares[donor] < 1:
            light.append(heavy.pop())
    return np.column_stack([np.clip(shares, 0, 1) * (2**32 - 1), aliases]).astype(np.uint32)
