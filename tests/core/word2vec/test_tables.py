import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nd4py.core.word2vec import (
    HuffmanTree,
    Vocabulary,
    Word2VecError,
    negative_table,
    sigmoid_table,
)
from nd4py.core.word2vec.tables import alias_table

COUNTS = [5, 3, 2, 1, 1]
falling_counts = st.lists(st.integers(1, 1000), min_size=2, max_size=40).map(
    lambda counts: sorted(counts, reverse=True)
)


def test_words_are_numbered_by_falling_count_then_first_appearance():
    vocabulary = Vocabulary.of([["b", "rare", "a", "c"], ["c", "a", "b", "c"]], min_count=2)
    assert vocabulary.words == ["c", "b", "a"]
    assert vocabulary.counts.tolist() == [3, 2, 2]
    assert vocabulary.corpus_words == 8
    assert vocabulary.numbers(["a", "rare"]).tolist() == [2, -1]


def test_subsampling_thins_only_frequent_words():
    keep = Vocabulary({"the": 9000, "of": 990, "cat": 10}).keep_probabilities(0.1)
    assert keep == pytest.approx([4 / 9, 1, 1])


def test_huffman_ties_are_broken_as_word2vec_does():
    tree = HuffmanTree(COUNTS)
    for word, code in enumerate(["0", "10", "111", "1101", "1100"]):
        indices, codes = tree.path(word)
        assert "".join(map(str, codes)) == code
        assert indices.tolist() == [3, 2, 1, 0][: len(code)]


@given(falling_counts)
def test_huffman_codes_are_distinct_and_as_short_as_can_be(counts):
    tree, heap, least = HuffmanTree(counts), sorted(counts), 0
    while len(heap) > 1:
        joined = heapq.heappop(heap) + heapq.heappop(heap)
        heapq.heappush(heap, joined)
        least += joined
    assert np.diff(tree.starts) @ counts == least
    assert len({tuple(tree.path(word)[1]) for word in range(len(counts))}) == len(counts)


def test_the_negative_table_of_five_words():
    assert negative_table(COUNTS, 10).tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 2, 3]


@given(falling_counts, st.integers(1, 200))
def test_the_negative_table_is_the_one_built_slot_by_slot(counts, length):
    weights = np.array(counts) ** 0.75
    shares, word, wanted = weights.cumsum() / weights.sum(), 0, []
    for slot in range(length):
        wanted.append(word)
        word = min(word + (slot / length > shares[word]), len(counts) - 1)
    assert negative_table(counts, length).tolist() == wanted


@given(falling_counts)
def test_the_alias_table_gives_each_word_its_share(counts):
    edges, aliases = alias_table(np.array(counts)).T
    own = edges / 2**32
    chances = (own + np.bincount(aliases, 1 - own, len(counts))) / len(counts)
    weights = np.array(counts) ** 0.75
    assert chances == pytest.approx(weights / weights.sum(), abs=1e-8)


def test_the_sigmoid_table_starts_at_minus_six():
    assert sigmoid_table(4) == pytest.approx([0.00247262, 0.04742587, 0.5, 0.95257413], abs=1e-8)


@pytest.mark.parametrize("counts", [[], [0, 0], [1, -1]], ids=str)
def test_counts_that_give_no_distribution_are_refused(counts):
    with pytest.raises(Word2VecError, match="counts must be"):
        negative_table(counts)
