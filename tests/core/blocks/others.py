"""Formats as a user would declare them: more of ggml's, and one that is awkward in every way."""

import numpy as np

from nd4py.core.blocks import BlockFormat, Field, bits

_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def half(name, at):
    return Field(name, "scale", bits(at, 1, 16), dtype="float16")


def peak(x):
    return np.take_along_axis(x, np.abs(x).argmax(-1, keepdims=True), -1)


def _q2_k(x):
    groups = x.reshape(-1, 16, 16)
    mins = -groups.min(-1, initial=0)
    scales = (groups.max(-1) + mins) / 3
    d, dmin = peak(scales) / 15, peak(mins) / 15
    return {"d": d, "dmin": dmin, "scales": scales / d, "mins": mins / dmin}


GGML = [
    BlockFormat(
        "q4_1",
        [half("d", 0), half("m", 2), Field("qs", "code", bits(4, 32, 4, run=16))],
        decode="d * qs + m",
        quantize=lambda x: {"d": np.ptp(x, -1) / 15, "m": x.min(-1)},
    ),
    BlockFormat(
        "q5_0",
        [half("d", 0), Field("qs", "code", bits(6, 32, 4, run=16), bits(2, 32, 1), zero=16)],
        decode="d * qs",
        quantize=lambda x: {"d": peak(x) / -16},
    ),
    BlockFormat(
        "iq4_nl",
        [half("d", 0), Field("qs", "code", bits(2, 32, 4, run=16), table=_IQ4)],
        decode="d * qs",
        quantize=lambda x: {"d": peak(x) / -127},
    ),
    BlockFormat(
        "q2_k",
        [
            Field("scales", "scale", bits(0, 16, 4, run=16)),
            Field("mins", "scale", bits(0, 16, 4, run=16, shift=4)),
            Field("qs", "code", bits(16, 256, 2, run=32)),
            half("d", 80),
            half("dmin", 82),
        ],
        decode="d * scales * qs - dmin * mins",
        quantize=_q2_k,
    ),
]
# Its codes and its float32 scales straddle bytes, and a group is no whole number of vectors.
AWKWARD = BlockFormat(
    "awkward",
    [
        Field("qs", "code", bits(0, 20, 3), zero=3),
        Field("d", "scale", bits(7, 2, 32, shift=4), dtype="float32"),
    ],
    decode="qs * d",
    quantize=lambda x: {"d": np.abs(x.reshape(-1, 2, 10)).max(-1) / 3},
)
OTHERS = {one.name: one for one in (*GGML, AWKWARD)}
