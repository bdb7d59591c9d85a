"""Arrays, ops and their kernels: a library that is useful alone.

from nd4py.core import ops
ops.softmax(x, axis=1)
"""

import sys
from typing import TYPE_CHECKING, Any

from nd4py.core.errors import OpError, Unsupported
from nd4py.core.forking import import_late

if sys.platform == "win32":
    raise ImportError("nd4py does not run on Windows itself: install and run it inside WSL.")

if TYPE_CHECKING:
    from nd4py.core.arrays.dtypes import default_dtype, default_float_dtype, set_default_dtype
    from nd4py.core.backends.cpu.runtime.threads import set_thread_count, thread_count

__all__ = [
    "OpError",
    "Unsupported",
    "default_dtype",
    "default_float_dtype",
    "set_default_dtype",
    "set_thread_count",
    "thread_count",
]


def __getattr__(name: str) -> Any:
    """Imports a setting when it is first used, so that `core.system` loads without NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "arrays.dtypes" if name.endswith("dtype") else "backends.cpu.runtime.threads"
    return getattr(import_late(f"{__name__}.{home}"), name)
