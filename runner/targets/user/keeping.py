"""The arrays whose values a maker has protected."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

_Array = TypeVar("_Array")

_kept: WeakValueDictionary[int, Any] = WeakValueDictionary()
_holders: list[list[Any]] = []


def keep(array: _Array) -> _Array:
    """Returns `array`, a NumPy array or a tensor. A hunt leaves its values as the maker made them.

    That holds for its views too, and for its copies in any dtype. Outside a maker it does nothing.
    """
    if getattr(array, "shape", None) is None:
        raise TypeError(f"keep takes an array or a tensor, not {type(array).__name__}")
    if type(array).__weakrefoffset__:  # A NumPy scalar has none, and is a plain value anyway.
        _kept[id(array)] = array
        for holder in _holders:
            holder.append(array)
    return array


@contextmanager
def kept_arrays() -> Iterator[list[Any]]:
    """Those that are alive, and those that the block keeps even if it drops them."""
    _holders.append(list(_kept.values()))
    try:
        yield _holders[-1]
    finally:
        _holders.pop()
