"""Sound kernels written as Numba loops, as a port of C would be."""

import math

import numba
import numpy as np

from .entries import F32, sound

_ROWS = {"rank": 2, "contiguous": True}


@numba.njit
def _from_bfloat16(bits):
    return np.uint32(np.uint32(bits) << 16).view(F32)


@numba.njit
def _to_bfloat16(value):
    bits = F32(value).view(np.uint32)
    return 0x7FC0 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@numba.njit
def _from_float16(bits):
    exponent, digits = bits >> 10 & 31, bits & 1023
    if exponent == 31:
        size = math.nan if digits else math.inf
    else:
        size = math.ldexp(digits + 1024.0 * (exponent > 0), max(exponent, 1) - 25)
    return F32(-size if bits >> 15 else size)


@numba.njit
def _to_float16(value):
    sign, size = 0x8000 * (value < 0), abs(np.float64(value))
    if not size < 65520:
        return 0x7E00 if size != size else sign | 0x7C00
    exponent = math.frexp(max(size, 2.0**-14))[1]
    return sign | ((exponent + 13) << 10) + int(np.rint(math.ldexp(size, 11 - exponent)))


@sound("silu", rank=1, contiguous=True, dtype=("float16",), pass_as="bits")
@numba.njit
def silu_on_float16_bits(x, out):
    for index in range(x.size):
        value = _from_float16(x[index])
        out[index] = _to_float16(value / (F32(1) + math.exp(-value)))


@sound("reduce_sum", **_ROWS, dtype=("float16",), pass_as="bits", args={"axis": -1})
@numba.njit
def sum_returns_float16_bits(x):
    sums = np.empty(len(x), np.uint16)
    for row in range(len(x)):
        total = F32(0)
        for bits in x[row]:
            total += _from_float16(bits)
        sums[row] = _to_float16(total)
    return sums


@sound("rms_norm", **_ROWS, dtype=("bfloat16",), pass_as="bits")
@numba.njit
def rms_norm_on_bfloat16_bits(x, gain, out, epsilon=1e-5):
    for row in range(len(x)):
        total = F32(0)
        for bits in x[row]:
            total += _from_bfloat16(bits) ** 2
        factor = F32(1) / math.sqrt(total / F32(gain.size) + F32(epsilon))
        for column in range(gain.size):
            value = _from_bfloat16(x[row, column]) * factor * _from_bfloat16(gain[column])
            out[row, column] = _to_bfloat16(value)


@sound("softmax", **_ROWS)
@numba.njit
def softmax_rescales_at_every_element(x, out):
    for row in range(len(x)):
        top, total = F32(-np.inf), F32(0)
        for value in x[row]:
            if value > top:
                top, total = value, total * math.exp(top - value) + F32(1)
            elif value != -np.inf:
                total += math.exp(value - top)
        for column in range(x.shape[1]):
            out[row, column] = math.exp(x[row, column] - top) / total


@sound("reduce_variance", rank=1, contiguous=True)
@numba.njit
def variance_by_welford_as_a_number(x):
    mean, spread = F32(0), F32(0)
    for index, value in enumerate(x):
        gap = value - mean
        mean += gap / F32(index + 1)
        spread += gap * (value - mean)
    return spread / F32(x.size)


@sound("attention", contiguous=True, finite=True)
@numba.njit
def attention_key_by_key(q, k, v, out, causal):
    for batch, head, query in np.ndindex(q.shape[:3]):
        shared, result = head // (q.shape[1] // k.shape[1]), out[batch, head, query]
        top, total = F32(-np.inf), F32(0)
        result[:] = 0
        for key in range(min(query + 1, k.shape[2]) if causal else k.shape[2]):
            score = F32(0)
            for column in range(q.shape[3]):
                score += q[batch, head, query, column] * k[batch, shared, key, column]
            score /= F32(math.sqrt(q.shape[3]))
            higher = max(top, score)
            decay, weight = math.exp(top - higher), math.exp(score - higher)
            top, total = higher, total * decay + weight
            for column in range(result.size):
                result[column] = result[column] * decay + weight * v[batch, shared, key, column]
        for column in range(result.size):
            result[column] /= total
