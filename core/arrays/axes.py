"""Axis and broadcasting arithmetic, with the refusals that every op shares."""

import numpy as np

from nd4py.core.arrays.tracing import checks_values
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.errors import OpError


def axis_index(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        allowed = f"{-rank} to {rank - 1}" if rank else "none"
        raise OpError(f"axis {axis} is out of range for rank {rank} (allowed: {allowed})")
    return axis % rank


def axis_indices(axes: Axes, rank: int) -> tuple[int, ...]:
    """The axes counted from the front, in the order given. `None` is all of them."""
    if axes is None:
        return tuple(range(rank))
    indices = tuple(axis_index(axis, rank) for axis in ((axes,) if isinstance(axes, int) else axes))
    if len(set(indices)) != len(indices):
        raise OpError(f"axes {axes} name an axis twice")
    return indices


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool = True) -> Shape:
    reduced = axis_indices(axes, len(shape))
    if keepdims:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in reduced)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with another size on one axis."""
    axis = axis_index(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise OpError(f"shapes {listed} do not broadcast") from None


def require_shape(name: str, shape: Shape, wanted: Shape) -> None:
    if tuple(shape) != tuple(wanted):
        raise OpError(f"{name} must have shape {list(wanted)}, not {list(shape)}")


def require_rank(name: str, shape: Shape, low: int, high: int | None = None) -> None:
    """Refuses a rank outside `low` to `high`. Without `high` there is no upper limit."""
    if len(shape) < low or (high is not None and len(shape) > high):
        wanted = f"{low} or more" if high is None else low if low == high else f"{low} to {high}"
        raise OpError(f"{name} must have rank {wanted}, not shape {list(shape)}")


def require_broadcastable(name: str, shape: Shape, onto: Shape) -> None:
    if broadcast_shape(shape, onto) != onto:
        raise OpError(f"{name} of shape {list(shape)} does not broadcast to {list(onto)}")


@checks_values
def require_indices(
    name: str, indices: Array, size: int, from_end: bool = False, ignored: int | None = None
) -> None:
    """Refuses an index outside an axis of `size`. With `from_end`, negative ones count back."""
    values = np.asarray(indices)
    if not values.size:
        return
    # On a few elements this is several times as quick as `min` and `max`.
    least, most = values.item(values.argmin()), values.item(values.argmax())
    low = -size if from_end else 0
    if low <= least and most < size:
        return
    if ignored is None:
        bad = least if least < low else most
        raise OpError(f"{name} holds {bad}, outside the range {low} to {size - 1}")
    require_indices(name, values[values != ignored], size, from_end)


def extent(*indices: Array) -> int:
    """The size of the shortest axis that holds all these indices."""
    return max((int(np.asarray(one).max()) + 1 for one in indices if one.size), default=0)


def summed_to(terms: Array, shape: Shape) -> Array:
    """Undoes broadcasting from `shape`, as a gradient does."""
    full = np.broadcast_shapes(terms.shape, shape)
    padded = (1,) * (len(full) - len(shape)) + tuple(shape)
    spread = tuple(axis for axis, size in enumerate(padded) if size != full[axis])
    return np.broadcast_to(terms, full).sum(spread).reshape(shape)
