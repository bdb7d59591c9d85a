"""A case with other values in the same shapes."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.suites.model.arrays import ArraySpec, Range
from nd4py.suites.model.case import Case

_STORAGE = ("order", "layout", "padding", "strides", "offset")


def redrawn(case: Case, seed: int, floats: Range | None = None) -> Case:
    """The case with new values, each input within its own range or that of `floats`."""

    def fresh(spec: Any) -> Any:
        if not isinstance(spec, ArraySpec) or spec.shape is None or spec.keep:
            return spec
        if spec.format:
            blank = ArraySpec(format=spec.format, shape=spec.shape, random="normal")
            return replace(blank, **{key: getattr(spec, key) for key in _STORAGE})
        is_float = dtypes.is_float(dtypes.as_dtype(spec.dtype or case.dtype))
        if not is_float and (floats or spec.values is None or spec.dtype == "bool"):
            return spec
        source = floats or spec.random or _range_of(spec, is_float)
        unwritten: Any = dict.fromkeys(("values", "fill", "arange", "file", "name"))
        return replace(spec, **unwritten, patch=(), random=source) if source else spec

    return replace(case, inputs=tuple(map(fresh, case.inputs)), seed=seed)


def _range_of(spec: ArraySpec, is_float: bool) -> Any:
    values = np.asarray(() if spec.values is None else spec.values, float)
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        return "normal" if is_float else None
    if is_float:
        return Range(float(values.min()), float(values.max()))
    return Range(int(values.min()), int(values.max()), 1)
