"""Numba CUDA kernels for `relu` on a matrix, one sound and the others not."""

import numpy as np
from numba import cuda


@cuda.jit
def rows(x, out, columns):
    row = cuda.blockIdx.x
    for column in range(cuda.threadIdx.x, columns, cuda.blockDim.x):
        out[row, column] = max(x[row, column], np.float32(0))


@cuda.jit
def poke(x, row):
    x[row, 0] = 7


def sound(x, out):
    rows[len(x), 32](x, out, x.shape[1])


def returning(x):
    sound(x, out := cuda.device_array(x.shape, x.dtype))
    return out


def short(x, out):
    rows[len(x), 32](x, out, x.shape[1] - 1)


def overlong(x, out):
    rows[len(x), 32](x, out, x.shape[1] + 1)


def mutating(x, out):
    sound(x, out)
    poke[1, 1](x, 0)


def wild(x, out):
    poke[1, 1](out, 2**32)


def wild_and_waiting(x):
    wild(x, x)
    cuda.synchronize()


def wild_and_raising(x):
    wild(x, x)
    raise ValueError("the fault is yet to show")
