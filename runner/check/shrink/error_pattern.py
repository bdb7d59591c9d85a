"""Says in words where the wrong elements of an output lie."""

import numpy as np

from nd4py.core.arrays.types import Array

_LISTED = 4  # More positions are described, and not listed.
_NEARLY = 0.85  # A wrong formula is still right by chance in some elements.


def describe_wrong(wrong: Array) -> str | None:
    """Where the elements that `wrong` marks lie, in words. Rows run along the last axis."""
    count = int(wrong.sum())
    if count == wrong.size:
        return "every element"
    if not count:
        return None
    place = _place(wrong) or ("nearly everywhere" if count > _NEARLY * wrong.size else "scattered")
    return f"{place} ({count} of {wrong.size})"


def lies_alike(wrong: Array, other: Array | None) -> bool:
    """Whether `other` keeps to the rows and columns of `wrong`, and fills them about as much."""
    if other is None or other.shape != wrong.shape or 2 * other.sum() <= wrong.sum():
        return False
    grid = wrong.reshape(-1, wrong.shape[-1])
    hull = grid.any(1, keepdims=True) & grid.any(0, keepdims=True)
    return not (other.reshape(grid.shape) & ~hull).any()


def _place(wrong: Array) -> str | None:
    grid = wrong.reshape(-1, wrong.shape[-1])
    rows, columns = np.asarray(grid.any(1)), np.asarray(grid.any(0))
    if len(grid) == 1 or grid.shape[1] == 1:
        return _stretch(wrong.ravel(), "element")
    some = "" if grid[rows][:, columns].all() else "within "
    if rows.sum() > 1 and not columns.all() and (part := _stretch(columns, "element")):
        owners = "each row" if rows.all() else f"{rows.sum()} of the {len(rows)} rows"
        return f"{some}{part} of {owners}"
    if not rows.all() and (part := _stretch(rows, "row")):
        within = None if columns.all() else _stretch(columns, "element")
        return some + (f"{within} of {part}" if within else part)
    return None


def _stretch(marked: Array, noun: str) -> str | None:
    positions = np.flatnonzero(marked)
    first, last, count = positions[0], positions[-1], len(positions)
    if last - first + 1 == count:
        amount = noun if count == 1 else f"{count} {noun}s"
        if last == len(marked) - 1:
            return f"every {noun} but the first" if first == 1 < count else f"the last {amount}"
        if first == 0:
            return f"the first {amount}"
        return f"{noun} {first}" if count == 1 else f"{noun}s {first} to {last}"
    if count <= _LISTED:
        return f"{noun}s {', '.join(map(str, positions))}"
    steps = set(np.diff(positions))
    return f"one {noun} in {steps.pop()}, from {first} on" if len(steps) == 1 else None
