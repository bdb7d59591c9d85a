"""Streams a corpus in pieces of a bounded size, however long its lines are."""

import codecs
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from nd4py.core.word2vec.errors import Word2VecError, opened

File: TypeAlias = str | os.PathLike[str]
Corpus: TypeAlias = File | Iterable[Iterable[str]]
"""A UTF-8 file with a sentence on each line, or sentences of words that can be read repeatedly."""

SPACES = b" \t\n\r\v\f"
"""What separates the words of a file."""

# Enough to hide the Python around a job, and few enough to share among threads.
_PASSAGE_WORDS = 1 << 15
_BLOCK_BYTES = 1 << 18  # About one passage of text.


class Passage(NamedTuple):
    """A piece of a corpus: its words, and where each sentence ends."""

    words: list[str]
    ends: list[int]
    """For each sentence, the position after its last word."""


def passages(sentences: Iterable[Iterable[str]]) -> Iterator[Passage]:
    passage = Passage([], [])
    if isinstance(sentences, bytes) or not isinstance(sentences, Iterable):
        raise Word2VecError(f"the corpus must be a path or lists of words, not {sentences!r:.40}")
    for sentence in sentences:
        if type(sentence) is not list and (
            isinstance(sentence, str | bytes) or not isinstance(sentence, Iterable)
        ):
            raise Word2VecError(f"a sentence must be a list of words, not {sentence!r:.40}")
        passage.words.extend(sentence)
        passage.ends.append(len(passage.words))
        if max(len(passage.words), len(passage.ends)) >= _PASSAGE_WORDS:
            yield passage
            passage = Passage([], [])
    if passage.words:
        yield passage


def blocks(path: File) -> Iterator[bytes]:
    """Valid UTF-8 that ends with a line or, where a line is longer than a block, with a word."""
    line = 1
    try:
        for block in _cut_between_words(path):
            block.decode()
            yield block
            line += block.count(b"\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        byte = error.object[error.start]
        raise Word2VecError(f"{path}, line {line}: byte {byte:#04x} is not valid UTF-8") from None


def _cut_between_words(path: File) -> Iterator[bytes]:
    with opened(path) as file:
        block = file.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        while following := file.read(_BLOCK_BYTES):
            cut = block.rfind(b"\n") + 1 or max(map(block.rfind, SPACES)) + 1
            if not cut:
                raise Word2VecError(f"a word is over {len(block)} bytes long")
            yield block[:cut]
            block = block[cut:] + following
        yield block


def require_repeatable(corpus: Corpus) -> None:
    if isinstance(corpus, Iterator):
        raise Word2VecError(
            "the corpus is read once for each epoch, so it cannot be an iterator or an open file: "
            "pass a path, a list, or an object with __iter__"
        )
