"""Views that move up to 16 bytes of neighbouring elements with one instruction.

One element for each load cannot keep a GPU's memory busy where elements are as small as halves.
"""

from collections.abc import Sequence
from typing import Any

from nd4py.core.backends.cuda.views import Constant, Group, View, merge

_WIDEST_ACCESS = 16  # The most bytes that one instruction loads.
_MOST_ELEMENTS = 8  # Each takes a register once it is unpacked.


class Packs:
    """The last index counts runs of `width` elements, which are read and written as tuples."""

    def __init__(self, source: View | Constant, width: int) -> None:
        self.width = width
        self.adjacent = width > 1 and isinstance(source, View) and _step(source) == 1
        """If not, the run is one element repeated."""
        self.firsts = _every(width, source) if isinstance(source, View) else source
        """The first element of each run."""
        self._source = source

    def __getitem__(self, position: Any) -> tuple[Any, ...]:
        return tuple([self._source[place] for place in self._places(position)])

    def __setitem__(self, position: Any, values: tuple[Any, ...]) -> None:
        assert isinstance(self._source, View)
        for place, value in zip(self._places(position), values, strict=True):
            self._source[place] = value

    def _places(self, position: Any) -> list[tuple[int, ...]]:
        *outer, run = position if isinstance(position, tuple) else (position,)
        return [(*outer, run * self.width + element) for element in range(self.width)]


def pack_width(sources: Sequence[View | Constant]) -> int:
    """The longest run that all of them can move at once: 1, unless sizes and addresses allow."""
    views = [source for source in sources if isinstance(source, View)]
    widest = max((view.array.itemsize for view in views), default=_WIDEST_ACCESS)
    width = min(_WIDEST_ACCESS // widest, _MOST_ELEMENTS)
    return width if all(_allows(view, width) for view in views) else 1


def in_packs(sources: Sequence[View | Constant], width: int) -> tuple[Packs, ...]:
    return tuple(Packs(source, width) for source in sources)


def _step(view: View) -> int:
    return view.layout.groups[-1][-1][1]


def _allows(view: View, width: int) -> bool:
    *outer, (size, step) = (axis for group in view.layout.groups for axis in group)
    is_aligned = view.array.address % (width * view.array.itemsize) == 0 and all(
        stride % width == 0 for _, stride in outer
    )
    return size % width == 0 and (step == 0 or (step == 1 and is_aligned))


def _every(width: int, view: View) -> View:
    if width == 1:
        return view
    *groups, (*outer, (size, step)) = view.layout.groups
    runs: Group = merge([*outer, (size // width, step * width)])
    return View(view.array, (*groups, runs), view.reads)
