"""Memory as generated code sees it. Nothing here checks a bound or assumes alignment."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir

from nd4py.core.arrays.dtypes import BOOL, HALVES, INT64, UINT8, UINT16, is_float8, working_dtype
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu.simd import float8
from nd4py.core.backends.cpu.simd.halves import narrow, widen
from nd4py.core.backends.cpu.simd.values import Value, as_value, builder, call_llvm, ir_type

_INT32 = ir.IntType(32)


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of an element. `p + i` moves it, and `p[i]` reads or writes a scalar.

    One made from an array also knows its shape, and its strides in elements.
    """

    address: Any
    dtype: DType
    shape: tuple[Any, ...] = ()
    strides: tuple[Any, ...] = ()

    @classmethod
    def to(cls, address: Value, dtype: DType) -> Pointer:
        """From an address that is held as an integer."""
        return cls(builder().inttoptr(address.ir, ir.IntType(8).as_pointer()), dtype)

    @property
    def working(self) -> DType:
        """The dtype that loads give."""
        return working_dtype(self.dtype)

    @property
    def _stored(self) -> DType:
        is_byte = self.dtype == BOOL or is_float8(self.dtype)
        return UINT16 if self.dtype in HALVES else UINT8 if is_byte else self.dtype

    def __add__(self, elements: Any) -> Pointer:
        moved = builder().gep(self._typed(0), [as_value(elements, INT64).ir])
        return replace(self, address=moved)

    def __getitem__(self, index: Any) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Any, value: Any) -> None:
        (self + index).store(value)

    def at(self, *indices: Any) -> Pointer:
        """The part of an array at these leading indices."""
        offset = sum(i * stride for i, stride in zip(indices, self.strides, strict=False))
        rest = slice(len(indices), None)
        return replace(self + offset, shape=self.shape[rest], strides=self.strides[rest])

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.address, dtype)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        """This address, or `other` where the condition holds."""
        chosen = builder().select(condition.ir, other._typed(0), self._typed(0))
        return Pointer(chosen, self.dtype)

    def load(self, lanes: int = 0, mask: Value | None = None) -> Value:
        """Lanes outside `mask` are zero, and their memory is not touched."""
        if mask is None:
            return self._decode(builder().load(self._typed(lanes), align=1))
        zeros = as_value(0, self._stored).spread(lanes)
        operands = self._typed(lanes), _INT32(1), mask.ir, zeros.ir
        return self._decode(call_llvm(f"masked.load.{zeros.suffix}.p0", zeros.ir.type, *operands))

    def store(self, value: Any, mask: Value | None = None) -> None:
        stored = self._encode(value)
        if mask is None:
            builder().store(stored.ir, self._typed(stored.lanes), align=1)
        else:
            operands = stored.ir, self._typed(stored.lanes), _INT32(1), mask.ir
            call_llvm(f"masked.store.{stored.suffix}.p0", ir.VoidType(), *operands)

    def stream(self, value: Value) -> None:
        """Stores past the caches, at an address that is aligned to the vector."""
        stored = self._encode(value)
        size = stored.lanes * stored.dtype.itemsize
        store = builder().store(stored.ir, self._typed(stored.lanes), align=size)
        store.set_metadata("nontemporal", builder().module.add_metadata([_INT32(1)]))

    def prefetch(self, level: int = 1, to_write: bool = False) -> None:
        """Into that level of the cache. Level 2 keeps more than twice as many misses in flight."""
        intent, keep_close, data = _INT32(int(to_write)), _INT32(4 - level), _INT32(1)
        address = builder().bitcast(self.address, ir.IntType(8).as_pointer())
        call_llvm("prefetch.p0", ir.VoidType(), address, intent, keep_close, data)

    def _typed(self, lanes: int) -> Any:
        return builder().bitcast(self.address, ir_type(self._stored, lanes).as_pointer())

    def _decode(self, loaded: Any) -> Value:
        value = Value(loaded, self._stored)
        if is_float8(self.dtype):
            return float8.decode(value, self.dtype)
        return widen(value, self.dtype) if self.dtype in HALVES else value.astype(self.dtype)

    def _encode(self, value: Any) -> Value:
        value = as_value(value, self.working)
        if is_float8(self.dtype):
            return float8.encode(value, self.dtype)
        return narrow(value, self.dtype) if self.dtype in HALVES else value.astype(self._stored)
