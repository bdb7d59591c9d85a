"""Says in one sentence why a CUDA target cannot run here. Nothing here imports Numba."""

import ctypes
import os
import shutil
from importlib.util import find_spec

from nd4py.core.installing import install_command

_EXTRA = ("numba_cuda", "greenlet")
_GET_DRIVER = "https://www.nvidia.com/drivers"
_SIMULATE = "--target cuda-sim needs no GPU"
DRIVER = "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_OLDEST_DRIVER = 12000  # CUDA 12.0, which the extra's compiler needs.


def why_unavailable(target: str) -> str | None:
    if not all(map(find_spec, _EXTRA)):
        needed = f"the {target} target needs the {extra()} extra"
        return f"{needed}, which is not installed: {install_command(extra())}"
    return why_no_gpu() if target == "cuda" else None


def extra() -> str:
    """The extra whose CUDA is that of the bindings which are installed, as PyTorch pins them."""
    from importlib import metadata  # It is slow to import, and only a refusal needs it.

    versions = (one.version for one in metadata.distributions(name="cuda-bindings"))
    return "cuda13" if next(versions, "").startswith("13.") else "cuda"


def find_sanitizer() -> str | None:
    """A toolkit's folder is often not on the path."""
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def why_no_gpu() -> str | None:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        missing = f"{DRIVER} was not found (see {_GET_DRIVER}; {_SIMULATE})"
        return f"the cuda target needs an NVIDIA driver, and {missing}"
    count, version = ctypes.c_int(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        return f"the cuda target needs a working NVIDIA driver, and this one gave error {status}"
    if not count.value:
        return f"the cuda target needs a GPU, and the NVIDIA driver found none ({_SIMULATE})"
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value < _OLDEST_DRIVER:
        found = version.value // 1000
        return f"the cuda target needs an NVIDIA driver for CUDA 12 or later, not CUDA {found}"
    return None
