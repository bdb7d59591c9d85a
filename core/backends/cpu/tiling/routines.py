"""Routines: generated machine code that works on one tile, cached on disk and called by address."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from nd4py.core.arrays.dtypes import INT64
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu.runtime import cache
from nd4py.core.backends.cpu.runtime.fingerprints import fingerprint
from nd4py.core.backends.cpu.simd import VECTOR_BYTES, Pointer, Value, as_value
from nd4py.core.backends.cpu.simd.values import active_builder, builder
from nd4py.core.backends.cpu.tiling.machine import host

_WORD = ir.IntType(64)
# rows, columns, whether the tile is the first of its fold, then addresses, steps and numbers
SIGNATURE = ir.FunctionType(ir.VoidType(), [_WORD] * 3 + [_WORD.as_pointer()] * 3)


@dataclass(frozen=True, eq=False)
class Grid:
    """One operand's part of a tile. Steps count elements."""

    start: Pointer
    row_step: Value
    column_step: Value

    def row(self, row: Any) -> Pointer:
        return self.start + self.row_step * row

    def at(self, row: Any, column: Any) -> Pointer:
        return self.row(row) + self.column_step * column

    def origin(self) -> Value:
        """The address as a number, which is all that a `Program.counter` has."""
        return address_of(self.start)


def address_of(pointer: Pointer) -> Value:
    return Value(builder().ptrtoint(pointer.address, _WORD), INT64)


class Tile:
    """A routine's arguments, as its generator sees them."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.rows, self.columns, first = (Value(word, INT64) for word in arguments[:3])
        self.is_first = first != 0
        self._addresses, self._steps, self.numbers = (Pointer(p, INT64) for p in arguments[3:])

    def grids(self, *dtypes: DType) -> list[Grid]:
        """The step's views, which hold these dtypes."""
        grids = []
        for index, dtype in enumerate(dtypes):
            start = builder().inttoptr(self._addresses[index].ir, ir.IntType(8).as_pointer())
            steps = self._steps[2 * index], self._steps[2 * index + 1]
            grids.append(Grid(Pointer(start, dtype), *steps))
        return grids


def routine(generate: Callable[..., None]) -> Callable[..., int]:
    """Turns `generate(tile, *choices)` into a function from the choices to the code's address.

    Choices are told apart by their `repr`. Those that have `bitcode` are linked in.
    """

    @functools.cache
    def source() -> str:
        return fingerprint(generate, _generator_digest())

    @functools.cache
    def address(*choices: Any) -> int:
        with global_compiler_lock:
            key = cache.key_for(source(), repr(choices))
            name = f"{generate.__name__}_{key[:24]}"
            code = cache.read(key)
            if code is None:
                code = host().compile(generate_module(name, generate, choices), name)
                cache.write(key, code)
            return host().load(code, name)

    return functools.wraps(generate)(address)


@functools.cache
def _generator_digest() -> str:
    return fingerprint(generate_module, type(host()), as_value)


def generate_module(name: str, generate: Callable[..., None], choices: Sequence[Any]) -> Any:
    module = ir.Module(name)
    function = ir.Function(module, SIGNATURE, name)
    function.attributes.add("nounwind")
    # llvmlite lets only the attributes that it knows through its own `add`.
    set.add(function.attributes, f'"prefer-vector-width"="{8 * VECTOR_BYTES}"')
    token = active_builder.set(ir.IRBuilder(function.append_basic_block()))
    try:
        generate(Tile(function.args), *choices)
        builder().ret_void()
    finally:
        active_builder.reset(token)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    for choice in choices:
        if hasattr(choice, "bitcode"):
            parsed.link_in(llvm.parse_bitcode(choice.bitcode))
    return parsed
