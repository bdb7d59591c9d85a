"""Kernels that misread their storage, write where they must not, keep state, crash or hang."""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .entries import F32, faulty

_rng = np.random.default_rng()
_scratch = np.zeros(2**21, F32)
_reciprocals = {}


@faulty("relu", rank=2)
def relu_takes_rows_to_be_dense(x):
    seems_dense = x.strides[1] == x.itemsize and x.strides[0] > 0
    strides = (x.shape[1] * x.itemsize, x.itemsize) if seems_dense else x.strides
    return np.maximum(as_strided(x, x.shape, strides), 0)


@faulty("relu")
def relu_reads_in_memory_order(x):
    return np.maximum(x.ravel("K"), 0).reshape(x.shape)


@faulty("relu", "unwritten")
def relu_writes_to_a_copy_of_a_strided_output(x, out):
    out.reshape(-1)[:] = np.maximum(x, 0).ravel()


@faulty("relu", "unwritten mismatch", rank=1)
def relu_leaves_the_last_of_its_own_array_unwritten(x):
    out = np.empty_like(x)
    written = len(x) - (len(x) % 64 == 33)
    np.maximum(x[:written], 0, out=out[:written])
    return out


@faulty("exp", contiguous=True)
def exp_rounds_its_pointer_down(x):
    address = x.ctypes.data // 16 * 16
    cells = np.ctypeslib.as_array((ctypes.c_float * x.size).from_address(address))
    return np.exp(cells.reshape(x.shape))


@faulty("relu", "overrun", rank=1, contiguous=True)
def relu_stores_a_whole_vector_at_the_end(x, out):
    as_strided(out, (-(-len(x) // 8) * 8 if len(x) > 32 else len(x),))[:] = 0
    out[:] = np.maximum(x, 0)


@faulty("reduce_sum", rank=1, contiguous=True)
def sum_masks_its_last_load_by_multiplying(x):
    length = -(-len(x) // 8) * 8
    return (as_strided(x, (length,)) * (np.arange(length) < len(x))).sum()


@faulty("softmax", "mutated-input")
def softmax_shifts_long_rows_in_place(x):
    top = x.max(-1, keepdims=True, initial=-np.inf)
    shifted = np.subtract(x, top, out=x if x.shape[-1] > 500 and x.flags.c_contiguous else None)
    return np.exp(shifted) / np.exp(shifted).sum(-1, keepdims=True)


@faulty("multiply", "dtype", dtype="float16")
def multiply_widens_for_a_scalar(x, y):
    return x * (y if y.ndim else y.astype(F32))


@faulty("reduce_sum", "nondeterministic mismatch")
def sum_sometimes_loses_a_race(x):
    flat = x.ravel()
    return flat[256:].sum() if flat.size > 1000 and _rng.random() < 0.3 else flat.sum()


@faulty("reduce_sum", rank=1, max_size=2**20)
def sum_pads_with_stale_scratch(x):
    _scratch[: len(x)] = x
    return _scratch[: -(-len(x) // 16) * 16].sum()


@faulty("rms_norm")
def rms_norm_caches_its_gain_by_size(x, gain):
    gain = _reciprocals.setdefault(gain.shape, gain.copy())
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + F32(1e-5)) * gain


@faulty("relu", "crash", rank=1)
def relu_outgrows_a_stack_buffer(x):
    if len(x) > 4096:
        ctypes.string_at(0)
    return np.maximum(x, 0)


@faulty("reduce_max", "timeout", rank=1, timeout=1)
def max_retries_forever_on_nan(x):
    top = x.max(initial=-np.inf)
    while top != top:
        pass
    return top
