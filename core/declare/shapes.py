"""Shapes written in letters, as `"t b 4h"` or `"i+h nv"`: one word for each axis.

A word is a sum of products of a number and letters. One table of them gives an op its shape rule
and its domain.
"""

import re
from collections.abc import Mapping
from functools import cache
from math import prod

from nd4py.core.arrays.axes import require_rank, require_shape
from nd4py.core.arrays.types import Array, Shape


def shape_of(pattern: str, sizes: Mapping[str, int]) -> Shape:
    return tuple(
        sum(factor * prod(sizes[letter] for letter in letters) for factor, letters in _terms(word))
        for word in pattern.split()
    )


def sizes_of(patterns: Mapping[str, str], arrays: Mapping[str, Array | None]) -> dict[str, int]:
    """The size of each letter. Raises `OpError` for an array that does not fit its pattern."""
    given = {name: array for name, array in arrays.items() if array is not None}
    clues = []
    for name, array in given.items():
        words = patterns[name].split()
        require_rank(name, array.shape, len(words), len(words))
        for word, size in zip(words, array.shape, strict=True):
            (factor, letters), *others = _terms(word)
            if len(letters) == 1 and not others:
                clues.append((factor > 1, letters, size // factor))
    sizes: dict[str, int] = {}
    for _, letter, size in sorted(clues, key=lambda clue: clue[0]):
        sizes.setdefault(letter, size)
    for name, array in given.items():
        require_shape(name, array.shape, shape_of(patterns[name], sizes))
    return sizes


@cache
def _terms(word: str) -> list[tuple[int, str]]:
    terms = re.findall(r"(?=\w)(\d*)([a-z]*)", word)
    return [(int(factor or 1), letters) for factor, letters in terms]
