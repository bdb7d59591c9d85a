"""The words that get a vector."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from numbers import Integral

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.word2vec.corpus import Corpus, blocks, passages
from nd4py.core.word2vec.errors import Word2VecError, require_least


class Vocabulary:
    """The words seen at least `min_count` times, numbered by falling count.

    Equal counts keep the order of `counts`, which for a corpus is that of first appearance.
    """

    def __init__(self, counts: Mapping[str, int], min_count: int = 5) -> None:
        require_least(Integral, 0, min_count=min_count)
        kept = [word for word, count in counts.items() if count >= max(min_count, 1)]
        if not counts:
            raise Word2VecError("the corpus is empty")
        if len(kept) < 2:
            seen = f"{len(kept)} of its {len(counts)} distinct words reach min_count, {min_count}"
            raise Word2VecError(f"the corpus is too small: {seen}, and 2 are needed")
        for word in kept:
            if not isinstance(word, str):
                raise Word2VecError(f"a word must be a string, not {word!r}")
        self.words = sorted(map(str, kept), key=lambda word: -counts[word])
        self.counts: Array = np.array([counts[word] for word in self.words], np.int64)
        self.corpus_words = sum(counts.values())
        """The length of the corpus, rare words included."""
        self._numbers = {word: number for number, word in enumerate(self.words)}

    @classmethod
    def of(cls, corpus: Corpus, min_count: int = 5) -> "Vocabulary":
        if isinstance(corpus, str | os.PathLike):
            spellings = Counter(chain.from_iterable(map(bytes.split, blocks(corpus))))
            return cls({word.decode(): count for word, count in spellings.items()}, min_count)
        counts: Counter[str] = Counter()
        for words, _ in passages(corpus):
            try:
                counts.update(words)
            except TypeError as error:
                raise Word2VecError(f"a word must be a string, not of {error}") from None
        return cls(counts, min_count)

    def __len__(self) -> int:
        return len(self.words)

    def numbers(self, words: Sequence[str]) -> Array:
        """Each word's number, or -1 for one outside the vocabulary."""
        return np.fromiter(map(self._numbers.get, words, repeat(-1)), np.int32, len(words))

    def keep_probabilities(self, sample: float) -> Array:
        """The chance that each word survives subsampling at this rate. A rate of 0 keeps all."""
        if not sample:
            return np.ones(len(self))
        excess = self.counts / self.counts.sum() / sample
        return np.minimum((np.sqrt(excess) + 1) / excess, 1)
