"""Each op that claims a CUDA kernel agrees with its reference, and the others are skipped."""

import numpy as np
import pytest

from nd4py.core import dispatch
from nd4py.core.declare import all_ops
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import Unsupported
from nd4py.runner.describe.op_sheets import sheet_of
from nd4py.runner.judge.compare import Wanted, compare
from tests.core.backends.cuda.devices import needs, points
from tests.core.catalog.verdict import run_and_expect
from tests.support import shuffled, some

OURS = [op for op in all_ops() if sheet_of(op)["targets"]["cuda"]]
# Windows and layers take minutes in the simulator, and `test_engines.py` covers their kernels.
_FIXED = [op for op in OURS if not op.distribution]  # `test_random.py` has the others.
_QUICK = [op.name for op in _FIXED if op.family not in ("conv_pool", "attention", "recurrent")]
SHUFFLED = shuffled(_QUICK, "cuda kernels")
_POINTS = [
    point
    for op in _FIXED
    for dtype in op.dtypes
    for point in points(
        op,
        dtype,
        name=f"{op.name}-{dtype}",
        simulated=dtype == op.dtypes[0] and op.name in SHUFFLED[:80],
        on_gpu=dtype == op.dtypes[0] and op.name in SHUFFLED[-3:],
    )
]


@pytest.mark.parametrize(("target", "op", "dtype"), _POINTS)
def test_kernel_is_within_the_bound(target, op, dtype, monkeypatch):
    monkeypatch.setenv("ND4PY_SIMULATOR_CAP", str(2**22))
    for call in some(sample_calls(op, dtype, 3 if target == "cuda-sim" else 2)):
        results, expected = run_and_expect(call, target)
        for index, (got, one) in enumerate(zip(results, expected, strict=True)):
            assert (got.dtype, got.shape) == (one.dtype, one.value.shape)
            label = f"output {index} for {call.args}"
            compare(label, np.asarray(got), Wanted(one.value, one.bound))


@needs("cuda-sim")
@pytest.mark.parametrize("op", [op for op in all_ops() if op not in OURS], ids=lambda op: op.name)
def test_an_op_without_a_kernel_does_not_fall_back(op):
    [call] = sample_calls(op, op.dtypes[0], 1)
    with pytest.raises(Unsupported, match=f"{op.name} has no cuda-sim kernel"):
        dispatch.run(call, target="cuda-sim")
