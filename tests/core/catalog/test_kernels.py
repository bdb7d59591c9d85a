"""Each op's `cpu` kernel agrees with its reference on small calls."""

import random

import numpy as np
import pytest

from nd4py.core import dispatch
from nd4py.core.declare import all_ops
from nd4py.core.declare.samples import sample_calls
from nd4py.core.oracle.expectation import expect
from nd4py.runner.judge.compare import Wanted, compare

# Compiling them all takes minutes, so the default run takes a seeded sample.
_SAMPLED = set(random.Random(0).sample([op.name for op in all_ops()], 40))
_POINTS = [
    pytest.param(
        op,
        dtype,
        id=f"{op.name}-{dtype}",
        marks=() if op.name in _SAMPLED and dtype == op.dtypes[0] else pytest.mark.exhaustive,
    )
    for op in all_ops()
    for dtype in op.dtypes
]


@pytest.mark.parametrize(("op", "dtype"), _POINTS)
def test_kernel_is_within_the_bound(op, dtype):
    for call in sample_calls(op, dtype, 8):
        expected = expect(call)
        for index, (got, one) in enumerate(zip(dispatch.run(call), expected, strict=True)):
            assert (got.dtype, got.shape) == (one.dtype, one.value.shape)
            compare(
                f"output {index} for {call.args}", np.asarray(got), Wanted(one.value, one.bound)
            )
