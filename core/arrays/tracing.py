"""Stand-ins for arrays that show their layout and hide their values.

Code that gets to its end on these has not looked at a value. So it would do the same for any arrays
of the same layouts, and what it did can be remembered. A function that needs the values and gives
no result, as a check does, can be put off until there are some.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from nd4py.core.arrays.types import Array

Step: TypeAlias = Callable[[tuple[Array, ...]], Any]
"""Something to do with the arrays for which the stand-ins stood."""

_Check = TypeVar("_Check", bound=Callable[..., None])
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
    """The layout of a view of array number `root`, without its values.

    `checks` lists those that were put off. With `None`, a check ends the trace.
    """

    __slots__ = ("checks", "found_in", "root", "shown")

    def __init__(self, shown: Array, root: int, checks: list[Step] | None = None) -> None:
        self.shown, self.root, self.checks = shown, root, checks
        self.found_in: Step = itemgetter(root)

    def __getattr__(self, name: str) -> Any:
        if name in _FACTS:
            return getattr(self.shown, name)
        if name in _VIEW_METHODS:
            return lambda *given, **named: self._view(methodcaller(name, *given, **named))
        if name in ("T", "mT"):
            return self._view(attrgetter(name))
        raise NeedsValues

    def __len__(self) -> int:
        return len(self.shown)

    def __getitem__(self, index: Any) -> "StandIn":
        return self._view(itemgetter(index))

    def __array_function__(
        self, function: Callable[..., Any], kinds: Any, given: Any, named: Any
    ) -> "StandIn":
        if function not in _VIEW_FUNCTIONS or not given or given[0] is not self:
            raise NeedsValues
        rest = given[1:]
        return self._view(lambda array: function(array, *rest, **named))

    def _view(self, take: Callable[[Array], Any]) -> "StandIn":
        result, found_in = take(self.shown), self.found_in
        if not isinstance(result, np.ndarray) or not np.may_share_memory(result, self.shown):
            raise NeedsValues  # It is an element or a copy.
        view = StandIn(result, self.root, self.checks)
        view.found_in = lambda arrays: take(found_in(arrays))
        return view

    def _refuse(self, *given: Any, **named: Any) -> Any:
        raise NeedsValues

    # Operators that are left out raise a TypeError, which ends a trace too.
    __array__ = __array_ufunc__ = __bool__ = __eq__ = __ne__ = __setitem__ = _refuse
    __float__ = __index__ = __int__ = __iter__ = _refuse


def put_off(function: Callable[..., None], given: Sequence[Any], named: dict[str, Any]) -> Step:
    """The same call, with the real view in place of each stand-in in `given`."""
    views = [(place, one.found_in) for place, one in enumerate(given) if type(one) is StandIn]
    others = [None if type(one) is StandIn else one for one in given]

    def step(arrays: tuple[Array, ...]) -> None:
        operands = others.copy()
        for place, found_in in views:
            operands[place] = found_in(arrays)
        function(*operands, **named)

    return step


def checks_values(check: _Check) -> _Check:
    """Marks a function that only reads values and raises. A trace passes it, and notes it down."""

    @wraps(check)
    def checked(*given: Any, **named: Any) -> None:
        lists = [one.checks for one in given if type(one) is StandIn]
        if not lists:
            return check(*given, **named)
        if lists[0] is None or None in lists:
            raise NeedsValues
        return lists[0].append(put_off(check, given, named))

    return cast(_Check, checked)
