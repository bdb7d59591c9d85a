"""What must hold of one array's keys, together."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType, Shape
from nd4py.core.declare import find_format
from nd4py.core.errors import OpError
from nd4py.suites.model.arrays import (
    ArraySpec,
    Expectation,
    FieldValues,
    Index,
    Range,
    Span,
    Values,
)
from nd4py.suites.model.spec import Number
from nd4py.suites.validate.block_rules import format_problems

Problems = Iterator[tuple[str, str]]

MAX_RANK = 32  # ND4J's limit.


def array_problems(spec: ArraySpec) -> Problems:
    if len(sources := spec.sources) > 1:
        yield sources[1], f"cannot stand beside `{sources[0]}`; keep one"
    if spec.name is not None and spec.file is None:
        yield "name", "picks an array of a `file`; to name this array, put it under `arrays`"
    if spec.bits is not None and not (spec.file and spec.dtype):
        yield "bits", "says how a `file` holds the array's `dtype`, so it needs both"
    yield from format_problems(spec)
    storage = spec.given("order", "layout", "strides")
    if len(storage) > 1:
        yield storage[1], f"cannot stand beside `{storage[0]}`; keep one"
    if spec.strides is not None and spec.padding is not None:
        yield "padding", "cannot stand beside `strides`; use larger strides and an `offset`"
    if spec.shape is not None:
        yield from _shape_problems(spec, spec.shape)
    parts: tuple[ArraySpec | FieldValues, ...] = (spec, *(spec.fields or {}).values())
    for patch in (patch for part in parts for patch in part.patch):
        if len(patch.given("values", "fill", "arange", "random")) != 1:
            yield "patch", "each needs one of `values`, `fill`, `arange` and `random`"
    if spec.dtype is not None:
        yield from value_problems(spec, spec.dtype)
    if isinstance(spec, Expectation):
        yield from _expectation_problems(spec)


def value_problems(spec: ArraySpec, dtype: str) -> Problems:
    """Reports the written values that `dtype` cannot hold."""
    dtype = "float32" if spec.format and dtype == "uint8" else dtype
    yield from _misfits(spec, dtype, spec.tile or spec.shape)
    for patch in spec.patch:
        for key, message in _misfits(patch, dtype, None):
            yield "patch", f"{key}: {message}"


def counted(spec: Values, shape: Shape) -> int:
    """How many values the `arange` of `spec` counts through."""
    over = spec.arange.over if spec.arange else None
    if over is None:
        return math.prod(shape)
    return math.prod(shape[axis] for axis in over if -len(shape) <= axis < len(shape))


def _shape_problems(spec: ArraySpec, shape: Shape) -> Problems:
    rank = len(shape)
    if rank > MAX_RANK:
        yield "shape", f"has {rank} axes, and an array has at most {MAX_RANK}"
        return
    made = spec.tile or shape
    if spec.values is not None and len(spec.values) != math.prod(made):
        fix = "; use `fill` for one value everywhere" if len(spec.values) == 1 else ""
        holds = f"{list(made)} holds {math.prod(made):,}"
        yield "values", f"the count is {len(spec.values):,}, but shape {holds}{fix}"
    if spec.layout is not None and rank != 4:
        yield "layout", f"needs four axes (b, f, y, x), and the shape has {rank}; see `order`"
    sides = [spec.padding.lower, spec.padding.upper] if spec.padding else []
    per_axis = [("strides", spec.strides), ("tile", spec.tile), *(("padding", s) for s in sides)]
    for key, entries in per_axis:
        if entries is not None and len(entries) != rank:
            yield key, f"needs an entry for each of the {rank} axes, not {len(entries)}"
    if spec.tile and 0 in spec.tile:
        yield "tile", "is empty, so it cannot fill the shape"
    over = (spec.arange and spec.arange.over) or ()
    if len({axis % rank for axis in over if -rank <= axis < rank}) != len(over):
        yield "arange", f"`over` must list different axes of the {rank} that there are"
    if spec.strides is not None and spec.offset is not None and 0 not in shape:
        steps = zip(spec.strides, _stored_shape(spec, shape), strict=False)
        if spec.offset < (back := sum(-step * (n - 1) for step, n in steps if step < 0)):
            yield "offset", f"these strides would leave the buffer; it must be at least {back}"
    for patch in spec.patch:
        yield from _patch_problems(patch.at, patch.values, shape)


def _stored_shape(spec: ArraySpec, shape: Shape) -> Shape:
    with suppress(OpError):  # `format_problems` reports a broken block.
        return find_format(spec.format).packed_shape(shape) if spec.format else shape
    return shape


def _patch_problems(at: Index, values: tuple[Number, ...] | None, shape: Shape) -> Problems:
    if len(at) > len(shape):
        yield "patch", f"`at` has {len(at)} entries for {len(shape)} axes; rows are [[1, 2]]"
        return
    part = []
    for entry, size in zip(at, shape, strict=False):
        if isinstance(entry, Span):
            part.append(len(range(min(size, 2**62))[entry.start : entry.stop : entry.step]))
            continue
        positions = entry if isinstance(entry, tuple) else (entry,)
        if outside := [position for position in positions if not -size <= position < size]:
            yield "patch", f"position {outside[0]} is outside an axis of size {size}"
        part += [len(entry)] if isinstance(entry, tuple) else []
    part += shape[len(at) :]
    is_paired = sum(isinstance(entry, tuple) for entry in at) > 1
    if values is not None and not is_paired and len(values) not in (math.prod(part), *part[-1:]):
        yield "patch", f"has {len(values)} values for a part of shape {part}"


def _expectation_problems(spec: Expectation) -> Problems:
    for key in spec.given("padding", "strides", "offset", "shares"):
        yield key, "belongs under `outputs`; an expectation describes logical values"
    if spec.differs and not spec.sources:
        yield "differs", "needs the values to differ from"
    if spec.fields and not spec.sources:
        yield "fields", "needs the other values too"
    if spec.patch and not spec.sources:
        yield "patch", "needs the other values too; to check one part alone, use `at`"
    stated = spec.given("dtype", "shape", "order", "layout", "sum", "mean")
    if not (spec.sources or stated or spec.finite):
        yield "", "asserts nothing; give it values, a shape or a dtype, or write null"


def _misfits(spec: Values, dtype: str, shape: Shape | None) -> Problems:
    written: dict[str, tuple[Number, ...]] = {"values": spec.values or ()}
    if spec.fill is not None:
        written["fill"] = (spec.fill,)
    if isinstance(spec.random, Range):
        written["random"] = (spec.random.low, spec.random.high)
    if spec.arange and dtype != "bool":
        # A count is made in float64 and then cast, so only its range can be wrong.
        count = min(counted(spec, shape), 2**64) if shape is not None else 1
        ends = (spec.arange.start, spec.arange.start + spec.arange.step * max(count - 1, 0))
        written["arange"] = tuple(int(end) if abs(end) < math.inf else 10**400 for end in ends)
    low, high, is_float = _range_of(dtype)
    is_wide = dtypes.as_dtype(dtype) in dtypes.FLOATS
    for key, values in written.items():
        if is_wide and max(map(abs, values), default=0) < float(min(high, 2**1023)):
            continue
        for value in values:
            if dtypes.is_float8(kind := dtypes.as_dtype(dtype)):
                if problem := _float8_misfit(value, kind):
                    yield key, problem
                    break
            elif is_float:
                if math.inf > abs(value) >= high:
                    yield key, f"{_shown(value)} is outside {dtype}; write .inf, or a wider dtype"
                    break
            elif not low <= value <= high or value != int(value):
                holds = f"whole numbers from {low} to {high}"
                yield key, f"{_shown(value)} is outside {dtype}, which holds {holds}"
                break


def _float8_misfit(value: Number, dtype: DType) -> str | None:
    """A number is rounded, but must not turn into an infinity or a NaN."""
    number = float(value) if abs(value) < 2**1000 or isinstance(value, float) else 2.0**1000
    held = float(dtypes.convert(number, dtype))
    if math.isfinite(held) or held == number or math.isnan(number):
        return None
    limits = dtypes.finfo(dtype)
    holds = f"numbers from {float(limits.min):g} to {float(limits.max):g}"
    return f"{_shown(value)} is outside {dtype}, which holds {holds}"


def _shown(value: Number) -> str:
    return str(value) if len(str(value)) < 25 else f"{str(value)[:20]}..."


@cache
def _range_of(dtype: str) -> tuple[int, int, bool]:
    """The range of a dtype. A float's ends where rounding reaches infinity."""
    kind = dtypes.as_dtype(dtype)
    if dtypes.is_float(kind):
        about = dtypes.finfo(kind)
        top = 2 ** int(about.maxexp) - 2 ** int(about.maxexp - about.nmant - 2)
        return -top, top, True
    if kind == dtypes.BOOL:
        return 0, 1, False
    return int(np.iinfo(kind).min), int(np.iinfo(kind).max), False
