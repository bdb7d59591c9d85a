"""Trained vectors: look-up, neighbours and files."""

import os
from collections.abc import Iterable, Iterator
from numbers import Integral
from pathlib import Path

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.errors import suggestion
from nd4py.core.word2vec import files
from nd4py.core.word2vec.errors import Word2VecError, require_least


class WordVectors:
    """Words and their vectors. Row `i` of `vectors`, a float32 matrix, belongs to `words[i]`."""

    def __init__(self, words: Iterable[str], vectors: Array) -> None:
        self.words, self.vectors = list(words), np.asarray(vectors, np.float32)
        if (
            self.vectors.ndim != 2
            or len(self.vectors) != len(self.words)
            or not self.vectors.shape[1]
        ):
            shape = list(self.vectors.shape)
            raise Word2VecError(f"{len(self.words)} words need a row each, not shape {shape}")
        for word in self.words:
            _require_word(word)
        # Of a word that a file lists twice, the first vector counts.
        self._rows = {word: row for row, word in reversed(list(enumerate(self.words)))}

    @classmethod
    def load(cls, path: str | os.PathLike[str], binary: bool | None = None) -> "WordVectors":
        """Reads word2vec's text or binary format. Without `binary`, the name tells which."""
        return cls(*files.read(Path(path), _is_binary(path, binary)))

    def save(self, path: str | os.PathLike[str], binary: bool | None = None) -> None:
        """Writes word2vec's text or binary format. Without `binary`, a `.bin` name means binary."""
        files.write(Path(path), self.words, self.vectors, _is_binary(path, binary))

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return word in self._rows

    def __getitem__(self, word: str) -> Array:
        _require_word(word)
        if word not in self._rows:
            raise KeyError(f"there is no vector for {word!r}{suggestion(word, self.words)}")
        return self.vectors[self._rows[word]]

    def __repr__(self) -> str:
        return f"<WordVectors: {len(self)} words, {self.vectors.shape[1]} wide>"

    def similarity(self, first: str, second: str) -> float:
        """The cosine of the angle between two words."""
        return float(_unit(self[first]) @ _unit(self[second]))

    def nearest(
        self, *words: str, minus: Iterable[str] = (), count: int = 10
    ) -> list[tuple[str, float]]:
        """The other words closest to the sum of `words` less `minus`, each with its cosine.

        `nearest("king", "woman", minus=["man"])` solves an analogy.
        """
        minus = [minus] if isinstance(minus, str) else list(minus)
        require_least(Integral, 0, count=count)
        if not words:
            raise Word2VecError("nearest needs at least one word")
        signed = [_unit(self[word]) for word in words] + [-_unit(self[word]) for word in minus]
        lengths = np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))
        cosines = self.vectors @ _unit(np.sum(signed, axis=0)) / np.where(lengths, lengths, 1)
        asked = {*words, *minus}
        best = np.argsort(-cosines, kind="stable")[: count + len(asked)]
        found = [(self.words[row], float(cosines[row])) for row in best]
        return [pair for pair in found if pair[0] not in asked][:count]


def _is_binary(path: str | os.PathLike[str], binary: bool | None) -> bool:
    return Path(path).suffix == ".bin" if binary is None else binary


def _require_word(word: object) -> None:
    if not isinstance(word, str):
        raise Word2VecError(f"a word must be a string, not {word!r:.40}")


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) or 1)
