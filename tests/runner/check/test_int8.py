"""`precision: int8` is suggested where it explains a failure, and refused for other ops."""

import click
import numpy as np
import pytest

from nd4py.cli.kernel_flags import KernelFlags
from nd4py.core.declare import find_op
from nd4py.runner.targets.declaration import Declaration
from nd4py.runner.testing import KernelFault, assert_computes, check_kernel
from tests.runner.check.collection import faulty_blocks

_ONES = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: assert_computes(_ONES, "matmul", _ONES, _ONES, precision="int8"),
        lambda: check_kernel(None, "matmul", precision="int8"),
        lambda: Declaration.parse(find_op("matmul"), {"precision": "int8"}),
        lambda: KernelFlags(ops=("matmul",), precision="int8").case_keys(None),
    ],
    ids=["test", "suite", "target", "flag"],
)
def test_another_op_refuses_it(declare):
    with pytest.raises((ValueError, click.UsageError), match="suits no other op"):
        declare()


@pytest.mark.slow
def test_it_is_suggested_for_a_kernel_that_quantises():
    entry = faulty_blocks.q4_0_product_quantises_x_without_saying_so.entry
    with pytest.raises(KernelFault, match="int8"):
        check_kernel(**entry.keywords, calls=20, budget=600, exit_first=True)
