"""Finds the few parts of an array that a failure needs, by halving."""

from collections.abc import Callable

_CHUNKS_TRIED = 48  # Bounds the calls that are spent on one array.


def level_in_chunks(count: int, level: Callable[[slice], bool]) -> None:
    """Offers `level` all of `count` places, and then the halves of whatever it could not level."""
    chunks = [(0, count)]
    for _ in range(_CHUNKS_TRIED):
        if not chunks:
            return
        start, stop = chunks.pop(0)
        if not level(slice(start, stop)) and stop - start > 1:
            chunks += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
