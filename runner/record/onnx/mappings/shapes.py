"""Nodes that make, view or move arrays. A view is no call; what a runtime copies is one."""

from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings.caller import (
    Caller,
    Mappings,
    dtype_of,
    integers,
    number,
)


def _constant(call: Caller, **given: Any) -> Array:
    ((key, value),) = given.items()
    dtype: Any = {"float": dtypes.FLOAT32, "int": dtypes.INT64, "string": object}
    return np.asarray(value, dtype.get(key.removeprefix("value_").removesuffix("s")))


def _filled(call: Caller, shape: Array, *, value: Any = None) -> Array:
    value = np.float32(0) if value is None else value
    return call("fill", shape=integers(shape), value=number(value), dtype=value.dtype.name)


def _range(call: Caller, start: Array, stop: Array, step: Array, *, stash_type: int = 1) -> Array:
    ends = {"start": number(start), "stop": number(stop), "step": number(step)}
    if (ends["stop"] - ends["start"]) * ends["step"] <= 0:
        return np.empty(0, start.dtype)
    return call("range", **ends, dtype=start.dtype.name)


def _eye(call: Caller, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    (rows, columns), wanted = x.shape, x.dtype if dtype is None else dtype_of(dtype)
    if not k:
        return call("eye", rows=rows, columns=columns, dtype=wanted.name)
    return call("triu", call("tri", rows=rows, columns=columns, k=k, dtype=wanted.name), k=k)


def _reshape(call: Caller, x: Array, shape: Any, *, allowzero: int = 0) -> Array:
    sizes = enumerate(integers(shape))
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in sizes])


def flatten(call: Caller, x: Array, *, axis: int = 1) -> Array:
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


def _expand(call: Caller, x: Array, shape: Array) -> Array:
    wanted = np.broadcast_shapes(x.shape, integers(shape))
    return x.reshape(wanted) if prod(wanted) == x.size else call("broadcast_to", x, shape=wanted)


