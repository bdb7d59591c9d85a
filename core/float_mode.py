"""The processor's floating-point mode: flushing, the direction of rounding, and traps.

The mode belongs to a thread, and a new thread starts with that of the one that made it.
"""

import ctypes
import platform
import struct
import sys
from dataclasses import dataclass, field

# On Linux, Python itself is linked to libm.
_libc = ctypes.CDLL(None)
# `fenv_t` has at most 32 bytes on the platforms below, and this leaves room for others.
_Environment = ctypes.c_char * 128
_IS_MAC = sys.platform == "darwin"
_FE_DFL_ENV = (
    ctypes.byref(ctypes.c_char.in_dll(_libc, "_FE_DFL_ENV")) if _IS_MAC else ctypes.c_void_p(-1)
)
_FLUSH, _TRAPS = "flush-to-zero", "traps"
_UP, _DOWN, _TO_ZERO = "rounding upward", "rounding downward", "rounding toward zero"


@dataclass(frozen=True)
class FloatMode:
    """A floating-point mode. Equality ignores the exception flags that were raised in it."""

    departures: tuple[str, ...]
    """How it differs from the IEEE 754 default."""
    environment: bytes = field(compare=False)
    """The `fenv_t`."""


def float_mode() -> FloatMode:
    """The floating-point mode of this thread."""
    buffer = _Environment()
    _libc.fegetenv(buffer)
    return FloatMode(departures(buffer.raw, _MACHINE, _IS_MAC), buffer.raw)


def set_float_mode(mode: FloatMode) -> None:
    """Sets the floating-point mode of this thread."""
    _libc.fesetenv(ctypes.create_string_buffer(mode.environment))


def share_with_openmp(mode: FloatMode) -> None:
    """Sets the mode in each OpenMP runtime's threads, which outlive the call that made them."""
    from threadpoolctl import ThreadpoolController

    environment = ctypes.create_string_buffer(mode.environment)
    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        # GCC's, LLVM's and Intel's all have this entry. A team of one would not touch the pool.
        runtime.dynlib.GOMP_parallel(_libc.fesetenv, environment, max(runtime.num_threads, 2), 0)


def departures(environment: bytes, machine: str, is_mac: bool) -> tuple[str, ...]:
    """How a `fenv_t` differs from the default. Probing that by arithmetic could trap."""
    if machine == "x86_64":
        x87, sse = struct.unpack_from("H2xI" if is_mac else "H26xI", environment)
        directions = (None, _DOWN, _UP, _TO_ZERO)
        found = [
            _FLUSH if sse & 0x8000 else None,
            "denormals-are-zero" if sse & 0x40 else None,
            directions[sse >> 13 & 3] or directions[x87 >> 10 & 3],
            _TRAPS if ~sse & 0x1F80 or ~x87 & 0x3F else None,
            "a shorter long double" if ~x87 & 0x300 else None,
        ]
    elif machine in ("aarch64", "arm64"):
        (fpcr,) = struct.unpack_from("8xI" if is_mac else "I", environment)
        found = [
            _FLUSH if fpcr & 1 << 24 else None,
            "flush-to-zero for float16" if fpcr & 1 << 19 else None,
            "denormals-are-zero" if fpcr & 1 else None,
            (None, _UP, _DOWN, _TO_ZERO)[fpcr >> 22 & 3],
            _TRAPS if fpcr & 0x9F00 else None,
            "alternative NaNs or float16" if fpcr & (3 << 25 | 2) else None,
        ]
    else:
        found = [f"rounding mode {_libc.fegetround()}" if _libc.fegetround() else None]
    return tuple(filter(None, found))


def _default_mode() -> FloatMode:
    """The C library's default mode. An earlier import may have changed the current one."""
    found = float_mode()
    _libc.fesetenv(_FE_DFL_ENV)
    default = float_mode()
    set_float_mode(found)
    return default


_MACHINE = platform.machine()
DEFAULT_MODE = _default_mode()
