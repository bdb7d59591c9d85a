"""Stand-ins for arrays that show their layout and hide their values.

Code that gets to its end on these has not looked at a value. So it would do the same for any arrays
of the same layouts, and what it did can be remembered.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array

_FACTS = frozenset({"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"})
_VIEW_METHODS = frozenset({"diagonal", "reshape", "squeeze", "swapaxes", "transpose", "view"})
_VIEW_FUNCTIONS = frozenset(
    {
        np.broadcast_to,
        np.diagonal,
        np.expand_dims,
        np.flip,
        np.moveaxis,
        np.squeeze,
        np.swapaxes,
        np.transpose,
    }
)


class NeedsValues(BaseException):
    """Ends a trace that reads a value. It is no `Exception`, so the traced code cannot catch it."""


class StandIn:
    """The layout of a view of array number `root`, without its values."""

    __slots__ = ("root", "shown")

    def __init__(self, shown: Array, root: int) -> None:
        self.shown, self.root = shown, root

    def __getattr__(self, name: str) -> Any:
        if name in _FACTS:
            return getattr(self.shown, name)
        if name in _VIEW_METHODS:
            return lambda *given, **named: self._view(getattr(self.shown, name)(*given, **named))
        if name in ("T", "mT"):
            return self._view(getattr(self.shown, name))
        raise NeedsValues

    def __len__(self) -> int:
        return len(self.shown)

    def __getitem__(self, index: Any) -> "StandIn":
        return self._view(self.shown[index])

    def __array_function__(
        self, function: Callable[..., Any], kinds: Any, given: Any, named: Any
    ) -> "StandIn":
        if function not in _VIEW_FUNCTIONS or not given or given[0] is not self:
            raise NeedsValues
        return self._view(function(self.shown, *given[1:], **named))

    def _view(self, result: Any) -> "StandIn":
        if not isinstance(result, np.ndarray) or not np.may_share_memory(result, self.shown):
            raise NeedsValues  # It is an element or a copy.
        return StandIn(result, self.root)

    def _refuse(self, *given: Any, **named: Any) -> Any:
        raise NeedsValues

    # Operators that are left out raise a TypeError, which ends a trace too.
    __array__ = __array_ufunc__ = __bool__ = __eq__ = __ne__ = __setitem__ = _refuse
    __float__ = __index__ = __int__ = __iter__ = _refuse
