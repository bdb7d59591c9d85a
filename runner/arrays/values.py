"""The values that a description stands for, in logical order and free of any storage."""

import hashlib
from collections.abc import Hashable
from math import floor, prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.runner.errors import CaseError
from nd4py.suites.model.arrays import Arange, ArraySpec, Range, Values, numpy_index

Stream = tuple[int, ...]
"""The seed of one array's random values."""

# Integers have no standard normal or unit interval: theirs are stretched by these factors.
_INTEGER_DEVIATION, _INTEGER_SPAN = 8, 100


def case_stream(run_seed: int, name: str, pinned: int | None) -> Stream:
    if pinned is not None:
        return (pinned, 0)
    digest = hashlib.blake2b(name.encode(errors="backslashreplace"), digest_size=8).digest()
    return (run_seed, int.from_bytes(digest))


def values_key(spec: ArraySpec, dtype: DType, stream: Stream) -> Hashable | None:
    """A cache key that is equal for descriptions of the same values, or `None` if unknown."""
    if spec.given("values", "file", "copy", "initial") or spec.patch or spec.fields:
        return None
    # By its text, as 0.0 equals -0.0.
    source = repr((spec.fill, spec.arange, spec.random))
    return source, dtype, spec.format, spec.shape, spec.tile, stream if spec.random else None


def generate(spec: ArraySpec, shape: Shape, dtype: DType | None, stream: Stream) -> Array:
    """The values that `spec` describes.

    Without a dtype, numbers keep all that was written. The result may be a broadcast view.
    """
    if spec.tile is None:
        return _generate(spec, shape, dtype, stream)
    return tiled(_generate(spec, spec.tile, dtype, stream), shape)


def tiled(tile: Array, shape: Shape) -> Array:
    """`tile` repeated to fill `shape`."""
    if tile.ndim != len(shape) or (tile.size == 0 and 0 not in shape):
        raise CaseError(f"a tile of shape {list(tile.shape)} cannot fill {list(shape)}")
    for axis, size in enumerate(shape):
        tile = tile.take(np.arange(size), axis, mode="wrap")
    return tile


def patched(values: Array, spec: ArraySpec, stream: Stream, keep_dtype: bool = True) -> Array:
    if not spec.patch:
        return values
    values = values.copy()
    for number, patch in enumerate(spec.patch, 1):
        shape = part_of(values, patch.at).shape
        dtype = values.dtype if keep_dtype else None
        if patch.values is not None and len(patch.values) != prod(shape):
            part = _repeated_rows(_written(patch.values, dtype), shape)
        else:
            part = _generate(patch, shape, dtype, (*stream, number))
        values = values.astype(dtypes.promote(values.dtype, part.dtype), copy=False)
        values[numpy_index(patch.at)] = part
    return values


def part_of(array: Array, at: Any) -> Array:
    try:
        return np.asarray(array[numpy_index(at)])
    except (IndexError, ValueError) as error:
        raise CaseError(f"`at` does not fit the shape {list(array.shape)}: {error}") from None


def _repeated_rows(values: Array, shape: Shape) -> Array:
    for axis in range(len(shape), -1, -1):
        if prod(shape[axis:]) == values.size:
            return values.reshape(shape[axis:])
    raise CaseError(f"{values.size} values fill neither a part of shape {list(shape)} nor its rows")


def _generate(spec: Values, shape: Shape, dtype: DType | None, stream: Stream) -> Array:
    if spec.values is not None:
        if len(spec.values) != prod(shape):
            raise CaseError(f"{len(spec.values)} values do not fill the shape {list(shape)}")
        return _written(spec.values, dtype).reshape(shape)
    if spec.arange is not None:
        return np.broadcast_to(_converted(_counted(spec.arange, shape), dtype), shape)
    if spec.random is not None:
        # The length is part of the seed, as NumPy would ignore trailing zeros.
        rng = np.random.default_rng([len(stream), *stream])
        drawn = _drawn(spec.random, shape, dtype or dtypes.FLOAT64, rng)
        return np.asarray(drawn) if dtype is None else dtypes.made_to_fit(drawn, dtype)
    fill = _written([0 if spec.fill is None else spec.fill], dtype)
    return np.broadcast_to(fill.reshape(()), shape)


def _converted(values: Any, dtype: DType | None) -> Array:
    return np.asarray(values) if dtype is None else dtypes.convert(values, dtype)


def _written(numbers: Any, dtype: DType | None) -> Array:
    values = np.asarray(numbers)
    if not isinstance(numbers, np.ndarray) and values.dtype.kind in "fO":
        # NumPy takes integers through float64, or as objects, where they do not all fit int64.
        is_whole = dtype.kind in "iu" if dtype is not None else all(type(n) is int for n in numbers)
        try:
            values = np.array(numbers, (dtype or dtypes.UINT64) if is_whole else dtypes.FLOAT64)
        except (OverflowError, ValueError):
            values = values.astype(dtypes.FLOAT64)
    return _converted(values, dtype)


def _counted(arange: Arange, shape: Shape) -> Array:
    if arange.over is not None:
        if not all(-len(shape) <= axis < len(shape) for axis in arange.over):
            raise CaseError(f"over: {list(arange.over)} are not axes of shape {list(shape)}")
        counted = {axis % len(shape) for axis in arange.over}
        shape = tuple(size if axis in counted else 1 for axis, size in enumerate(shape))
    count = prod(shape)
    ends = (arange.start, arange.start + arange.step * max(count - 1, 0))
    is_signed = min(ends) >= -(2**63) and max(ends) < 2**63
    if isinstance(ends[1], int) and (is_signed or 0 <= min(ends) <= max(ends) < 2**64):
        start, step = (np.uint64(number % 2**64) for number in (arange.start, arange.step))
        whole = (start + step * np.arange(count, dtype=np.uint64)).reshape(shape)  # exact: it wraps
        return whole.view(np.int64) if is_signed else whole
    return (float(arange.start) + float(arange.step) * np.arange(count)).reshape(shape)


def _drawn(random: str | Range, shape: Shape, dtype: DType, rng: np.random.Generator) -> Any:
    if isinstance(random, Range):
        return _drawn_within(random, shape, dtype, rng)
    if dtypes.is_float(dtype):
        return rng.standard_normal(shape) if random == "normal" else rng.random(shape)
    if random == "uniform" or dtype == dtypes.BOOL:
        return rng.integers(0, 2 if dtype == dtypes.BOOL else _INTEGER_SPAN, shape)
    whole = np.rint(_INTEGER_DEVIATION * rng.standard_normal(shape))
    return np.abs(whole) if dtype.kind == "u" else whole


def _drawn_within(span: Range, shape: Shape, dtype: DType, rng: np.random.Generator) -> Any:
    if span.step is not None:
        steps = floor((span.high - span.low) / span.step + 1e-9)  # 0.3 / 0.1 falls short of 3
        picks = rng.integers(0, steps, shape, endpoint=True)
        if dtypes.is_float(dtype) and steps < np.size(picks):
            # Half types convert slowly, so convert each point of the grid once.
            return dtypes.made_to_fit(span.low + span.step * np.arange(steps + 1), dtype)[picks]
        return span.low + span.step * picks
    if dtypes.is_float(dtype):
        share = rng.random(shape)
        return span.low * (1 - share) + span.high * share
    wide: Any = np.uint64 if span.high >= 2**63 else np.int64
    return rng.integers(-floor(-span.low), floor(span.high), shape, wide, endpoint=True)
