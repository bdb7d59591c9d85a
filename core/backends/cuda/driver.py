"""The CUDA driver's own library, so that a GPU's memory and clock need no package."""

import ctypes
from functools import cache
from typing import Any

from nd4py.core.backends.cuda.availability import DRIVER
from nd4py.core.backends.cuda.errors import DeviceFault

_OUT_OF_MEMORY = 2
# By the name that the library exports. `i` is 32 bits, and `p` a pointer, a handle or a size.
SIGNATURES = {
    "cuCtxSetCurrent": "p",
    "cuCtxSynchronize": "",
    "cuDeviceGet": "pi",
    "cuDeviceGetAttribute": "pii",
    "cuDeviceGetName": "pii",
    "cuDevicePrimaryCtxRetain": "pi",
    "cuDeviceTotalMem_v2": "pi",
    "cuDriverGetVersion": "p",
    "cuEventCreate": "pi",
    "cuEventDestroy_v2": "p",
    "cuEventElapsedTime": "ppp",
    "cuEventRecord": "pp",
    "cuEventSynchronize": "p",
    "cuGetErrorName": "ip",
    "cuGraphDestroy": "p",
    "cuGraphExecDestroy": "p",
    "cuGraphInstantiateWithFlags": "ppp",
    "cuGraphLaunch": "pp",
    "cuInit": "i",
    "cuLaunchKernel": "piiiiiiippp",
    "cuMemAlloc_v2": "pp",
    "cuMemFree_v2": "p",
    "cuMemcpyDtoD_v2": "ppp",
    "cuMemcpyDtoH_v2": "ppp",
    "cuMemcpyHtoD_v2": "ppp",
    "cuMemsetD8_v2": "pip",
    "cuModuleGetFunction": "ppp",
    "cuModuleLoadData": "pp",
    "cuStreamBeginCapture_v2": "pi",
    "cuStreamCreate": "pi",
    "cuStreamEndCapture": "pp",
}


@cache
def function(name: str) -> Any:
    """It returns a status, and raises nothing."""
    found = getattr(ctypes.CDLL(DRIVER), name)
    found.argtypes = [{"i": ctypes.c_int, "p": ctypes.c_void_p}[kind] for kind in SIGNATURES[name]]
    return found


def call(name: str, *args: Any) -> None:
    status = function(name)(*args)
    if status == _OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status:
        text = ctypes.c_char_p(b"error %d" % status)
        function("cuGetErrorName")(status, ctypes.byref(text))
        raise DeviceFault(f"the GPU reported {(text.value or b'an error').decode()} (in {name})")


def fetch(kind: Any, name: str, *args: Any) -> Any:
    """What a function writes through its first argument."""
    result = kind()
    call(name, ctypes.byref(result), *args)
    return result.value
