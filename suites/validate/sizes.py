"""Counts the bytes that a case would take, without taking them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.dtypes import as_dtype, convert
from nd4py.core.arrays.layouts import Placement
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import find_format, find_op
from nd4py.core.declare.call import bind, bind_positional
from nd4py.core.errors import OpError
from nd4py.core.formats.errors import FormatError
from nd4py.suites.limits import Limits
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case, CheckStep, Invocation, VariableStep
from nd4py.suites.syntax.nodes import Path
from nd4py.suites.validate.input_templates import parse_template
from nd4py.suites.validate.rules import Problems, calls_of
from nd4py.suites.validate.stored import stored_form, with_stored_format

# An input no larger than this may hold sizes, as the repeats of `tile` do.
_SMALL = 64


def size_problems(case: Case, limits: Limits) -> Problems:
    """Reports array files that lack what is asked of them, and a case over the limit of bytes."""
    sizes: list[tuple[int, Path]] = []
    for path, spec in _arrays(case):
        try:
            sizes.append((_buffer_bytes(spec), path))
        except FormatError as error:
            yield (*path, "file"), str(error)
            return
    total = sum(size for size, _ in sizes)
    named: dict[str, ArraySpec] = {}
    for name, spec in case.arrays.items():
        if resolved := _resolved(spec, named):
            named[name] = resolved
    for path, call in calls_of(case):
        if total > limits.case_bytes:
            break
        results = _results(call, named, limits.case_bytes)
        size = sum(_buffer_bytes(result) for result in results if result)
        sizes.append((size, (*path, "op")))
        total += size
        for saved, result in zip_longest(getattr(call, "save", ()), results):
            named.pop(saved, None)
            if saved and result:
                named[saved] = result
    if total > limits.case_bytes:
        amount = f"{total:,}" if total < 10**30 else "more than 10**30"
        largest = max(sizes, key=lambda entry: entry[0])[1]
        yield largest, limits.refusal("case_bytes", f"the case's arrays take {amount} bytes")


def _arrays(case: Case) -> Iterator[tuple[Path, ArraySpec]]:
    for name, spec in case.arrays.items():
        yield ("arrays", name), spec
    for path, call in calls_of(case):
        for key in ("inputs", "outputs", "expect"):
            for position, entry in enumerate(getattr(call, key)):
                if isinstance(entry, ArraySpec):
                    yield (*path, key, position), entry
    for position, text in enumerate(case.domain.input if case.domain else ()):
        template = parse_template(text)
        dtype = template.dtype.name if template.dtype else case.dtype
        yield ("domain", "input", position), ArraySpec(shape=template.fixed_sizes, dtype=dtype)
    for position, step in enumerate(case.steps):
        used: list[tuple[str, Any]] = []
        if isinstance(step, CheckStep):
            used = [("check", spec) for specs in step.check.values() for spec in specs]
        elif isinstance(step, VariableStep):
            used = step.arrays_used()
        for key, entry in used:
            if isinstance(entry, ArraySpec):
                yield ("steps", position, key), entry


def _buffer_bytes(spec: ArraySpec) -> int:
    shape, dtype = _form(spec)
    extents = list(shape)
    for side in (spec.padding.lower, spec.padding.upper) if spec.padding else ():
        if side is not None and len(side) == len(shape):
            extents = [size + cells for size, cells in zip(extents, side, strict=True)]
    # NumPy refuses a shape whose other sizes overflow, even if one of them is 0.
    cells = prod(extents) or prod(filter(None, extents)) >> 59 << 59
    if spec.strides and cells:
        reach = sum(abs(step) * (n - 1) for step, n in zip(spec.strides, shape, strict=False))
        place = Placement(shape, spec.strides, 0, reach + 1)
        cells = max(cells, place.closed_up(0).length if len(shape) == len(spec.strides) else 0)
    cells += (spec.offset or 0) + (prod(spec.tile) if spec.tile else 0)
    floats = prod(spec.shape or ()) if spec.format and not spec.file else 0
    return cells * _itemsize(dtype) + floats * _itemsize("float32")


@lru_cache
def _itemsize(dtype: str) -> int:
    return as_dtype(dtype).itemsize


def _form(spec: ArraySpec) -> tuple[Shape, str]:
    """The shape and dtype in which the array is stored."""
    shape, dtype = spec.shape, spec.dtype
    if spec.file is not None:
        spec = with_stored_format(spec)
        held, stored = stored_form(spec)
        if shape is not None and prod(spec.tile or shape) != prod(held):
            raise FormatError(f"holds shape {list(held)}, which does not fit {list(shape)}")
        shape, dtype = held if shape is None else shape, dtype or stored.name
    if spec.format and shape:
        return find_format(spec.format).packed_shape(shape), "uint8"
    return shape or (), dtype or "float32"


def _results(call: Invocation, named: dict[str, ArraySpec], limit: int) -> list[ArraySpec | None]:
    """The outputs by the op's shape rule, if they are saved or could come near the limit."""
    specs = [entry and _resolved(entry, named) for entry in call.inputs]
    inputs = [spec for spec in specs if isinstance(spec, ArraySpec)]
    if call.op is None or call.raises or len(inputs) + call.inputs.count(None) < len(specs):
        return []
    if not getattr(call, "save", ()) and _most_elements(call, inputs) * 8 < limit // 4:
        return []
    op = find_op(call.op)
    arrays = [stand_in(spec) if isinstance(spec, ArraySpec) else None for spec in specs]
    try:
        if call.is_named:
            bound = bind(op, arrays, call.args or {})
        else:
            bound = bind_positional(op, arrays, call.targs, call.iargs, call.bargs, call.dargs)
    except (OpError, ArithmeticError, ValueError):
        return []  # The real values may do better; if not, the run reports the refusal.
    return [
        None if callable(like.shape) else ArraySpec(shape=like.shape, dtype=like.dtype.name)
        for like in bound.results
    ]


def _resolved(entry: ArraySpec | str, named: dict[str, ArraySpec]) -> ArraySpec | None:
    """A description that states its shape, or has a file that does."""
    if isinstance(entry, str):
        return named.get(entry)
    if (source := entry.copy or entry.initial) and entry.shape is None:
        return named.get(source)
    return entry


def _most_elements(call: Invocation, inputs: list[ArraySpec]) -> float:
    """A rough limit on a result's size: the product of every size and size-like argument."""
    numbers: list[Any] = [*call.iargs, *call.targs]
    for value in (call.args or {}).values():
        numbers += value if isinstance(value, tuple) else [value]
    for spec in inputs:
        numbers += spec.shape if spec.shape is not None else _form(spec)[0]
        if spec.dtype and "int" in spec.dtype and prod(spec.shape or ()) <= _SMALL:
            numbers += spec.values or [spec.fill] * prod(spec.shape or ())
    return prod(min(abs(n), 1e30) for n in numbers if isinstance(n, int | float) and abs(n) > 1)


def stand_in(spec: ArraySpec) -> Array:
    """An array for a shape rule to look at, which takes no memory."""
    """An array that takes no memory, and has the real values only if they are few."""
    shape, name = _form(spec)
    dtype = as_dtype(name)
    if spec.format:
        return np.broadcast_to(np.zeros((), dtype), shape)
    if spec.values is not None and len(spec.values) == prod(shape) <= _SMALL:
        return np.array(spec.values, dtype).reshape(shape)
    return np.broadcast_to(convert(float(spec.fill or 0), dtype), shape)
