"""A stand-in for `libcuda.so.1` that runs PTX on the CPU, so `--target cuda` runs without a GPU.

All above the driver is real: the bindings, Numba's compiler, and nd4py's launches and transfers.
It shows that the PTX is right and keeps within its buffers. It says nothing about speed.
"""

import ctypes
import os
import re
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

from nd4py.core.backends.cuda.driver import SIGNATURES
from tests.core.backends.cuda.mock_gpu.building import load_library
from tests.core.backends.cuda.mock_gpu.driver import Driver, DriverError

_NOT_SUPPORTED = 801
_MOST_ARGUMENTS = 11
_Call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * _MOST_ARGUMENTS)
_EXPORTED = ("cuDeviceGetCount", "cuGetProcAddress_v2", *SIGNATURES)

driver = Driver()
_entry_points = {}


def environment(cache):
    """Under these variables, every Python process finds the mock where a driver would be."""
    here = Path(__file__).parent
    paths = [here / "startup", here.parents[4], os.environ.get("PYTHONPATH")]
    search = os.pathsep.join(str(path) for path in paths if path)
    return {"PYTHONPATH": search, "ND4PY_CACHE_DIR": str(cache)}


def install():
    """A library that is loaded already answers every later request for its name."""
    names = ", ".join(f"a{place}" for place in range(_MOST_ARGUMENTS))
    typed = names.replace("a", "long a")
    source = "".join(
        f"int (*{name}_target)({typed}); int {name}({typed}) {{ return {name}_target({names}); }}\n"
        for name in _EXPORTED
    )
    library = load_library(source, "-Wl,-soname,libcuda.so.1")
    for name in _EXPORTED:
        ctypes.c_void_p.in_dll(library, f"{name}_target").value = _entry_point(name)


def _entry_point(name):
    name = re.sub(r"_v\d$", "", name)
    method = _look_up if name == "cuGetProcAddress" else getattr(driver, name, None)

    def call(*args):
        if method is None:
            print(f"the mock GPU lacks {name}", file=sys.stderr)
            return _NOT_SUPPORTED
        try:
            if name == "cuDevicePrimaryCtxRetain" and find_spec("numba_cuda"):
                _hand_over_ptx()
            method(*args[: method.__code__.co_argcount - (method is not _look_up)])
        except DriverError as error:
            return error.args[0]
        except Exception:  # It could not pass through the C between here and the caller.
            traceback.print_exc()
            return _NOT_SUPPORTED
        return 0

    return ctypes.cast(_entry_points.setdefault(name, _Call(call)), ctypes.c_void_p).value


def _look_up(name, pointer):
    ctypes.c_void_p.from_address(pointer).value = _entry_point(ctypes.string_at(name).decode())


def _hand_over_ptx():
    """The mock cannot run machine code, so PTX goes wherever a cubin would."""
    from cuda.core import ObjectCode
    from numba.cuda.codegen import CUDACodeLibrary

    from nd4py.core.backends.cuda import compiling

    compiling.to_cubin = lambda ptx, capability: (ptx.encode(), "")
    CUDACodeLibrary.get_cubin = lambda library, cc=None: ObjectCode.from_cubin(
        library.get_asm_str(cc).encode()
    )
