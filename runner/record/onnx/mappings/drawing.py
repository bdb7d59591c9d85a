"""The nodes that draw random numbers.

A recording draws with one seed, so that it repeats and nodes that are alike share a case.
"""

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from nd4py.core.arrays.types import Array
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, dtype_of, integers, number

_SEED = 1


def _dropout(
    call: Caller, x: Array, ratio: Any = None, training: Any = None, *, seed: int = 0
) -> list[Array]:
    p = (0.5 if ratio is None else round(number(ratio), 7)) if training else 0
    result = call("dropout", x, p=p, seed=_SEED) if p else x
    is_kept = np.asarray((result != 0) | (x == 0))
    return [result, is_kept.astype(bool if call.opset >= 10 else x.dtype)]


def _filled(
    op: str,
    call: Caller,
    like: Array | None = None,
    *,
    shape: Any = (),
    dtype: int | None = None,
    seed: float = 0,
    **args: float,
) -> Array:
    usual = dtype_of(TensorProto.FLOAT) if like is None else like.dtype
    name = (usual if dtype is None else dtype_of(dtype)).name
    args = {"std" if key == "scale" else key: value for key, value in args.items()}
    sizes = integers(shape) if like is None else like.shape
    return call(op, shape=sizes, dtype=name, seed=_SEED, **args)


def _bernoulli(call: Caller, p: Array, *, dtype: int | None = None, seed: float = 0) -> Array:
    drawn = call("bernoulli", p, seed=_SEED)
    return drawn if dtype is None else call.cast(drawn, dtype_of(dtype))


def _multinomial(
    call: Caller, x: Array, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float = 0
) -> Array:
    name = dtype_of(dtype).name
    return call("random_multinomial", x, num_samples=sample_size, dtype=name, seed=_SEED)


MAPPINGS: Mappings = {
    "Dropout": _dropout,
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), partial(_filled, "random_uniform")),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), partial(_filled, "random_normal")),
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
}
