"""Each op's `cpu` kernel agrees with its reference on small calls."""

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.declare import all_ops
from nd4py.core.declare.samples import sample_calls
from nd4py.runner.judge.compare import Wanted, compare
from tests.core.backends.cuda.devices import needs
from tests.core.catalog.verdict import run_and_expect
from tests.support import sample_marks, some

# Compiling them all takes minutes, so the default run takes a seeded sample.
_FIXED = [op for op in all_ops() if not op.distribution]  # `test_random.py` has the others.
_PAIRS = {f"{op.name}-{dtype}": (op, dtype) for op in _FIXED for dtype in op.dtypes}
_MARKS = sample_marks(_PAIRS, "cpu kernels", quick=30, slow=120)
_POINTS = [pytest.param(*pair, id=name, marks=_MARKS[name]) for name, pair in _PAIRS.items()]


@pytest.mark.parametrize(("op", "dtype"), _POINTS)
def test_kernel_is_within_the_bound(op, dtype):
    for call in some(sample_calls(op, dtype, 8)):
        results, expected = run_and_expect(call)
        for index, (got, one) in enumerate(zip(results, expected, strict=True)):
            assert (got.dtype, got.shape) == (one.dtype, one.value.shape)
            compare(
                f"output {index} for {call.args}", np.asarray(got), Wanted(one.value, one.bound)
            )


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda-sim", marks=needs("cuda-sim"))])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_the_extremes_of_no_integers_are_the_limits_of_their_type(target, dtype):
    x, limits = np.zeros((2, 0), dtype), np.iinfo(dtype)
    assert np.asarray(ops.reduce_min(x, axis=1, target=target)).tolist() == [limits.max] * 2
    assert np.asarray(ops.reduce_max(x, axis=1, target=target)).tolist() == [limits.min] * 2
