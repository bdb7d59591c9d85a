"""Products of bfloat16 by the CPU's dot product of pairs, at twice the rate of float32.

That instruction takes subnormal operands and sums as zero. So operands that have a tiny number
are widened, as on any other CPU.
"""

from typing import Any

from nd4py.core.arrays.dtypes import BFLOAT16, FLOAT32, INT32, UINT16
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.blocked import Blocking, blocking, multiply_one
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix, vectors_of
from nd4py.core.backends.cpu.kernels.gemm.products import Product, each_product
from nd4py.core.backends.cpu.runtime.programs import read_record
from nd4py.core.backends.cpu.simd import Value, Variable
from nd4py.core.backends.cpu.simd.values import call_llvm

# On the Intel CPUs that have AMX too, the instruction is no faster than two in float32.
_IS_WORTHWHILE = "avx512bf16" in simd.FEATURES and "amx-bf16" not in simd.FEATURES
_LEAST_SIDE = 16  # A smaller product does not repay the look at its operands.
# The bits of 2^-56. Products of larger numbers, and their sums, are multiples of 2^-126.
_TINY = (127 - 56) << 7
_LANES = 32


def suits(product: Product, dtype: DType) -> bool:
    """Whether both operands lie in whole pairs along the depth, as a linear layer's do."""
    sizes, _, _, a, b = product
    steps = sizes.depth, a.row_step, b.column_step
    is_paired = a.column_step == b.row_step == 1 and not any(step % 2 for step in steps)
    return _IS_WORTHWHILE and dtype == BFLOAT16 and is_paired and min(sizes[1:]) >= _LEAST_SIDE


def pair_blocking(product: Product) -> Blocking:
    sizes, _, _, a, b = product
    a = a._replace(batch_step=a.batch_step // 2, row_step=a.row_step // 2)
    b = b._replace(batch_step=b.batch_step // 2, column_step=b.column_step // 2)
    return blocking(sizes._replace(depth=sizes.depth // 2), a, b, FLOAT32)


def multiply(*operands: Any) -> None:
    """As `blocked.multiply`, with the blocking of the pairs after that of the widened operands."""
    out, start, a, b, alpha, beta, products, widened, paired, scratch, first, last = operands
    factors = alpha.astype(FLOAT32), beta.astype(FLOAT32)
    for product in each_product(products, first, last, out, start, a, b):
        _, rows, columns, depth = sizes = product.sizes
        left, right = product.a, product.b.transposed
        for is_tiny in simd.either(_has_tiny(left, rows, depth) | _has_tiny(right, columns, depth)):
            if is_tiny:
                multiply_one(product, read_record(Blocking, widened), scratch, *factors)
                continue
            pairs = product._replace(
                sizes=sizes._replace(depth=depth >> 1), a=_paired(left), b=_paired(right).transposed
            )
            multiply_one(pairs, read_record(Blocking, paired), scratch, *factors, _add_pairs)


def _paired(rows: Matrix) -> Matrix:
    """Each pair is moved about as one float32, which keeps its bits."""
    return Matrix(rows.origin.view(FLOAT32), rows.row_step >> 1, rows.column_step)


def _has_tiny(matrix: Matrix, rows: Value, depth: Value) -> Value:
    least = Variable(simd.as_value(_TINY, UINT16).spread(_LANES))
    for row in simd.loop(0, rows):
        for column, mask in vectors_of(depth, _LANES):
            bits = (matrix.at(row, 0).view(UINT16) + column).load(_LANES, mask)
            # A zero wraps round to the largest number.
            least.value = simd.minimum(least.value, (bits & 0x7FFF) - 1)
    return simd.fold_lanes(simd.minimum, least.value) < _TINY


def _add_pairs(a: Value, b: Value, total: Value) -> Value:
    operands = total.ir, a.view(INT32).ir, b.view(INT32).ir
    return Value(call_llvm("x86.avx512bf16.dpbf16ps.512", total.ir.type, *operands), FLOAT32)
