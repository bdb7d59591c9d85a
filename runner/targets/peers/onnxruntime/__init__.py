"""ONNX Runtime as a peer: one optimised session for each call, made beforehand."""

from typing import Any

import numpy as np
import onnxruntime

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare import Op
from nd4py.core.declare.call import Call
from nd4py.runner.targets.peers.onnxruntime.formulas import RECIPES
from nd4py.runner.targets.peers.onnxruntime.graph import Graph
from nd4py.runner.targets.peers.recipes import Thunk, lacks, stage
from nd4py.runner.workers.watchdog import clock

to_numpy = np.asarray


def probe() -> str:
    return onnxruntime.__version__


def has(op: Op) -> bool:
    return op.name in RECIPES


def prepare(call: Call, out: Array | None) -> Thunk:
    wanted = [like.dtype for like in call.results]
    lacks(dtypes.BFLOAT16 in (*wanted, *(array.dtype for array in call.arrays)), "bfloat16 arrays")
    graph, inputs = Graph(), call.map_inputs(lambda array, dtype: array.astype(dtype, copy=False))
    results: Any = stage(RECIPES[call.op.name], call.op, [graph, *inputs], call.args, out)
    with clock.compiling():
        return graph.compile(results if call.several else [results], wanted)
