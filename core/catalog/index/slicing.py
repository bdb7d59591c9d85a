"""Ops that take a regular part of an array."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.steps import part
from nd4py.core.declare import Int, Ints, Picker, Positional
from nd4py.core.declare.views import rearrangement
from nd4py.core.errors import OpError, require


def _box(x: Array, begin: Shape, size: Shape) -> Array:
    require(
        len(begin) == len(size) == x.ndim, f"begin and size need an entry for each of {x.ndim} axes"
    )
    key = []
    for axis, (start, count, length) in enumerate(zip(begin, size, x.shape, strict=True)):
        stop = length if count == -1 else start + count
        require(
            start <= stop <= length, f"{start} to {stop} is outside axis {axis} of size {length}"
        )
        key.append(slice(start, stop))
    return part(x, key)


def _read_box(named: dict[str, Any]) -> None:
    """ND4J gives both lists as inputs, or else end to end in `iargs`."""
    joined, rank = named.pop("joined", ()), named["x"].ndim
    if "size" not in named:
        named.update(begin=joined[:rank], size=joined[rank : 2 * rank])


def _box_domain(pick: Picker) -> list[Shape]:
    size = pick.arg("size", [pick.shape("result")])
    starts = tuple(pick.size(f"begin[{axis}]", 0, 3) for axis in range(len(size)))
    begin = pick.arg("begin", [starts])
    return [tuple(start + count + 1 for start, count in zip(begin, size, strict=True))]


rearrangement(
    "slice",
    "The box that starts at `begin`. A size of -1 reaches to the end.",
    family="index",
    view=_box,
    args={"begin": Ints(low=0), "size": Ints(low=-1)},
    nd4j=Positional(inputs="x [begin] [size]", iargs="*joined", adapt=_read_box),
    domain=_box_domain,
    gradient_inputs="x [begin] [size] grad",
)

_MASKS = ("begin_mask", "ellipsis_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")


def _strided(x: Array, begin: Shape, end: Shape, strides: Shape | None, **masks: int) -> Array:
    strides = strides or (1,) * len(begin)
    require(len(begin) == len(end) == len(strides), "begin, end and strides must have one length")
    require(all(strides), "a stride cannot be 0")
    key: list[Any] = []
    for bit, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        from_start, ellipsis, to_end, new_axis, shrink = (masks[name] >> bit & 1 for name in _MASKS)
        ranged = slice(None if from_start else start, None if to_end else stop, step)
        key.append(... if ellipsis else None if new_axis else start if shrink else ranged)
    try:
        return x[tuple(key) if ... in key else (*key, ...)]
    except IndexError as error:
        raise OpError(f"the slice does not fit x of shape {list(x.shape)}: {error}") from None


def _read_ranges(named: dict[str, Any]) -> None:
    """ND4J gives the three lists as inputs, or end to end in `iargs`."""
    if joined := named.pop("joined", ()):
        require(len(joined) % 3 == 0, "iargs must end in begin, end, strides, all of one length")
        named["begin"], named["end"], named["strides"] = np.reshape(joined, (3, -1))


def _strided_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x", min_rank=1, low=1)
    steps = tuple(pick.choice(f"stride[{axis}]", (1, 2, -1, -3)) for axis in range(len(shape)))
    pick.arg("strides", [steps])
    pick.arg("begin", [tuple(0 if step > 0 else -1 for step in steps)])
    pick.arg("end", [tuple(-1 if step > 0 else 0 for step in steps)])
    return [shape]


rearrangement(
    "strided_slice stridedslice",
    "`x[begin:end:strides, ...]`. Bit i of a mask makes entry i start at the start, be an "
    "ellipsis, run to the end, be a new axis, or be a plain index, as in TensorFlow.",
    family="index",
    view=_strided,
    args={
        "begin": Ints(),
        "end": Ints(),
        "strides": Ints(None),
        **{name: Int(0, low=0, samples=(1, 2)) for name in _MASKS},
    },
    nd4j=Positional(
        inputs="x [begin] [end] [strides]",
        iargs=f"{' '.join(_MASKS)} *joined",
        adapt=_read_ranges,
    ),
    domain=_strided_domain,
    gradient_inputs="x grad [begin] [end] [strides]",
)
