"""Writes the arrays of the `data-types` suite: every value of each float8, and its boundaries."""

from pathlib import Path

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.formats.array_files import write_arrays
from nd4py.runner.check.hazards.float8 import CODES, boundary_values

arrays = {one.name: np.arange(CODES, dtype=np.uint8).view(one) for one in dtypes.FLOAT8S}
for target in dtypes.FLOAT8S:
    values = np.append(boundary_values(target, dtypes.FLOAT32), [np.inf, -np.inf, np.nan])
    arrays[f"{target} boundaries"] = dtypes.convert(values, dtypes.FLOAT32)
write_arrays(Path(__file__).parent.parent / "suites/builtin/float8.npz", arrays, compress=True)
