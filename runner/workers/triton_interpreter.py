"""Mends where Triton's interpreter differs from a GPU, so that no kernel is blamed for it."""

import os
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from nd4py.core.errors import Unsupported
from nd4py.core.import_hooks import AfterImport

# What a GPU's float8 types are to `ml_dtypes`.
_FLOAT8 = {
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5b16": "float8_e5m2fnuz",
}


def watch_triton() -> None:
    actions = {"triton.runtime.interpreter": _mend, "triton.language.extra.libdevice": _refuse_all}
    sys.meta_path.insert(0, AfterImport(actions))


def _mend(interpreter: Any) -> None:
    import ml_dtypes
    import numpy as np

    tl, builder = interpreter.tl, interpreter.InterpreterBuilder

    def around(owner: Any) -> Callable[[Any], None]:
        """Replaces the function of the same name, which the new one gets as its first argument."""

        def replace(new: Any) -> None:
            if old := getattr(owner, new.__name__, None):  # Triton's internals come and go.
                setattr(owner, new.__name__, lambda *args, **keys: new(old, *args, **keys))

        return replace

    @around(interpreter)
    def _patch_lang_tensor(old: Any, tensor: Any, *rest: Any) -> None:
        """A loop's bound is an array of one element, which NumPy 2.4 no longer takes as an int."""
        old(tensor, *rest)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    @around(interpreter)
    def _get_np_dtype(old: Any, dtype: Any) -> Any:
        """It holds bfloat16 as uint16, and so adds and compares the bits."""
        return np.dtype(ml_dtypes.bfloat16) if dtype.scalar == tl.bfloat16 else old(dtype)

    def as_bits(array: Any) -> Any:
        """Its C++ takes only NumPy's own dtypes."""
        return array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array

    @around(interpreter._interpreter)
    def load(old: Any, pointers: Any, mask: Any, other: Any, dtype: Any) -> Any:
        return old(pointers, mask, as_bits(other), as_bits(np.empty(0, dtype)).dtype).view(dtype)

    @around(interpreter._interpreter)
    def store(old: Any, pointers: Any, values: Any, mask: Any) -> Any:
        return old(pointers, as_bits(values), mask)

    @around(interpreter._interpreter)
    def atomic_rmw(old: Any, operation: Any, pointers: Any, values: Any, *rest: Any) -> Any:
        if values.dtype == ml_dtypes.bfloat16:
            raise NotImplementedError("it has no atomics in bfloat16")
        return old(operation, pointers, values, *rest)

    @around(interpreter)
    def _convert_float(old: Any, data: Any, source: Any, target: Any, mode: Any) -> Any:
        """It truncates, or loses a carry. A GPU rounds to the nearest, and saturates a float8."""
        if mode == interpreter._ir.ROUNDING_MODE.RTZ or "fp8e4b15" in (source.name, target.name):
            return old(data, source, target, mode)
        held, wanted = (
            getattr(ml_dtypes, _FLOAT8[one.name])
            if one.is_fp8()
            else interpreter._get_np_dtype(one)
            for one in (source, target)
        )
        values = data.view(held).astype(np.float64)
        if target.is_fp8():
            largest = float(ml_dtypes.finfo(wanted).max)
            values = np.clip(values, -largest, largest)
        return values.astype(wanted).view(f"u{target.primitive_bitwidth // 8}")

    @around(interpreter)
    def _implicit_cvt(old: Any, value: Any) -> Any:
        """A float argument stays Python's, where a GPU gets a float32."""
        if type(value) is not float:
            return old(value)
        return tl.tensor(builder().get_fp32(value), tl.float32)

    @around(interpreter.GridExecutor)
    def __call__(old: Any, *args: Any, **keys: Any) -> Any:
        """Skips the case where the interpreter lacks what the kernel needs."""
        try:
            return old(*args, **keys)
        except Exception as error:
            cause: Any = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            if isinstance(cause, Unsupported):
                raise cause from None
            lacks_method = isinstance(cause, AttributeError) and isinstance(cause.obj, builder)
            if lacks_method or isinstance(cause, NotImplementedError):
                raise Unsupported(f"Triton's interpreter cannot run it: {cause}") from None
            raise

    builder.get_bf16 = lambda self, value: self.cast_impl(self.get_fp32(value), tl.bfloat16)
    # By default a GPU's minimum and maximum pass over a NaN.
    builder.create_minnumf = lambda self, left, right: self.binary_op(left, right, np.fmin)
    builder.create_maxnumf = lambda self, left, right: self.binary_op(left, right, np.fmax)


def _refuse_all(libdevice: ModuleType) -> None:
    """Its functions are empty: only the compiler replaces them."""

    def refusing(name: str) -> Callable[..., NoReturn]:
        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise Unsupported(f"Triton's interpreter has no libdevice.{name}")

        return refuse

    if os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes", "y"):
        for name, value in list(vars(libdevice).items()):
            if isinstance(value, FunctionType):
                setattr(libdevice, name, refusing(name))
