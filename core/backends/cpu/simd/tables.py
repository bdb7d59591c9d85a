"""Constant vectors, and tables that vectors of indices look up."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from nd4py.core.arrays.dtypes import FLOAT32, INT32
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu.simd.pointers import Pointer
from nd4py.core.backends.cpu.simd.shuffles import pieces
from nd4py.core.backends.cpu.simd.target import VECTOR_BYTES
from nd4py.core.backends.cpu.simd.values import Value, as_value, builder, call_llvm, ir_type

PERMUTED_ENTRIES = 16
_PERMUTES = {64: "x86.avx512.permvar.sf.512", 32: "x86.avx2.permps"}


def constant(numbers: Sequence[Any], dtype: DType) -> Value:
    lanes = [as_value(number, dtype).ir for number in numbers]
    return Value(ir.Constant(ir_type(dtype, len(lanes)), lanes), dtype)


def look_up(table: tuple[float, ...], dtype: DType, indices: Sequence[Value]) -> Value:
    """A vector of the entries of a table that lies in memory."""
    module = builder().module
    tables = vars(module).setdefault("tables", {})
    if (table, dtype) not in tables:
        kind = ir.ArrayType(ir_type(dtype), len(table))
        made = tables[table, dtype] = ir.GlobalVariable(
            module, kind, module.get_unique_name("table")
        )
        made.linkage, made.global_constant = "internal", True
        made.initializer = ir.Constant(kind, table)
    entries = Pointer(tables[table, dtype], dtype)
    found = constant([0] * len(indices), dtype).ir
    for lane, index in enumerate(indices):
        found = builder().insert_element(found, entries[index].ir, as_value(lane).ir)
    return Value(found, dtype)


def can_permute(dtype: DType, lanes: int) -> bool:
    return dtype == FLOAT32 and 4 * lanes == VECTOR_BYTES and VECTOR_BYTES in _PERMUTES


def permute(table: Value, indices: Value) -> Value:
    """The entries of a table of 16 that lies in registers. Only an index's low bits count."""
    found = [
        Value(call_llvm(_PERMUTES[VECTOR_BYTES], part.ir.type, part.ir, indices.ir), FLOAT32)
        for part in pieces(table, indices.lanes)
    ]
    return found[0] if len(found) == 1 else (indices.view(INT32) << 28 < 0).pick(*found[::-1])
