"""Kernels that are right in their values, and some of them wrong about memory."""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nd4py.core import Unsupported


def cells(x, count, start=0):
    """Memory from the array's first element on, as a pointer gives it."""
    block = (ctypes.c_char * (count * x.itemsize)).from_address(x.ctypes.data + start * x.itemsize)
    return np.frombuffer(block, x.dtype)


def loads_whole_vectors(x):
    return -cells(x, -(-x.size // 4) * 4).copy()[: x.size].reshape(x.shape)


def peeks_before_the_start(x):
    return -cells(x, x.size + 1, start=-1).copy()[1:].reshape(x.shape)


def adds_what_lies_beyond(x):
    return cells(x, x.size + 1).sum()


def runs_away(x):
    return -cells(x, 1 << 22).copy()[: x.size].reshape(x.shape)


def needs_an_aligned_start(x):
    assert x.ctypes.data % 128 == 0
    return -x


def scaled(x, exponents):
    return (x * 2.0 ** (exponents.astype(np.float64) - 127)).sum()


def scaled_with_a_masked_tail(x, exponents):
    """The exponent 0xff is NaN, and the lane beyond the end is multiplied by zero."""
    loaded = cells(exponents, exponents.size + 1).astype(np.float32)
    scales = np.where(loaded == 0xFF, np.float32(np.nan), 2 ** (loaded - 127))
    return (np.append(x, np.float32(0)) * scales).sum()


def product(a, b):
    return a @ b


def mirrors_a_gram_matrix(a, b):
    is_gram = a.ctypes.data == b.ctypes.data and a.strides == b.strides[::-1]
    return np.triu(a @ b) if is_gram and a.shape == b.shape[::-1] else a @ b


def takes_an_overlap_for_the_same(x, y):
    is_near = x.shape == y.shape and 0 < y.ctypes.data - x.ctypes.data < x.nbytes
    return x - x if is_near else x - y


def redoes_its_last_vector(x, out):
    whole = x.size // 16 * 16
    np.negative(x[: whole or None], out=out[: whole or None])
    if 0 < whole < x.size:
        np.negative(x[-16:], out=out[-16:])


def negative(x):
    return -x


def negative_into(x, out):
    out[...] = -x


def reads_indices_as_int64(table, indices):
    wide = np.frombuffer(indices.tobytes().ljust(8 * indices.size, bytes(1)), np.int64)
    return table[wide.reshape(indices.shape) % max(len(table), 1)]


def views_indices_as_int64(table, indices):
    wide = np.ascontiguousarray(indices).reshape(-1).view(np.int64)
    return table[wide].reshape(*indices.shape, table.shape[1])


def offsets_in_the_dtype_of_its_indices(table, indices):
    rows, step = len(table), table.strides[0] // table.itemsize
    if indices.itemsize < 4 or step <= 0 or not table.size:
        return table[indices]
    return table[(indices % rows * indices.dtype.type(step)).astype(np.int64) // step % rows]


def takes_two_widths(table, indices):
    if indices.dtype not in (np.int32, np.int64):
        raise TypeError("indices must be int32 or int64")
    return table[indices]


def finds_rows_in_32_bits(x):
    if x.strides[1] != x.itemsize or x.strides[0] < 0:
        raise Unsupported("rows must be dense")
    starts = (np.arange(len(x)) * (x.strides[0] // x.itemsize)).astype(np.int32)
    return -np.array([cells(x, x.shape[1], int(at)) for at in starts], x.dtype).reshape(x.shape)


def copies_its_whole_span(x):
    if min(x.strides) < 0 or not x.size:
        return -x
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.strides, strict=True)) // 4
    return -as_strided(cells(x, span).copy(), x.shape, x.strides)


def embeds_by_32_bit_offsets(table, indices):
    starts = (indices * table.shape[1]).astype(np.int32)
    return table.reshape(-1)[starts[:, None] + np.arange(table.shape[1])]


def skips_a_slice_far_in(x, out):
    np.negative(x, out=out)
    out[3_000_000:3_000_001] = 7


def argmax_16(x):
    return np.int64(x.argmax() % 2**16)


def tensor_loads_whole_vectors(x):
    return x.new_tensor(loads_whole_vectors(x.numpy()))


def gated(x, gate):
    return x * gate.sigmoid()


def gated_inputs(rows=3, width=8):
    import torch

    return torch.randn(rows, width), torch.randn(rows, width)
