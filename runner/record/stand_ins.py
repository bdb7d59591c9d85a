"""Values for an input whose real ones are not kept: random where any will do, and always valid."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.family import is_weights
from nd4py.core.declare.call import Call
from nd4py.runner.record.calls import Operand
from nd4py.suites.writer import spec_of

_POSITIVE, _FRACTIONS = (0.125, 4), (-0.96875, 0.96875)
# Outside these the first input gives NaN, and so no evidence.
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "pow"), _POSITIVE),
    **dict.fromkeys(("acos", "asin", "atanh"), _FRACTIONS),
    "acosh": (1, 4),
}
# Their inputs must be definite, well conditioned or a permutation, which random ones are not.
_STRUCTURED = {
    "cholesky", "logdet", "log_matrix_determinant", "lstsq", "matrix_inverse", "solve", "sqrtm",
    "triangular_solve", "invert_permutation",
}  # fmt: skip
# The axis of the first input along which any position is a valid index, if not the op's `axis`.
_INDEXED_AXES = {"embedding": 0, "cross_entropy": 1, "gather": None, "take_along_axis": None}
_LOWEST_SCORE = -1000  # An additive mask hides a key with a number below this.


def stand_in(operand: Operand, call: Call | None, position: int) -> dict[str, Any] | None:
    """The keys that give input `position` its values, or `None` if only the real ones will do."""
    if operand.exact:
        return None
    if prod(operand.shape) == 0:
        return {}
    is_float = dtypes.is_float(operand.dtype)
    if call is None:
        return {"random": "normal"} if is_float and not _is_mask(operand) else None
    (declared,) = call.declarations_of(call.arrays[position])
    name = call.op.gradient_of or call.op.name
    if declared.role == "mask" and name == "attention":
        return _mask(operand) if _is_mask(operand) else {"random": "normal"}
    if declared.role == "index" and name in _INDEXED_AXES:
        axis = _INDEXED_AXES[name]
        shape = call.arrays[0].shape  # Logits without a batch have only the axis of classes.
        size = shape[call.args["axis"] if axis is None else min(axis, len(shape) - 1)]
        return _within(0, size - 1) if size else None
    if call.op.family == "recurrent" and is_weights(_name_of(call, position)):
        most = round(1.5 / max(operand.shape) ** 0.5, 4)  # Larger ones would make it chaotic.
        return _within(-most, most)
    if operand.dtype == dtypes.BOOL:
        return {"random": "uniform"}
    if not operand.shape or name in _STRUCTURED:
        return None
    if not is_float:
        return _integers(operand.read()) if declared.role == "data" else None
    if limits := declared.values or (None if position else _RANGES.get(name)):
        low, high = limits
        return _within(*((low, high) if high - low <= 4 else (low + 0.125, low + 4)))
    return {"random": "normal"}


def written_out(values: Array) -> dict[str, Any]:
    """The keys that say these very values."""
    flat = values.ravel()
    if flat.dtype.kind in "iu" and flat.size > 4:
        start = int(flat[0])
        if np.array_equal(flat, start + np.arange(flat.size, dtype=object)):
            return {"arange": {"start": start}}
    spec = spec_of(values)
    if spec.values is None or len(spec.values) == 1:
        return {"fill": spec.fill if spec.values is None else spec.values[0]}
    return {"values": list(spec.values)}


def _name_of(call: Call, position: int) -> str:
    pairs = zip(call.op.inputs, call.inputs, strict=True)
    return [name for name, array in pairs if array is not None][position]


def _within(low: float, high: float) -> dict[str, Any]:
    return {"random": {"low": low, "high": high}}


def _integers(values: Array) -> dict[str, Any] | None:
    """Within the real ones, which may be divisors, shifts or exponents."""
    low, high = int(values.min()), int(values.max())
    if low < 0 < high and values.all():
        low = 1
    return {"fill": low} if low == high else _within(low, high)


def _is_mask(operand: Operand) -> bool:
    """Whether it holds bools, or only zeros and the numbers that hide a key."""
    if operand.dtype == dtypes.BOOL:
        return True
    values = operand.read().astype(np.float32)
    return bool(((values == 0) | (values < _LOWEST_SCORE)).all())


def _mask(operand: Operand) -> dict[str, Any]:
    """It hides keys as the real one does, other ones from other queries, and never the first."""
    seen: float
    hidden: float
    if operand.dtype == dtypes.BOOL:
        seen, hidden = True, False
    else:
        seen, hidden = 0, written_out(np.asarray(operand.read().min()))["fill"] or -np.inf
    parts = [["1::3"], ["1::2", "2::3"]][: len(operand.shape)]
    rank = len(operand.shape)
    patches = [{"at": [":"] * (rank - len(at)) + at, "fill": hidden} for at in parts]
    return {"fill": seen, "patch": patches} if patches else {"fill": seen}
