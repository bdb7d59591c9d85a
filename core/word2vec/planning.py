"""Generates the code that makes training's random choices: words, windows and negative samples.

They are made ahead of the arithmetic, which can then fetch the rows of later windows while it
works. A *target* is `2 * row + label`: a row of the output weights, and what it should predict.
"""

from typing import Any, NamedTuple

import numpy as np

from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, loop


class Sampler(NamedTuple):
    """The settings and tables from which windows and targets are drawn."""

    window: Any
    negative: Any
    first_sample: Any
    """The row of word 0 for negative sampling."""
    keep: Any
    """A word survives subsampling if 32 random bits are at most this."""
    alias: Any
    path_starts: Any
    path_targets: Any
    """Each word's Huffman path as targets. All paths are empty without hierarchical softmax."""


@simd.staged
def choose_windows(
    words: Pointer, windows: Pointer, numbers: Pointer, ends: Pointer, sampler: Any, state: Pointer
) -> Value:
    """Fills `words` with those that survive subsampling, and gives their number.

    Each gets a row of `windows`: where its window starts in `words`, and where it stops.
    """
    start, length = Variable(0), Variable(0)
    for sentence in loop(0, ends.shape[0]):
        first = length.value
        for position in loop(start.value, ends[sentence]):
            word = words[length.value] = numbers[position]
            length.value += (word >= 0) & (_random(state)[0] <= sampler.keep[simd.maximum(word, 0)])
        for centre in loop(first, length.value):
            radius = 1 + (_random(state)[0] * sampler.window >> 32)
            windows.at(centre)[0] = simd.maximum(centre - radius, first)
            windows.at(centre)[1] = simd.minimum(centre + radius + 1, length.value)
        start.value = ends[sentence]
    return length.value


@simd.staged
def list_targets(
    targets: Pointer, start: Value, word: Value, sampler: Any, state: Pointer
) -> Value:
    """Writes a word's path, the word itself and its negative samples. Gives where they end."""
    end = Variable(start)
    for index in loop(sampler.path_starts[word], sampler.path_starts[word + 1]):
        targets[end.value] = sampler.path_targets[index]
        end.value += 1
    targets[end.value] = 2 * (sampler.first_sample + word) + 1
    end.value += sampler.negative > 0
    for _ in loop(0, sampler.negative):
        pick, chance = _random(state)
        row = pick * sampler.alias.shape[0] >> 32
        drawn = (chance < sampler.alias[2 * row]).pick(row, sampler.alias[2 * row + 1])
        targets[end.value] = 2 * (sampler.first_sample + drawn)
        end.value += drawn != word  # A draw of the word itself is dropped.
    return end.value


def _random(state: Pointer) -> tuple[Value, Value]:
    """Two numbers of 32 random bits, by SplitMix64."""
    bits = state[0] = state[0] + 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    bits = bits ^ bits >> 31
    return (bits >> 32).astype(np.int64), (bits & 0xFFFFFFFF).astype(np.int64)
