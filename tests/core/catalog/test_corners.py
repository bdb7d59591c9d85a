"""Values at which a plain formula goes wrong."""

import numpy as np
import pytest

from nd4py.core import ops

pytestmark = pytest.mark.parametrize("target", ["cpu", "reference"])


@pytest.mark.parametrize(("dtype", "even"), [(np.float32, 2.0**40), (np.float64, 2.0**70)])
def test_the_slope_of_a_power_of_a_negative_base(target, dtype, even):
    """Taking 1 from the first exponent leaves it even, and from the second makes it whole."""
    x, y = np.array([[-1, -2, -2], [even, 1 / even, 3]], dtype)
    slope, _ = ops.pow_bp(x, y, np.ones_like(x), target=target)
    np.testing.assert_allclose(slope, [-even, np.nan, 12], rtol=1e-6)
