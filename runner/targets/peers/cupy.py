"""CuPy as a peer. NumPy hands its functions on to CuPy's arrays, so most recipes are NumPy's."""

from functools import partial
from typing import Any

import cupy
from cupyx.scipy import special

from nd4py.core.arrays import dtypes
from nd4py.core.backends.cuda.interop import as_cupy
from nd4py.core.declare import Op
from nd4py.core.declare.call import Call
from nd4py.runner.errors import Unavailable
from nd4py.runner.targets.peers.numpy import formulas
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, lacks, stage

# These call `vecdot`, which CuPy lacks.
_HOST_ONLY = ("layer_norm", "rms_norm", "group_norm")


def _shifted(function: Any, x: Any, **args: Any) -> Thunk:
    """A softmax by CuPy's own function, as its `max` lacks the `initial=` of NumPy's recipe."""
    lacks(not x.size, "maximum of no elements")
    return partial(function, x, **args)


def _reorder(x: Any, out: Any) -> Thunk:
    def copied() -> Any:
        out[...] = x
        return out

    return partial(x.copy, "C") if out is None else copied


RECIPES: Recipes = {
    **{
        name: recipe
        for name, recipe in {**formulas.ARITHMETIC, **formulas.MOVES}.items()
        if name not in _HOST_ONLY
    },
    "softmax": Staged(lambda x, axis: _shifted(special.softmax, x, axis=axis)),
    "log_softmax": Staged(lambda x, axis: _shifted(special.log_softmax, x, axis=axis)),
    "reduce_logsumexp": Staged(
        lambda x, axis, keepdims: _shifted(special.logsumexp, x, axis=axis, keepdims=keepdims)
    ),
    "reorder": Staged(_reorder),
}

to_numpy = cupy.asnumpy


def probe() -> str:
    if not cupy.is_available():
        raise Unavailable("cupy finds no GPU")
    return cupy.__version__


def has(op: Op) -> bool:
    return op.name in RECIPES


def prepare(call: Call, out: Any) -> Thunk:
    involved = [array.dtype for array in call.arrays] + [like.dtype for like in call.results]
    for dtype in involved:
        lacks(dtypes.is_extension(dtype), dtype.name)
    inputs = call.map_inputs(lambda array, dtype: as_cupy(array).astype(dtype, copy=False))
    out = None if out is None else as_cupy(out)
    return stage(RECIPES[call.op.name], call.op, inputs, call.args, out)
