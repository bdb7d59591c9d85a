"""Floats times weights that are packed in blocks."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.catalog.blocks.domain import format_and_length, packed_weights
from nd4py.core.declare import FLOAT, PACKED, Format, Like, Picker, find_format, op
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import errors_of
from nd4py.core.oracle.rounding import Rounding


def _infer(x: Array, packed: Array, format: str) -> Like:
    require_rank("x", x.shape, 2, 2)
    require_rank("packed", packed.shape, 2, 2)
    codec = find_format(format)
    n, k = codec.decoded_shape(packed.shape)
    codec.packed_shape(x.shape)
    held = f"the {packed.shape[1]} bytes of a row of packed hold {k} {format} weights"
    require(x.shape[1] == k, f"a row of x has {x.shape[1]} elements, but {held}")
    return Like.any_of((x.shape[0], n), (x.dtype, dtypes.working_dtype(x.dtype)))


def _kernel(engine: Engine, out: Array, x: Array, packed: Array, format: str) -> None:
    engine.gemm_blocks(out, x, packed, find_format(format))


def _domain(pick: Picker) -> list[Any]:
    m, n = pick.sizes("m n")
    format, k = format_and_length(pick)
    return [(m, k), packed_weights(format, (n, k))]


def _bound(rounding: Rounding, x: Array, packed: Array, format: str) -> Array:
    return errors_of(np.matmul, rounding, x, find_format(format).decode(packed).T)


def _is_invalid(x: Array, packed: Array, format: str) -> Array:
    return ~find_format(format).is_valid(packed).all(-1)


@op(
    inputs={"x": FLOAT, "packed": PACKED},
    args={"format": Format()},
    infer=_infer,
    bound=_bound,
    unspecified={"a scale that is reserved or not finite": _is_invalid},
    kernel=_kernel,
    domain=_domain,
    flops=lambda x, packed, format: 2 * x.size * packed.shape[0],
)
def matmul_blocks(x: Array, packed: Array, format: str) -> Array:
    """`x @ weights.T`, for `x` `[m, k]` and `n` rows of `k` weights that are packed in blocks."""
    return x @ find_format(format).decode(packed).T
