"""ONNX Runtime as a peer: one optimised session for each call, made beforehand."""

from typing import Any

import numpy as np
import onnxruntime

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare import Op
from nd4py.core.declare.call import Call
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import Unsupported
from nd4py.runner.targets.peers.onnxruntime.formulas import RECIPES
from nd4py.runner.targets.peers.onnxruntime.graph import Graph, RefusedModel
from nd4py.runner.targets.peers.recipes import Thunk, lacks, stage
from nd4py.runner.workers.watchdog import clock

_SAMPLES = 8  # A call may be refused for its arguments too, but not so many in a row.
# These take a difference of two numbers near 1, and so are off by float32's steps there.
ALLOWED = {name: {"atol": 2.0**-22} for name in ("elu", "selu", "hardswish", "sigmoid")}
# That error of its sigmoid, times x as far as the -18 below which the sigmoid is 0.
ALLOWED["silu"] = {"atol": 2.0**-18}

to_numpy = np.asarray


def probe() -> str:
    return onnxruntime.__version__


def has(op: Op) -> bool:
    return op.name in RECIPES


def computes_in(op: Op, dtype: DType) -> bool:
    """Each version has kernels for other dtypes, and making a session is the way to ask."""
    is_refused = False
    for call in sample_calls(op, dtype, _SAMPLES) if not dtypes.is_extension(dtype) else ():
        try:
            return bool(prepare(call, None))
        except Unsupported as error:
            is_refused |= isinstance(error, RefusedModel)
    return not is_refused and not dtypes.is_extension(dtype)


def prepare(call: Call, out: Array | None) -> Thunk:
    wanted = [like.dtype for like in call.results]
    for dtype in (*wanted, *(array.dtype for array in call.arrays)):
        lacks(dtypes.is_extension(dtype), f"{dtype} arrays")
    graph, inputs = Graph(), call.map_inputs(lambda array, dtype: array.astype(dtype, copy=False))
    results: Any = stage(RECIPES[call.op.name], call.op, [graph, *inputs], call.args, out)
    with clock.compiling():
        return graph.compile(results if call.several else [results])
