"""Ops that trade space for batch or depth."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import part
from nd4py.core.catalog.shape.padding import Pairs, within
from nd4py.core.declare import STORED, Choice, Int, Ints, Like, Margins, Picker, Positional, op
from nd4py.core.declare.views import rearrangement
from nd4py.core.errors import require


def _blocks(x: Array, block: Shape, margins: Pairs) -> Shape:
    """A block size for each spatial axis. A single one serves all."""
    block = block * len(margins) if len(block) == 1 else block
    require(len(block) == len(margins), "each axis of the block needs one pair of margins")
    require_rank("x", x.shape, len(block) + 1)
    return block


def _infer_to_batch(x: Array, block: Shape, padding: Pairs) -> Like:
    block = _blocks(x, block, padding)
    padded = [size + sum(pair) for size, pair in zip(x.shape[1:], padding, strict=False)]
    require(not np.any(np.mod(padded, block)), f"blocks of {list(block)} do not divide {padded}")
    space = [size // step for size, step in zip(padded, block, strict=True)]
    return Like((len(x) * prod(block), *space, *x.shape[1 + len(block) :]), x.dtype)


def _infer_to_space(x: Array, block: Shape, crop: Pairs) -> Like:
    block = _blocks(x, block, crop)
    require(
        len(x) % prod(block) == 0, f"a batch of {len(x)} is not made of blocks of {list(block)}"
    )
    space = [
        size * step - sum(pair) for size, step, pair in zip(x.shape[1:], block, crop, strict=False)
    ]
    require(min(space, default=0) >= 0, f"the crop {crop} is larger than the result")
    return Like((len(x) // prod(block), *space, *x.shape[1 + len(block) :]), x.dtype)


def _at_each_offset(block: Shape) -> list[list[slice]]:
    """For each offset within the blocks, the elements of `[batch, *space]` that lie at it."""
    return [
        [slice(None), *(slice(at, None, step) for at, step in zip(offset, block, strict=True))]
        for offset in np.ndindex(*block)
    ]


def _unblocked_shape(blocked: Array, block: Shape) -> Shape:
    space = (size * step for size, step in zip(blocked.shape[1:], block, strict=False))
    return (len(blocked) // prod(block), *space, *blocked.shape[1 + len(block) :])


def space_to_batch(x: Array, block: Shape, padding: Pairs) -> Array:
    """Pads `[batch, *space, ...]`, and makes a batch item of each offset within the blocks."""
    block = _blocks(x, block, padding)
    padded = np.pad(x, [(0, 0), *padding, *[(0, 0)] * (x.ndim - 1 - len(block))])
    return np.concatenate([part(padded, key) for key in _at_each_offset(block)])


def batch_to_space(x: Array, block: Shape, crop: Pairs) -> Array:
    """Undoes `space_to_batch`, and crops."""
    block = _blocks(x, block, crop)
    whole = np.empty(_unblocked_shape(x, block), x.dtype)
    for key, piece in zip(_at_each_offset(block), np.split(x, prod(block)), strict=True):
        part(whole, key)[...] = piece
    return part(whole, within(whole.shape, ((0, 0), *crop)))


def _aligned(blocked: Array, whole: Array, block: Shape) -> tuple[Array, Array]:
    """Views of both arrays as `[*block, batch, *blocks along each axis, ...]`."""
    count = len(block)
    split = [size for pair in zip(blocked.shape[1:], block, strict=False) for size in pair]
    spatial = whole.reshape((len(whole), *split, *whole.shape[1 + count :]))
    offsets_first = np.moveaxis(spatial, range(2, 2 * count + 1, 2), range(count))
    return blocked.reshape(offsets_first.shape), offsets_first


def _to_batch(engine: Engine, out: Array, x: Array, block: Shape, padding: Pairs) -> None:
    block, whole = _blocks(x, block, padding), x
    if np.any(padding):
        whole = engine.empty(_unblocked_shape(out, block), x.dtype)
        engine.copy(whole, 0)
        engine.copy(part(whole, within(whole.shape, ((0, 0), *padding))), x)
    engine.copy(*_aligned(out, whole, block))


def _from_batch(engine: Engine, out: Array, x: Array, block: Shape, crop: Pairs) -> None:
    block = _blocks(x, block, crop)
    whole = engine.empty(_unblocked_shape(x, block), x.dtype) if np.any(crop) else out
    source, target = _aligned(x, whole, block)
    engine.copy(target, source)
    if whole is not out:
        engine.copy(out, part(whole, within(whole.shape, ((0, 0), *crop))))


def _block_domain(pick: Picker) -> list[Shape]:
    block, margins = pick.arg("block"), "padding" if "padding" in pick.op.args else "crop"
    batch, rows, columns, channels = pick.sizes("batch rows columns channels", 1)
    pairs = pick.arg(margins, [((0, 0), (0, 0)), ((1, 0), (0, 1))])
    if margins == "crop":
        return [(batch * prod(block), rows, columns, channels)]
    return [(batch, rows * block[0] - sum(pairs[0]), columns * block[1] - sum(pairs[1]), channels)]


for _reference, _margins, _infer, _kernel in (
    (space_to_batch, "padding", _infer_to_batch, _to_batch),
    (batch_to_space, "crop", _infer_to_space, _from_batch),
):
    for _suffix, _front in (
        ("", Positional(inputs=f"x {_margins}", iargs="block")),
        ("_nd", Positional(inputs=f"x block {_margins}")),
    ):
        op(
            name=_reference.__name__ + _suffix,
            inputs={"x": STORED},
            args={"block": Ints(low=1, samples=[(2, 2), (3, 2)]), _margins: Margins()},
            nd4j=_front,
            infer=_infer,
            widen=False,
            kernel=_kernel,
            domain=_block_domain,
        )(_reference)


def _depth_sizes(x: Array, data_format: str) -> Shape:
    require_rank("x", x.shape, 4, 4)
    return x.shape if data_format == "nhwc" else x.transpose(0, 2, 3, 1).shape


def _in_format(batch: int, rows: int, columns: int, depth: int, data_format: str) -> Shape:
    return (batch, rows, columns, depth) if data_format == "nhwc" else (batch, depth, rows, columns)


def _to_depth_shape(x: Array, block: int, data_format: str) -> Shape:
    batch, rows, columns, depth = _depth_sizes(x, data_format)
    require(
        rows % block == columns % block == 0, f"blocks of {block} do not divide {rows} x {columns}"
    )
    return _in_format(batch, rows // block, columns // block, depth * block**2, data_format)


def _to_depth(x: Array, block: int, data_format: str) -> Array:
    batch, rows, columns, depth = _depth_sizes(x, data_format)
    space = (rows // block, block, columns // block, block)
    if data_format == "nhwc":
        return x.reshape((batch, *space, depth)).transpose(0, 1, 3, 2, 4, 5)
    return x.reshape((batch, depth, *space)).transpose(0, 3, 5, 1, 2, 4)


def _to_space_shape(x: Array, block: int, data_format: str) -> Shape:
    batch, rows, columns, depth = _depth_sizes(x, data_format)
    require(depth % block**2 == 0, f"a depth of {depth} is not made of {block} x {block} blocks")
    return _in_format(batch, rows * block, columns * block, depth // block**2, data_format)


def _to_space(x: Array, block: int, data_format: str) -> Array:
    batch, rows, columns, depth = _depth_sizes(x, data_format)
    deep = (block, block, depth // block**2)
    if data_format == "nhwc":
        return x.reshape((batch, rows, columns, *deep)).transpose(0, 1, 3, 2, 4, 5)
    return x.reshape((batch, *deep, rows, columns)).transpose(0, 3, 4, 1, 5, 2)


def _depth_op(names: str, summary: str, view: Any, shape: Any, undo_shape: Any) -> None:
    def domain(pick: Picker) -> list[Shape]:
        block, data_format = pick.arg("block"), pick.arg("data_format")
        batch, rows, columns, depth = pick.sizes("batch rows columns depth")
        deep = _in_format(batch, rows, columns, depth * block**2, data_format)
        return [undo_shape(np.broadcast_to(0, deep), block, data_format) if undo_shape else deep]

    rearrangement(
        names,
        summary,
        view=view,
        shape=shape,
        args={
            "block": Int(2, low=1, samples=(3,)),
            "data_format": Choice("nchw", among=("nchw", "nhwc")),
        },
        nd4j=Positional(iargs="block data_format"),
        domain=domain,
    )


_depth_op(
    "space_to_depth SpaceToDepth",
    "Moves each block of an image into the depth, ordered by row, column and channel.",
    _to_depth,
    _to_depth_shape,
    _to_space_shape,
)
_depth_op(
    "depth_to_space DepthToSpace", "Undoes `space_to_depth`.", _to_space, _to_space_shape, None
)