def _box(call: Caller, x: Array, spans: dict[int, range]) -> Array:
    """The part of x that these axes' ranges cover."""
    ranges = [spans.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if all(one == range(size) for one, size in zip(ranges, x.shape, strict=True)):
        return x
    if not all(ranges):
        return np.empty([len(one) for one in ranges], x.dtype)
    begin, end, strides = zip(*((one.start, one.stop, one.step) for one in ranges), strict=True)
    if set(strides) == {1}:
        return call("slice", x, begin=begin, size=tuple(map(len, ranges)))
    to_the_start = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
    return call("strided_slice", x, begin=begin, end=end, strides=strides, end_mask=to_the_start)


def _slice(
    call: Caller, x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Array:
    count, spans = len(starts), {}
    lists = (
        starts,
        ends,
        range(count) if axes is None else axes,
        [1] * count if steps is None else steps,
    )
    for start, end, axis, step in zip(*map(integers, lists), strict=True):
        size = x.shape[axis]
        # Unlike Python, ONNX starts a backward slice at the first element at the latest.
        spans[axis % x.ndim] = range(size)[max(start, -size) : end : step]
    return _box(call, x, spans)


def _pieces(call: Caller, x: Array, axis: int, lengths: tuple[int, ...]) -> list[Array]:
    require(sum(lengths) == x.shape[axis], f"{list(lengths)} do not add up to {x.shape[axis]}")
    if len(lengths) > 1 and len(set(lengths)) == 1:
        return call("split", x, sections=len(lengths), axis=axis)
    edges = pairwise(accumulate(lengths, initial=0))
    return [_box(call, x, {axis % x.ndim: range(*pair)}) for pair in edges]


def _runs(size: int, length: int, count: int) -> tuple[int, ...]:
    return tuple(max(min(length, size - index * length), 0) for index in range(count))


def _split(
    call: Caller, x: Array, split: Any = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Array]:
    size, count = x.shape[axis], len(call.outputs)
    lengths = _runs(size, -(-size // count), count) if split is None else integers(split)
    return _pieces(call, x, axis, lengths)


def _split_to_sequence(
    call: Caller, x: Array, split: Any = None, *, axis: int = 0, keepdims: int = 1
) -> list[list[Array]]:
    if split is None and not keepdims:
        return [call("unstack", x, axis=axis)]
    if split is not None and split.ndim:
        return [_pieces(call, x, axis, integers(split))]
    size, length = x.shape[axis], 1 if split is None else number(split)
    return [_pieces(call, x, axis, _runs(size, length, -(-size // length)))]


def _concat(call: Caller, *arrays: Array, axis: int) -> Array:
    return arrays[0] if len(arrays) == 1 else call("concat", *arrays, axis=axis)


def _inserted(call: Caller, items: list[Array], x: Array, at: Any = None) -> list[list[Array]]:
    place = len(items) if at is None else number(at)
    return [[*items[:place], x, *items[place:]]]


def _pad(
    call: Caller,
    x: Array,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
) -> Array:
    pairs = np.zeros((x.ndim, 2), np.int64)
    pairs[slice(None) if axes is None else list(integers(axes))] = np.reshape(pads, (2, -1)).T
    kept = {}
    for axis, (size, pair) in enumerate(zip(x.shape, pairs, strict=True)):
        kept[axis] = range(size)[max(-pair[0], 0) : max(size + min(pair[1], 0), 0)]
        # What is cropped beyond the array comes out of the border on the other side.
        pair[:] = np.clip(pair, 0, size + pair.sum() - len(kept[axis]))
    x = _box(call, x, kept)
    fill = number(value) if value is not None and np.size(value) and mode == "constant" else 0
    return call("pad", x, padding=pairs.tolist(), mode=mode, value=fill) if pairs.any() else x


def _depth_to_space(call: Caller, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    if mode == "DCR":
        return call("depth_to_space", x, block=blocksize)
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, -1, blocksize, blocksize, height, width)
    moved = call("permute", blocks, axes=(0, 1, 4, 2, 5, 3))
    return moved.reshape(batch, -1, height * blocksize, width * blocksize)


def _space_to_depth(call: Caller, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    require(mode == "DCR", "space_to_depth puts the channels last in each block")
    return call("space_to_depth", x, block=blocksize)


def _triangle(call: Caller, x: Array, k: Any = None, *, upper: int = 1) -> Array:
    return call("triu" if upper else "tril", x, k=0 if k is None else number(k))


def _one_hot(call: Caller, indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    count, (off, on) = int(number(depth)), values.tolist()
    whole = indices.astype(np.int64)
    places = np.where(whole < 0, whole + count, whole)
    return call("onehot", places, depth=count, axis=axis, on=on, off=off, dtype=values.dtype.name)


def _reverse_sequence(
    call: Caller, x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0
) -> Array:
    return call("reverse_sequence", x, lengths, axis=time_axis, batch_axis=batch_axis)


MAPPINGS: Mappings = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Range": _range,
    "EyeLike": _eye,
    "OneHot": _one_hot,
    "Shape": lambda call, x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda call, x: np.array(x.size, np.int64),
    "Identity": lambda call, x: [x],
    "Reshape": _reshape,
    "Flatten": flatten,
    "Squeeze": lambda call, x, axes=None: x.squeeze(None if axes is None else integers(axes)),
    "Unsqueeze": lambda call, x, axes: np.expand_dims(x, integers(axes)),
    "Transpose": lambda call, x, *, perm=None: call("permute", x, axes=perm),
    "Expand": _expand,
    "Tile": lambda call, x, repeats: call("tile", x, reps=integers(repeats)),
    "Slice": _slice,
    "Split": _split,
    "Concat": _concat,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Trilu": _triangle,
    "ReverseSequence": _reverse_sequence,
    "SplitToSequence": _split_to_sequence,
    "ConcatFromSequence": lambda call, items, *, axis, new_axis=0: call(
        "stack" if new_axis else "concat", *items, axis=axis
    ),
    "SequenceEmpty": lambda call, *, dtype=1: [[]],
    "SequenceConstruct": lambda call, *items: [list(items)],
    "SequenceInsert": _inserted,
    "SequenceAt": lambda call, items, at: items[number(at)],
    "SequenceLength": lambda call, items: np.array(len(items), np.int64),
}
