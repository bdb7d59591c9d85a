"""The block formats of GGUF files. Their fields have the names that ggml gives them."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.blocks.codec import BlockFormat
from nd4py.core.blocks.fields import Field, bits

_E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
_E8M0 = [2.0 ** (pattern - 127) for pattern in range(256)]
_E4M3 = [
    (pattern % 8 + 8 * (pattern > 7)) * 2.0 ** (max(pattern // 8, 1) - 10) for pattern in range(128)
]


def _half(name: str, at: int) -> Field:
    return Field(name, "scale", bits(at, 1, 16), dtype="float16")


def _peak(x: Array) -> Array:
    """The first element of the largest magnitude along the last axis, with its sign."""
    return np.take_along_axis(x, np.abs(x).argmax(-1, keepdims=True), -1)


def _over(x: Array, scale: Array) -> Array:
    inverse = 1 / scale
    return x * np.where(np.isfinite(inverse), inverse, 0)


def _q4_0(x: Array) -> dict[str, Any]:
    d = _peak(x) / -8
    return {"d": d, "qs": np.floor(_over(x, d) + 8.5) - 8}


def _q8_0(x: Array) -> dict[str, Any]:
    d = np.abs(_peak(x)) / 127
    ideal = _over(x, d).astype(np.float64)
    return {"d": d, "qs": np.trunc(ideal + np.copysign(0.5, ideal))}


def _q4_k(x: Array) -> dict[str, Any]:
    groups = x.reshape(-1, 8, 32)
    mins = -groups.min(-1, initial=0)
    scales = groups.max(-1) / 15 + mins / 15
    d, dmin = _peak(scales) / 63, _peak(mins) / 63
    return {"d": d, "dmin": dmin, "scales": _over(scales, d), "mins": _over(mins, dmin)}


def _q6_k(x: Array) -> dict[str, Any]:
    scales = _peak(x.reshape(-1, 16, 16))[..., 0] / -32
    d = _peak(scales) / -128
    return {"d": d, "scales": _over(scales, d)}


def _mxfp4(x: Array) -> dict[str, Any]:
    return {"e": 2 ** (np.floor(np.log2(np.abs(_peak(x)), dtype=np.float64)) - 2)}


def _nvfp4(x: Array) -> dict[str, Any]:
    return {"d": np.abs(_peak(x.reshape(-1, 4, 16))) / 6}


Q4_0 = BlockFormat(
    "q4_0",
    [_half("d", 0), Field("qs", "code", bits(2, 32, 4, run=16), zero=8)],
    decode="d * qs",
    quantize=_q4_0,
)
Q8_0 = BlockFormat(
    "q8_0",
    [_half("d", 0), Field("qs", "code", bits(2, 32, 8), dtype="int8")],
    decode="d * qs",
    quantize=_q8_0,
)
Q4_K = BlockFormat(
    "q4_k",
    [
        _half("d", 0),
        _half("dmin", 2),
        Field(
            "scales",
            "scale",
            bits(4, 4, 4, run=4) + bits(12, 4, 4, run=4),
            bits(4, 8, 2, run=4, shift=4),
        ),
        Field(
            "mins",
            "scale",
            bits(8, 4, 4, run=4) + bits(12, 4, 4, run=4, shift=4),
            bits(8, 8, 2, run=4, shift=4),
        ),
        Field("qs", "code", bits(16, 256, 4, run=32)),
    ],
    decode="d * scales * qs - dmin * mins",
    quantize=_q4_k,
)
Q6_K = BlockFormat(
    "q6_k",
    [
        Field("qs", "code", bits(0, 256, 4, run=64), bits(128, 256, 2, run=32), zero=32),
        Field("scales", "scale", bits(192, 16, 8), dtype="int8"),
        _half("d", 208),
    ],
    decode="d * scales * qs",
    quantize=_q6_k,
)
# The OCP's standard makes the last scale a NaN, and ggml takes it for the next power of two.
MXFP4 = BlockFormat(
    "mxfp4",
    [
        Field("e", "scale", bits(0, 1, 8), table=_E8M0, reserved=[255]),
        Field("qs", "code", bits(1, 32, 4, run=16), table=_E2M1),
    ],
    decode="e * qs",
    quantize=_mxfp4,
)
# The scale has no sign. ggml ignores that bit, and takes E4M3's NaN for zero.
NVFP4 = BlockFormat(
    "nvfp4",
    [
        Field(
            "d", "scale", bits(0, 4, 8), table=[*_E4M3[:-1], 0, *_E4M3], reserved=range(127, 256)
        ),
        Field("qs", "code", bits(4, 64, 4, run=8), table=_E2M1),
    ],
    decode="d * qs",
    quantize=_nvfp4,
)

FORMATS = {one.name: one for one in (Q4_0, Q8_0, Q4_K, Q6_K, MXFP4, NVFP4)}
