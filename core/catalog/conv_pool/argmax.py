"""Max pooling that also says where each maximum was."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM
from nd4py.core.catalog.conv_pool import arguments, pooling
from nd4py.core.catalog.conv_pool.geometry import arranged, restored
from nd4py.core.catalog.conv_pool.windows import first_maxima, lowest, maxima, windows
from nd4py.core.declare import NUMBER, Dtype, Like, Positional, op
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, taking, wide_inputs
from nd4py.core.errors import OpError
from nd4py.core.oracle.expectation import Expected


def _infer(x: Array, index_dtype: str, **args: Any) -> list[Like]:
    values, dtype = pooling.pooled_like(x, **args), dtypes.as_dtype(index_dtype)
    if dtype not in dtypes.INTEGERS or np.iinfo(dtype).max < math.prod(x.shape[1:]) - 1:
        raise OpError(f"index_dtype must be an integer that holds every position, not {dtype}")
    return [values, Like.indices(values.shape, dtype)]


def _positions(x: Array) -> Array:
    return np.arange(math.prod(x.shape[1:])).reshape(1, *x.shape[1:])


def _if_maximum(found: int, best: Any, x: Any, position: int) -> int:
    return position if (x == best) | (x != x) else found


def _kernel(engine: Engine, outs: list[Array], x: Array, index_dtype: str, **args: Any) -> None:
    geometry, layout = pooling.pool_geometry(x.shape, **args), args["data_format"]
    positions = engine.asarray(_positions(x).astype(index_dtype))
    best, found, x, positions = (arranged(array, layout) for array in (*outs, x, positions))
    engine.pool(MAXIMUM, best, x, geometry.window)
    engine.copy(found, 0)
    for _, outputs, inputs in reversed(list(geometry.taps())):
        part = found[outputs]
        engine.map(_if_maximum, part, part, best[outputs], x[inputs], positions[inputs])


def _any_maximum(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    values, found = expect(call)
    (x,), layout = wide_inputs(call), call.args["data_format"]
    geometry = pooling.pool_geometry(x.shape, **call.args)
    is_named = windows(arranged(_positions(x), layout), geometry) == arranged(got[1], layout)
    is_valid = restored((is_named & maxima(arranged(x, layout), geometry)).any(0), layout)
    return [values, taking(is_valid, got[1], found)]


@op(
    inputs={"x": NUMBER},
    args={**pooling.pool_args(2), "index_dtype": Dtype("int64", samples=("int32",))},
    nd4j=Positional(
        iargs=arguments.window_slots(2), dargs="[index_dtype]", adapt=arguments.read_mode
    ),
    infer=_infer,
    unspecified={pooling.NO_TAP_INSIDE: pooling.has_no_tap_inside},
    nearest=_any_maximum,
    kernel=_kernel,
    domain=pooling.pool_domain,
    flops=pooling.pool_flops,
)
def max_pool_with_argmax(x: Array, index_dtype: str, **args: Any) -> list[Array]:
    """`maxpool2d`, and the row-major position of each maximum within its own image.

    Of equal maxima we give the first, and a kernel may give any.
    """
    geometry, layout = pooling.pool_geometry(x.shape, **args), args["data_format"]
    images, positions = arranged(x, layout), arranged(_positions(x), layout)
    found = (windows(positions, geometry) * first_maxima(images, geometry)).sum(0)
    best = windows(images, geometry, lowest(x)).max(0)
    return [restored(best, layout), restored(found, layout)]
