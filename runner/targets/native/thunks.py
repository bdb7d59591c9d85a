"""The bare call of a C function, with its arguments converted beforehand."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.targets.native.arguments import Value
from nd4py.runner.workers.watchdog import clock

_METH_NOARGS = 4
# Its `self` is bytes, in slots of eight: the function, the result's address, then the arguments.
_TRAMPOLINE = """
declare ptr @PyBytes_AsString(ptr)
declare void @Py_IncRef(ptr)
@_Py_NoneStruct = external global i8

define ptr @run(ptr %self, ptr %unused) {{
  %slots = call ptr @PyBytes_AsString(ptr %self)
  {loads}
  {call}
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
}}
"""


def thunk(
    address: int, values: Sequence[Value], returns: DType | None, home: Array | None, is_timed: bool
) -> Callable[[], Any]:
    """`home` is the array that the return value is stored in.

    ctypes spends some tens of nanoseconds on each argument of each call, so a call that
    `is_timed` goes through machine code of its own.
    """
    if is_timed and (home is None or home.dtype == returns):
        slots = struct.pack("PP", address, 0 if home is None else home.ctypes.data)
        slots += b"".join(dtype.type(one).tobytes().ljust(8, b"\0") for dtype, one in values)
        method, _ = _trampoline(tuple(one.dtype for one in values), returns)
        new = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        return new(("PyCFunction_NewEx", ctypes.pythonapi))(method, slots, None)
    ctype: Any = np.ctypeslib.as_ctypes_type
    function = ctypes.CFUNCTYPE(None if returns is None else ctype(returns))(address)
    call = partial(function, *(ctype(dtype)(number) for dtype, number in values))
    if home is None:
        return call

    def call_and_store() -> None:
        home[...] = dtypes.convert(call(), home.dtype)

    return call_and_store


@cache
@clock.compiling()
def _trampoline(parameters: tuple[DType, ...], returns: DType | None) -> tuple[Any, Any]:
    """A `PyMethodDef` for functions of these types, and what owns its code."""
    from llvmlite import binding as llvm

    loads = [
        f"%at{slot} = getelementptr i64, ptr %slots, i64 {slot}\n"
        f"%v{slot} = load {kind}, ptr %at{slot}"
        for slot, kind in enumerate(["ptr", "ptr", *map(_llvm_type, parameters)])
    ]
    extensions = {"i": "signext", "u": "zeroext", "f": ""}
    listed = ", ".join(
        f"{_llvm_type(dtype)} {extensions[dtype.kind]} %v{slot}"
        for slot, dtype in enumerate(parameters, 2)
    )
    call = f"call void %v0({listed})"
    if returns is not None:
        kind = _llvm_type(returns)
        call = f"%result = call {kind} %v0({listed})\nstore {kind} %result, ptr %v1"
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly(_TRAMPOLINE.format(loads="\n".join(loads), call=call))
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    name = ctypes.create_string_buffer(b"kernel")
    fields = ctypes.addressof(name), engine.get_function_address("run"), _METH_NOARGS, 0
    return (ctypes.c_size_t * 4)(*fields), (engine, name)


def _llvm_type(dtype: DType) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"i{8 * dtype.itemsize}")
