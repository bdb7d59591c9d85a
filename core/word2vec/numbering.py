"""Reads a corpus as word numbers. A file goes from bytes to numbers without making a string."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.dtypes import INT32, INT64
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu.runtime.compiling import helper, kernel
from nd4py.core.backends.cpu.runtime.memory import empty
from nd4py.core.backends.cpu.simd import get
from nd4py.core.word2vec.corpus import SPACES, Corpus, blocks, passages
from nd4py.core.word2vec.vocabulary import Vocabulary

_IS_SPACE = np.isin(np.arange(256), list(SPACES))
_LINE_BREAK = ord("\n")
_FNV_PRIME = np.uint64(0x100000001B3)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class _HashTable(NamedTuple):
    slots: Array
    """Word numbers, or -1. A word that finds its slot taken goes to the next."""
    spellings: Array
    starts: Array


class NumberedCorpus:
    """Gives pairs of arrays: word numbers, -1 for a rare word, and where each sentence ends."""

    def __init__(self, corpus: Corpus, vocabulary: Vocabulary) -> None:
        self._corpus, self._vocabulary = corpus, vocabulary
        if isinstance(corpus, str | os.PathLike):
            spellings = [word.encode(errors="surrogatepass") for word in vocabulary.words]
            slots = np.full(4 << len(spellings).bit_length(), -1, np.int32)
            starts = np.cumsum([0, *map(len, spellings)])
            self._table = _HashTable(slots, np.frombuffer(b"".join(spellings), np.uint8), starts)
            _fill(self._table)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        if isinstance(self._corpus, str | os.PathLike):
            return map(self._number, blocks(self._corpus))
        numbers = self._vocabulary.numbers
        return ((numbers(words), np.array(ends)) for words, ends in passages(self._corpus))

    def _number(self, block: bytes) -> tuple[Array, Array]:
        text = np.frombuffer(block + b"\n", np.uint8)
        numbers, ends = empty(text.shape, INT32), empty(text.shape, INT64)
        words, lines = _number_lines(numbers, ends, text, self._table)
        return numbers[:words], ends[:lines]


@kernel(_nrt=False)
def _fill(table: _HashTable) -> None:
    for word in range(table.starts.size - 1):
        digest = np.uint64(0)
        for byte in table.spellings[table.starts[word] : table.starts[word + 1]]:
            digest = (digest ^ byte) * _FNV_PRIME
        slot = _home(table, digest)
        while table.slots[slot] >= 0:
            slot = (slot + 1) & (table.slots.size - 1)
        table.slots[slot] = word


@kernel(_nrt=False)
def _number_lines(numbers: Array, ends: Array, text: Array, table: _HashTable) -> tuple[int, int]:
    """`text` ends with a line break. Gives how many words and lines it has."""
    words = lines = position = 0
    while position < text.size:
        start, digest = position, np.uint64(0)
        while not _IS_SPACE[get(text, position)]:
            digest = (digest ^ get(text, position)) * _FNV_PRIME
            position += 1
        if position > start:
            numbers[words] = _find(table, digest, text, start, position - start)
            words += 1
        ends[lines] = words
        lines += get(text, position) == _LINE_BREAK
        position += 1
    return words, lines


@helper(_nrt=False)
def _find(table: _HashTable, digest: Any, text: Array, start: int, length: int) -> int:
    slot = _home(table, digest)
    for _ in range(table.slots.size):
        word = get(table.slots, slot)
        if word < 0 or _spells(table, word, text, start, length):
            break
        slot = (slot + 1) & (table.slots.size - 1)
    return get(table.slots, slot)


@helper(_nrt=False)
def _spells(table: _HashTable, word: int, text: Array, start: int, length: int) -> bool:
    first = get(table.starts, word)
    if get(table.starts, word + 1) - first != length:
        return False
    for offset in range(length):
        if get(table.spellings, first + offset) != get(text, start + offset):
            return False
    return True


@helper(_nrt=False)
def _home(table: _HashTable, digest: Any) -> Any:
    return np.int64(digest * _GOLDEN_RATIO >> np.uint64(32)) & (table.slots.size - 1)
