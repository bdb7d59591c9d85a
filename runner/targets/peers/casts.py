"""The casts that nd4py defines and the libraries leave to the processor."""

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.targets.peers.recipes import lacks


def require_defined_cast(x: Array, dtype: DType) -> None:
    with np.errstate(all="ignore"):
        if dtype.kind in "iu" and dtypes.is_float(x.dtype):
            whole, limits = np.trunc(x.astype(np.float64)), np.iinfo(dtype)
            fits = (whole >= limits.min) & (whole < limits.max + 1.0)
            lacks(not fits.all(), "cast that saturates")
        elif dtype in dtypes.HALVES and x.dtype != dtypes.FLOAT32:
            once = dtypes.convert(x, dtype)
            twice = dtypes.convert(x.astype(np.float32), dtype)
            lacks(((once != twice) & (once == once)).any(), "cast that is sure to round only once")
