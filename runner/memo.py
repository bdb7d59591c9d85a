"""Keeps the values and references that the next points of a matrix will need again."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_ENTRY_BYTES = 8192  # what the objects around the arrays cost, generously


class Memo:
    """A cache of arrays that drops the least recently used, to stay within `capacity` bytes."""

    def __init__(self, capacity: int, weigh: Callable[[Any], int]) -> None:
        self._capacity, self._weigh = capacity, weigh
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._held = 0

    def __contains__(self, key: Hashable | None) -> bool:
        return key in self._entries

    def get(self, key: Hashable | None, make: Callable[[], _Value]) -> _Value:
        """The value under `key`, made by `make` if it is missing. A key of `None` is not kept."""
        if key in self._entries:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        value = make()
        if key is not None and (weight := self._weigh(value) + _ENTRY_BYTES) <= self._capacity // 4:
            self._entries[key] = value, weight
            self._held += weight
            while self._held > self._capacity:
                self._held -= self._entries.popitem(last=False)[1][1]
        return value
