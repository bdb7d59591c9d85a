"""NumPy as a peer."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare import Op
from nd4py.core.declare.call import Call
from nd4py.runner.targets.peers.numpy import coding, drawing, formulas, layers, windows
from nd4py.runner.targets.peers.recipes import Recipes, Thunk, stage

_ARITHMETIC: Recipes = {**formulas.ARITHMETIC, **layers.ARITHMETIC, **windows.RECIPES}
RECIPES: Recipes = {
    **_ARITHMETIC,
    **formulas.MOVES,
    **layers.MOVES,
    **coding.RECIPES,
    **drawing.RECIPES,
}
LACKING = ("erf", "erfc", "lgamma", "digamma", "polygamma", "igamma", "igammac", "betainc", "zeta")

to_numpy = np.asarray


def probe() -> str:
    return np.__version__


def has(op: Op) -> bool:
    return op.name in RECIPES


def computes_in(op: Op, dtype: DType) -> bool:
    return True


def prepare(call: Call, out: Array | None) -> Thunk:
    inputs = call.map_inputs(lambda array, dtype: array.astype(dtype, copy=False))
    staged = partial(stage, RECIPES[call.op.name], call.op, args=call.args, out=out)
    if not dtypes.is_narrow(call.dtype) or call.op.name not in _ARITHMETIC:
        return staged(inputs)
    # NumPy has no fast arithmetic in half types, so widening first is part of its work.
    wide = [_widened(array) for array in inputs]
    pairs = [(a, b) for a, b in zip(wide, inputs, strict=True) if a is not b]
    compute, dtype = staged(wide), call.results[0].dtype

    def through_float32() -> Array:
        for target, source in pairs:
            target[...] = source
        return compute().astype(dtype, copy=False)

    return through_float32


def _widened(array: Any) -> Any:
    return (
        array.astype(np.float32) if array is not None and dtypes.is_narrow(array.dtype) else array
    )
