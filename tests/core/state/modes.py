"""Sets and observes the floating-point mode, without nd4py's own code for it."""

import ctypes
import platform
import sys

_libc = ctypes.CDLL(None)
_IS_X86 = platform.machine() == "x86_64"
UPWARD, DOWNWARD = (0x800, 0x400) if _IS_X86 else (0x400000, 0x800000)
set_rounding, rounding = _libc.fesetround, _libc.fegetround


def flush():
    words = (ctypes.c_uint32 * 8)()
    _libc.fegetenv(words)
    if _IS_X86:
        words[1 if sys.platform == "darwin" else 7] |= 0x8040
    else:
        words[2 if sys.platform == "darwin" else 0] |= 1 << 24
    _libc.fesetenv(words)


def is_flushing():
    return sys.float_info.min / 2 == 0
