"""A small library with faults of its own, for the tests of what a target declares."""

import ctypes
import os

import numpy as np

from nd4py.core import Unsupported
from nd4py.runner.targets.target import Target

FLOAT32 = {"dtype": ["float32"]}
DECLARED = {
    "neg": {"dtype": ["float32", "float64"], "layouts": ["rows"], "out_layouts": ["c"]},
    "exp": FLOAT32 | {"allow": {"rtol": 2e-3}},
    "softmax": FLOAT32 | {"args": {"axis": -1}, "rank": 2, "min_size": 1, "finite": True},
    "abs": FLOAT32,
    "floor": FLOAT32 | {"layouts": ["c"], "align": 256, "allow": {"overread": 4}},
}


def neg(x, out):
    assert out.flags.c_contiguous and (x.size < 2 or x.shape[-1] < 2 or x.strides[-1] == x.itemsize)
    np.negative(x, out=out)


def exp(x, out):
    np.exp(x, out=out)
    out *= 0.999


def softmax(x, out):
    assert np.isfinite(x).all()
    weights = np.exp(x.astype(float) - x.max(1)[:, None])
    out[...] = weights / weights.sum(1)[:, None]


def floor(x, out):
    assert not x.size or x.ctypes.data % 256 == 0
    if x.size:
        ctypes.string_at(x.ctypes.data + x.nbytes, 4)
    np.floor(x, out=out)


def faulty_abs(x, out):
    """Its faults are those that the environment names."""
    faults = os.environ.get("TINY_FAULTS", "")
    np.abs(x, out=out)
    if "nan" in faults:
        out[np.isnan(x)] = 0
    if "strides" in faults and not x.flags.c_contiguous:
        np.negative(out, out=out)
    if "tail" in faults and x.ndim and x.shape[-1] > 100:
        out[..., -1] = -1


class Tiny(Target):
    has_engine = False

    def declare(self, op):
        if op.name == "erf":
            raise Unsupported("tiny has no erf")
        return DECLARED.get(op.name)

    def prepare(self, request):
        kernel = {"neg": neg, "exp": exp, "softmax": softmax, "abs": faulty_abs, "floor": floor}
        return lambda: kernel[request.call.op.name](*request.inputs, *request.outputs)


class Silent(Target):
    """Declares nothing, as plugins did at first."""

    has_engine = False

    def prepare(self, request):
        raise Unsupported(f"silent has no {request.call.op.name}")


class Misspelt(Tiny):
    def declare(self, op):
        return {"dtypes": ["float32"]}
