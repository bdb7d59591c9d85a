"""Products of 8-bit integers, with the instruction that sums four to a lane.

It multiplies unsigned bytes by signed ones. An operand of the other kind is moved by 128, which
becomes part of its zero point, and the zero points are taken out of the sums afterwards.
"""

from functools import lru_cache
from typing import Any

from nd4py.core.arrays.dtypes import INT8, INT32, UINT8
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm import multiply_lanes
from nd4py.core.backends.cpu.kernels.gemm.packing import fill
from nd4py.core.backends.cpu.kernels.mapping import map as map_elements
from nd4py.core.backends.cpu.kernels.operands import readable, rounded_up, writable
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable
from nd4py.core.backends.cpu.simd.values import call_llvm
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.cpu.tiling.plans import temporary
from nd4py.core.errors import Unsupported

_HAS_INSTRUCTION = simd.HAS_MASKS and "avx512vnni" in simd.FEATURES
_LANES = 16
_BYTES = 4 * _LANES


def gemm_bytes(out: Array, a: Array, b: Array, a_zero: Any, b_zero: Any) -> None:
    """`out = (a - a_zero) @ (b - b_zero)`. A zero point broadcasts to `out`, or is 0."""
    if not (_HAS_INSTRUCTION and a.ndim == b.ndim == 2 and a.size and b.size):
        raise Unsupported("this product of bytes has no kernel of its own")
    (left, row_sums), (right, column_sums) = _in_quads(a, UINT8), _in_quads(b.T, INT8)
    with writable(out, INT32, -1) as result:
        multiply_lanes(result, left, right.T, _multiply_add_quads)
    shifts = 128 * (a.dtype == INT8), -128 * (b.dtype == UINT8)
    if any(shifts) or not all(isinstance(zero, int) for zero in (a_zero, b_zero)):
        sums = row_sums[:, None], column_sums
        map_elements(
            _centred, out, out, *sums, _signed(a_zero), _signed(b_zero), *shifts, a.shape[1]
        )


def _signed(zero: Any) -> Any:
    if isinstance(zero, int):
        return zero
    copy(wide := temporary(zero.shape, INT32), zero)
    return wide


def _centred(
    total: int,
    row: int,
    column: int,
    a_zero: int,
    b_zero: int,
    a_shift: int,
    b_shift: int,
    depth: int,
) -> int:
    left, right = a_shift + a_zero, b_shift + b_zero
    return total - left * column - right * (row - depth * left)


def _multiply_add_quads(unsigned: Value, signed: Value, total: Value) -> Value:
    operands = total.ir, unsigned.ir, signed.ir
    return Value(call_llvm("x86.avx512.vpdpbusd.512", total.ir.type, *operands), INT32)


def _in_quads(lines: Array, kind: DType) -> tuple[Array, Array]:
    """Each line as bytes of this kind, four to an int32, and their sum."""
    lines = readable(lines, lines.dtype, 1, 0)
    (count, depth), is_across = lines.shape, lines.strides[1] != 1 and lines.shape[1] > 1
    quads = -(-depth // 4)
    if is_across:
        packed = temporary((quads, rounded_up(count, _BYTES)), INT32)[:, :count].T
    else:
        packed = temporary((count, rounded_up(quads, _LANES)), INT32)[:, :quads]
    sums = temporary((rounded_up(count, _BYTES),), INT32)[:count]
    _plan(layout_of(lines), max(packed.strides) // 4, kind, is_across).run(packed, sums, lines)
    return packed, sums


@lru_cache(maxsize=64)
def _plan(lines: Layout, pitch: int, kind: DType, is_across: bool) -> Launch:
    (count, depth), strides, dtype = lines
    sizes = count, depth, strides[is_across], pitch, 0x80 * (dtype != kind)
    generate, items = (_pack_across, -(-count // _BYTES)) if is_across else (_pack_along, count)
    kinds, time = (INT32, INT32, UINT8), count * depth / 16
    return Launch.of(generate, kinds, [sizes], (0, UINT8), items, time, is_signed=kind == INT8)


def _load(source: Pointer, count: Value, flip: Value) -> Value:
    mask = simd.first_lanes(count, _BYTES)
    return mask.pick(source.load(_BYTES, mask) ^ flip, 0)


def _add_bytes(total: Value, quads: Value, is_signed: bool) -> Value:
    ones = simd.full_like(quads, 0x01010101)
    unsigned, signed = (ones, quads) if is_signed else (quads, ones)
    return _multiply_add_quads(unsigned, signed, total)


def _pack_along(
    packed: Pointer, sums: Pointer, source: Pointer, *operands: Any, is_signed: bool
) -> None:
    """For lines that are contiguous."""
    sizes, _, first, last = operands
    _, depth, step, pitch, flip = (sizes[n] for n in range(5))
    for line in simd.loop(first, last):
        total = Variable(simd.full_like(packed, 0))
        for k in simd.loop(0, depth, _BYTES):
            quads = _load(source + (line * step + k), depth - k, flip).view(INT32)
            packed[line * pitch + k // 4] = quads
            total.value = _add_bytes(total.value, quads, is_signed)
        sums[line] = simd.total(total.value)


def _pack_across(
    packed: Pointer, sums: Pointer, source: Pointer, *operands: Any, is_signed: bool
) -> None:
    """For lines that lie side by side."""
    sizes, _, first, last = operands
    count, depth, step, pitch, flip = (sizes[n] for n in range(5))
    fill(sums + first * _BYTES, (last - first) * _BYTES, 0)
    for k in simd.loop(0, depth, 4):
        for line in simd.loop(first * _BYTES, last * _BYTES, _BYTES):
            rows = [
                _load(source + ((k + n) * step + line), (k + n < depth).pick(count - line, 0), flip)
                for n in range(4)
            ]
            low, high = (simd.interleave(*rows[n : n + 2]) for n in (0, 2))
            halves = (
                simd.interleave(a.view("u2"), b.view("u2")) for a, b in zip(low, high, strict=True)
            )
            for n, quads in enumerate(one.view(INT32) for pair in halves for one in pair):
                place = line + n * _LANES
                packed[k // 4 * pitch + place] = quads
                sums[place] = _add_bytes((sums + place).load(_LANES), quads, is_signed)
