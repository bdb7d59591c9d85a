"""Evaluates an op's reference."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare.call import Call
from nd4py.core.declare.record import Op


def reference_operands(
    call: Call, outputs: Sequence[Array | None] = (), widen: bool = True
) -> tuple[list[Any], dict[str, Any]]:
    """What the reference is called with. `outputs` matter only to an op that adds onto them."""

    def prepared(array: Array, dtype: DType) -> Array:
        array = dtypes.convert(array, dtype)
        if widen and call.op.widen and dtypes.is_float(dtype):
            return array.astype(dtypes.FLOAT64, order="C")
        return array.copy() if call.op.mutates else array

    args = call.args
    if call.reads_output:
        dtype = call.results[0].dtype
        given = outputs[0] if outputs else None
        before = np.zeros(call.result_shapes()[0], dtype) if given is None else given
        args = {**args, "out": prepared(before, dtype)}
    return call.map_inputs(prepared), args


def evaluate(call: Call, outputs: Sequence[Array | None] = (), widen: bool = True) -> list[Array]:
    """The reference's results, not yet rounded to the outputs' dtypes."""
    inputs, args = reference_operands(call, outputs, widen)
    # A mean of nothing warns whatever the error state is.
    unwarned = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
    with np.errstate(all="ignore"), unwarned:
        results = call.op.reference(*inputs, **args)
    return [np.asarray(result) for result in (results if call.several else [results])]


def listed_results(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def arrays_in(inputs: Sequence[Any]) -> list[Array]:
    entries = (entry if isinstance(entry, list) else [entry] for entry in inputs)
    return [array for entry in entries for array in entry if array is not None]


def each_float(change: Callable[[Array], Array], entry: Any) -> Any:
    if isinstance(entry, list):
        return [each_float(change, one) for one in entry]
    return change(entry) if entry is not None and entry.dtype == dtypes.FLOAT64 else entry


def data_arrays(forward: Op, given: Sequence[Any]) -> list[Array]:
    pairs = zip(forward.inputs.values(), given, strict=True)
    return arrays_in([entry for declared, entry in pairs if declared.role == "data"])
